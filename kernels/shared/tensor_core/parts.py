"""The host's side of parts_product.h."""

from typing import Any

from kernelpipe import Launch, Solver
from kernelpipe.backends import hopper
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .division import FMAS_PER_CYCLE, Division, Pace, Target, divide, finishing, joins, target_of
from .gathering import Gathered, Gathering, extent, gathering_of, has_room
from .sizes import ceil_div, flat_launch, round_up
from .tensor_cores import LARGEST_INDEX, REGISTER_FILE, RESERVED_BYTES, SHARED_BYTES

NAMES = ("TILE_M", "TILE_N", "STAGES", "PARTS")
STEPS, SPLIT_ITEMS = 32, 256  # as in the header
LEAST_STAGE_CYCLES = 600
FLOAT32_FMAS_PER_CYCLE = 128
MOST_SPLITS = 256
FEWEST_IN_A_GROUP = 8  # with fewer filters or channels, nearly all of a tile is waste


def points(*rows: tuple[int, ...]) -> list[dict[str, Any]]:
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


class PartsCore(Solver):
    """Plans a product, for a solver that says which."""

    kinds = ("gpu",)
    features = ("epilogue", "residual")
    space = {
        "TILE_M": [64, 128, 192, 256],
        "TILE_N": [32, 64, 96, 128, 192, 256],
        "STAGES": [3, 4, 6],
        "PARTS": [3, 1],
    }
    guesses = points(
        (128, 128, 4, 3),
        (128, 256, 4, 1),
        (256, 64, 4, 3),
        (64, 128, 3, 3),
        (192, 96, 4, 3),
        (256, 32, 4, 3),
        (256, 128, 4, 1),
        (256, 64, 4, 1),
        (64, 128, 4, 1),
    )

    def allows(self, params: Params, device: Device) -> bool:
        return (
            device.compute_capability == 90
            and _memory(params) <= SHARED_BYTES[90]
            and _registers(params) <= min(255, REGISTER_FILE // (2 * params["TILE_M"]))
        )

    def fits(self, params: Params, p: Gathering) -> bool:
        distances = [abs(each) for x in (p.left, p.right) for each in (x.offset, *x.strides)]
        return max(*distances, p.rows, p.columns, p.steps, _split_bytes(params, p) // 4) <= LARGEST_INDEX

    def unavailable(self, queue: Any) -> str | None:
        return hopper.unavailable(queue)

    def rewrite(self, binary: bytes) -> bytes:
        return hopper.retarget(binary)

    def tiles(self, params: Params) -> list[int]:
        return [params["TILE_M"], params["TILE_N"], STEPS]

    def peak_factor(self, params: Params) -> float:
        return FMAS_PER_CYCLE / _multiplies(params) / FLOAT32_FMAS_PER_CYCLE

    def product_scratch(self, params: Params, p: Gathering) -> dict[str, int]:
        return {"parts": _split_bytes(params, p)} | self._divide(params, p).scratch

    def multiply(self, params: Params, p: Gathering, target: Target) -> list[Launch]:
        (held, other), division, items = _roles(p), self._divide(params, p), 2 * params["TILE_M"]
        ending = finishing(p, p.steps, division, target, p.turned)
        # The compiler takes all the registers that one work-group may have.
        resident = 1 + (params["TILE_M"] == 64 and 2 * _memory(params) + RESERVED_BYTES <= SHARED_BYTES[90])
        groups = min(division.tasks, self.device.compute_units * resident)
        tiles = ceil_div(extent(other.lines), params["TILE_N"]) * (other.batch_stride != 0)
        args = (held.source, held.argument, "parts", tiles, *ending)
        product = Launch("product", (groups * items,), (items,), args)
        return [_splitting(params, p), product, *joins(p, division, ending)]

    def _divide(self, params: Params, p: Gathering) -> Division:
        held, other = params["TILE_M"], params["TILE_N"]
        cycles = max(LEAST_STAGE_CYCLES, held * other * STEPS * _multiplies(params) / FMAS_PER_CYCLE)
        pace = Pace(ceil_div(p.steps, STEPS), _stage_bytes(params), cycles)
        sides = (other, held) if p.turned else (held, other)
        division = divide(p, *sides, pace, self.device.compute_units, MOST_SPLITS)
        if p.turned or p.columns == p.layout.plane:
            return division
        # Only `join` can write images along the lines that are not held.
        tiles = division.whole + division.split_tiles
        alike = division._replace(splits=1, share=pace.stages) if division.whole else division
        return alike._replace(whole=0, split_tiles=tiles)


class PartsSolver(PartsCore):
    """Makes a GEMM or a convolution as one product."""

    layouts = ("nchw", "nhwc")

    def applies(self, params: Params, problem: Any) -> bool:
        if params["PARTS"] == 1 and not problem.tf32:
            return False
        if problem.op == "conv":
            fewest = min(problem.c, problem.k) // problem.groups
            if not has_room(problem) or (problem.groups > 1 and fewest < FEWEST_IN_A_GROUP):
                return False
        return self.fits(params, gathering_of(problem))

    def needs_no_flip(self, params: Params, problem: Any) -> bool:
        return problem.stride_h == problem.stride_w == 1

    def scratch(self, params: Params, problem: Any) -> dict[str, int]:
        return self.product_scratch(params, gathering_of(problem))

    def launches(self, params: Params, problem: Any) -> list[Launch]:
        return self.multiply(params, gathering_of(problem), target_of(problem))


def _multiplies(params: Params) -> int:
    """Return how many bfloat16 multiplications take as long as one of this variant's."""
    return 6 if params["PARTS"] == 3 else 2


def _value_bytes(params: Params) -> int:
    return 6 if params["PARTS"] == 3 else 4


def _stage_bytes(params: Params) -> int:
    return STEPS * (4 * params["TILE_M"] + _value_bytes(params) * params["TILE_N"])


def _memory(params: Params) -> int:
    return 128 + params["STAGES"] * (_stage_bytes(params) + 16)


def _registers(params: Params) -> int:
    return 64 + params["TILE_N"] // (1 if params["PARTS"] == 3 else 2)


def _roles(p: Gathering) -> tuple[Gathered, Gathered]:
    """Return the operand that is held, and the one that is split beforehand."""
    return (p.right, p.left) if p.turned else (p.left, p.right)


def _split_values(params: Params, p: Gathering) -> int:
    other = _roles(p)[1]
    lines = round_up(extent(other.lines), params["TILE_N"])
    return (p.batches if other.batch_stride else 1) * lines * round_up(p.steps, STEPS)


def _split_bytes(params: Params, p: Gathering) -> int:
    return _value_bytes(params) * _split_values(params, p)


def _splitting(params: Params, p: Gathering) -> Launch:
    x, items = _roles(p)[1], _split_values(params, p) // 8
    first = x.steps[0]
    taps = p.steps // first.size if x.source == "w" and first.size % STEPS == 0 and first.stride > 1 else 1
    lines, abreast = round_up(extent(x.lines), params["TILE_N"]), 32 if x.across and taps == 1 else 8
    args = (x.source, "parts", x.argument, (items, lines, ceil_div(p.steps, STEPS), abreast, taps))
    return flat_launch("split_operand", items, SPLIT_ITEMS, args, prepare=x.source in ("w", "u"))
