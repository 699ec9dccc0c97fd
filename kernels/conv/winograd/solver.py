"""Winograd's convolution around the tiled GEMM."""

from typing import Any

from kernelpipe import Conv, Launch
from kernelpipe.solver import Params

from .data_gradients import data_gradients
from .tiling import SPACE, TiledSolver, Tiling, points
from .widening import widening
from .winograd import ERROR_FACTORS, SAVINGS, product_sizes, suits, transformed, with_transforms


@data_gradients
@widening
class ConvWinograd(TiledSolver):
    op = "conv"
    features = ("epilogue", "residual")
    space = {"POINTS": [4, 6], **SPACE}
    guesses = [
        {"POINTS": count, **points(tiling)[0]}
        for count, tiling in [
            (6, (64, 64, 16, 8, 4, 1)),
            (6, (128, 64, 16, 8, 8, 1)),
            (4, (64, 64, 16, 8, 4, 1)),
            (6, (32, 128, 16, 4, 8, 1)),
            (6, (128, 32, 16, 8, 4, 1)),
            (6, (64, 128, 16, 8, 8, 1)),
            (4, (128, 64, 16, 8, 8, 1)),
            (6, (64, 32, 32, 4, 4, 2)),
        ]
    ]

    def applies(self, params: Params, problem: Conv) -> bool:
        return suits(params, problem)

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        shape = _product(params, problem)
        product = Tiling.of(params).launch("product", shape, 1, ("u", "v", "m", shape))
        return with_transforms(params, problem, [product])

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        return transformed(params, problem)

    def constants(self, params: Params, problem: Conv) -> dict[str, Any]:
        return {"SHAPE": problem.shape, "PRODUCT": _product(params, problem), "ONLY": problem.r}

    def error_factor(self, params: Params) -> float:
        return ERROR_FACTORS[params["POINTS"]]

    def saving(self, params: Params) -> float:
        return SAVINGS[params["POINTS"]]


def _product(params: Params, p: Conv) -> tuple[int, int, int, int, int]:
    """Return the GemmShape of the product, whose sum is never split."""
    count, k, patches, c = product_sizes(params, p)
    return count, k, patches, c, c
