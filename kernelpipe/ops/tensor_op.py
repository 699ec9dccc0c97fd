"""MIOpen's tensor operation: c = fn(alpha0·a, alpha1·b) + beta·c, with b broadcast."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernelpipe.errors import InputError, suggest
from kernelpipe.ops.dtypes import DTYPES, TYPES
from kernelpipe.ops.format_1 import MOST_AXES, TENSOR_OP_OPTIONAL, tensor_op_arguments
from kernelpipe.ops.problem import Arrays, Problem, Reader, Tensor, scaled, shrunk_shape
from kernelpipe.ops.views import Axis, View, merged, packed_strides

FUNCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "add": np.add,
    "mul": np.multiply,
    # A NaN in a comes through these, and one in b is passed over.
    "min": lambda a, b: np.where(b < a, b, a),
    "max": lambda a, b: np.where(a < b, b, a),
}
_NAMES = tuple(FUNCTIONS)


@dataclass(frozen=True, kw_only=True)
class TensorOp(Problem):
    """`a` and `c` have `shape`. Each size in `b_shape` is that of `shape`, or 1.

    A tensor with strides or an offset is a view of a flat buffer. With `in_place` there is no buffer `a`, and
    the old `c` takes its place. With `squash`, `shape` is 1×1×W and `b_shape` is 1×R×W, and the R results of
    `fn` in each column are summed.
    """

    op = "tensor_op"
    when_overwritten = "when beta is 0"
    memory_bound = True
    optional = TENSOR_OP_OPTIONAL

    fn: str
    shape: tuple[int, ...]
    b_shape: tuple[int, ...] = ()
    alpha0: float = 1.0
    alpha1: float = 1.0
    beta: float = 0.0
    a_strides: tuple[int, ...] = ()
    b_strides: tuple[int, ...] = ()
    c_strides: tuple[int, ...] = ()
    a_offset: int = 0
    b_offset: int = 0
    c_offset: int = 0
    in_place: bool = False
    squash: bool = False
    relu: bool = False

    def check(self) -> None:
        if self.fn not in _NAMES:
            raise InputError(f"'{self.fn}' is no fn. {suggest(self.fn, _NAMES)}")
        if not 1 <= len(self.shape) <= MOST_AXES or min(self.shape) < 1:
            raise InputError(f"shape is {list(self.shape)}, but needs 1 to {MOST_AXES} sizes of at least 1.")
        object.__setattr__(self, "b_shape", self.b_shape or self.shape)
        self._check_b_shape()
        for name in "abc":
            self._check_view(name)
        if self.in_place and (self.a_strides or self.a_offset):
            raise InputError("in_place reads c where it would read a. Leave out a_strides and a_offset.")
        if not self.view("c").nested:
            raise InputError(
                f"c_strides {list(self.c_strides)} make the rows of c overlap or interleave. Widen them."
            )
        if self.relu and (self.fn in ("min", "max") or self.squash or self._updates):
            raise InputError("relu needs add or mul into a packed c, with no beta, in_place or squash.")

    def _check_b_shape(self) -> None:
        shapes = f"b has shape {list(self.b_shape)} and a has shape {list(self.shape)}"
        if len(self.b_shape) != len(self.shape):
            raise InputError(f"{shapes}. Give both the same number of axes.")
        if self.squash:
            if self.shape != (1, 1, self.b_shape[-1]) or self.b_shape[0] != 1 or self.b_shape[1] < 1:
                raise InputError(f"{shapes}, but squash needs [1, R, W] and [1, 1, W].")
        elif any(size not in (1, full) for size, full in zip(self.b_shape, self.shape, strict=True)):
            raise InputError(f"{shapes}. Only b broadcasts, so each of its sizes must be a's or 1.")

    def _check_view(self, name: str) -> None:
        view = self.view(name)
        if len(view.strides) != len(view.shape) or min(*view.strides, view.offset) < 0:
            raise InputError(
                f"{name}_strides needs {len(view.shape)} numbers, and neither they nor {name}_offset may be "
                "negative."
            )
        if view._replace(offset=0).packed:  # so that equal problems have one id
            object.__setattr__(self, f"{name}_strides", ())

    def view(self, name: str) -> View:
        """Return where the elements of `a`, `b` or `c` lie in their buffer."""
        name = self.a_buffer if name == "a" else name
        shape = self.b_shape if name == "b" else self.shape
        strides = getattr(self, f"{name}_strides") or packed_strides(shape)
        return View(shape, strides, getattr(self, f"{name}_offset"))

    @property
    def a_buffer(self) -> str:
        return "c" if self.in_place else "a"

    @property
    def size(self) -> int:
        """The elements of `c` that are computed."""
        return math.prod(self.shape)

    @property
    def rows(self) -> tuple[int, int]:
        """How many rows of `b` go into each output, and how far apart they are."""
        return (self.b_shape[1], self.view("b").steps[1]) if self.squash else (1, 0)

    @cached_property
    def axes(self) -> list[Axis]:
        """The axes of `c` after merging those that are contiguous in all three tensors, innermost first."""
        return merged([*map(Axis, self.shape, *(self.view(name).steps for name in "abc"))])

    @cached_property
    def arguments(self) -> tuple[Any, ...]:
        """The launch arguments that kernels declare as the `TENSOR_OP_ARGUMENTS` of `tensor_op.h`."""
        return tensor_op_arguments(self)

    @property
    def _updates(self) -> bool:
        return bool(self.beta or self.in_place or not self.view("c").packed)

    def tensors(self) -> dict[str, Tensor]:
        views = {name: self.view(name) for name in ("bc" if self.in_place else "abc")}
        shapes = {name: view.shape if view.packed else (view.end,) for name, view in views.items()}
        output = Tensor(shapes.pop("c"), "inout" if self._updates else "out", self.dtype)
        return {name: Tensor(shape, "in", self.dtype) for name, shape in shapes.items()} | {"c": output}

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return 1, self.size // self.axes[0].size, self.axes[0].size, self.rows[0]

    @property
    def flops(self) -> int:
        each = 1 + self.squash + (self.alpha0 != 1) + (self.alpha1 != 1)
        return self.size * (self.rows[0] * each + 2 * bool(self.beta))

    @property
    def bytes(self) -> int:
        # The gaps of a view are not moved, and an axis of stride 0 is read once.
        a, b, c = (
            math.prod(size for size, step in zip(view.shape, view.steps, strict=True) if step)
            for view in map(self.view, "abc")
        )
        return (a + b + c + c * bool(self.beta and not self.in_place)) * TYPES[self.dtype].size

    @property
    def mirrored(self) -> tuple[str, ...]:
        return (("a", "b") if self.fn == "add" else ("a",)) if self.relu else ()

    @property
    def error_terms(self) -> tuple[float, float, float]:
        # A column's terms share `a`, so they do not cancel, and their error grows with their number.
        on_magnitude, on_result, tiny = super().error_terms
        return on_magnitude * (1 + math.sqrt(self.rows[0] - 1) / 4), on_result, tiny

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        a, b, c = map(self.view, "abc")
        old = c.of(inputs["c"]) if self.beta else 0.0
        results = self._combine(a.of(inputs[self.a_buffer]), b.of(inputs["b"]), old)
        if c.packed:
            return results
        exact, magnitude = inputs["c"].copy(), np.zeros(c.end)
        c.of(exact)[...], c.of(magnitude)[...] = results
        return exact, magnitude

    def reference_launch(self) -> tuple[str, int, tuple[Any, ...]]:
        end = self.view("c").end
        more = "expected", "magnitude", np.int64(end), DTYPES[self.dtype].code
        return "tensor_op_reference", end, (*self.arguments, *more)

    def reference_at(self, read: Reader, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, c = map(self.view, "abc")
        rest, index = np.maximum(where - c.offset, 0), np.zeros((len(where), len(self.shape)), np.int64)
        for axis in np.argsort(c.steps)[::-1]:
            if c.steps[axis]:
                index[:, axis] = np.minimum(rest // c.steps[axis], self.shape[axis] - 1)
                rest = rest - index[:, axis] * c.steps[axis]
        inside = c.offset + index @ c.steps == where
        old = read("c", where) if self._updates else np.zeros(len(where))
        b_at = (b.offset + index @ b.steps)[:, None] + np.arange(self.rows[0]) * self.rows[1]
        a_at = (a.offset + index @ a.steps)[:, None]
        exact, magnitude = self._combine(read(self.a_buffer, a_at), read("b", b_at), old[:, None])
        return np.where(inside, exact[:, 0], old), np.where(inside, magnitude[:, 0], 0)

    def _combine(self, a: np.ndarray, b: np.ndarray, old: Any) -> tuple[np.ndarray, np.ndarray]:
        # Kernels receive the scalars as floats.
        alpha0, alpha1, beta = (float(np.float32(s)) for s in (self.alpha0, self.alpha1, self.beta))
        a, b = alpha0 * a, alpha1 * b
        exact = FUNCTIONS[self.fn](a, b)
        magnitude = np.abs(a) + np.abs(b) if self.fn == "add" else np.abs(exact)
        if self.squash:
            exact, magnitude = exact.sum(1, keepdims=True), magnitude.sum(1, keepdims=True)
        return (exact + beta * old, magnitude + np.abs(beta * old)) if beta else (exact, magnitude)

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        shapes = [(1,), (7,), (8,), (1031,), (3, 5), (5, 24), (2, 3, 16), (3, 2, 5, 7), (2, 3, 2, 3, 8)]
        shapes += [(size,) for tile in tiles for size in (tile - 1, 8 * tile + 9)]
        specs: list[dict[str, Any]] = []
        for shape in shapes:
            rank = len(shape)
            for kept in dict.fromkeys(
                [(1,) * rank, (0,) * rank, (1, 0, 1, 0, 1)[-rank:], (0, 1, 0, 1, 0)[-rank:]]
            ):
                base: dict[str, Any] = {
                    "shape": shape,
                    "b_shape": [s if k else 1 for s, k in zip(shape, kept, strict=True)],
                }
                specs.append(base)
                if shape in ((1031,), (5, 24), (3, 2, 5, 7)):
                    wide = packed_strides([*shape[:-1], shape[-1] + 8])
                    specs += [base | {"in_place": True}, base | {"b_offset": 3, "c_offset": 8}]
                    specs.append(base | {"a_strides": wide, "c_strides": wide, "a_offset": 16})
                    specs.append(base | {"a_strides": [2 * s for s in packed_strides(shape[::-1])[::-1]]})
        for rows, width in [(1, 1), (3, 8), (37, 45), (1031, 24), *((t + 1, 8 * t + 8) for t in tiles[:2])]:
            base = {"shape": (1, 1, width), "b_shape": (1, rows, width), "squash": True}
            specs += [base, base | {"in_place": True, "c_offset": 8}, base | {"b_strides": (0, width + 3, 1)}]
        scalars = itertools.cycle([(1, 1, 0), (-1, 1, 1), (1, 0.5, 0.3), (2, -3, 0), (0.5, 1, -1)])
        cases = [
            cls(fn=fn, alpha0=alpha0, alpha1=alpha1, beta=beta, **spec)
            for spec, fn, (alpha0, alpha1, beta) in zip(
                specs, itertools.cycle([*FUNCTIONS] * 2 + ["add"]), scalars
            )
        ]
        return cases + [cls(fn="add", shape=(3, n), b_shape=(3, 1), relu=True) for n in (7, 16)]

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        return [cls(fn="mul", shape=(1, 1, 8), b_shape=(1, length, 8), squash=True)]

    def shrunk(self, limit: int) -> Self:
        if self.squash:
            return self
        shape = shrunk_shape(self.shape, limit)
        b_shape = [new if old > 1 else 1 for new, old in zip(shape, self.b_shape, strict=True)]
        fields: dict[str, Any] = {}
        for name in "bc" if self.in_place else "abc":
            fields[f"{name}_strides"] = self.view(name).steps_for(b_shape if name == "b" else shape)
            fields[f"{name}_offset"] = self.view(name).offset % 64
        return self.replace(shape=shape, b_shape=b_shape, **fields)

    def nearby(self, rng: np.random.Generator) -> Self:
        shape = tuple(scaled(size, rng) if size > 1 else 1 for size in self.shape)
        b_shape = tuple(new if old > 1 else 1 for new, old in zip(shape, self.b_shape, strict=True))
        if self.squash:
            b_shape = (1, scaled(self.b_shape[1], rng), shape[2])
        wide = packed_strides([*shape[:-1], shape[-1] + 8])
        strides = {name: wide if getattr(self, name) else () for name in ("a_strides", "c_strides")}
        return self.replace(shape=shape, b_shape=b_shape, b_strides=(), **strides)
