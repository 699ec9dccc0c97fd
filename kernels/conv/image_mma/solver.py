"""Convolution of an image's few channels in NHWC, on the tensor cores of any NVIDIA card from Ampere on."""

from typing import NamedTuple

from kernelpipe import Conv, Launch, Solver
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .epilogues import epilogue_arguments
from .sizes import ceil_div, flat_launch, round_up
from .tensor_cores import LARGEST_INDEX, points

ITEMS, PATCH_PIXELS = 128, 3 << 10  # as in the kernel
TYPES = ("FLOAT16", "BFLOAT16")


class Patch(NamedTuple):
    height: int
    width: int
    steps: int


class ConvImageMma(Solver):
    op = "conv"
    kinds = ("gpu",)
    dtypes = tuple(name.lower() for name in TYPES)
    layouts = ("nhwc",)
    features = ("epilogue", "residual")
    space = {"TILE_N": [32, 64, 96], "ROWS": [2, 4], "TYPE": TYPES}
    guesses = points(("TILE_N", "ROWS"), TYPES, (64, 2), (64, 4), (32, 4), (96, 2))

    def allows(self, params: Params, device: Device) -> bool:
        return device.compute_capability >= 80 and params["TILE_N"] * params["ROWS"] <= 256

    def applies(self, params: Params, problem: Conv) -> bool:
        p, patch = problem, _patch(params, problem)
        return (
            p.dtype == params["TYPE"].lower()
            and (p.groups, p.k % 8) == (1, 0)
            and p.c <= 4
            and patch.height * patch.width < PATCH_PIXELS
            and max(_tiles(params, p) * ITEMS, _chunks(params, p)) < LARGEST_INDEX
        )

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        return {"filters": 16 * _chunks(params, problem), "places": 32 * _patch(params, problem).steps}

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        p, sizes = problem, (problem.shape, _patch(params, problem))
        args = ("x", "filters", "places", "bias", "y", *sizes, *epilogue_arguments(p))
        return [
            flat_launch(
                "arrange", _chunks(params, p), ITEMS, ("w", "filters", "places", *sizes), prepare=True
            ),
            flat_launch("convolve", _tiles(params, p) * ITEMS, ITEMS, args),
        ]

    def tiles(self, params: Params) -> list[int]:
        return [params["TILE_N"], 4 * params["ROWS"], 16]


def _patch(params: Params, p: Conv) -> Patch:
    height = (4 * params["ROWS"] - 1) * p.stride_h + (p.r - 1) * p.dilation_h + 1
    return Patch(height, 15 * p.stride_w + (p.s - 1) * p.dilation_w + 1, ceil_div(p.r * p.s, 4))


def _tiles(params: Params, p: Conv) -> int:
    return (
        p.n * ceil_div(p.out_h, 4 * params["ROWS"]) * ceil_div(p.out_w, 16) * ceil_div(p.k, params["TILE_N"])
    )


def _chunks(params: Params, p: Conv) -> int:
    """Return how many runs of 16 bytes the arranged filters take."""
    return 2 * _patch(params, p).steps * round_up(p.k, params["TILE_N"])
