"""The host's side of winograd_conv.h: F(2×2, 3×3), F(4×4, 3×3) and F(2×2, 5×5)."""

from typing import Any

from kernelpipe import Conv, Launch
from kernelpipe.solver import Params

from .epilogues import epilogue_arguments
from .sizes import ceil_div, flat_launch, round_up

TRANSFORM_ITEMS = 128
# The error is set by a whole patch, and the bound by one window. Enough channels keep the two in step.
FEWEST_CHANNELS = 16
MOST_SCRATCH_FLOATS = 1 << 29
ERROR_FACTORS, SAVINGS = {4: 2.0, 6: 24.0}, {4: 2.25, 6: 4.0}  # by POINTS


def product_sizes(params: Params, p: Conv) -> tuple[int, int, int, int]:
    """Return the points, filters, patches and channels."""
    side = params["POINTS"] - p.r + 1
    patches = round_up(p.n * ceil_div(p.out_h, side) * ceil_div(p.out_w, side), 4)
    return params["POINTS"] ** 2, p.k, patches, p.c


def transformed(params: Params, p: Conv) -> dict[str, int]:
    """Return the bytes of the product's operands and of its output."""
    count, k, patches, c = product_sizes(params, p)
    return {"u": 4 * count * k * c, "v": 4 * count * c * patches, "m": 4 * count * k * patches}


def suits(params: Params, p: Conv) -> bool:
    return (
        p.r == p.s
        and p.r in ((3, 5) if params["POINTS"] == 6 else (3,))
        and (p.stride_h, p.stride_w, p.dilation_h, p.dilation_w, p.groups) == (1, 1, 1, 1, 1)
        and p.c >= FEWEST_CHANNELS
        # A window that lies wholly in the padding has an exact result, which the transforms would blur.
        and max(p.pad_top, p.pad_bottom, p.pad_left, p.pad_right) < p.r
        and max(transformed(params, p).values()) <= 4 * MOST_SCRATCH_FLOATS
    )


def with_transforms(params: Params, p: Conv, product: list[Launch]) -> list[Launch]:
    patches = product_sizes(params, p)[2]
    outputs: tuple[Any, ...] = ("m", "bias", "y", p.shape, *epilogue_arguments(p))
    return [
        flat_launch(f"filters_{p.r}", p.k * p.c, TRANSFORM_ITEMS, ("w", "u", p.k * p.c), prepare=True),
        *(each for each in product if each.prepare),
        flat_launch(f"inputs_{p.r}", p.c * patches, TRANSFORM_ITEMS, ("x", "v", p.shape)),
        *(each for each in product if not each.prepare),
        flat_launch(f"outputs_{p.r}", p.k * patches, TRANSFORM_ITEMS, outputs),
    ]
