"""The back end on a pyopencl queue."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pyopencl as cl
from pyopencl import enqueue_nd_range_kernel

from kernelpipe.backends.base import (
    HOST_ALIGNMENT,
    Backend,
    Buffer,
    BuildError,
    DeviceArray,
    Event,
    Extent,
    Kernel,
    Program,
    Step,
)
from kernelpipe.backends.failure import Failure
from kernelpipe.backends.opencl import private, programs
from kernelpipe.backends.opencl.devices import cuda_ordinal, device_of
from kernelpipe.backends.opencl.tensor_maps import tensor_maps
from kernelpipe.device import Device
from kernelpipe.errors import InputError

_READ_WRITE = cl.mem_flags.READ_WRITE
_NO_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_PARENT, _OFFSET, _SIZE = cl.mem_info.ASSOCIATED_MEMOBJECT, cl.mem_info.OFFSET, cl.mem_info.SIZE
_QUEUE = cl.event_info.COMMAND_QUEUE
_VALUES = (np.generic, np.ndarray)
KEPT_ARRAY_MAKERS = 4096
# Others may run larger work-groups than they report for a kernel: NVIDIA's says 256, and Rusticl 22 says 32.
STRICT_PLATFORMS = ("Intel", "AMD", "Apple", "ARM")


class OpenCL(Backend):
    def __init__(self, queue: Any) -> None:
        if not isinstance(queue, cl.CommandQueue):
            raise InputError(f"queue is a {type(queue).__name__}, but must be a pyopencl.CommandQueue.")
        self.queue, self._context, self._handle = queue, queue.context, queue.int_ptr
        self.in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._array_makers: dict[tuple[tuple[int, ...], np.dtype], Callable[[], DeviceArray]] = {}

    @functools.cached_property
    def device(self) -> Device:
        return device_of(self.queue)

    def sibling(self, own_context: bool = False) -> Self:
        context = cl.Context([self.queue.device]) if own_context else self._context
        timed = cl.command_queue_properties.PROFILING_ENABLE
        return type(self)(cl.CommandQueue(context, self.queue.device, timed))

    def cuda_ordinal(self) -> int:
        return cuda_ordinal(self.queue.device)

    def build(self, source: str, options: Sequence[str] = ()) -> Program:
        return programs.build_program(self.queue, source, options)

    def load(self, binary: bytes, options: Sequence[str] = ()) -> Program:
        return programs.load_program(self.queue, binary, options)

    def binary_of(self, program: Program) -> bytes:
        return programs.binary_of(program, self.queue)

    def log_of(self, program: Program) -> str:
        return programs.log_of(program, self.queue)

    def allocate(self, nbytes: int) -> Buffer:
        return cl.Buffer(self._context, _READ_WRITE, nbytes)

    def upload(self, array: np.ndarray) -> Buffer:
        return cl.Buffer(self._context, _READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=_bytes_of(array))

    def share(self, array: np.ndarray, written: bool = False) -> Buffer | None:
        if self.device.kind != "cpu" or not array.flags.c_contiguous or array.ctypes.data % HOST_ALIGNMENT:
            return None
        access = _READ_WRITE if written else cl.mem_flags.READ_ONLY
        return cl.Buffer(self._context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=_bytes_of(array))

    def local_memory(self, nbytes: int) -> Buffer:
        return cl.LocalMemory(nbytes)

    def tail_of(self, buffer: Buffer, offset: int) -> Buffer:
        return buffer.get_sub_region(offset, buffer.size - offset)

    def write(self, buffer: Buffer, array: np.ndarray, offset: int = 0) -> None:
        cl.enqueue_copy(self.queue, buffer, _bytes_of(array), dst_offset=offset)

    def read(self, buffer: Buffer, into: np.ndarray, offset: int = 0) -> np.ndarray:
        cl.enqueue_copy(self.queue, _bytes_of(into), buffer, src_offset=offset)
        return into

    def copy(self, target: Buffer, source: Buffer, nbytes: int, to: int = 0, start: int = 0) -> Event:
        event = cl.enqueue_copy(
            self.queue, target, source, byte_count=nbytes, dst_offset=to, src_offset=start
        )
        self.wait_for()
        return event

    def fill(self, buffer: Buffer, pattern: np.ndarray | np.generic, nbytes: int, offset: int = 0) -> None:
        cl.enqueue_fill_buffer(self.queue, buffer, pattern, offset, nbytes)
        self.wait_for()

    def tensor_map(self, buffer: Buffer, kind: str, *description: Any, start: int = 0) -> np.ndarray:
        return tensor_maps(self._context, self.queue.device).of(buffer, start, kind, *description)

    def kernel_names(self, program: Program) -> list[str]:
        return [name for name in program.get_info(cl.program_info.KERNEL_NAMES).split(";") if name]

    def kernel(self, program: Program, name: str) -> Kernel:
        return cl.Kernel(program, name)

    def largest_group(self, kernel: Kernel) -> int:
        return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.queue.device)

    def refuses_larger_groups(self) -> bool:
        return self.device.platform.startswith(STRICT_PLATFORMS)

    def argument_count(self, kernel: Kernel) -> int:
        return kernel.num_args

    def set_argument(self, kernel: Kernel, position: int, value: Buffer | np.ndarray | np.generic) -> None:
        if isinstance(value, _VALUES):
            private.set_bytes(kernel, position, value)
        else:
            kernel.set_arg(position, value)

    def launch(self, steps: Sequence[Step]) -> list[Event]:
        events = []
        for kernel, global_size, local_size in steps:
            events.append(enqueue_nd_range_kernel(self.queue, kernel, global_size, local_size))
            if not self.in_order:
                cl.enqueue_barrier(self.queue)
        return events

    def repeated(self, steps: Sequence[Step]) -> Callable[[], object]:
        return functools.partial(self.launch, steps)

    def wait_for(self, pending: Sequence[Sequence[Event]] = ()) -> None:
        foreign = []
        for events in pending:
            for event in events:
                source = event.get_info(_QUEUE)
                if source is None:
                    foreign.append(event)
                elif source.int_ptr != self._handle:
                    source.flush()  # or its command might never start
                    foreign.append(event)
        if foreign:
            cl.enqueue_barrier(self.queue, wait_for=foreign)
        if not self.in_order:
            cl.enqueue_barrier(self.queue)

    def flush(self) -> None:
        self.queue.flush()

    def finish(self) -> None:
        self.queue.finish()

    def failure(self, error: Exception) -> Failure:
        if isinstance(error, BuildError):
            return Failure("build_error", str(error))
        if isinstance(error, MemoryError) or (isinstance(error, cl.Error) and error.code in _NO_MEMORY):
            return Failure("out_of_memory", str(error) or "the host has no memory left", lasting=False)
        try:
            self.finish()
            self.marker().wait()
        except cl.Error:
            return Failure("device_lost", f"the device's context was lost: {error}")
        return Failure(
            "launch_error", f"{type(error).__name__}: {error}", lasting=isinstance(error, cl.Error)
        )

    def marker(self) -> Event:
        return cl.enqueue_marker(self.queue)

    @contextmanager
    def held(self) -> Iterator[None]:
        gate = cl.UserEvent(self._context)
        cl.enqueue_barrier(self.queue, wait_for=[gate])
        try:
            yield
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)

    def times_of(self, event: Event) -> tuple[int, int]:
        return event.profile.start, event.profile.end

    def is_array(self, value: object) -> bool:
        # The module takes a worker a tenth of a second to import, and a caller who has an array has done so.
        module = sys.modules.get("pyopencl.array")
        return module is not None and isinstance(value, module.Array)

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
        if make := self._array_makers.get((shape, dtype)):
            return make()
        from pyopencl.array import Array

        if len(self._array_makers) >= KEPT_ARRAY_MAKERS:
            self._array_makers.clear()
        array = Array(self.queue, shape, dtype)
        self._array_makers[shape, dtype] = private.maker_of_arrays_like(array)
        return array

    def flat_array(self, view: DeviceArray, length: int) -> DeviceArray:
        place = view.queue or view.context
        return type(view)(place, (length,), view.dtype, data=view.base_data, events=view.events)

    def extent(self, name: str, array: DeviceArray) -> Extent:
        buffer, start = array.base_data, array.offset
        if array.context != self._context:
            raise InputError(
                f"{name} is in another OpenCL context than the library. "
                "Create it on lib.queue, or pass your queue to kernelpipe.load."
            )
        if not isinstance(buffer, cl.MemoryObjectHolder):
            raise InputError(
                f"{name} is in shared virtual memory. Pass an array that an OpenCL buffer holds."
            )
        if start + array.nbytes > buffer.get_info(_SIZE):
            raise InputError(f"an array of shape {array.shape} is larger than the buffer that holds it.")
        parent = buffer.get_info(_PARENT)
        if parent is not None:
            buffer, start = parent, start + buffer.get_info(_OFFSET)
        return Extent(buffer.int_ptr, start, start + array.nbytes)

    def is_on_queue(self, array: DeviceArray) -> bool:
        return array.queue is not None and array.queue == self.queue


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
