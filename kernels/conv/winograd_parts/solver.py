"""Winograd's convolution around the float32 product on Hopper's tensor cores."""

from kernelpipe import Conv, Launch
from kernelpipe.solver import Params

from .data_gradients import data_gradients
from .gathering import Gathering, packed_product
from .parts import PartsCore, points
from .winograd import ERROR_FACTORS, SAVINGS, product_sizes, suits, transformed, with_transforms


@data_gradients
class ConvWinogradParts(PartsCore):
    op = "conv"
    space = {"POINTS": [4, 6], **PartsCore.space, "PARTS": [3]}
    guesses = [{"POINTS": 6, **each} for each in points((128, 128, 4, 3), (256, 64, 4, 3), (64, 128, 3, 3))]

    def applies(self, params: Params, problem: Conv) -> bool:
        return suits(params, problem) and self.fits(params, _product(params, problem))

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        return with_transforms(
            params, problem, self.multiply(params, _product(params, problem), ("m", "m", ()))
        )

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        return transformed(params, problem) | self.product_scratch(params, _product(params, problem))

    def error_factor(self, params: Params) -> float:
        return ERROR_FACTORS[params["POINTS"]]

    def saving(self, params: Params) -> float:
        return SAVINGS[params["POINTS"]]


def _product(params: Params, p: Conv) -> Gathering:
    return packed_product("u", "v", *product_sizes(params, p))
