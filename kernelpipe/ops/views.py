"""Strided views of flat buffers. Strides and offsets count elements."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.problem import LARGEST_EXTENT


def packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * size)
    return tuple(strides)


class View(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, with 0 on each axis of size 1, which broadcasts it."""
        return tuple(stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def packed(self) -> bool:
        return not self.offset and self.steps == View(self.shape, packed_strides(self.shape)).steps

    @property
    def unbroadcast(self) -> "View":
        """The view with one element on each axis that repeats it."""
        return self._replace(shape=tuple(size if step else 1 for size, step in zip(*self[:2], strict=True)))

    @property
    def start(self) -> int:
        """The place of its first element in the buffer, which is before `offset` if a stride is negative."""
        return self.offset + sum((size - 1) * min(step, 0) for size, step in zip(*self[:2], strict=True))

    @property
    def end(self) -> int:
        """The size of the smallest buffer that holds it."""
        return self.offset + sum((size - 1) * max(step, 0) for size, step in zip(*self[:2], strict=True)) + 1

    @property
    def nested(self) -> bool:
        """Does each axis step over all of those with smaller strides? Then no two elements coincide."""
        reach = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride < reach:
                return False
            reach += (size - 1) * stride
        return True

    @property
    def distinct(self) -> int:
        """The elements that it holds. An axis of stride 0 counts once."""
        return math.prod(size for size, step in zip(self.shape, self.steps, strict=True) if step)

    @property
    def buffer_shape(self) -> tuple[int, ...]:
        """The shape of the tensor that an op declares for it."""
        return self.shape if self.packed else (self.end,)

    def checked_strides(self, name: str, offset_name: str) -> tuple[int, ...]:
        """Return the strides as the field `name` keeps them: none if packed, so a problem has one id."""
        if len(self.strides) != len(self.shape) or min(*self.strides, self.offset) < 0:
            raise InputError(
                f"{name} needs {len(self.shape)} numbers, and neither they nor {offset_name} may be negative."
            )
        if max(self.steps) > LARGEST_EXTENT:
            raise InputError(f"a stride is {max(self.steps)}, above the limit of {LARGEST_EXTENT}.")
        return () if self._replace(offset=0).packed else self.strides

    def strides_for(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the strides of another shape with no gaps, whose axes lie in memory in the same order."""
        order = sorted(range(len(shape)), key=lambda axis: -self.strides[axis])
        strides = packed_strides([shape[axis] for axis in order])
        return tuple(strides[order.index(axis)] for axis in range(len(shape)))

    def steps_for(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The same, but an axis that repeats one element still does."""
        own = tuple(size if step else 1 for size, step in zip(shape, self.steps, strict=True))
        return View(own, self.strides_for(own)).steps

    def of(self, buffer: np.ndarray) -> np.ndarray:
        flat = buffer.reshape(-1)[self.offset :]
        return np.lib.stride_tricks.as_strided(flat, self.shape, [s * flat.itemsize for s in self.steps])


class Axis(NamedTuple):
    """An axis of an element-wise op, and the step along it in each buffer."""

    size: int
    a: int
    b: int
    c: int


def merged(axes: Sequence[Axis]) -> list[Axis]:
    return [Axis(*axis) for axis in merged_axes(axes)]


def merged_axes(axes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Return the fewest axes that visit the same elements, in the output's order, the innermost first.

    An axis is its size and then its step in each buffer, the output's last.
    """
    found: list[tuple[int, ...]] = []
    for size, *steps in sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: axis[-1]):
        inner, *inner_steps = found[-1] if found else (0,)
        if steps == [step * inner for step in inner_steps] and inner * size <= LARGEST_EXTENT:
            found[-1] = (inner * size, *inner_steps)
        else:
            found.append((size, *steps))
    return found or [(1,) * len(axes[0])]


def divisor(size: int) -> tuple[int, int]:
    """Return the magic number, as an `int`, and the shift with which a kernel divides by multiplying."""
    shift = (size - 1).bit_length()
    magic = (2**shift - size << 32) // size + 1
    return (magic + 2**31) % 2**32 - 2**31, shift
