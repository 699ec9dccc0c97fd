"""Normalisation of many long groups, with a work-group for each."""

from typing import Any

from kernelpipe import Launch
from kernelpipe.ops import Norm
from kernelpipe.solver import Params

from .norms import form_of_groups, norm_arguments
from .pieces import LARGEST_INDEX, PiecesSolver
from .sizes import flat_launch


class NormTwice(PiecesSolver):
    op = "norm"
    space = {"ITEMS": [256, 512, 1024], "HELD": [4, 8], "AHEAD": [0, 1]}
    guesses = [
        {"ITEMS": items, "HELD": held, "AHEAD": ahead}
        for items, held, ahead in ((1024, 8, 1), (1024, 8, 0), (512, 8, 0), (256, 4, 0))
    ]

    def applies(self, params: Params, problem: Norm) -> bool:
        p = problem
        return not p.channels_last and p.lines * max(p.length, params["ITEMS"]) < LARGEST_INDEX

    def constants(self, params: Params, problem: Norm) -> dict[str, Any]:
        return {"SHAPE": norm_arguments(problem)[4]}

    def launches(self, params: Params, problem: Norm) -> list[Launch]:
        name, items = f"norm_{form_of_groups(problem).name}", params["ITEMS"]
        args = *norm_arguments(problem), self.device.compute_units
        return [flat_launch(name, problem.lines * items, items, args)]

    def tiles(self, params: Params) -> list[int]:
        return [params["ITEMS"] // 8, params["ITEMS"]]
