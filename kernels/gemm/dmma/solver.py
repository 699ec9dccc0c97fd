"""GEMM in float64 on the tensor cores of NVIDIA's cards that have them for it."""

from kernelpipe import Gemm, Launch, Solver
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .gemm_tiled import KERNELS
from .sizes import ceil_div
from .tensor_cores import LARGEST_INDEX, REGISTER_FILE, SHARED_BYTES

SPACE = {
    "TILE_M": [32, 64, 128],
    "TILE_N": [32, 64, 128],
    "TILE_K": [16, 32],
    "WARP_M": [16, 32, 64],
    "WARP_N": [16, 32, 64],
    "STAGES": [2, 3, 4],
    "MMA_M": [8, 16],
    "MMA_K": [4, 8],
}
# An instruction's rows and steps, by compute capability.
INSTRUCTIONS = {80: [(8, 4)], 90: [(16, 4), (16, 8)], 100: [(16, 4), (16, 8)]}


class GemmDmma(Solver):
    op = "gemm"
    kinds = ("gpu",)
    dtypes = ("float64",)
    features = Gemm.placement
    space = SPACE
    guesses = [
        dict(zip(SPACE, values, strict=True))
        for values in [
            (128, 128, 16, 64, 32, 4, 16, 4),
            (128, 64, 16, 64, 32, 3, 16, 4),
            (128, 128, 32, 32, 32, 3, 16, 4),
            (64, 64, 16, 32, 32, 3, 16, 8),
            (128, 128, 32, 32, 64, 3, 16, 4),
            (32, 32, 32, 16, 16, 3, 16, 8),
            (128, 128, 16, 64, 32, 3, 8, 4),
            (64, 64, 16, 32, 32, 3, 8, 4),
        ]
    ]

    def allows(self, params: Params, device: Device) -> bool:
        tile_m, tile_n, tile_k, warp_m, warp_n, stages, mma_m, mma_k = (params[name] for name in SPACE)
        items, registers = _items(params), warp_m * warp_n // 16 + (warp_m + warp_n) * mma_k // 8 + 32
        return (
            (mma_m, mma_k) in INSTRUCTIONS.get(device.compute_capability, ())
            and 128 <= items <= min(512, min(tile_m, tile_n) * tile_k // 2)
            and 8 * stages * (tile_m + tile_n) * (tile_k + 4) <= SHARED_BYTES[device.compute_capability]
            and registers <= min(255, REGISTER_FILE // items)
        )

    def applies(self, params: Params, problem: Gemm) -> bool:
        return max(problem.extents) <= LARGEST_INDEX

    def tiles(self, params: Params) -> list[int]:
        return [params["TILE_M"], params["TILE_N"], params["TILE_K"]]

    def launches(self, params: Params, problem: Gemm) -> list[Launch]:
        p, stages, items = problem, ceil_div(problem.k, params["TILE_K"]), _items(params)
        tiles = p.batch * ceil_div(p.m, params["TILE_M"]) * ceil_div(p.n, params["TILE_N"])
        # A row may end within a pair, since a copy can be cut short.
        places = [(*x[3:6], x.offset % 2 + x.pitch % 2 + x.stride % 2 == 0) for x in map(p.matrices, "abc")]
        args = ("a", "b", "c", (*p.extents, stages, tiles, 1, stages, 0), *places, *p.scalars)
        return [Launch(KERNELS[2 * p.trans_a + p.trans_b], (tiles * items,), (items,), args)]


def _items(params: Params) -> int:
    return 32 * (params["TILE_M"] // params["WARP_M"]) * (params["TILE_N"] // params["WARP_N"])
