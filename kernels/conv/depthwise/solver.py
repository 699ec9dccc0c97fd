"""Depthwise convolution: each filter reads one channel."""

from typing import Any

from kernelpipe import Conv, Launch, Solver
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .data_gradients import data_gradients
from .epilogues import epilogue_arguments
from .sizes import ceil_div, flat_launch
from .widening import widening

UNROLLED = ((3, 1), (3, 2), (5, 1), (5, 2), (7, 1))  # the sides and strides that have a kernel of their own


@data_gradients
@widening
class ConvDepthwise(Solver):
    op = "conv"
    features = ("epilogue", "residual")
    kinds = ("gpu", "other")
    space = {"ROWS": [1, 2, 4, 7, 8], "GROUP": [128, 256, 512]}
    guesses = [{"ROWS": 4, "GROUP": 256}, {"ROWS": 2, "GROUP": 256}, {"ROWS": 7, "GROUP": 128}]

    def allows(self, params: Params, device: Device) -> bool:
        return params["GROUP"] <= device.max_work_group_size

    def applies(self, params: Params, problem: Conv) -> bool:
        return problem.groups == problem.c and problem.stride_h * params["ROWS"] + problem.h < 2**30

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        p = problem
        dense = (p.s, p.dilation_h, p.dilation_w) == (p.r, 1, 1) and (p.r, p.stride_h) in UNROLLED
        name = f"depthwise_{p.r}_{p.stride_h}" if dense else "depthwise_0_0"
        items = p.n * p.k * ceil_div(p.out_h, params["ROWS"]) * p.out_w
        args = ("x", "w", "bias", "y", p.shape, *epilogue_arguments(problem))
        return [flat_launch(name, items, params["GROUP"], args)]

    def constants(self, params: Params, problem: Conv) -> dict[str, Any]:
        return {"SHAPE": problem.shape}

    def tiles(self, params: Params) -> list[int]:
        return [params["ROWS"]]
