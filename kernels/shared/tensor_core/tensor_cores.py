"""What the solvers on mma.sync and on wgmma share: types, and the launches around a product."""

from collections.abc import Sequence
from typing import Any

from kernelpipe import Launch, Solver
from kernelpipe.solver import Params

from .division import JOIN_ITEMS, Division, Pace, divide, finishing, joins, target_of
from .products import Operand, Product, is_one_product, product_of
from .repacking import CHUNK_BYTES, REPACK_ITEMS, Repack
from .sizes import flat_launch, round_up

STAGING_BYTES = 2048
REGISTER_FILE = 65536
# A work-group's most shared memory, by compute capability. OpenCL reports 48 KiB, but builds up to these.
SHARED_BYTES = {80: 163 << 10, 87: 163 << 10, 90: 227 << 10, 100: 227 << 10}
LEAST_SHARED_BYTES = 99 << 10
RESERVED_BYTES = 1024  # of shared memory, by the card for each work-group
LARGEST_INDEX = 2**31 - 2**16


def points(names: Sequence[str], types: Sequence[str], *rows: Sequence[int]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=True)) | {"TYPE": name} for row in rows for name in types]


class TensorCoreSolver(Solver):
    """Each variant has one `TYPE`. `SPLITS` is the most work-groups that may share a sum."""

    kinds = ("gpu",)
    layouts = ("nchw", "nhwc")
    features = ("epilogue", "residual")

    def pace(self, params: Params, product: Product) -> Pace:
        raise NotImplementedError

    def multiply(self, params: Params, problem: Any, tasks: int, args: tuple[Any, ...]) -> Launch:
        """Return the product's launch, given the arguments that every such kernel starts with."""
        raise NotImplementedError

    def applies(self, params: Params, problem: Any) -> bool:
        if problem.dtype != params["TYPE"].lower() or (problem.dtype == "float32" and not problem.tf32):
            return False
        p = product_of(problem)
        padded = [max(8 * o.repack.size, 2 * o.repack.items) for o in (p.left, p.right) if o.repack]
        if max(p.rows, p.columns, p.taps * p.length, *padded) > LARGEST_INDEX:
            return False
        # With few filters in a group, nearly all of a tile is waste. The product is for `divide`.
        return (
            problem.op == "gemm"
            or problem.direction != "forward"
            or (
                (problem.groups == 1 or problem.k >= 4 * problem.groups)
                and (p.taps * p.length + 256) * max(p.length // 4, p.window.s) < 2**31
            )
        )

    def needs_no_flip(self, params: Params, p: Any) -> bool:
        """The filters are then read across, in blocks of 64."""
        return is_one_product(p) and params["TILE_N"] % 64 == 0

    def launches(self, params: Params, problem: Any) -> list[Launch]:
        p, division = product_of(problem), self._divide(params, problem)
        ending = finishing(p, p.taps * p.length, division, target_of(problem))
        operands = (*_operand(p.left), *_operand(p.right), p.window)
        launches = [self.multiply(params, problem, division.tasks, (*operands, *ending))]
        left, right = (operand.repack or Repack() for operand in (p.left, p.right))
        if items := left.items + right.items:
            args: tuple[Any, ...] = (
                p.left.source,
                p.left.buffer,
                left.argument,
                p.right.source,
                p.right.buffer,
                right.argument,
            )
            launches.insert(
                0, flat_launch((right if right.items else left).kernel, items, REPACK_ITEMS, args)
            )
        if p.layout.raw:
            pixels = problem.n * problem.h * problem.w
            args = ("partial", "bias", problem.output, p.window, problem.r, pixels)
            launches.append(flat_launch("fold", pixels, JOIN_ITEMS, args))
        return launches + joins(p, division, ending)

    def scratch(self, params: Params, problem: Any) -> dict[str, int]:
        p = product_of(problem)
        sizes = {o.buffer: CHUNK_BYTES * o.repack.size for o in (p.left, p.right) if o.repack}
        raw = {"partial": 4 * p.rows * round_up(p.columns, 4)}
        return sizes | (raw if p.layout.raw else self._divide(params, problem).scratch)

    def _divide(self, params: Params, problem: Any) -> Division:
        p, units = product_of(problem), self.device.compute_units
        most = 1 if p.layout.raw else params["SPLITS"]
        return divide(p, params["TILE_M"], params["TILE_N"], self.pace(params, p), units, most)


def _operand(operand: Operand) -> tuple[str, tuple[int, ...]]:
    return operand.buffer, (operand.pitch, operand.batch_stride, operand.offset)
