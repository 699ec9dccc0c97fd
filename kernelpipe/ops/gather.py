"""Picking along one axis by index. With weights it interpolates, so it is also Resize and a mirrored Pad."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.dtypes import DTYPES, TYPES
from kernelpipe.ops.problem import Arrays, Problem, Tensor, scaled, shrunk_size

SURVEYED_ELEMENTS = 2**22  # the reference runs on the host, so generated shapes stay near this size


@dataclass(frozen=True, kw_only=True)
class Gather(Problem):
    """`x` is outer×extent×inner, `y` is outer×count×inner, and y[o, i] = x[o, at[i]].

    With `taps`, y[o, i] = Σ weights[i, t]·x[o, at[i, t]]. A negative index counts from the end. One out of
    range gives NaN, or an integer with every bit set.
    """

    op = "gather"
    size_fields = ("outer", "extent", "count", "inner")
    memory_bound = True
    known_dtypes = (*DTYPES, "uint8", "int32", "int64")

    outer: int = 1
    extent: int
    count: int
    inner: int = 1
    taps: int = 0

    def check(self) -> None:
        if self.taps < 0:
            raise InputError(f"taps is {self.taps}, but must be 0 or more.")
        if self.taps and self.dtype not in DTYPES:
            raise InputError(f"taps needs one of the types {', '.join(DTYPES)}.")

    def tensors(self) -> dict[str, Tensor]:
        table = (self.count, self.taps) if self.taps else (self.count,)
        return {
            "x": Tensor((self.outer, self.extent, self.inner), "in", self.dtype),
            "at": Tensor(table, "in", "int64"),
            **({"weights": Tensor(table, "in", "float32")} if self.taps else {}),
            "y": Tensor((self.outer, self.count, self.inner), "out", self.dtype),
        }

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return self.outer, self.count, self.inner, self.taps or 1

    @property
    def flops(self) -> int:
        return self.outer * self.count * self.inner * (2 * self.taps or 1)

    @property
    def bytes(self) -> int:
        rows = self.count + min(self.extent, self.count * (self.taps or 1))  # of a table, only those picked
        return self.outer * rows * self.inner * TYPES[self.dtype].size + self.tensors()["at"].nbytes

    def inputs(self, rng: np.random.Generator) -> Mapping[str, Any]:
        return {"at": rng.integers(-self.extent, self.extent, self.tensors()["at"].shape)}

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        picked = inputs["x"][:, inputs["at"].astype(np.int64)]
        if not self.taps:
            return picked, np.zeros(())
        terms = picked * inputs["weights"][:, :, None]
        return terms.sum(2), np.abs(terms).sum(2)

    def replace(self, **changes: Any) -> Self:
        # The edge shapes are put into every type.
        return super().replace(
            **changes if changes.get("dtype", "float32") in DTYPES else {"taps": 0} | changes
        )

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        sizes = [(1, 1, 1, 1), (3, 7, 13, 1), (1, 37, 5, 48), (2, 3, 67, 6), (5, 2, 3, 19)]
        sizes += [(1, 5, tile + 1, 8) for tile in tiles]
        return [
            cls(outer=outer, extent=extent, count=count, inner=inner, taps=taps)
            for (outer, extent, count, inner), taps in itertools.product(sizes, (0, 2, 5))
        ]

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        return []

    def nearby(self, rng: np.random.Generator) -> Self:
        count, inner = scaled(self.count, rng), scaled(self.inner, rng) if self.inner > 1 else 1
        extent = min(self.extent, max(2, SURVEYED_ELEMENTS // inner))
        outer = min(self.outer, max(1, SURVEYED_ELEMENTS // (max(count, extent) * inner)))
        return self.replace(outer=outer, extent=extent, count=count, inner=inner)

    def shrunk(self, limit: int) -> Self:
        return self.replace(**{name: shrunk_size(getattr(self, name), limit) for name in self.size_fields})
