"""The host's side of small_product.h."""

from typing import Any, NamedTuple

from kernelpipe import Launch, Solver
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .division import Division, finishing, target_of
from .products import ACROSS, ALONG, product_of
from .sizes import ceil_div, flat_launch
from .tensor_cores import LARGEST_INDEX, points

TYPES = ("FLOAT16", "BFLOAT16")
TILE, SINGLES = 32, "singles"
MOST_BLOCKS = (
    1 << 18
)  # of 32×32×32. Each reads its operands anew, so a larger product is quicker with a pipeline


class Strided(NamedTuple):
    offset: int
    batch_stride: int
    line_stride: int
    step_stride: int

    def kind(self, lines: int, steps: int) -> str:
        """A lane reads eight steps or four lines at once, if they are neighbours and aligned."""
        if self.step_stride == 1 and sum(x % 8 for x in (*self[:3], steps)) == 0:
            return ALONG
        if self.line_stride == 1 and sum(x % 4 for x in (*self[:2], self.step_stride, lines)) == 0:
            return ACROSS
        return SINGLES


class SmallProductSolver(Solver):
    kinds = ("gpu",)
    dtypes = tuple(name.lower() for name in TYPES)
    space = {"SLICES": [2, 4, 8, 16], "IN_FLIGHT": [1, 2], "TYPE": TYPES}
    guesses = points(("SLICES", "IN_FLIGHT"), TYPES, (8, 2), (4, 1), (16, 2), (2, 2))

    def operands(self, problem: Any) -> dict[str, Strided]:
        """Return the left one and the right one, by their buffers."""
        raise NotImplementedError

    def allows(self, params: Params, device: Device) -> bool:
        return device.compute_capability >= 80

    def applies(self, params: Params, problem: Any) -> bool:
        if problem.dtype != params["TYPE"].lower():
            return False
        distances = [each for operand in self.operands(problem).values() for each in operand]
        return (
            _tiles(problem) * ceil_div(problem.extents[3], TILE) <= MOST_BLOCKS
            and max(distances) < LARGEST_INDEX
        )

    def launches(self, params: Params, problem: Any) -> list[Launch]:
        p, steps, items = product_of(problem), problem.extents[3], 32 * params["SLICES"]
        (left, a), (right, b) = self.operands(problem).items()
        kinds = a.kind(p.rows, steps), b.kind(p.columns, steps)
        ending = finishing(p, steps, Division(1, _tiles(problem), 1, 1, 0, 0), target_of(problem))
        kernel = f"{SINGLES}_{SINGLES}" if SINGLES in kinds else f"{kinds[0]}_{kinds[1]}"
        return [flat_launch(kernel, _tiles(problem) * items, items, (left, a, right, b, *ending))]

    def tiles(self, params: Params) -> list[int]:
        return [TILE, TILE * params["SLICES"]]


def _tiles(problem: Any) -> int:
    batches, rows, columns, _ = problem.extents
    return batches * ceil_div(rows, TILE) * ceil_div(columns, TILE)
