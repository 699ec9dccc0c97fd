"""The host's side of mma_product.h."""

from typing import Any

from kernelpipe import Launch
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .division import Pace
from .products import Product, product_of
from .sizes import ceil_div
from .tensor_cores import (
    LEAST_SHARED_BYTES,
    REGISTER_FILE,
    SHARED_BYTES,
    STAGING_BYTES,
    TensorCoreSolver,
)

NAMES = ("TILE_M", "TILE_N", "DEPTH", "WARP_M", "WARP_N", "SLICES", "STAGES", "SPLITS")
TYPES = ("FLOAT16", "BFLOAT16", "FLOAT32")  # the last multiplies in TF32
BYTES_MULTIPLIED_PER_CYCLE = 1400  # a tile's rows × columns × DEPTH
BYTES_COPIED_PER_CYCLE = 30


class MmaSolver(TensorCoreSolver):
    dtypes = tuple(name.lower() for name in TYPES)
    space = {
        "TILE_M": [16, 32, 64, 128, 256],
        "TILE_N": [32, 64, 128, 256],
        "DEPTH": [64, 128, 256, 512],
        "WARP_M": [16, 32, 64],
        "WARP_N": [32, 64],
        "SLICES": [1, 2, 4, 8],
        "STAGES": [2, 3, 4, 6],
        "SPLITS": [1, 256],
        "TYPE": TYPES,
    }

    def allows(self, params: Params, device: Device) -> bool:
        tile_m, tile_n, depth, warp_m, warp_n, slices, stages, _ = (params[name] for name in NAMES)
        items = _items(params)
        if device.compute_capability < 80 or not 128 <= items <= 512 or depth < 32 * slices:
            return False
        stage = sum(lines * depth + max(16 * lines, 8 * depth) for lines in (tile_m, tile_n))
        ending = 4 * (slices - 1) * tile_m * tile_n + items // 32 // slices * STAGING_BYTES
        chunks = ceil_div(max(tile_m, tile_n) * depth // 16, items)
        registers = warp_m * warp_n // 32 + (warp_m + warp_n) // 2 + 3 * chunks + 24
        return (
            max(stages * stage, ending) <= SHARED_BYTES.get(device.compute_capability, LEAST_SHARED_BYTES)
            and chunks <= 8
            and registers <= min(255, REGISTER_FILE // items)
        )

    def tiles(self, params: Params) -> list[int]:
        return [params["TILE_M"], params["TILE_N"], _steps(params)]

    def pace(self, params: Params, product: Product) -> Pace:
        tile_m, tile_n, depth = (params[name] for name in NAMES[:3])
        lines = min(tile_m, product.rows) + min(tile_n, product.columns)
        stages = ceil_div(product.taps * product.length, _steps(params))
        cycles = depth * max(tile_m * tile_n / BYTES_MULTIPLIED_PER_CYCLE, lines / BYTES_COPIED_PER_CYCLE)
        return Pace(stages, lines * depth, cycles)

    def multiply(self, params: Params, problem: Any, tasks: int, args: tuple[Any, ...]) -> Launch:
        return Launch(product_of(problem).kernel, (tasks * _items(params),), (_items(params),), args)


def _items(params: Params) -> int:
    team = params["TILE_M"] // params["WARP_M"] * (params["TILE_N"] // params["WARP_N"])
    return 32 * team * params["SLICES"]


def _steps(params: Params) -> int:
    return params["DEPTH"] // (4 if params["TYPE"] == "FLOAT32" else 2)
