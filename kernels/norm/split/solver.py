"""Normalisation of long groups, and of channels that lie last, in two passes over x."""

from typing import NamedTuple

from kernelpipe import Launch
from kernelpipe.ops import Norm
from kernelpipe.solver import Params

from .norms import form_of_groups, norm_arguments
from .pieces import LARGEST_INDEX, PiecesSolver
from .sizes import ceil_div, flat_launch

ROW_PIECES = 32  # of a contiguous group
MOMENTS_BYTES = 12


class Planes(NamedTuple):
    planes: int
    size: int
    columns: int
    bands: int


class NormSplit(PiecesSolver):
    op = "norm"
    space = {"ITEMS": [64, 128, 256], "STEPS": [8, 16, 32, 64]}
    guesses = [{"ITEMS": 128, "STEPS": 32}, {"ITEMS": 256, "STEPS": 16}, {"ITEMS": 128, "STEPS": 8}]

    def applies(self, params: Params, problem: Norm) -> bool:
        g = _planes(params, problem)
        padded = g.planes * g.bands * g.columns * params["STEPS"]
        return max(padded, problem.lines * params["ITEMS"]) < LARGEST_INDEX

    def launches(self, params: Params, problem: Norm) -> list[Launch]:
        p, g, form, items = problem, _planes(params, problem), form_of_groups(problem), params["ITEMS"]
        shares, args = g.planes * g.bands * g.columns // form.size, norm_arguments(p)
        runs = (p.c // p.groups, p.groups) if p.channels_last else (ROW_PIECES, 1)
        return [
            flat_launch(f"moments_{form.name}", shares, items, ("x", "parts", args[4], g)),
            flat_launch("join", p.lines * items, items, ("parts", "statistics", g.bands, *runs, p.epsilon)),
            flat_launch(f"apply_{form.name}", shares, items, (*args, "statistics", g)),
        ]

    def scratch(self, params: Params, problem: Norm) -> dict[str, int]:
        g = _planes(params, problem)
        parts = g.planes * g.bands * (g.columns if problem.channels_last else ROW_PIECES)
        return {"parts": MOMENTS_BYTES * parts, "statistics": 8 * problem.lines}

    def tiles(self, params: Params) -> list[int]:
        return [ROW_PIECES]


def _planes(params: Params, p: Norm) -> Planes:
    planes, size, columns = (
        (p.n, p.w * p.c, p.c) if p.channels_last else (p.lines, p.length, ROW_PIECES * form_of_groups(p).size)
    )
    return Planes(planes, size, columns, ceil_div(size, columns * params["STEPS"]))
