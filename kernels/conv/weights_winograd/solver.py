"""The weight gradient of a 3×3 filter by Winograd's F(3×3, 2×2) or F(3×3, 4×4), around the tiled GEMM."""

from kernelpipe import Conv, Launch
from kernelpipe.solver import Params

from .sizes import ceil_div, flat_launch, round_up
from .tiling import SPACE, TiledSolver, Tiling, points
from .weight_gradients import weight_gradients
from .widening import widening
from .winograd import ERROR_FACTORS, MOST_SCRATCH_FLOATS, SAVINGS, TRANSFORM_ITEMS

# The error is set by whole patches, and the bound by one tap's pixels. Enough of them keep the two in step.
SMALLEST_SIDE, FEWEST_PIXELS = 4, 64
FEWEST_CHANNELS = 16  # with fewer, the transforms cost more than they save


@weight_gradients
@widening
class ConvWeightsWinograd(TiledSolver):
    space = {"POINTS": [4, 6], **SPACE}
    guesses = [
        {"POINTS": count, **points(tiling)[0]}
        for count, tiling in [
            (6, (128, 64, 16, 8, 8, 1)),
            (6, (64, 64, 32, 8, 8, 2)),
            (6, (64, 64, 16, 8, 4, 1)),
            (6, (128, 128, 8, 8, 8, 1)),
            (4, (64, 64, 16, 8, 4, 1)),
            (6, (32, 32, 32, 4, 4, 2)),
        ]
    ]

    def applies(self, params: Params, problem: Conv) -> bool:
        p = problem
        return (
            (p.r, p.s, p.stride_h, p.stride_w, p.dilation_h, p.dilation_w, p.groups) == (3, 3, 1, 1, 1, 1, 1)
            and min(p.c, p.k) >= FEWEST_CHANNELS
            and min(p.h, p.w, p.out_h, p.out_w) >= SMALLEST_SIDE
            and p.extents[3] >= FEWEST_PIXELS
            and max(p.pad_top, p.pad_bottom, p.pad_left, p.pad_right) < p.r
            and max(self.scratch(params, p).values()) <= 4 * MOST_SCRATCH_FLOATS
        )

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        p, product = problem, _product(params, problem)
        patches, (splits, chunk) = product[3], self.split(params, product)
        return [
            flat_launch("inputs", p.c * patches, TRANSFORM_ITEMS, ("x", "v", p.shape)),
            flat_launch("gradients", p.k * patches, TRANSFORM_ITEMS, ("dy", "m", p.shape)),
            Tiling.of(params).launch("product", product, splits, ("m", "v", "u", (*product, chunk))),
            flat_launch("filters", p.k * p.c, TRANSFORM_ITEMS, ("u", "dw", p.k * p.c, splits)),
        ]

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        count, k, c, patches = product = _product(params, problem)
        splits = self.split(params, product)[0]
        return {"v": 4 * count * c * patches, "m": 4 * count * k * patches, "u": 4 * splits * count * k * c}

    def error_factor(self, params: Params) -> float:
        return ERROR_FACTORS[params["POINTS"]]

    def saving(self, params: Params) -> float:
        return SAVINGS[params["POINTS"]]


def _product(params: Params, p: Conv) -> tuple[int, int, int, int]:
    side = params["POINTS"] - 2
    patches = round_up(p.n * ceil_div(p.out_h, side) * ceil_div(p.out_w, side), 4)
    return params["POINTS"] ** 2, p.k, p.c, patches
