"""Normalisation in one pass, with each group in registers."""

from typing import Any

from kernelpipe import Launch
from kernelpipe.ops import Norm
from kernelpipe.solver import Params

from .norms import form_of_groups, norm_arguments
from .pieces import HeldLineSolver


class NormRows(HeldLineSolver):
    op = "norm"

    def applies(self, params: Params, problem: Norm) -> bool:
        p = problem
        return not p.channels_last and self.holds(params, form_of_groups(p), p.lines, p.length)

    def constants(self, params: Params, problem: Norm) -> dict[str, Any]:
        return {"SHAPE": norm_arguments(problem)[4], "LANES": self.launches(params, problem)[0].args[-1]}

    def launches(self, params: Params, problem: Norm) -> list[Launch]:
        p = problem
        return [self.launch(params, form_of_groups(p), p.lines, p.length, norm_arguments(p))]
