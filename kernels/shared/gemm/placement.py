"""The host's side of placement.h and gemm_join.h."""

from typing import Any

import numpy as np

from kernelpipe import Gemm, Launch
from kernelpipe.ops.dtypes import TYPES
from kernelpipe.ops.matrices import Matrices

from .epilogues import epilogue_arguments
from .sizes import STORAGE
from .splitting import join_launch, partial_scratch


def placement(x: Matrices) -> tuple[int, ...]:
    return x.offset, x.pitch, x.stride, x.aligned(4)


def storage_of(p: Gemm) -> int:
    """Return the type as stored.h numbers it."""
    return STORAGE["float32" if p.dtype == "float64" else p.dtype]


def target_of(p: Gemm, splits: int) -> tuple[str, Matrices]:
    """Return where a product's kernel stores. The splits of a sum are packed."""
    return (
        ("c", p.matrices("c"))
        if splits == 1
        else ("partial", Matrices(*p.extents[:3], 0, p.n, p.m * p.n, True))
    )


def scalars_of(p: Gemm, splits: int) -> tuple[Any, Any]:
    """Return alpha and beta for a product's kernel. Those of a split sum wait for the join."""
    if splits == 1:
        return p.scalars
    return (np.float64(1), np.float64(0)) if p.dtype == "float64" else (1.0, 0.0)


def gemm_scratch(p: Gemm, splits: int) -> dict[str, int]:
    return partial_scratch(p.batch * p.m * p.n, splits, max(TYPES[p.dtype].size, 4))


def gemm_join(p: Gemm, splits: int) -> list[Launch]:
    """Return the launch that finishes a split sum, if it is one."""
    if splits == 1:
        return []
    c = p.matrices("c")
    args = ((p.m, p.n, c.packed, storage_of(p), *placement(c)), *p.scalars, *epilogue_arguments(p))
    return [join_launch("gemm_join", "c", p.batch * p.m * p.n, splits, args)]
