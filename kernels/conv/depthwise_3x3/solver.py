"""Depthwise 3×3 convolution of 16-bit tensors with channels last, which reads the filters where they lie."""

from typing import Any

from kernelpipe import Conv, Launch, Solver
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .epilogues import epilogue_arguments
from .sizes import ceil_div, flat_launch

ITEMS = 128  # as in the kernel


class ConvDepthwise3x3(Solver):
    op = "conv"
    dtypes = ("float16", "bfloat16")
    layouts = ("nhwc",)
    features = ("epilogue", "residual")
    kinds = ("gpu", "other")
    space = {"ROWS": [1, 2, 4, 7], "COLUMNS": [1, 2, 4]}
    guesses = [
        {"ROWS": rows, "COLUMNS": columns} for rows, columns in ((4, 2), (7, 2), (7, 1), (2, 2), (4, 4))
    ]

    def allows(self, params: Params, device: Device) -> bool:
        return device.max_work_group_size >= ITEMS

    def applies(self, params: Params, problem: Conv) -> bool:
        p = problem
        window = (p.r, p.s, p.dilation_h, p.dilation_w) == (3, 3, 1, 1) and p.stride_h == p.stride_w <= 2
        return window and p.groups == p.c == p.k and p.c % 4 == 0

    def constants(self, params: Params, problem: Conv) -> dict[str, Any]:
        return {"SHAPE": problem.shape}

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        p, args = problem, ("x", "w", "bias", "y", problem.shape, *epilogue_arguments(problem))
        tiles = p.n * ceil_div(p.out_h, params["ROWS"]) * ceil_div(p.out_w, params["COLUMNS"])
        return [flat_launch(f"{p.dtype}_{p.stride_h}", tiles * p.c // 4, ITEMS, args)]

    def tiles(self, params: Params) -> list[int]:
        return [params["ROWS"], params["COLUMNS"]]
