"""A GEMM or a convolution as a batch of matrix products for the tensor cores: the host's side of product.h.

The kernels read aligned chunks of 16 bytes, and a convolution's channels last. Any other operand is repacked.
"""

import functools
from typing import NamedTuple

from kernelpipe import Conv, Gemm
from kernelpipe.ops.matrices import Matrices

from .repacking import CHUNK_BYTES, Repack, Stack, Unfold, copy_of, repack
from .sizes import ceil_div, round_up

ALONG, ACROSS, WINDOWS, FILTERS = "along", "across", "windows", "filters"
PATCHES = "patches"
PATCH_CHANNELS, LONGEST_REACH, LONGEST_STRIDE = 64, 60, 8  # what the copy engine can gather as PATCHES
FEW_CHANNELS, MOST_RAW_SUMS = 8, 1 << 28
MOST_GROWTH = 4  # of a stacked copy over one that only pads the channels


class Operand(NamedTuple):
    source: str
    kind: str
    pitch: int
    batch_stride: int
    repack: Repack | Stack | Unfold | None = None
    offset: int = 0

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
    channels_by_row: bool = False
    raw: bool = False  # the sums stay in scratch, for product_fold.h
    offset: int = 0

    @property
    def vectors(self) -> bool:
        return sum(distance % 4 for distance in (*self[:4], self.offset)) == 0

    @property
    def argument(self) -> tuple[int, ...]:
        return (*self[:4], self.vectors, *self[4:])


class Window(NamedTuple):
    h: int = 1
    w: int = 1
    out_h: int = 1
    out_w: int = 1
    stride_h: int = 1
    stride_w: int = 1
    dilation_h: int = 1
    dilation_w: int = 1
    pad_top: int = 0
    pad_left: int = 0
    s: int = 1
    channels: int = 1
    image_stride: int = 1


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
    window: Window = Window()

    @property
    def kernel(self) -> str:
        return f"{self.left.kind}_{self.right.kind}"


@functools.lru_cache(maxsize=4096)
def product_of(problem: Gemm | Conv) -> Product:
    chunk = CHUNK_BYTES // (4 if problem.dtype == "float32" else 2)
    if isinstance(problem, Gemm):
        return _of_gemm(problem, chunk)
    products = {
        "forward": _of_conv,
        "backward_data": _of_data_gradient,
        "backward_weights": _of_weight_gradient,
    }
    return products[problem.direction](problem, chunk)


def is_pointwise(p: Conv) -> bool:
    window = (p.r, p.s, p.groups, p.stride_h, p.stride_w, p.pad_top, p.pad_left, p.out_h, p.out_w)
    return window == (1, 1, 1, 1, 1, 0, 0, p.h, p.w)


def _sampled(p: Conv, chunk: int) -> Operand:
    """Return the pixels that a 1×1 filter meets in an NCHW input, as one matrix with the channels last."""
    plane, chunks = p.out_h * p.out_w, round_up(p.c, chunk) // chunk
    strides = (p.c * p.h * p.w, p.w * min(p.stride_h, p.h), p.stride_w, p.h * p.w)
    copy = Repack(p.n, plane, p.c, chunks, 2 - chunks % 2, p.out_w, strides)
    return Operand("x", ALONG, chunks * chunk, 0, copy)


def _matrix(source: str, batches: int, lines: int, length: int, across: bool, chunk: int) -> Operand:
    # Only 16-bit elements can be transposed on their way to the registers.
    if across and chunk == 8:
        pitch = round_up(lines, chunk)
        return Operand(source, ACROSS, pitch, length * pitch, repack(batches, length, lines, False, chunk))
    pitch = round_up(length, chunk)
    return Operand(source, ALONG, pitch, lines * pitch, repack(batches, lines, length, across, chunk))


def _placed(source: str, x: Matrices, across: bool, chunk: int) -> Operand:
    """Return a GEMM's operand, which is read where it lies if its rows are whole, aligned chunks."""
    turned = across and chunk != 8
    if turned and x.pitch == 1:  # a column whose elements are neighbours
        x, across, turned = x._replace(rows=1, columns=x.rows, pitch=x.rows), False, False
    kind = ACROSS if across and not turned else ALONG
    if not turned and x.aligned(chunk):
        return Operand(source, kind, x.pitch, x.stride, None, x.offset)
    copy = copy_of(x, turned, chunk)
    return Operand(source, kind, copy.chunks * chunk, copy.lines * copy.chunks * chunk, copy)


def _of_gemm(p: Gemm, chunk: int) -> Product:
    a, b = (
        _placed("a", p.matrices("a"), p.trans_a, chunk),
        _placed("b", p.matrices("b"), not p.trans_b, chunk),
    )
    c = p.matrices("c")
    return Product(
        p.batch, p.m, p.n, 1, p.k, a, b, Layout(c.stride, c.pitch, p.n, offset=c.offset), p.alpha, p.beta
    )


def _stacked(p: Conv, chunk: int) -> tuple[Operand, Operand, Window]:
    """Return the input and the filters of a convolution whose channels would fill little of a chunk.

    Each pixel of the copy holds a column of a window, so a whole window is one run of memory: a single tap.
    Neighbouring windows overlap there.
    """
    chunks, last = ceil_div(p.r * p.c, chunk), p.layout == "nhwc"
    places = p.out_w - 1 + ceil_div(p.s, p.stride_w)  # of a row, a stride apart
    pitch, length = p.stride_w * chunks * chunk, p.s * chunks * chunk
    source = (p.r, p.c, p.h, p.w, last, p.stride_h, p.dilation_h, p.pad_top, p.pad_left)
    x = Operand("x", WINDOWS, pitch, 0, Stack(p.n, chunks, p.out_h, places * p.stride_w, *source))
    w = Operand("w", FILTERS, length, 0, Stack(p.k, chunks, 1, p.s, p.r, p.c, p.r, p.s, last))
    image = p.out_h * places * pitch
    return x, w, Window(p.out_h, places, p.out_h, p.out_w, channels=length, image_stride=image)


def _windows(p: Conv, chunk: int) -> tuple[Operand, Operand, Window]:
    """Return the input and the filters with their channels last."""
    c, taps, plane, nchw = p.c // p.groups, p.r * p.s, p.h * p.w, p.layout == "nchw"
    stackable = p.groups == p.dilation_w == 1 and p.r > 1 and p.stride_w <= p.s
    if stackable and c < chunk and p.r * c <= MOST_GROWTH * chunk * p.stride_h:
        return _stacked(p, chunk)
    padded = round_up(c, chunk)
    strides = (padded, plane * padded) if nchw else (p.groups * padded, padded)
    x = Operand("x", WINDOWS, *strides, repack(p.n * p.groups, plane, c, nchw, chunk))
    w = Operand(
        "w", FILTERS, taps * padded, p.k // p.groups * taps * padded, repack(p.k, taps, c, nchw, chunk)
    )
    steps = (p.stride_h, p.stride_w, p.dilation_h, p.dilation_w, p.pad_top, p.pad_left)
    return x, w, Window(p.h, p.w, p.out_h, p.out_w, *steps, p.s, padded, p.groups * plane * padded)


def layout_of_images(p: Conv, channels: int, plane: int) -> Layout:
    """The columns are the output's contiguous side: a group's `channels` in NHWC, and else the pixels."""
    if p.layout == "nhwc":
        return Layout(channels, p.groups * channels, channels, 0, channels, False, p.bias, p.relu)
    image = p.groups * channels * plane
    return Layout(channels * plane, plane, plane, image, channels, p.bias, False, p.relu, True)


def _of_conv(p: Conv, chunk: int) -> Product:
    (groups, filters, pixels, _), (x, w, window) = p.extents, _windows(p, chunk)
    plane, length, beta = p.out_h * p.out_w, window.channels, float(p.residual)
    single = p.r == p.s == groups == 1 and p.pad_top == p.pad_left == 0
    pointwise = is_pointwise(p)
    taps, matrix = w.pitch // length, w._replace(kind=ALONG, batch_stride=0)
    layout = layout_of_images(p, filters, plane)
    if p.layout == "nhwc":
        if pointwise:
            x, w = x._replace(kind=ALONG, batch_stride=0), matrix
        return Product(groups, pixels, filters, taps, length, x, w, layout, 1.0, beta, window)
    if pointwise and chunk == 8 and plane % chunk == 0:
        x, layout = _matrix("x", p.n, plane, p.c, True, chunk), layout._replace(bias_stride=0)
        return Product(p.n, p.k, plane, 1, p.c, matrix, x, layout, 1.0, beta)
    inside = (p.out_h - 1) * p.stride_h < p.h and (p.out_w - 1) * p.stride_w < p.w
    if single and inside and p.h * p.w > 1:
        return Product(1, p.k, pixels, 1, length, matrix, _sampled(p, chunk), layout, 1.0, beta)
    return Product(groups, filters, pixels, taps, length, w, x, layout, 1.0, beta, window)


def is_one_product(p: Conv) -> bool:
    """Is a data gradient best made as one product, and not as forward convolutions?

    It is for a 1×1 filter, and for channels so few that they would fill little of a tile.
    """
    sums = p.n * p.out_h * p.out_w * p.c * p.r * p.s
    few = p.groups == 1 and p.c <= FEW_CHANNELS and sums <= MOST_RAW_SUMS
    return p.layout == "nhwc" and p.dtype != "float32" and (few or is_pointwise(p))


def _of_data_gradient(p: Conv, chunk: int) -> Product:
    """Each pixel of dy gives its terms for a whole window. Unless those are dx itself, they are folded."""
    pixels, columns = p.n * p.out_h * p.out_w, p.r * p.s * p.c
    dy, w = _matrix("dy", 1, pixels, p.k, False, chunk), _matrix("w", 1, columns, p.k, True, chunk)
    layout = Layout(0, columns, columns, bias_by_column=p.bias, raw=not is_pointwise(p))
    return Product(1, pixels, columns, 1, p.k, dy, w, layout, 1.0, 0.0, _window(p))


def _window(p: Conv) -> Window:
    steps = (p.stride_h, p.stride_w, p.dilation_h, p.dilation_w, p.pad_top, p.pad_left)
    return Window(p.h, p.w, p.out_h, p.out_w, *steps, p.s, p.c, p.h * p.w * p.c)


def _by_pixel(source: str, p: Conv, channels: int, chunk: int) -> Operand:
    """Return a tensor with the output's pixels as a matrix whose steps are those pixels."""
    plane, pitch = p.out_h * p.out_w, round_up(channels, chunk)
    copy = repack(p.n, plane, channels, p.layout == "nchw", chunk)
    return Operand(source, ACROSS, pitch, p.n * plane * pitch, copy)


def _of_weight_gradient(p: Conv, chunk: int) -> Product:
    """For one group of 16-bit elements. Windows that cannot be read where they lie are unfolded first."""
    (_, _, columns, pixels), last, window = p.extents, p.layout == "nhwc", _window(p)
    pads = [abs(pad) for pad in (p.pad_top, p.pad_bottom, p.pad_left, p.pad_right)]
    near = max(p.r * p.dilation_h, p.s * p.dilation_w, *pads) <= LONGEST_REACH
    if is_pointwise(p):
        x = _by_pixel("x", p, p.c, chunk)
    elif last and near and p.c % PATCH_CHANNELS == 0 and max(p.stride_h, p.stride_w) <= LONGEST_STRIDE:
        x = Operand("x", PATCHES, p.c, 0)
    else:
        pitch = round_up(columns, chunk)
        x = Operand("x", ACROSS, pitch, pixels * pitch, Unfold(pixels, pitch // chunk, p.r, last, window))
    dy, layout = _by_pixel("dy", p, p.k, chunk), Layout(0, columns, columns)
    return Product(1, p.k, columns, 1, pixels, dy, x, layout, 1.0, 0.0, window)
