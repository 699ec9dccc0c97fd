"""How a product's tiles are shared among work-groups, and the join of those whose sums are split."""

from typing import Any, NamedTuple

from kernelpipe import Launch

from .epilogues import epilogue_arguments
from .sizes import ceil_div, flat_launch, round_up

JOIN_ITEMS, JOINED_AT_ONCE = 128, 8  # as in product_output.h
Target = tuple[str, str, tuple[Any, ...]]  # the output, the bias, and the epilogue's arguments

# What the choice of splits assumes, in clock cycles of one compute unit.
FMAS_PER_CYCLE = 2048  # by wgmma, in 16 bits
TILE_LATENCY = 2000
JOIN_LATENCY = 10_500  # one more kernel
BYTES_PER_CYCLE = 60  # from the L2 cache, with other units idle
SHARED_BYTES_PER_CYCLE = 20  # with all of them reading


class Pace(NamedTuple):
    """How a variant goes through a product."""

    stages: int
    stage_bytes: int  # that come from memory
    stage_cycles: float  # of the compute unit's own work


class Division(NamedTuple):
    """As the `Product` of product.h has it."""

    stages: int
    whole: int
    splits: int
    share: int
    split_tiles: int
    piece: int  # the floats of one split of a tile

    @property
    def tasks(self) -> int:
        return self.whole + self.split_tiles * self.splits

    @property
    def scratch(self) -> dict[str, int]:
        return {"partial": 4 * self.splits * self.split_tiles * self.piece} if self.split_tiles else {}


def divide(p: Any, height: int, width: int, pace: Pace, units: int, most: int) -> Division:
    """Split the tiles of the last wave, if a rough model of their time says that this pays."""
    tiles = p.batches * ceil_div(p.rows, height) * ceil_div(p.columns, width)
    last, piece = tiles % units, min(p.rows, height) * round_up(min(p.columns, width), 4)

    def cycles(splits: int) -> float:
        stage = max(pace.stage_cycles, pace.stage_bytes / BYTES_PER_CYCLE)
        busiest = ceil_div(last * splits, units) * (ceil_div(pace.stages, splits) * stage + TILE_LATENCY)
        traffic = last * pace.stages * pace.stage_bytes / (SHARED_BYTES_PER_CYCLE * units)
        joining = JOIN_LATENCY + 8 * splits * last * piece / (SHARED_BYTES_PER_CYCLE * units)
        return max(busiest, traffic) + (splits > 1) * joining

    wanted = (1, 2, 3, 4, *(waves * units // max(last, 1) for waves in (1, 2)))
    share = ceil_div(pace.stages, min(sorted({min(most, pace.stages, each) for each in wanted}), key=cycles))
    split_tiles = last * (share < pace.stages)
    return Division(pace.stages, tiles - split_tiles, ceil_div(pace.stages, share), share, split_tiles, piece)


def target_of(problem: Any) -> Target:
    """A buffer that a launch does not use is given the output's name."""
    biased = problem.op == "conv" and "bias" in problem.tensors()
    return problem.output, "bias" if biased else problem.output, epilogue_arguments(problem)


def finishing(
    p: Any, steps: int, division: Division, target: Target, turned: bool = False
) -> tuple[Any, ...]:
    """Return the `Product` and the `OUTPUT_PARAMETERS`."""
    (to, bias, extras), sizes = target, (p.batches, p.rows, p.columns, steps, *division[:4], turned)
    partial = "partial" if division.split_tiles or p.layout.raw else to
    return (sizes, to, partial, bias, p.layout.argument, p.alpha, p.beta, *extras)


def joins(p: Any, division: Division, args: tuple[Any, ...]) -> list[Launch]:
    ways = min(8, 1 << ((division.splits - 1) // JOINED_AT_ONCE).bit_length())
    items = ways * division.split_tiles * division.piece // (4 if p.layout.vectors else 1)
    return [flat_launch("join", items, JOIN_ITEMS, (ways, *args))] if items else []
