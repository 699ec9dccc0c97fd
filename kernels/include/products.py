"""A GEMM or a convolution as a batch of matrix products for the tensor cores: the host's side of product.h.

The kernels read aligned chunks of 16 bytes, and a convolution's channels last. Any other operand is repacked.
"""

import functools
from typing import NamedTuple

from kernelpipe import Conv, Gemm

from .sizes import round_up

ALONG, ACROSS, WINDOWS, FILTERS = "along", "across", "windows", "filters"
CHUNK_BYTES = 16


class Repack(NamedTuple):
    source: str
    items: int = 0
    lines: int = 0
    length: int = 0
    chunks: int = 0
    abreast: int = 0
    width: int = 0
    strides: tuple[int, int, int, int] = (0, 0, 0, 0)  # of matrices, rows of lines, lines and steps

    @property
    def argument(self) -> tuple[int, ...]:
        return (*self[1:-1], *self.strides)


class Operand(NamedTuple):
    source: str
    kind: str
    pitch: int
    batch_stride: int
    repack: Repack | None = None

    @property
    def buffer(self) -> str:
        return f"packed_{self.source}" if self.repack else self.source


class Layout(NamedTuple):
    batch_stride: int
    row_stride: int
    plane: int
    plane_stride: int = 0
    bias_stride: int = 0
    bias_by_row: bool = False
    bias_by_column: bool = False
    relu: bool = False

    @property
    def vectors(self) -> bool:
        return not any(stride % 4 for stride in self[:4])

    @property
    def argument(self) -> tuple[int, ...]:
        return (*self[:4], self.vectors, *self[4:])


class Product(NamedTuple):
    batches: int
    rows: int
    columns: int
    taps: int
    length: int  # the steps of each tap
    left: Operand
    right: Operand
    layout: Layout
    alpha: float
    beta: float
    window: tuple[int, ...] = (1,) * 13

    @property
    def kernel(self) -> str:
        return f"{self.left.kind}_{self.right.kind}"


@functools.lru_cache(maxsize=4096)
def product_of(problem: Gemm | Conv) -> Product:
    chunk = CHUNK_BYTES // (4 if problem.dtype == "float32" else 2)
    return _of_gemm(problem, chunk) if isinstance(problem, Gemm) else _of_conv(problem, chunk)


def _repack(
    source: str, matrices: int, lines: int, length: int, transposed: bool, chunk: int
) -> Repack | None:
    """Return the copy that gives lines of whole chunks, if one is needed. `transposed` is of the source."""
    chunks = round_up(length, chunk) // chunk
    sizes = (source, matrices * lines * chunks, lines, length, chunks)
    if transposed and min(lines, length) > 1:
        return Repack(*sizes, 2 - chunks % 2, lines, (lines * length, 0, 1, lines))
    return Repack(*sizes, chunks, lines, (lines * length, 0, length, 1)) if length % chunk else None


def _sampled(p: Conv, chunk: int) -> Operand:
    """Return the pixels that a 1×1 filter meets in an NCHW input, as one matrix with the channels last."""
    plane, chunks = p.out_h * p.out_w, round_up(p.c, chunk) // chunk
    strides = (p.c * p.h * p.w, p.w * min(p.stride_h, p.h), p.stride_w, p.h * p.w)
    repack = Repack("x", p.n * plane * chunks, plane, p.c, chunks, 2 - chunks % 2, p.out_w, strides)
    return Operand("x", ALONG, chunks * chunk, 0, repack)


def _matrix(source: str, batches: int, lines: int, length: int, across: bool, chunk: int) -> Operand:
    # Only 16-bit elements can be transposed on their way to the registers.
    if across and chunk == 8:
        pitch = round_up(lines, chunk)
        return Operand(
            source, ACROSS, pitch, length * pitch, _repack(source, batches, length, lines, False, chunk)
        )
    pitch = round_up(length, chunk)
    return Operand(
        source, ALONG, pitch, lines * pitch, _repack(source, batches, lines, length, across, chunk)
    )


def _of_gemm(p: Gemm, chunk: int) -> Product:
    a = _matrix("a", p.batch, p.m, p.k, p.trans_a, chunk)
    b = _matrix("b", p.batch, p.n, p.k, not p.trans_b, chunk)
    return Product(p.batch, p.m, p.n, 1, p.k, a, b, Layout(p.m * p.n, p.n, p.n), p.alpha, p.beta)


def _of_conv(p: Conv, chunk: int) -> Product:
    """The output's contiguous side becomes the columns: the filters in NHWC, and the pixels in NCHW."""
    groups, filters, pixels, _ = p.extents
    c, taps, plane, nchw = p.c // groups, p.r * p.s, p.out_h * p.out_w, p.layout == "nchw"
    padded, beta = round_up(c, chunk), float(p.residual)
    geometry = (p.stride_h, p.stride_w, p.pad_top, p.pad_left, p.out_h, p.out_w)
    pointwise = taps == groups == 1 and geometry == (1, 1, 0, 0, p.h, p.w)
    w = Operand("w", FILTERS, taps * padded, filters * taps * padded, _repack("w", p.k, taps, c, nchw, chunk))
    if nchw:
        layout = Layout(filters * plane, plane, plane, p.k * plane, filters, p.bias, False, p.relu)
        if pointwise and chunk == 8 and plane % chunk == 0:
            w, x = w._replace(kind=ALONG, batch_stride=0), _matrix("x", p.n, plane, c, True, chunk)
            layout = layout._replace(batch_stride=p.k * plane, bias_stride=0)
            return Product(p.n, p.k, plane, 1, c, w, x, layout, 1.0, beta)
        inside = (p.out_h - 1) * p.stride_h < p.h and (p.out_w - 1) * p.stride_w < p.w
        if taps == groups == 1 and inside and p.pad_top == p.pad_left == 0 and p.h * p.w > 1:
            w = w._replace(kind=ALONG, batch_stride=0)
            return Product(1, p.k, pixels, 1, padded, w, _sampled(p, chunk), layout, 1.0, beta)
        x = Operand(
            "x", WINDOWS, padded, p.h * p.w * padded, _repack("x", p.n * groups, p.h * p.w, c, True, chunk)
        )
    else:
        layout = Layout(filters, p.k, filters, 0, filters, False, p.bias, p.relu)
        x = Operand(
            "x", WINDOWS, groups * padded, padded, _repack("x", p.n * groups, p.h * p.w, c, False, chunk)
        )
        if pointwise:
            x, w = x._replace(kind=ALONG, batch_stride=0), w._replace(kind=ALONG, batch_stride=0)
    window = (
        *(p.h, p.w, p.out_h, p.out_w, p.stride_h, p.stride_w, p.dilation_h, p.dilation_w),
        *(p.pad_top, p.pad_left, p.s, padded, groups * p.h * p.w * padded),
    )
    if nchw:
        return Product(groups, filters, pixels, taps, padded, w, x, layout, 1.0, beta, window)
    return Product(groups, pixels, filters, taps, padded, x, w, layout, 1.0, beta, window)
