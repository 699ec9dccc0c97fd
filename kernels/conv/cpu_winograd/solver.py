"""Winograd's F(2×2, 3×3) and F(4×4, 3×3) for CPUs, with the filters transformed as they are needed."""

from collections.abc import Sequence

from kernelpipe import Conv, Launch
from kernelpipe.solver import Params

from .cpu_blocks import Blocks, TiledSolver
from .data_gradients import data_gradients
from .epilogues import epilogue_arguments
from .sizes import ceil_div, round_up
from .widening import widening
from .winograd import ERROR_FACTORS, SAVINGS, suits

TAPS = 3  # as in transforms.h
# Transforming a vector of filters or of inputs, in vector multiply-adds for each point.
FILTER_COST = 6
INPUT_COST = 12
SPACE = {
    "POINTS": [4, 6],
    "WIDTH": [4, 8, 16],
    "ROWS": [4, 6, 8],
    "VECTORS": [2, 3, 4],
    "DEPTH": [16, 32, 64],
    "PATCHES": [32, 64],
}


@data_gradients
@widening
class ConvCpuWinograd(TiledSolver):
    op = "conv"
    features = ("epilogue", "residual")
    space = SPACE
    # For AVX-512, AVX2 and NEON in turn.
    guesses = [
        dict(zip(SPACE, values, strict=True))
        for values in [
            *((6, 16, 4, 4, 32, 64), (6, 16, 4, 2, 32, 64), (4, 16, 8, 2, 32, 64)),
            *((6, 8, 4, 3, 32, 64), (4, 8, 6, 2, 32, 64)),
            (6, 4, 4, 4, 32, 64),
        ]
    ]

    def applies(self, params: Params, problem: Conv) -> bool:
        return problem.r == TAPS and suits(params, problem)

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        return {"packed": self._blocks(params, problem).scratch_bytes}

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        args, extras = ("x", "w", "bias", "y", problem.shape), epilogue_arguments(problem)
        return [self._blocks(params, problem).launch("conv_cpu_winograd", *args, extras=extras)]

    def error_factor(self, params: Params) -> float:
        return ERROR_FACTORS[params["POINTS"]]

    def saving(self, params: Params) -> float:
        return SAVINGS[params["POINTS"]]

    def tiles(self, params: Params) -> Sequence[int]:
        return [*super().tiles(params), params["DEPTH"], 4 * params["PATCHES"]]

    def _blocks(self, params: Params, p: Conv) -> Blocks:
        width, rows, vectors, depth = (params[name] for name in ("WIDTH", "ROWS", "VECTORS", "DEPTH"))
        side, cores = params["POINTS"] - TAPS + 1, self.device.compute_units
        strips = ceil_div(p.n * ceil_div(p.out_h, side) * ceil_div(p.out_w, side), rows)
        panels, block = ceil_div(p.k, vectors * width), min(round_up(params["PATCHES"], rows), strips * rows)

        def cost(grid: tuple[int, int]) -> int:
            filters, patches = ceil_div(panels, grid[0]) * vectors * width, ceil_div(strips, grid[1]) * rows
            return filters * (patches + ceil_div(patches, block) * FILTER_COST) + patches * INPUT_COST

        grids = [(min(cores // parts, panels), parts) for parts in range(1, min(cores, strips) + 1)]
        u, m, v = depth * vectors + 1, block * vectors + 1, block * depth // width + 1
        scratch = width * TAPS**2 + params["POINTS"] ** 2 * (block + u + m + ceil_div(p.c, depth) * v)
        return Blocks(min(grids, key=cost), block, vectors, scratch, 4 * width)
