"""A float32 GEMM or convolution as a product of operands that are read where they lie: see gathering.h."""

import functools
import math
from typing import NamedTuple

from kernelpipe import Conv, Gemm

from .products import Layout, layout_of_images

ROW = 1 << 16  # of a place
TALLEST, WIDEST = 1 << 13, 1 << 15  # the padded images whose places stay apart


class Digit(NamedTuple):
    """One coordinate of a line or a step. `move` is what it adds to the place in an image."""

    size: int
    stride: int
    move: int = 0


class Gathered(NamedTuple):
    source: str
    lines: tuple[Digit, ...]
    steps: tuple[Digit, ...]
    batch_stride: int = 0
    offset: int = 0
    place: int = 0
    image: tuple[int, int] = (1, 1)

    @property
    def strides(self) -> list[int]:
        return [digit.stride for digit in (*self.lines, *self.steps)]

    @property
    def across(self) -> bool:
        line, step = self.lines[0], self.steps[0]
        if min(line.size, step.size) == 1:
            return line.size > 1
        # A filter's row is too short to be worth following, if the pixels lie close too.
        return abs(line.stride) < abs(step.stride) and (line.size >= 8 or abs(step.stride) > 4)

    @property
    def vectors(self) -> bool:
        inner, outer = (self.lines, self.steps) if self.across else (self.steps, self.lines)
        distances = [inner[0].size, self.offset, self.batch_stride, *(d.stride for d in (*inner[1:], *outer))]
        return inner[0][1:] == (1, 0) and all(distance % 4 == 0 for distance in distances)

    @property
    def argument(self) -> tuple[int, ...]:
        whole = (self.offset, self.place, self.batch_stride, *self.image, self.across, self.vectors)
        return (*_axis(self.lines), *_axis(self.steps), *whole)


class Gathering(NamedTuple):
    """The output's rows are the left operand's lines, and its columns the right one's."""

    batches: int
    left: Gathered
    right: Gathered
    layout: Layout
    alpha: float = 1.0
    beta: float = 0.0

    @property
    def rows(self) -> int:
        return extent(self.left.lines)

    @property
    def columns(self) -> int:
        return extent(self.right.lines)

    @property
    def steps(self) -> int:
        return extent(self.left.steps)

    @property
    def turned(self) -> bool:
        """The operand with more lines is held, since the other is copied."""
        return self.columns > self.rows


def extent(digits: tuple[Digit, ...]) -> int:
    return math.prod([digit.size for digit in digits])


def _merged(*digits: Digit) -> tuple[Digit, ...]:
    """Return three digits, the fastest first. Neighbours that continue each other become one."""
    found: list[Digit] = []
    for digit in [each for each in digits if each.size > 1]:
        if found and digit[1:] == (found[-1].size * found[-1].stride, found[-1].size * found[-1].move):
            before = found.pop()
            found.append(before._replace(size=before.size * digit.size))
        else:
            found.append(digit)
    return (*found, Digit(1, 0), Digit(1, 0), Digit(1, 0))[:3]


def _divisor(size: int) -> tuple[int, int, int]:
    shift = (size - 1).bit_length()
    magic = (((1 << shift) - size) << 32) // size + 1
    return size, magic - (magic >> 31 << 32), shift


def _axis(digits: tuple[Digit, ...]) -> tuple[int, ...]:
    divisors = (*_divisor(digits[0].size), *_divisor(digits[1].size))
    return (extent(digits), *divisors, *(d.stride for d in digits), *(d.move for d in digits))


@functools.lru_cache(maxsize=4096)
def gathering_of(problem: Gemm | Conv) -> Gathering:
    """A data gradient must have a stride of 1."""
    if isinstance(problem, Gemm):
        return _of_gemm(problem)
    return _of_weight_gradient(problem) if problem.direction == "backward_weights" else _of_conv(problem)


def _is_padded(p: Conv) -> bool:
    """Does any window reach past its image?"""
    pads = (p.pad_top, p.pad_bottom, p.pad_left, p.pad_right)
    return max(p.r, p.s) > 1 or any(pads) if p.direction == "backward_data" else max(pads) > 0


def has_room(p: Conv) -> bool:
    """Do the places of the padding stay apart from those of the image?"""
    height, width = p.h + abs(p.pad_top) + abs(p.pad_bottom), p.w + abs(p.pad_left) + abs(p.pad_right)
    return not _is_padded(p) or (height < TALLEST and width < WIDEST)


def packed_product(a: str, b: str, batches: int, m: int, n: int, k: int) -> Gathering:
    """Return the product of two batches of packed, row-major matrices."""
    left = Gathered(a, _merged(Digit(m, k)), _merged(Digit(k, 1)), m * k)
    right = Gathered(b, _merged(Digit(n, 1)), _merged(Digit(k, n)), k * n)
    return Gathering(batches, left, right, Layout(m * n, n, n))


def _matrix(p: Gemm, source: str, turned: bool) -> Gathered:
    x = p.matrices(source)
    rows, columns = _merged(Digit(x.rows, x.pitch)), _merged(Digit(x.columns, 1))
    return Gathered(source, *((columns, rows) if turned else (rows, columns)), x.stride, x.offset)


def _of_gemm(p: Gemm) -> Gathering:
    c = p.matrices("c")
    layout = Layout(c.stride, c.pitch, p.n, offset=c.offset)
    return Gathering(
        p.batch, _matrix(p, "a", p.trans_a), _matrix(p, "b", not p.trans_b), layout, p.alpha, p.beta
    )


def _digits(p: Conv, outer: int, channels: int, h: int, w: int, groups: int = 1) -> tuple[Digit, ...]:
    """Return those of a tensor's images or filters, of one group's channels, and of its rows and columns."""
    strides = (1, w * channels, channels) if p.layout == "nhwc" else (h * w, w, 1)
    return (Digit(outer, channels * h * w), *map(Digit, (channels // groups, h, w), strides))


def _windows(p: Conv) -> Gathered:
    """Return the input with a line for each output pixel, and with steps that are not yet merged."""
    back = p.direction == "backward_data"
    source, out_h, out_w, sign = ("dy", p.h, p.w, -1) if back else ("x", p.out_h, p.out_w, 1)
    sizes = (p.k, p.out_h, p.out_w) if back else (p.c, p.h, p.w)
    image, channel, row, column = _digits(p, p.n, *sizes, p.groups)
    top, left, down, right = (sign * each for each in (-p.pad_top, -p.pad_left, p.dilation_h, p.dilation_w))
    padded = _is_padded(p)

    def digit(size: int, along: Digit, step: int, move: int) -> Digit:
        return Digit(size, step * along.stride, step * move * padded)

    lines = _merged(digit(out_w, column, p.stride_w, 1), digit(out_h, row, p.stride_h, ROW), image)
    steps = (channel, digit(p.s, column, right, 1), digit(p.r, row, down, ROW))
    start = (top * row.stride + left * column.stride, (top * ROW + left) * padded)
    return Gathered(source, lines, steps, _group(p, channel), *start, sizes[1:] if padded else (1, 1))


def _group(p: Conv, digit: Digit) -> int:
    return digit.size * digit.stride * (p.groups > 1)


def _of_conv(p: Conv) -> Gathering:
    """A data gradient goes through each window backwards, and its sum is over the filters."""
    x, back = _windows(p), p.direction == "backward_data"
    filters, channel, row, column = _digits(p, p.k // p.groups, p.c // p.groups, p.r, p.s)
    line, step = (channel, filters) if back else (filters, channel)
    x = x._replace(steps=_merged(*x.steps))
    w = Gathered("w", _merged(line), _merged(step, column, row), _group(p, filters))
    layout = layout_of_images(p, line.size, extent(x.lines) // p.n)
    return Gathering(p.groups, *((x, w) if p.layout == "nhwc" else (w, x)), layout, 1.0, float(p.residual))


def _of_weight_gradient(p: Conv) -> Gathering:
    x, (image, channel, row, column) = _windows(p), _digits(p, p.n, p.k, p.out_h, p.out_w, p.groups)
    taps = x.steps if p.layout == "nhwc" else (*x.steps[1:], x.steps[0])
    dy = Gathered("dy", _merged(channel), _merged(column, row, image), _group(p, channel))
    layout = Layout(channel.size * extent(taps), extent(taps), extent(taps))
    return Gathering(p.groups, dy, x._replace(lines=_merged(*taps), steps=x.lines), layout)
