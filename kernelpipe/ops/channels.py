"""The ops that normalise each pixel across its channels: softmax and local response normalisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.pool import with_other_planes
from kernelpipe.ops.problem import Arrays, Problem, Tensor, shrunk_size


@dataclass(frozen=True, kw_only=True)
class AcrossChannels(Problem):
    """`x` and `y` are n×c×h×w."""

    n: int
    c: int
    h: int = 1
    w: int = 1

    def check(self) -> None:
        self.require_positive(*"nchw")

    def tensors(self) -> dict[str, Tensor]:
        shape = self.n, self.c, self.h, self.w
        return {"x": Tensor(shape, "in", self.dtype), "y": Tensor(shape, "out", self.dtype)}

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return 1, self.n, self.h * self.w, self.c

    def shrunk(self, limit: int) -> Self:
        return self.replace(n=shrunk_size(self.n, limit) if self.h * self.w == 1 else min(self.n, 2))

    def nearby(self, rng: np.random.Generator) -> Self:
        return with_other_planes(self, rng)


@dataclass(frozen=True, kw_only=True)
class Softmax(AcrossChannels):
    """y = exp(x) / Σ exp(x). For another axis, `n` is the size of all before it and `w` of all after it.

    With `log`, y is the logarithm of that.
    """

    op = "softmax"

    log: bool = False

    @property
    def flops(self) -> int:
        return 5 * self.n * self.c * self.h * self.w

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        shifted = inputs["x"] - inputs["x"].max(1, keepdims=True)
        if self.log:
            exact = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
            return exact, np.abs(exact) + 2 + math.sqrt(self.c) / 8
        exact = np.exp(shifted) / np.exp(shifted).sum(1, keepdims=True)
        # OpenCL's exp and division may be 3 ulp off, exp magnifies the rounding of its argument, and the
        # error of a sum of positive terms grows with their number.
        return exact, exact * (2 + (math.sqrt(self.c) - shifted) / 8)

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        lengths = [1, 2, 37, 200, 1031, *(tile + step for tile in tiles for step in (-1, 1))]
        cases = [cls(n=n, c=c, h=h, w=w) for c in lengths for n, h, w in ((1, 1, 1), (19, 1, 1), (2, 3, 5))]
        return cases + [case.replace(log=True) for case in cases[1::2]]


@dataclass(frozen=True, kw_only=True)
class Lrn(AcrossChannels):
    """y = x·(base + alpha/size·Σx²)^−beta, over the `size` channels from (size − 1) // 2 before its own."""

    op = "lrn"

    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    base: float = 1.0

    def check(self) -> None:
        self.require_positive(*"nchw", "size")
        if self.base <= 0 or self.alpha < 0:
            raise InputError("the power is not defined. Make base positive, and alpha 0 or more.")

    @property
    def flops(self) -> int:
        return (2 * min(self.size, self.c) + 4) * self.n * self.c * self.h * self.w

    @property
    def scalars(self) -> list[float]:
        """Alpha, beta and base, as the floats that kernels receive."""
        return [float(np.float32(value)) for value in (self.alpha, self.beta, self.base)]

    def window_sums(self, values: np.ndarray) -> np.ndarray:
        before, after = (self.size - 1) // 2, self.size // 2
        return np.stack([values[:, max(c - before, 0) : c + after + 1].sum(1) for c in range(self.c)], 1)

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        x, (alpha, beta, base) = inputs["x"], self.scalars
        exact = x * (base + alpha / self.size * self.window_sums(np.square(x))) ** -beta
        # OpenCL's pow may be 16 ulp off, and it magnifies its argument's error by beta.
        return exact, np.abs(exact) * (3 + abs(beta) * math.sqrt(min(self.size, self.c)))

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        sizes = [(1, 1, 1, 1), (2, 3, 5, 7), (3, 17, 2, 1), *((1, t + 1, 1, t + 1) for t in tiles)]
        # At the usual alpha, a wrong window would hardly show.
        return [
            cls(n=n, c=c, h=h, w=w, size=size, alpha=2.0, beta=beta, base=base)
            for n, c, h, w in sizes
            for size, beta, base in ((1, 1.0, 1.0), (4, 0.5, 2.0), (5, 0.75, 1.0))
        ]
