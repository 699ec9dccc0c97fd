"""The host's side of gemm_skinny.h."""

from typing import Any, NamedTuple

from kernelpipe import Gemm, Launch
from kernelpipe.solver import Params

from .epilogues import epilogue_arguments
from .placement import gemm_join, gemm_scratch, placement, scalars_of, storage_of, target_of
from .skinny import MOST_PASSES, SkinnySolver, skinny_launch


class Division(NamedTuple):
    kernel: str
    buffers: tuple[str, str, str]  # the wide matrix, the vectors, and where the sums go
    groups: int
    splits: int
    shape: tuple[int, ...]


class SkinnyGemm(SkinnySolver):
    def applies(self, params: Params, problem: Gemm) -> bool:
        return min(problem.m, problem.n) <= MOST_PASSES * params["VECTORS"]

    def launches(self, params: Params, problem: Gemm) -> list[Launch]:
        p, d = problem, self._division(params, problem)
        args = (*d.buffers, d.shape, *scalars_of(p, d.splits), *epilogue_arguments(p))
        return [skinny_launch(d.kernel, d.groups, args), *gemm_join(p, d.splits)]

    def scratch(self, params: Params, problem: Gemm) -> dict[str, int]:
        return gemm_scratch(problem, self._division(params, problem).splits)

    def constants(self, params: Params, problem: Gemm) -> dict[str, Any]:
        return {"SHAPE": self._division(params, problem).shape}

    def _division(self, params: Params, p: Gemm) -> Division:
        (a_m, a_k, b_k, b_n), few_rows = p.strides, p.m <= p.n
        if few_rows:
            wide, narrow, sizes, apart, deep = "b", "a", (p.batch, p.n, p.m, p.k), (a_m, a_k), p.trans_b
        else:
            wide, narrow, sizes, apart, deep = "a", "b", (p.batch, p.m, p.n, p.k), (b_n, b_k), not p.trans_a
        w, v = p.matrices(wide), p.matrices(narrow)
        # A column whose elements are neighbours is read as a row.
        if not deep and w.pitch == 1:
            w, deep = w._replace(rows=1, columns=p.k, pitch=p.k), True
        aligned = (v.offset % 4 + v.stride % 4 + apart[0] % 4 * (sizes[2] > 1)) == 0
        groups, splits, chunk = self.divide(params, sizes, params["LINES"] * (1 if deep else 16))
        target, out = target_of(p, splits)
        places = (*placement(w), *placement(v)[:3], aligned, *placement(out), storage_of(p))
        shape = (*sizes, chunk, *apart, *((1, out.pitch) if few_rows else (out.pitch, 1)), *places)
        return Division(
            "skinny_dots" if deep else "skinny_sums", (wide, narrow, target), groups, splits, shape
        )
