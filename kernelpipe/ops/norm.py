"""Layer, RMS, group and instance normalisation."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.pool import SURVEYED_ELEMENTS
from kernelpipe.ops.problem import LARGEST_EXTENT, Arrays, Problem, Tensor, scaled, shrunk_size


@dataclass(frozen=True, kw_only=True)
class Norm(Problem):
    """y = (x − mean) / √(variance + epsilon) · scale + bias.

    `x` and `y` are n×c×w, or n×w×c with `channels_last`. The mean and the variance are those of one of the n
    samples, over all w positions of one of its `groups` of channels. With `rms` the mean is taken as 0.
    `scale` and `bias` have c elements of x's type. Each is an input only if its field is true.

    A layer normalisation has n rows of c elements. An instance normalisation has `groups` = c.
    """

    op = "norm"
    memory_bound = True

    n: int
    c: int
    w: int = 1
    groups: int = 1
    epsilon: float = 1e-5
    rms: bool = False
    scale: bool = False
    bias: bool = False
    channels_last: bool = False

    def check(self) -> None:
        self.require_positive(*"ncw", "groups")
        if self.c % self.groups:
            raise InputError(f"c is {self.c} and groups is {self.groups}. Make c a multiple of groups.")
        if self.epsilon < 0:
            raise InputError(f"epsilon is {self.epsilon}. Make it 0 or more.")
        if self.length > LARGEST_EXTENT:
            raise InputError(f"a group has {self.length} elements, above the limit of {LARGEST_EXTENT}.")
        if 1 in (self.c, self.w):  # so that equal problems have one id
            object.__setattr__(self, "channels_last", False)

    @property
    def lines(self) -> int:
        """The number of means."""
        return self.n * self.groups

    @property
    def length(self) -> int:
        """The elements that share a mean."""
        return self.c // self.groups * self.w

    def tensors(self) -> dict[str, Tensor]:
        rest = (self.c,) if self.w == 1 else (self.w, self.c) if self.channels_last else (self.c, self.w)
        return {
            "x": Tensor((self.n, *rest), "in", self.dtype),
            **{name: Tensor((self.c,), "in", self.dtype) for name in self.weights},
            "y": Tensor((self.n, *rest), "out", self.dtype),
        }

    @property
    def weights(self) -> tuple[str, ...]:
        return ("scale",) * self.scale + ("bias",) * self.bias

    @property
    def finite_inputs(self) -> tuple[str, ...]:
        return self.weights

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return 1, self.lines, 1, self.length

    @property
    def flops(self) -> int:
        return (5 - 2 * self.rms + len(self.weights)) * self.lines * self.length

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        x, shape = inputs["x"], inputs["x"].shape
        x = (x.swapaxes(1, 2) if self.channels_last else x).reshape(self.lines, self.length)
        centred = x if self.rms else x - x.mean(1, keepdims=True)
        gain = 1 / np.sqrt(np.square(centred).mean(1, keepdims=True) + float(np.float32(self.epsilon)))
        exact = centred * gain
        # The error of a sum of squares grows with their number. That of the mean follows its terms' size.
        magnitude = np.abs(exact) * (1 + math.sqrt(self.length) / 64)
        if not self.rms:
            magnitude += np.abs(x).mean(1, keepdims=True) * gain
        exact, magnitude = (each.reshape(self.n, self.c, self.w) for each in (exact, magnitude))
        if self.scale:
            exact *= inputs["scale"][:, None]
            magnitude *= np.abs(inputs["scale"])[:, None]
        if self.bias:
            exact += inputs["bias"][:, None]
            magnitude += np.abs(inputs["bias"])[:, None]
        if self.channels_last:
            exact, magnitude = exact.swapaxes(1, 2), magnitude.swapaxes(1, 2)
        return exact.reshape(shape), magnitude.reshape(shape)

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        lengths = [1, 2, 8, 37, 768, 1031, 4104, *(size for t in tiles for size in (t - 1, 8 * t, 8 * t + 8))]
        sizes = [(n, c, 1, 1, False) for c in dict.fromkeys(lengths) for n in (1, 19)]
        grouped = [(2, 6, 35, 3), (3, 5, 7, 5), (2, 16, 24, 2), (1, 12, 1, 4), (2, 24, 1032, 8), (2, 8, 3, 1)]
        sizes += [(*size, last) for size in grouped for last in (False, True)]
        options = itertools.cycle([(0, 1, 1), (1, 1, 0), (0, 0, 0), (0, 0, 1), (1, 0, 1)])
        return [
            cls(
                **dict(zip(("n", "c", "w", "groups", "channels_last"), size, strict=True)),  # type: ignore[arg-type]
                rms=bool(rms),
                scale=bool(scale),
                bias=bool(bias),
                epsilon=1e-5 if scale else 0.25,
            )
            for size in sizes
            for rms, scale, bias in itertools.islice(options, 2)
        ]

    def nearby(self, rng: np.random.Generator) -> Self:
        c, w = (scaled(self.c, rng), 1) if self.w == self.groups == 1 else (self.c, scaled(self.w, rng))
        most = max(1, self.n // 2, SURVEYED_ELEMENTS // (c * w))
        return self.replace(n=min(scaled(self.n, rng), most), c=c, w=w)

    def shrunk(self, limit: int) -> Self:
        n = shrunk_size(self.n, limit) if self.w == 1 else min(self.n, 2)
        return self.replace(n=n, w=shrunk_size(self.w, limit**2))
