"""Tensor maps of OpenCL buffers. That a buffer keeps one address on the card is undocumented."""

import functools
import threading
from typing import Any

import numpy as np
import pyopencl as cl

from kernelpipe.backends.cuda.driver import Card
from kernelpipe.backends.opencl.devices import cuda_ordinal
from kernelpipe.backends.opencl.programs import build_program

_ADDRESS = "kernel void address(global uchar *of, global ulong *to) { *to = (ulong)of; }"


class TensorMaps:
    """The maps of one context. Addresses are read on a queue apart, so no caller's work is awaited."""

    def __init__(self, context: Any, device: Any) -> None:
        self._queue, self._lock = cl.CommandQueue(context, device), threading.Lock()
        self._address = cl.Kernel(build_program(self._queue, _ADDRESS), "address")
        self._cell = cl.Buffer(context, cl.mem_flags.READ_WRITE, 8)
        self._encode = functools.lru_cache(maxsize=4096)(Card(cuda_ordinal(device)).tensor_map)

    def of(self, buffer: Any, start: int, *description: Any) -> np.ndarray:
        address = np.zeros(1, np.uint64)
        with self._lock:
            self._address(self._queue, (1,), None, buffer, self._cell)
            cl.enqueue_copy(self._queue, address, self._cell)
            return self._encode(int(address[0]), start, *description)


tensor_maps = functools.lru_cache(maxsize=8)(TensorMaps)
