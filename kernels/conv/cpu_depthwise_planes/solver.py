"""Convolution for CPUs where each filter reads one channel: vectors across planes."""

from kernelpipe import Conv, Launch, Solver
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .cpu_blocks import suits_width
from .data_gradients import data_gradients
from .epilogues import epilogue_arguments
from .sizes import ceil_div, round_up
from .widening import widening

TILE_PIXELS, WIDEST_TILE = 1024, 128
LARGEST_WINDOW = 1 << 16  # in vectors. Large strides and dilations would load much that no tap reads


@data_gradients
@widening
class ConvCpuDepthwisePlanes(Solver):
    op = "conv"
    features = ("epilogue", "residual")
    kinds = ("cpu",)
    # With more PARTS than one for each core, a core that wakes late takes less.
    space = {"WIDTH": [4, 8, 16], "COLUMNS": [7, 8], "PARTS": [1, 4]}
    guesses = [{"WIDTH": width, "COLUMNS": 7, "PARTS": parts} for width in (16, 8, 4) for parts in (4, 1)]

    def allows(self, params: Params, device: Device) -> bool:
        return suits_width(params["WIDTH"], device)

    def applies(self, params: Params, problem: Conv) -> bool:
        _, _, in_rows, in_columns = _tile(params, problem)
        return problem.groups == problem.c and in_rows * in_columns <= LARGEST_WINDOW

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        items, vectors = self._layout(params, problem)
        return {"windows": items * vectors * params["WIDTH"] * 4}

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        items, vectors = self._layout(params, problem)
        args = ("x", "w", "bias", "y", problem.shape, "windows", vectors, _tile(params, problem))
        return [Launch("conv_cpu_depthwise_planes", (items,), (1,), (*args, *epilogue_arguments(problem)))]

    def tiles(self, params: Params) -> list[int]:
        return [params["WIDTH"], params["COLUMNS"], WIDEST_TILE]

    def _layout(self, params: Params, p: Conv) -> tuple[int, int]:
        """Return the work-items, and the vectors of scratch for each."""
        rows, columns, in_rows, in_columns = _tile(params, p)
        tiles = ceil_div(p.n * p.k, params["WIDTH"]) * ceil_div(p.out_h, rows) * ceil_div(p.out_w, columns)
        items = min(params["PARTS"] * self.device.compute_units, tiles)
        return items, p.r * p.s + 1 + rows * columns + in_rows * in_columns


def _tile(params: Params, p: Conv) -> tuple[int, int, int, int]:
    """Return the kernel's `Tile`, which steps over about TILE_PIXELS inputs."""
    columns = round_up(ceil_div(p.out_w, ceil_div(p.out_w, WIDEST_TILE)), params["COLUMNS"])
    most_rows = ceil_div(TILE_PIXELS, columns * p.stride_w * p.stride_h)
    rows = ceil_div(p.out_h, ceil_div(p.out_h, most_rows))
    in_rows = (rows - 1) * p.stride_h + (p.r - 1) * p.dilation_h + 1
    return rows, columns, in_rows, (columns - 1) * p.stride_w + (p.s - 1) * p.dilation_w + 1
