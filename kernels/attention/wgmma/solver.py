"""Attention on Hopper's wgmma, fed by its copy engine."""

from typing import Any

from kernelpipe import Computed, Launch
from kernelpipe.backends.hopper import boxes_argument, retarget, unavailable
from kernelpipe.device import Device
from kernelpipe.ops import Attention
from kernelpipe.ops.views import View
from kernelpipe.solver import Params

from .attending import query_tiles
from .fragments import TYPES, FragmentsSolver, kernel_for
from .sizes import ceil_div, flat_launch
from .tensor_cores import REGISTER_FILE, SHARED_BYTES, points
from .wgmma import RESERVED_BYTES

NAMES = ("WIDTH", "TILE_M", "TILE_N", "STAGES", "TURNS")
FEWEST_QUERIES = 17  # with fewer, as in decoding, each step's new maps would cost more than its products
SPARE_REGISTERS = 40


class AttentionWgmma(FragmentsSolver):
    space = {
        "WIDTH": [64, 128, 192, 256],
        "TILE_M": [64, 128, 192, 256],
        "TILE_N": [32, 64, 128, 192],
        "STAGES": [2, 3, 4],
        "TURNS": [0, 1],
        "TYPE": TYPES,
    }
    guesses = points(
        NAMES,
        TYPES,
        *((128, 128, 128, 2, 1), (64, 128, 128, 4, 1), (192, 128, 64, 2, 1), (256, 128, 32, 3, 1)),
        *((64, 192, 128, 4, 1), (128, 128, 128, 2, 0), (64, 256, 64, 4, 0), (64, 64, 128, 2, 0)),
        *((64, 192, 128, 4, 0), (64, 128, 64, 4, 0), (128, 192, 64, 3, 0), (64, 128, 128, 4, 0)),
    )

    def allows(self, params: Params, device: Device) -> bool:
        return (
            device.compute_capability == 90
            and _resident(params) > 0
            and _registers(params) <= 255
            and (params["TILE_M"] > 64 or not params["TURNS"])
        )

    def applies(self, params: Params, problem: Attention) -> bool:
        views = [problem.views[name] for name in "qkv"]
        repeated = any(
            size > 1 and not step for v in views for size, step in zip(v.shape, v.steps, strict=True)
        )
        return super().applies(params, problem) and problem.q_len >= FEWEST_QUERIES and not repeated

    def unavailable(self, queue: Any) -> str | None:
        return unavailable(queue)

    def rewrite(self, binary: bytes) -> bytes:
        return retarget(binary)

    def launches(self, params: Params, problem: Attention) -> list[Launch]:
        p, items, tiles = problem, 2 * params["TILE_M"], query_tiles(problem, params["TILE_M"])
        room = self.device.compute_units * _resident(params)
        run = 2 if p.causal and tiles > room else 1
        rows = {"q": 16, "k": params["TILE_N"], "v": params["TILE_N"], "o": 16}
        maps = [_map(name, p.views[name], count) for name, count in rows.items()]
        groups = min(room, ceil_div(tiles, run))
        return [flat_launch(kernel_for(p), groups * items, items, (*maps, *p.arguments, tiles, run))]


def _registers(params: Params) -> int:
    return params["WIDTH"] // 2 + 3 * params["TILE_N"] // 4 + SPARE_REGISTERS


def _resident(params: Params) -> int:
    """Return how many work-groups fit a compute unit."""
    width, tile_m, tile_n, stages, _ = (params[name] for name in NAMES)
    memory = 1024 + 4 * width * (tile_m + stages * tile_n) + 512
    by_memory = (SHARED_BYTES[90] + RESERVED_BYTES) // (memory + RESERVED_BYTES)
    return min(by_memory, REGISTER_FILE // (2 * tile_m * _registers(params)))


def _map(buffer: str, view: View, rows: int) -> Computed:
    """The map's rows reach from the buffer's start to the end of the view's first row."""
    sizes = (view.offset + view.shape[3], *view.shape[2::-1])
    strides = tuple(step or view.end for step in view.steps[2::-1])
    return Computed(buffer, boxes_argument, (sizes, strides, (64, rows, 1, 1)))
