"""What the solvers on `cpu_core.h` share: the register tile's space, and the division of the work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelpipe import Launch, Solver
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .sizes import ceil_div, round_up

SPACE = {
    "WIDTH": [4, 8, 16],
    "ROWS": [4, 6, 8],
    "VECTORS": [2, 3, 4],
    "DEPTH": [128, 256, 512, 1024],
    "BLOCK_KB": [64, 128, 256, 512],
}
# For AVX-512, AVX2 and NEON in turn; `allows` drops those that are too wide.
GUESSES = [
    dict(zip(SPACE, values, strict=True))
    for values in [
        *((16, 8, 3, 512, 512), (16, 6, 4, 512, 256), (16, 8, 3, 1024, 512), (16, 6, 4, 256, 512)),
        *((8, 6, 2, 1024, 256), (8, 4, 3, 512, 128)),
        (4, 6, 4, 256, 128),
    ]
]

# Packing a vector, and fetching a float of the left matrix, in units of one vector multiply-add.
PACK_COST = 16
FETCH_COST = 1


def suits_width(width: int, device: Device) -> bool:
    """A device with no vectors of its own, such as a simulator, takes any width."""
    return device.usable_width < 4 or device.usable_width // 2 <= width <= device.usable_width


class TiledSolver(Solver):
    """A solver whose sums stay in a tile of ROWS × VECTORS vectors of WIDTH floats."""

    kinds = ("cpu",)
    size = 4  # the bytes of a number

    def allows(self, params: Params, device: Device) -> bool:
        # AVX2 has 16 vector registers, and AVX-512 and NEON have 32. Fewer than 8 sums leave the FMAs idle.
        registers = 16 if device.usable_width == 8 else 32
        sums = params["ROWS"] * params["VECTORS"]
        return (
            suits_width(params["WIDTH"] * self.size // 4, device)
            and 8 <= sums < registers - params["VECTORS"]
        )

    def tiles(self, params: Params) -> Sequence[int]:
        return [params["ROWS"], params["WIDTH"], params["WIDTH"] * params["VECTORS"]]


@dataclass(frozen=True)
class Blocks:
    """A grid of work-items, one for each core, and the size of the block that each packs at a time."""

    grid: tuple[int, int]
    depth: int
    vectors: int
    scratch: int  # vectors for each work-item
    vector_bytes: int

    @property
    def scratch_bytes(self) -> int:
        return self.grid[0] * self.grid[1] * self.scratch * self.vector_bytes

    def launch(self, kernel: str, *args: Any, extras: tuple[Any, ...] = ()) -> Launch:
        blocks = self.depth, self.vectors, self.scratch
        return Launch(kernel, self.grid, (1, 1), (*args, "packed", blocks, *extras))


def divide(
    params: Params, cores: int, extents: Sequence[int], unit: int = 1, extra: int = 0, size: int = 4
) -> Blocks:
    """Plan a batched product. A block's depth is a multiple of `unit`, with `extra` more numbers a step."""
    batch, rows, columns, terms = extents
    width, panel = params["WIDTH"], params["VECTORS"]
    units = terms // unit
    depth = unit * ceil_div(units, ceil_div(units, max(1, params["DEPTH"] // unit)))
    # A shallow block is made wider, since each block is a pass over the left matrix.
    fit = params["BLOCK_KB"] * 1024 // size // (max(depth, params["DEPTH"] // 2) * width * panel)
    vectors = min(max(1, fit) * panel, round_up(ceil_div(columns, width), panel))
    all_vectors, strips = batch * ceil_div(columns, width), ceil_div(rows, params["ROWS"])

    def cost(grid: tuple[int, int]) -> int:
        own_vectors, own_rows = ceil_div(all_vectors, grid[0]), ceil_div(strips, grid[1]) * params["ROWS"]
        return own_vectors * (own_rows + PACK_COST) + ceil_div(own_vectors, vectors) * own_rows * FETCH_COST

    grids = [(min(cores // parts, all_vectors), parts) for parts in range(1, min(cores, strips) + 1)]
    return Blocks(
        min(grids, key=cost), depth, vectors, depth * (vectors + ceil_div(extra, width)), width * size
    )
