"""Reductions over any axes, and running sums along one."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from kernelpipe.errors import InputError, suggest
from kernelpipe.ops.dtypes import DTYPES, TYPES
from kernelpipe.ops.problem import LARGEST_EXTENT, Arrays, Problem, Tensor, scaled, shrunk_shape
from kernelpipe.ops.views import View, packed_strides

# In the order of the numbers by which kernels know them.
FUNCTIONS = ("sum", "mean", "l1", "sum_square", "prod", "max", "min", "argmax", "argmin")
FUNCTIONS += ("l2", "log_sum", "log_sum_exp")  # type: ignore[assignment]
FLOATS_ONLY = FUNCTIONS[-3:]
NUMBERS = (*DTYPES, "int32", "int64", "int8", "uint8", "int16", "uint16", "uint32")
MOST_AXES = 8


class Run(NamedTuple):
    """Neighbouring axes that a kernel can walk as one."""

    size: int
    stride: int


@dataclass(frozen=True, kw_only=True)
class Reduce(Problem):
    """`x` has `shape`, and `y` has the same with 1 for each of `axes`, over which `fn` runs.

    `fn` is sum, mean, l1, sum_square, prod, max, min, argmax, argmin, or for floats l2, log_sum or
    log_sum_exp. A NaN is the largest and the smallest value. `argmax` and `argmin` give an int64 that counts
    through the axes in C order: the first place of a tie, or with `last` the last. Integers wrap around, and
    their mean is rounded towards 0. Booleans go as uint8.

    With `strides` or an `offset`, in elements, `x` is a view of a flat buffer.
    """

    op = "reduce"
    memory_bound = True
    known_dtypes = NUMBERS

    fn: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    strides: tuple[int, ...] = ()
    offset: int = 0
    last: bool = False

    def check(self) -> None:
        rank = len(self.shape)
        if self.fn not in FUNCTIONS:
            raise InputError(f"'{self.fn}' is no fn of reduce. {suggest(self.fn, FUNCTIONS)}")
        if self.fn in FLOATS_ONLY and TYPES[self.dtype].is_integer:
            raise InputError(f"{self.fn} is for floats, and dtype is {self.dtype}. Convert x first.")
        if self.last and not self.finds_place:
            raise InputError(f"last is for argmax and argmin, and fn is {self.fn}. Leave it out.")
        if not 1 <= rank <= MOST_AXES or min(self.shape) < 1:
            raise InputError(f"shape is {list(self.shape)}, but needs 1 to {MOST_AXES} sizes of at least 1.")
        axes = sorted({axis % rank for axis in self.axes if -rank <= axis < rank})
        if not axes or len(axes) != len(self.axes):
            raise InputError(
                f"axes is {list(self.axes)}, but needs distinct axes from {-rank} to {rank - 1}."
            )
        object.__setattr__(self, "axes", tuple(axes))
        object.__setattr__(self, "strides", self.view.checked_strides("strides", "offset"))
        if max(self.length, self.lines) > LARGEST_EXTENT:
            raise InputError(
                f"the outputs, or the terms of one, are more than the limit of {LARGEST_EXTENT}."
            )

    @property
    def finds_place(self) -> bool:
        return self.fn in ("argmax", "argmin")

    @property
    def view(self) -> View:
        return View(self.shape, self.strides or packed_strides(self.shape), self.offset)

    @property
    def length(self) -> int:
        """The terms of one output."""
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def lines(self) -> int:
        """The number of outputs."""
        return math.prod(self.shape) // self.length

    @cached_property
    def kept(self) -> list[Run]:
        """The other axes, merged where they can be, the innermost first."""
        return self._runs([axis for axis in range(len(self.shape)) if axis not in self.axes])

    @cached_property
    def reduced(self) -> list[Run]:
        """`axes`, merged where they can be, the innermost first."""
        return self._runs(self.axes)

    def _runs(self, axes: Sequence[int]) -> list[Run]:
        runs: list[Run] = []
        for run in (Run(self.shape[axis], self.view.strides[axis]) for axis in axes[::-1]):
            if runs and run.stride == runs[-1].size * runs[-1].stride:
                runs[-1] = Run(runs[-1].size * run.size, runs[-1].stride)
            elif run.size > 1:
                runs.append(run)
        return runs or [Run(1, 1)]

    def tensors(self) -> dict[str, Tensor]:
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))
        return {
            "x": Tensor(self.view.buffer_shape, "in", self.dtype),
            "y": Tensor(shape, "out", "int64" if self.finds_place else self.dtype),
        }

    @property
    def extents(self) -> tuple[int, int, int, int]:
        across = self.kept[0].size if self.kept[0].stride < self.reduced[0].stride else 1
        return 1, self.lines // across, across, self.length

    @property
    def flops(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.view.distinct * TYPES[self.dtype].size + self.tensors()["y"].nbytes

    def inputs(self, rng: np.random.Generator) -> Mapping[str, Any]:
        shape, whole = self.view.buffer_shape, TYPES[self.dtype].is_integer
        if whole and self.fn == "prod":  # even factors would soon leave only zeros
            return {"x": 2 * rng.integers(60, size=shape) + 1}
        if self.last or (whole and self.fn == "mean"):
            return {"x": rng.integers(-9 * (self.dtype[0] != "u"), 9, shape)}
        if self.fn == "prod":
            return {"x": rng.choice([-1, 1], shape) * np.exp(rng.uniform(-1, 1, shape) / self.length**0.5)}
        return {"x": rng.uniform(0.01, 1, shape)} if self.fn == "log_sum" else {}

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        x = np.moveaxis(self.view.of(inputs["x"]), self.axes, range(-len(self.axes), 0))
        x = x.reshape(self.lines, self.length)
        if self.finds_place:
            place = getattr(np, self.fn)(x[:, ::-1] if self.last else x, 1)
            exact, magnitude = self.length - 1 - place if self.last else place, np.zeros(self.lines)
        elif self.fn in ("max", "min"):
            exact, magnitude = getattr(np, self.fn)(x, 1), np.zeros(self.lines)
        else:
            exact, magnitude = self._arithmetic(x.astype(np.int64) if x.dtype.kind in "iu" else x)
        shape = self.tensors()["y"].shape
        return exact.reshape(shape), magnitude.reshape(shape)

    def _arithmetic(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The errors of terms of one sign do not cancel as those of other sums do.
        growth = 1 + math.sqrt(self.length) / 32
        if self.fn == "prod":
            return x.prod(1), np.abs(x.prod(1)) * math.sqrt(self.length)
        if self.fn == "log_sum_exp":
            top = np.nan_to_num(x.max(1), posinf=0, neginf=0)
            exact = top + np.log(np.exp(x - top[:, None]).sum(1))
            return exact, np.abs(top) + np.abs(exact) + 2 * growth
        total = (np.abs(x) if self.fn == "l1" else x * x if self.fn in ("sum_square", "l2") else x).sum(1)
        if self.fn == "log_sum":
            return np.log(total), np.abs(np.log(total)) + growth * np.abs(x).sum(1) / np.abs(total)
        if self.fn == "mean" and x.dtype.kind == "i":
            return np.sign(total) * (np.abs(total) // self.length), np.zeros(self.lines)
        if self.fn in ("sum", "mean"):
            count = self.length if self.fn == "mean" else 1
            return (total / count if count > 1 else total), np.abs(x).sum(1) / count
        exact = np.sqrt(total) if self.fn == "l2" else total
        return exact, exact * growth

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        specs: list[dict[str, Any]] = [
            {"shape": shape, "axes": (1,)}
            for length in dict.fromkeys(
                [1, 8, 37, 1031, 4104, *(size for t in tiles for size in (t - 1, t + 1))]
            )
            for shape in ((1, length), (19, length), (2, length, 5), (1, length, 72))
        ]
        specs += [
            {"shape": (2, 3, 4, 5, 3), "axes": axes}
            for axes in ((0, 2, 4), (1, 3), (0, 1, 2, 3, 4), (0, 3, 4))
        ]
        specs += [
            {"shape": (3, 8, 5, 7), "axes": (2, 3), "strides": (280, 1, 56, 8)},
            {"shape": (5, 16), "axes": (1,), "strides": (24, 1), "offset": 8},
            {"shape": (5, 16), "axes": (0,), "strides": (19, 1), "offset": 3},
            {"shape": (4, 3, 9), "axes": (0, 2), "strides": (0, 20, 2)},
        ]
        options = [{"fn": fn} for fn in FUNCTIONS] + [{"fn": "argmax", "last": True}]
        cycle = itertools.cycle(options)
        cases = [cls(**spec, **option) for spec in specs for option in itertools.islice(cycle, 2)]
        return cases + [cls(shape=s, axes=(1,), **o) for s in ((3, 520), (2, 67, 24)) for o in options]

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        return [cls(fn="sum", shape=shape, axes=(1,)) for shape in ((2, length), (1, length, 8))]

    def shrunk(self, limit: int) -> Self:
        shape = shrunk_shape(self.shape, limit)
        return self.replace(shape=shape, strides=self.view.steps_for(shape), offset=self.offset % 64)

    def nearby(self, rng: np.random.Generator) -> Self:
        shape, varied = list(self.shape), [axis for axis, size in enumerate(self.shape) if size > 1]
        for axis in rng.permutation(varied)[:2]:
            shape[axis] = scaled(shape[axis], rng)
        return self.replace(shape=shape, strides=self.view.strides_for(shape), offset=0)


@dataclass(frozen=True, kw_only=True)
class CumSum(Problem):
    """`x` and `y` are n×c×w, and y holds the running sums along c. Integers wrap around.

    With `exclusive` a sum leaves out its own element. With `reverse` the sums start at the far end.
    """

    op = "cumsum"
    memory_bound = True
    known_dtypes = NUMBERS
    size_fields = ("n", "c", "w")

    n: int
    c: int
    w: int = 1
    exclusive: bool = False
    reverse: bool = False

    def tensors(self) -> dict[str, Tensor]:
        shape = self.n, self.c, self.w
        return {"x": Tensor(shape, "in", self.dtype), "y": Tensor(shape, "out", self.dtype)}

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return 1, self.n, self.w, self.c

    @property
    def flops(self) -> int:
        return self.n * self.c * self.w

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        order = slice(None, None, -1 if self.reverse else 1)
        x = inputs["x"][:, order]
        if self.exclusive:
            x = np.concatenate([np.zeros_like(x[:, :1]), x[:, :-1]], 1)
        return x.cumsum(1)[:, order], np.abs(x).cumsum(1)[:, order]

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        options = itertools.cycle(itertools.product((False, True), repeat=2))
        return [
            case.replace(exclusive=exclusive, reverse=reverse)
            for case in super().edge_cases(tiles)
            for exclusive, reverse in itertools.islice(options, 3)
        ]

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        return [cls(n=1, c=length)]
