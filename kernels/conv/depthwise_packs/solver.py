"""Depthwise convolution of 16-bit tensors with channels last, in accesses of up to 16 bytes."""

from kernelpipe import Conv, Launch, Solver
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .epilogues import epilogue_arguments
from .sizes import ceil_div, flat_launch

PACKS = (8, 2, 1)  # the channels in an access
UNROLLED = (3, 5, 7)  # the filters' widths that have a kernel of their own


class ConvDepthwisePacks(Solver):
    op = "conv"
    dtypes = ("float16", "bfloat16")
    layouts = ("nhwc",)
    features = ("epilogue", "residual")
    kinds = ("gpu", "other")
    space = {"COLUMNS": [1, 2, 4, 7], "GROUP": [64, 128, 256]}
    guesses = [{"COLUMNS": 4, "GROUP": 128}, {"COLUMNS": 7, "GROUP": 128}, {"COLUMNS": 2, "GROUP": 128}]

    def allows(self, params: Params, device: Device) -> bool:
        return params["GROUP"] <= device.max_work_group_size

    def applies(self, params: Params, problem: Conv) -> bool:
        return problem.groups == problem.c == problem.k

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        return {"turned": problem.tensors()["w"].nbytes}

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        p, group = problem, params["GROUP"]
        width = p.s if p.s in UNROLLED and p.stride_w == p.dilation_w == 1 else 0
        pack = next(pack for pack in PACKS if p.c % pack == 0)
        items = p.n * p.out_h * ceil_div(p.out_w, params["COLUMNS"]) * p.c // pack
        args = ("x", "turned", "bias", "y", p.shape, *epilogue_arguments(p))
        return [
            flat_launch(
                "turn_filters", p.c * p.r * p.s, group, ("w", "turned", p.c, p.r * p.s), prepare=True
            ),
            flat_launch(f"{p.dtype}_{pack}_{width}", items, group, args),
        ]

    def tiles(self, params: Params) -> list[int]:
        return [params["COLUMNS"]]
