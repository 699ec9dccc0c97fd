"""Memory on a card, and other libraries' arrays as the seam describes them."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from kernelpipe.ops.views import packed_strides

ALIGNMENT = 128  # what OpenCL promises a kernel of each buffer


class Memory:
    """A buffer. `owner` is the caller's array that holds it."""

    __slots__ = ("address", "owner")

    def __init__(self, address: int, owner: Any = None) -> None:
        self.address, self.owner = address, owner


class OwnMemory(Memory):
    """A buffer of ours. When it dies it joins `unused`, since freeing it would end a stream's capture."""

    __slots__ = ("_unused", "size")

    def __init__(self, address: int, size: int, unused: list[tuple[int, int]]) -> None:
        super().__init__(address)
        self.size, self._unused = size, unused

    def __del__(self) -> None:
        self._unused.append((self.address, self.size))


class Array:
    """A `DeviceArray`. Its stream keeps its order, so nothing reads its `events`."""

    def __init__(
        self, memory: Memory, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self.base_data, self.offset = memory, offset
        self.shape, self.strides, self.dtype = shape, strides, dtype
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.events: list[Any] = []

    @classmethod
    def at(
        cls, address: int, shape: Sequence[int], steps: Sequence[int], dtype: np.dtype, owner: Any
    ) -> "Array":
        """Return the array whose first element has this address. `steps` count elements."""
        strides = tuple(step * dtype.itemsize for step in steps)
        lowest = address + sum((size - 1) * min(step, 0) for size, step in zip(shape, strides, strict=True))
        start = lowest - lowest % ALIGNMENT
        return cls(Memory(start, owner), address - start, tuple(shape), strides, dtype)

    @property
    def flags(self) -> SimpleNamespace:
        pairs = zip(self.shape, self.strides, strides_of(self.shape, self.dtype), strict=True)
        return SimpleNamespace(c_contiguous=all(size < 2 or own == packed for size, own, packed in pairs))

    def reshape(self, shape: tuple[int, ...]) -> "Array":
        """Only for a contiguous array."""
        return Array(self.base_data, self.offset, shape, strides_of(shape, self.dtype), self.dtype)

    def view(self, dtype: np.dtype) -> "Array":
        """Only for a type of the same size."""
        return Array(self.base_data, self.offset, self.shape, self.strides, dtype)

    def transpose(self, axes: Sequence[int]) -> "Array":
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return Array(self.base_data, self.offset, shape, strides, self.dtype)


class Caller(Protocol):
    """The library whose arrays a call works on."""

    def stream(self) -> int:
        """Return the handle of its current stream."""

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        """Return a contiguous Array from its allocator, which may be dropped once it is in the stream."""


def strides_of(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    return tuple(step * dtype.itemsize for step in packed_strides(shape))
