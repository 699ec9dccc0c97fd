"""The copies that give the tensor cores lines of whole chunks: product_repack.h and its includers."""

from typing import NamedTuple

from kernelpipe.ops.matrices import Matrices

from .sizes import ceil_div

CHUNK_BYTES = 16
REPACK_ITEMS, TURNS, UNFOLDED = 256, 4, 8  # as in the headers


class Repack(NamedTuple):
    matrices: int = 0
    lines: int = 0
    length: int = 0
    chunks: int = 0
    abreast: int = 1
    width: int = 0
    strides: tuple[int, int, int, int] = (0, 0, 0, 0)  # of matrices, rows of lines, lines and steps
    offset: int = 0

    @property
    def kernel(self) -> str:
        return "repack"

    @property
    def size(self) -> int:
        """The chunks of the copy."""
        return self.matrices * self.lines * self.chunks

    @property
    def items(self) -> int:
        return self.matrices * self.lines * self.abreast * ceil_div(self.chunks, TURNS * self.abreast)

    @property
    def argument(self) -> tuple[int, ...]:
        return (self.items, *self[1:6], *self.strides, self.offset)


class Stack(NamedTuple):
    images: int
    chunks: int
    height: int
    width: int
    r: int
    c: int
    h: int
    w: int
    channels_last: bool
    stride: int = 1
    dilation: int = 1
    pad_top: int = 0
    pad_left: int = 0

    @property
    def kernel(self) -> str:
        return "stack"

    @property
    def size(self) -> int:
        return self.images * self.height * self.width * self.chunks

    @property
    def items(self) -> int:
        return self.size

    @property
    def argument(self) -> tuple[int, ...]:
        c, h, w = self.c, self.h, self.w
        strides = (w * c, c, 1) if self.channels_last else (w, 1, h * w)
        return (self.items, *self[1:8], *self[9:], c * h * w, *strides)


class Unfold(NamedTuple):
    pixels: int
    chunks: int
    r: int
    channels_last: bool
    window: tuple[int, ...]

    @property
    def kernel(self) -> str:
        return "unfold"

    @property
    def size(self) -> int:
        return self.pixels * self.chunks

    @property
    def items(self) -> int:
        abreast = 1 if self.channels_last else 32
        return ceil_div(self.pixels, abreast * UNFOLDED) * abreast * self.chunks

    @property
    def argument(self) -> tuple[int, ...]:
        return (self.items, *self[:4], *self.window)


def repack(matrices: int, lines: int, length: int, transposed: bool, chunk: int) -> Repack | None:
    """Return the copy that gives lines of whole chunks, if one is needed. `transposed` is of the source."""
    if transposed and min(lines, length) > 1:
        return copy_of(Matrices(matrices, length, lines, 0, lines, lines * length, True), True, chunk)
    packed = Matrices(matrices, lines, length, 0, length, lines * length, True)
    return copy_of(packed, False, chunk) if length % chunk else None


def copy_of(x: Matrices, turned: bool, chunk: int) -> Repack:
    """Return the copy whose lines are the rows, or if `turned` the columns, of these matrices."""
    lines, length, apart = (x.columns, x.rows, (1, x.pitch)) if turned else (x.rows, x.columns, (x.pitch, 1))
    chunks = ceil_div(length, chunk)
    abreast = 2 - chunks % 2 if turned else chunks if chunks < 8 * TURNS else ceil_div(chunks, TURNS)
    return Repack(x.batch, lines, length, chunks, abreast, lines, (x.stride, 0, *apart), x.offset)
