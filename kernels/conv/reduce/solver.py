"""Convolution with a 1×1 output, as a reduction."""

from typing import Any

from kernelpipe import Conv, Launch
from kernelpipe.solver import Params

from .epilogues import epilogue_arguments
from .skinny import MOST_PASSES, SkinnySolver, skinny_launch
from .splitting import join_launch, partial_scratch
from .widening import widening


@widening
class ConvReduce(SkinnySolver):
    op = "conv"
    features = ("epilogue", "residual")

    def applies(self, params: Params, problem: Conv) -> bool:
        p = problem
        whole = (p.r, p.s, p.out_h, p.out_w, p.pad_top, p.pad_left) == (p.h, p.w, 1, 1, 0, 0)
        dense = (p.dilation_h, p.dilation_w, p.groups) == (1, 1, 1)
        return whole and dense and p.n <= MOST_PASSES * params["VECTORS"]

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        p, (groups, splits, shape) = problem, self._division(params, problem)
        finishing = (p.relu, p.residual, *epilogue_arguments(p))
        args = ("x", "w", "bias", "y" if splits == 1 else "partial", shape, *finishing)
        join = join_launch("conv_join", "y", p.n * p.k, splits, ("bias", p.k, 1, *finishing))
        return [skinny_launch("conv_reduce", groups, args), *([join] if splits > 1 else [])]

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        return partial_scratch(problem.n * problem.k, self._division(params, problem)[1])

    def constants(self, params: Params, problem: Conv) -> dict[str, Any]:
        return {"SHAPE": self._division(params, problem)[2]}

    def _division(self, params: Params, p: Conv) -> tuple[int, int, tuple[int, ...]]:
        sizes = (1, p.k, p.n, p.c * p.r * p.s)
        groups, splits, chunk = self.divide(params, sizes, params["LINES"])
        rows = (0, sizes[3], 0, sizes[3] % 4 == 0)  # the Placement of the filters, and of the images
        return groups, splits, (*sizes, chunk, sizes[3], 1, 1, p.k, *rows, *rows, 0, p.k, 0, 0, 0)
