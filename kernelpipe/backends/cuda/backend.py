"""The back end on CUDA's driver, for calls on other libraries' arrays.

OpenCL builds its programs and does all tuning, so the parts of the seam that time things are not here.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from kernelpipe.backends.base import Backend, Extent, Step
from kernelpipe.backends.cuda.arrays import Array, Caller, Memory, OwnMemory
from kernelpipe.backends.cuda.driver import Card, CudaError, call, make
from kernelpipe.backends.cuda.programs import Kernel, Program, geometry
from kernelpipe.errors import InputError

_NON_BLOCKING = 1  # a stream that does not wait for the default one
_UNTIMED = 2  # an event
_RELAXED = 2  # the mode of capture in which a thread may allocate and wait
KEPT_MAPS = 16384
FREED_AT_ONCE = 1 << 20  # bytes. Freeing waits for the whole card, so small buffers go together


class Cuda:
    """Its commands go to the stream of a `Caller`, between `enter` and `leave`. One thread may be there."""

    in_order = False  # calls may come on different streams

    def __init__(self, compiler: Backend, ordinal: int) -> None:
        self._compiler, self.device, self.card = compiler, compiler.device, Card(ordinal)
        if (found := self.card.compute_capability()) != self.device.compute_capability:
            raise CudaError(f"it has compute capability {found / 10}, which {self.device.name} does not")
        with self.card:
            self._stream = self._own_stream = make("cuStreamCreate", _NON_BLOCKING)
        self._caller: Any = None
        self._unused: list[tuple[int, int]] = []
        self._captured: set[OwnMemory] = set()  # what callers' graphs may use, and so is never freed
        self._maps = functools.lru_cache(KEPT_MAPS)(self.card.tensor_map)

    @property
    def queue(self) -> "Cuda":
        return self

    def enter(self, caller: Caller) -> None:
        self._caller, self._stream = caller, c_void_p(caller.stream())
        self.card.__enter__()

    def leave(self) -> None:
        self._caller = None
        self.card.__exit__()

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Work on a stream of our own, which neither waits for the caller's nor disturbs its capture."""
        mode, stream = ctypes.c_int(_RELAXED), self._stream
        call("cuThreadExchangeStreamCaptureMode", byref(mode))
        self._stream = self._own_stream
        try:
            yield
        finally:
            self._stream = stream
            call("cuThreadExchangeStreamCaptureMode", byref(mode))

    def is_capturing(self) -> bool:
        status = ctypes.c_int()
        call("cuStreamIsCapturing", self._stream, byref(status))
        return bool(status.value)

    # Building

    def build(self, source: str, options: Sequence[str] = ()) -> Program:
        return Program(self._compiler.binary_of(self._compiler.build(source, options)))

    def load(self, binary: bytes, options: Sequence[str] = ()) -> Program:
        return Program(binary)

    def binary_of(self, program: Program) -> bytes:
        return program.binary

    # Memory

    def allocate(self, nbytes: int) -> OwnMemory:
        # Our own stream cannot tell whether the caller's is being captured.
        may_wait = self._stream is not self._own_stream and not self.is_capturing()
        if may_wait and sum(size for _, size in self._unused) >= FREED_AT_ONCE:
            dead = [self._unused.pop() for _ in range(len(self._unused))]
            call("cuCtxSynchronize")
            for address, _ in dead:
                call("cuMemFree_v2", c_uint64(address))
        with self.apart():
            return OwnMemory(make("cuMemAlloc_v2", c_size_t(nbytes)).value or 0, nbytes, self._unused)

    def upload(self, array: np.ndarray) -> OwnMemory:
        """Any stream may use the buffer at once."""
        memory = self.allocate(array.nbytes)
        with self.apart():
            self.write(memory, array)
            self.finish()
        return memory

    def write(self, buffer: Memory, array: np.ndarray, offset: int = 0) -> None:
        # The driver takes pageable memory into a buffer of its own before it returns, unless it is capturing.
        self._refuse_capture()
        array = np.ascontiguousarray(array)
        places = c_uint64(buffer.address + offset), c_void_p(array.ctypes.data)
        call("cuMemcpyHtoDAsync_v2", *places, c_size_t(array.nbytes), self._stream)

    def read(self, buffer: Memory, into: np.ndarray, offset: int = 0) -> np.ndarray:
        places = c_void_p(into.ctypes.data), c_uint64(buffer.address + offset)
        call("cuMemcpyDtoHAsync_v2", *places, c_size_t(into.nbytes), self._stream)
        self.finish()
        return into

    def copy(self, target: Memory, source: Memory, nbytes: int, to: int = 0, start: int = 0) -> None:
        places = c_uint64(target.address + to), c_uint64(source.address + start)
        call("cuMemcpyDtoDAsync_v2", *places, c_size_t(nbytes), self._stream)
        if self.is_capturing():
            self._captured.update(each for each in (target, source) if isinstance(each, OwnMemory))

    def fill(self, buffer: Memory, pattern: np.uint8, nbytes: int, offset: int = 0) -> None:
        self._refuse_capture()
        call(
            "cuMemsetD8Async", c_uint64(buffer.address + offset), int(pattern), c_size_t(nbytes), self._stream
        )

    def tensor_map(self, buffer: Memory, kind: str, *description: Any, start: int = 0) -> np.ndarray:
        return self._maps(buffer.address, start, kind, *description)

    def _refuse_capture(self) -> None:
        if self.is_capturing():
            raise InputError("These shapes are new to the network. Call it once before you capture a graph.")

    # Launching

    def kernel(self, program: Program, name: str) -> Kernel:
        with self.apart():
            return Kernel(program, name)

    def refuses_larger_groups(self) -> bool:
        return False  # a refusal shows in the program's check

    def argument_count(self, kernel: Kernel) -> int:
        return len(kernel.sizes)

    set_argument = staticmethod(Kernel.set)

    def launch(self, steps: Sequence[Step]) -> list[Any]:
        for kernel, global_size, local_size in steps:
            sizes = geometry(global_size, local_size)
            call("cuLaunchKernel", kernel.function, *sizes, 0, self._stream, kernel.arguments, None)
        self.keep_if_captured(steps)
        return []

    def keep_if_captured(self, steps: Sequence[Step]) -> None:
        own = [memory for step in steps for memory in step.kernel.own.values()]
        if own and self.is_capturing():
            self._captured.update(own)

    def repeated(self, steps: Sequence[Step]) -> Callable[[], object]:
        """From the second time on, the steps are one graph. Shapes that come only once never pay for it."""
        graph, met = None, False

        def launch() -> None:
            nonlocal graph, met
            if not (met and steps) or self.is_capturing():
                self.launch(steps)
                met = True
                return
            if graph is None:
                graph = self._graph_of(steps)
                weakref.finalize(launch, _release, self.card, "cuGraphExecDestroy", graph).atexit = False
            call("cuGraphLaunch", graph, self._stream)

        return launch

    def _graph_of(self, steps: Sequence[Step]) -> c_void_p:
        graph, captured = c_void_p(), set(self._captured)
        with self.apart():
            call("cuStreamBeginCapture_v2", self._stream, _RELAXED)
            try:
                self.launch(steps)
            finally:
                self._captured = captured  # this graph dies with its steps
                call("cuStreamEndCapture", self._stream, byref(graph))
            try:
                return make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
            finally:
                call("cuGraphDestroy", graph)

    def turns(self) -> Callable[[], Any]:
        """Return a context manager whose blocks run one after another on the card, whatever their streams."""
        event = make("cuEventCreate", _UNTIMED)

        @contextmanager
        def turn() -> Iterator[None]:
            if self.is_capturing():  # a graph cannot wait for an event from outside
                yield
                return
            call("cuStreamWaitEvent", self._stream, event, 0)
            try:
                yield
            finally:
                call("cuEventRecord", event, self._stream)

        weakref.finalize(turn, _release, self.card, "cuEventDestroy_v2", event).atexit = False
        return turn

    def wait_for(self, pending: Sequence[Any] = ()) -> None:
        """A stream keeps its order."""

    def flush(self) -> None:
        """A launch starts by itself."""

    def finish(self) -> None:
        call("cuStreamSynchronize", self._stream)

    # Callers' arrays

    def is_array(self, value: object) -> bool:
        return isinstance(value, Array)

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self._caller.new_array(shape, dtype)

    def flat_array(self, view: Array, length: int) -> Array:
        return Array(view.base_data, 0, (length,), (view.dtype.itemsize,), view.dtype)

    def extent(self, name: str, array: Array) -> Extent:
        start = array.base_data.address + array.offset
        return Extent(0, start, start + array.nbytes)

    def is_on_queue(self, array: Array) -> bool:
        return True


def _release(card: Card, function: str, handle: c_void_p) -> None:
    with suppress(CudaError), card:  # the context may be lost, and a finaliser has nobody to tell
        call(function, handle)
