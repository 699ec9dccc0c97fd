"""The host's side of wgmma_product.h."""

from typing import Any

from kernelpipe import Computed, Launch
from kernelpipe.backends import hopper
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .division import FMAS_PER_CYCLE, Pace
from .products import ACROSS, ALONG, FILTERS, PATCHES, WINDOWS, Operand, Product, Window, product_of
from .sizes import ceil_div, round_up
from .tensor_cores import REGISTER_FILE, RESERVED_BYTES, SHARED_BYTES, STAGING_BYTES, TensorCoreSolver

NAMES = ("TILE_M", "TILE_N", "DEPTH", "STAGES", "SLOTS", "BAND", "SPLITS")
TYPES = ("FLOAT16", "BFLOAT16")
STEPS, LINE_BYTES = 64, 128  # of a layer
NO_MAP = (0,) * 64
LEAST_LAYER_CYCLES, LEAST_STAGE_CYCLES = 128, 260


class WgmmaSolver(TensorCoreSolver):
    dtypes = tuple(name.lower() for name in TYPES)
    space = {
        "TILE_M": [64, 128, 192, 256],
        "TILE_N": [32, 64, 128, 192, 256],
        "DEPTH": [128, 256, 512],
        "STAGES": [2, 3, 4, 5, 6, 8, 12, 16],
        "SLOTS": [1, 2, 4],
        "BAND": [1, 4, 8, 16],
        "SPLITS": [1, 256],
        "TYPE": TYPES,
    }

    def allows(self, params: Params, device: Device) -> bool:
        fits = _registers(params) <= REGISTER_FILE and _memory(params) <= SHARED_BYTES[90]
        return device.compute_capability == 90 and fits and _sums(params) <= 128

    def applies(self, params: Params, problem: Any) -> bool:
        if not super().applies(params, problem):
            return False
        p = product_of(problem)
        if WINDOWS in (p.left.kind, p.right.kind):
            # The limits of a map of windows. Few channels would leave most of each stage empty.
            v = p.window
            return (
                problem.groups == 1
                and p.length >= 16
                and max(v.stride_h, v.stride_w) <= 8
                and max((p.taps // v.s - 1) * v.dilation_h, (v.s - 1) * v.dilation_w) < 256
                and all(-128 <= corner < 128 for pair in _corners(v) for corner in pair)
            )
        return p.right.kind not in (ACROSS, PATCHES) or params["TILE_N"] % 64 == 0

    def unavailable(self, queue: Any) -> str | None:
        return hopper.unavailable(queue)

    def rewrite(self, binary: bytes) -> bytes:
        return hopper.retarget(binary)

    def tiles(self, params: Params) -> list[int]:
        return [params["TILE_M"], params["TILE_N"], STEPS * _layers(params)]

    def pace(self, params: Params, product: Product) -> Pace:
        p, tile_m, tile_n = product, params["TILE_M"], params["TILE_N"]
        lines = _loaded(p.left, tile_m, p.rows) + _loaded(p.right, tile_n, p.columns)
        cycles = _layers(params) * max(LEAST_LAYER_CYCLES, tile_m * tile_n * STEPS / FMAS_PER_CYCLE)
        stages = ceil_div(p.taps * ceil_div(p.length, STEPS), _layers(params))
        return Pace(stages, lines * params["DEPTH"], max(LEAST_STAGE_CYCLES, cycles))

    def multiply(self, params: Params, problem: Any, tasks: int, args: tuple[Any, ...]) -> Launch:
        p, items = product_of(problem), 32 * (_warps(params) + 1)
        out = p.layout
        plain = p.alpha == 1 and not (p.beta and problem.epilogue) and not out.raw
        sizes = (p.columns, p.rows, p.batches)
        strides = (out.row_stride, out.batch_stride + (out.batch_stride == 0) * p.rows * out.row_stride)
        boxed = (
            plain and out.plane == p.columns and sum(x % 8 for x in (p.columns, *strides, out.offset)) == 0
        )
        maps = (
            _map(problem, p.left, params["TILE_M"], p.rows),
            _map(problem, p.right, params["TILE_N"], p.columns),
            _boxes(problem.output, sizes, strides, (64, 16, 1), out.offset) if boxed else NO_MAP,
        )
        resident = min(
            (SHARED_BYTES[90] + RESERVED_BYTES) // (_memory(params) + RESERVED_BYTES),
            REGISTER_FILE // _registers(params),
        )
        groups = min(tasks, self.device.compute_units * max(1, resident))
        return Launch(
            p.kernel, (groups * items,), (items,), (*maps, *args, (self.pace(params, p).stage_bytes, boxed))
        )


def _warps(params: Params) -> int:
    return 8 if params["TILE_M"] == 256 else params["TILE_M"] // 16


def _layers(params: Params) -> int:
    return params["DEPTH"] // LINE_BYTES


def _sums(params: Params) -> int:
    return params["TILE_M"] * params["TILE_N"] // (32 * _warps(params))


def _registers(params: Params) -> int:
    """Return a work-group's. The feeding warp is charged as a whole warpgroup."""
    return 32 * (_warps(params) + 4) * (_sums(params) + 40)


def _memory(params: Params) -> int:
    stage = (params["TILE_M"] + params["TILE_N"]) * params["DEPTH"] + 16
    return 1024 + params["STAGES"] * stage + _warps(params) * params["SLOTS"] * STAGING_BYTES


def _loaded(operand: Operand, tile: int, extent: int) -> int:
    """Return how many of a tile's lines are loaded. What the rest hold reaches only outputs past the edge."""
    step = 64 if operand.kind in (ACROSS, PATCHES) else 8
    return tile if operand.kind == WINDOWS else min(tile, round_up(extent, step))


def _corners(v: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return how far the first and the last window start from the first and the last pixel, as x and y."""
    x, y = (v.out_w - 1) * v.stride_w - v.pad_left, (v.out_h - 1) * v.stride_h - v.pad_top
    return (-v.pad_left, -v.pad_top), (x - (v.w - 1), y - (v.h - 1))


def _boxes(buffer: str, *description: Any) -> Computed:
    return Computed(buffer, hopper.boxes_argument, description)


def _map(problem: Any, operand: Operand, tile: int, extent: int) -> Computed:
    p, lines = product_of(problem), _loaded(operand, tile, extent)
    batches = p.batches if operand.batch_stride else 1
    rows = p.length if operand.kind == ACROSS else extent
    strides = (operand.pitch, operand.batch_stride + (operand.batch_stride == 0) * operand.pitch * rows)
    if operand.kind == ALONG:
        return _boxes(operand.buffer, (p.length, extent, batches), strides, (STEPS, lines, 1), operand.offset)
    if operand.kind == ACROSS:
        return _boxes(operand.buffer, (extent, p.length, batches), strides, (64, STEPS, 1), operand.offset)
    if operand.kind == FILTERS:
        return _boxes(
            operand.buffer, (p.length, p.taps, extent), (p.length, operand.pitch), (STEPS, 1, lines)
        )
    v = p.window
    tensor = (v.channels, v.w, v.h, problem.n), (operand.pitch, v.w * operand.pitch, v.image_stride)
    windows = (*_corners(v), (v.stride_w, v.stride_h), (STEPS, STEPS if operand.kind == PATCHES else lines))
    return Computed(operand.buffer, hopper.windows_argument, (*tensor, *windows))
