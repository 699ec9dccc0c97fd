"""Calling CUDA's driver, finding a card, and making a tensor map.

ctypes passes a plain number as a 32-bit `int`, so every address, handle and size goes in a type of its own.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NoReturn
from uuid import UUID

import numpy as np

_UINT16 = 1
_FORM = (0, 3, 2, 0)  # no interleave, the 128-byte swizzle, 128-byte fetches into L2, zeros past the edges
_CAPABILITY = 75, 76  # the attributes with its major and minor number


class CudaError(RuntimeError):
    """A call of the driver failed."""


def ordinal_of(uuid: UUID) -> int:
    """Return CUDA's number for a card. Raises RuntimeError if CUDA does not see it."""
    call("cuInit", 0)
    count, found = ask("cuDeviceGetCount"), ctypes.create_string_buffer(16)
    # The two differ on a partitioned card: one names the partition, and the other the whole.
    for function in "cuDeviceGetUuid_v2", "cuDeviceGetUuid":
        for ordinal in range(count):
            call(function, found, ask("cuDeviceGet", ordinal))
            if found.raw == uuid.bytes:
                return ordinal
    raise RuntimeError(f"GPU-{uuid} is not among CUDA's {count} cards. Check CUDA_VISIBLE_DEVICES.")


class Card:
    def __init__(self, ordinal: int) -> None:
        call("cuInit", 0)
        self._device = ask("cuDeviceGet", ordinal)
        self.context = make("cuDevicePrimaryCtxRetain", self._device)

    def compute_capability(self) -> int:
        major, minor = (ask("cuDeviceGetAttribute", each, self._device) for each in _CAPABILITY)
        return 10 * major + minor

    def __enter__(self) -> None:
        """Make this thread's calls go to the context that PyTorch and CuPy use too."""
        call("cuCtxPushCurrent_v2", self.context)

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent_v2", None)

    def tensor_map(
        self, address: int, start: int, kind: str, sizes: Sequence[int], strides: Sequence[int], *shape: Any
    ) -> np.ndarray:
        """Return a `Tiled` or `Im2col` map of 16-bit elements, which strides count, as a `TensorMap`."""
        room = np.zeros(320, np.uint8)
        encoded = room[-room.ctypes.data % 64 :][:256].view(np.uint64)
        encoded[16] = address
        wide = [(ctypes.c_uint64 * len(each))(*each) for each in (sizes, [2 * s for s in strides])]
        narrow = [each if isinstance(each, int) else (ctypes.c_int * len(each))(*each) for each in shape]
        tensor = ctypes.c_void_p(encoded.ctypes.data), _UINT16, len(sizes), ctypes.c_void_p(address + start)
        with self:
            call(f"cuTensorMapEncode{kind}", *tensor, *wide, *narrow, *_FORM)
        return encoded


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *args: Any) -> None:
    if status := getattr(_library(), function)(*args):
        fail(function, status)


def bare(function: str) -> Any:
    """Return a function for a caller in a hurry, who passes any status but 0 to `fail`."""
    return getattr(_library(), function)


def fail(function: str, status: int) -> NoReturn:
    name = ctypes.c_char_p()
    _library().cuGetErrorName(status, ctypes.byref(name))
    raise CudaError(f"{function} returned CUDA error {status}, {(name.value or b'unknown').decode()}")


def ask(function: str, *args: int) -> int:
    answer = ctypes.c_int()
    call(function, ctypes.byref(answer), *args)
    return answer.value


def make(function: str, *args: Any) -> ctypes.c_void_p:
    """Return the handle or the address that a function gives through its first argument."""
    handle = ctypes.c_void_p()
    call(function, ctypes.byref(handle), *args)
    return handle
