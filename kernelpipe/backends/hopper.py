"""wgmma and the copy engine from OpenCL, which rest on undocumented behaviour of NVIDIA's driver.

1. A program's binary is PTX, which the driver also loads after its target is changed to `sm_90a`.
2. An OpenCL buffer keeps one address on the card, and a tensor map that CUDA's driver makes for it works.
3. The driver also makes a map whose pixels overlap.
4. The copy engine reads a map among a kernel's arguments, as it does under CUDA. There it needs no fence.

Maps describe 16-bit elements with the 128-byte swizzle. Sizes and strides count elements, innermost first.
"""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.backends import Backend, backend_of
from kernelpipe.backends.execute import run_once
from kernelpipe.device import Device
from kernelpipe.solver import Computed, Launch, Plan

Sizes = tuple[int, ...]
PROBE = Path(__file__).with_name("hopper_probe.cl")
_DEFECTS: dict[Device, str | None] = {}


def retarget(binary: bytes) -> bytes:
    """Return the PTX for `sm_90a`, with the lines that start with `//90a` made instructions."""
    ptx, count = re.subn(rb"\.target sm_90\b", b".target sm_90a", binary)
    if not count:
        raise RuntimeError("the driver's binary is not PTX for sm_90")
    ptx = re.sub(rb"\.version 8\.[012]\b", b".version 8.3", ptx)  # the first that has them all
    return ptx.replace(b"//90a ", b"")


def boxes_argument(queue: Any, buffer: Any, sizes: Sizes, strides: Sizes, box: Sizes, offset: int = 0) -> Any:
    """Return the `TensorMap` argument of a tensor that is moved in boxes. It starts at `offset`."""
    return backend_of(queue).tensor_map(
        buffer, "Tiled", sizes, strides, box, (1,) * len(sizes), start=2 * offset
    )


def windows_argument(
    queue: Any, buffer: Any, sizes: Sizes, strides: Sizes, first: Sizes, last: Sizes, steps: Sizes, run: Sizes
) -> Any:
    """Return the same for an NHWC tensor. `run` is the channels and the windows that one load takes."""
    return backend_of(queue).tensor_map(buffer, "Im2col", sizes, strides, first, last, *run, (1, *steps, 1))


def map_of_boxes(queue: Any, buffer: Any, *description: Any) -> Any:
    """Return the map in a buffer, as the kernels of 0.1.0 take it."""
    return _in_buffer(queue, boxes_argument(queue, buffer, *description).tobytes())


def map_of_windows(queue: Any, buffer: Any, *description: Any) -> Any:
    return _in_buffer(queue, windows_argument(queue, buffer, *description).tobytes())


@functools.lru_cache(maxsize=4096)
def _in_buffer(queue: Any, encoded: bytes) -> Any:
    return backend_of(queue).upload(np.frombuffer(encoded, np.uint64).copy())


def unavailable(queue: Any) -> str | None:
    """Multiply one box on the device, in a context of its own. Return what went wrong, if anything did."""
    backend = backend_of(queue)
    if backend.device not in _DEFECTS:
        try:
            right = _multiplies_rightly(backend.sibling(own_context=True))
            defect = None if right else "wgmma and TMA give wrong values with this driver"
        except Exception as error:
            defect = f"wgmma and TMA do not work with this driver: {' '.join(str(error).split())[:300]}"
        _DEFECTS[backend.device] = defect
    return _DEFECTS[backend.device]


def _multiplies_rightly(backend: Backend) -> bool:
    source = PROBE.read_text(encoding="utf-8")
    program = backend.load(retarget(backend.binary_of(backend.build(source))))
    box, got = np.random.default_rng(0).integers(-3, 4, (64, 64)), np.zeros((4, 8, 4, 2, 2), np.float32)
    buffers = {"box": backend.upload(box.astype(np.float16)), "sums": backend.upload(got)}
    args = "box", Computed("box", boxes_argument, ((64, 64), (64,), (64, 64))), "sums"
    run_once(backend, program, Plan((Launch("probe", (128,), (128,), args),), {}), buffers)
    backend.read(buffers["sums"], got)
    windows_argument(
        backend.queue, buffers["box"], (64, 8, 8, 1), (8, 128, 1024), (0, 0), (0, 0), (1, 1), (64, 64)
    )
    return bool((got.transpose(0, 3, 1, 2, 4).reshape(64, 8) == box[:, :16] @ box[:8, :16].T).all())
