"""The seam: all that the rest of kernelpipe asks of a device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from kernelpipe.backends.failure import Failure
from kernelpipe.device import Device

# A driver's own objects. A buffer has a `size` in bytes, and an event has `wait()`.
Buffer = Any
Event = Any
Program = Any
Kernel = Any
# An array that a caller keeps on the device. Besides numpy's `shape`, `strides`, `dtype` and `nbytes`, it has
# a buffer `base_data`, an `offset` into that, and a list of the `events` that it waits for.
DeviceArray = Any

HOST_ALIGNMENT = 64  # a CPU's widest vector, and what PyTorch's allocator gives


class BuildError(Exception):
    """The message is the compiler's log."""


class Step(NamedTuple):
    """A kernel whose arguments are set, and its sizes."""

    kernel: Kernel
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None


class Extent(NamedTuple):
    """The bytes of an allocation that an array covers."""

    allocation: int
    start: int
    end: int

    def overlaps(self, other: "Extent") -> bool:
        return self.allocation == other.allocation and self.start < other.end and other.start < self.end


class Backend(Protocol):
    """One queue on one device. Its commands take effect in order, whatever kind of queue it is."""

    queue: Any  # the driver's own, which solvers' hooks and vendors' libraries receive
    in_order: bool  # whether the queue keeps that order by itself

    @property
    def device(self) -> Device: ...

    def sibling(self, own_context: bool = False) -> Self:
        """Return another queue on the device, whose events carry times."""

    def cuda_ordinal(self) -> int:
        """Return the number that CUDA has for this NVIDIA card. Raises RuntimeError if it has none."""

    # Building

    def build(self, source: str, options: Sequence[str] = ()) -> Program:
        """Raises BuildError."""

    def load(self, binary: bytes, options: Sequence[str] = ()) -> Program:
        """Raises BuildError."""

    def binary_of(self, program: Program) -> bytes: ...

    def log_of(self, program: Program) -> str: ...

    # Memory

    def allocate(self, nbytes: int) -> Buffer: ...

    def upload(self, array: np.ndarray) -> Buffer: ...

    def share(self, array: np.ndarray, written: bool = False) -> Buffer | None:
        """Return a buffer in the array's own memory, if it can be. End by reading it into the array."""

    def local_memory(self, nbytes: int) -> Buffer:
        """Return the argument for a pointer to a work-group's own memory."""

    def tail_of(self, buffer: Buffer, offset: int) -> Buffer:
        """Return a buffer that is all of another from an aligned offset on."""

    def write(self, buffer: Buffer, array: np.ndarray, offset: int = 0) -> None: ...

    def read(self, buffer: Buffer, into: np.ndarray, offset: int = 0) -> np.ndarray:
        """Wait for the queue, then fill a contiguous array and return it."""

    def copy(self, target: Buffer, source: Buffer, nbytes: int, to: int = 0, start: int = 0) -> Event: ...

    def fill(
        self, buffer: Buffer, pattern: np.ndarray | np.generic, nbytes: int, offset: int = 0
    ) -> None: ...

    def tensor_map(self, buffer: Buffer, kind: str, *description: Any, start: int = 0) -> np.ndarray:
        """Return an argument for NVIDIA's copy engine, from byte `start` on, or raise RuntimeError."""

    # Launching

    def kernel_names(self, program: Program) -> list[str]: ...

    def kernel(self, program: Program, name: str) -> Kernel: ...

    def largest_group(self, kernel: Kernel) -> int:
        """Return the work-group size up to which the driver promises to run a built kernel."""

    def refuses_larger_groups(self) -> bool:
        """Is the driver known to refuse a launch past `largest_group`?"""

    def argument_count(self, kernel: Kernel) -> int: ...

    def set_argument(self, kernel: Kernel, position: int, value: Buffer | np.ndarray | np.generic) -> None:
        """Set a buffer, which the caller keeps alive, or the bytes of a numpy value."""

    def launch(self, steps: Sequence[Step]) -> list[Event]:
        """Enqueue kernels. This is the one launch loop: tuning, calls and networks all go through it."""

    def repeated(self, steps: Sequence[Step]) -> Callable[[], object]:
        """Return a function that launches steps whose arguments no longer change."""

    def wait_for(self, pending: Sequence[Sequence[Event]] = ()) -> None:
        """Make what is enqueued next wait for these lists of events, and for all that was enqueued before."""

    def flush(self) -> None: ...

    def finish(self) -> None: ...

    def failure(self, error: Exception) -> Failure:
        """Return the status that an exception stands for."""

    # Timing

    def marker(self) -> Event: ...

    def held(self) -> AbstractContextManager[None]:
        """Start nothing that is enqueued in this block before the block ends."""

    def times_of(self, event: Event) -> tuple[int, int]:
        """Return when a finished command started and ended, in nanoseconds."""

    # Callers' arrays

    def is_array(self, value: object) -> bool: ...

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray: ...

    def flat_array(self, view: DeviceArray, length: int) -> DeviceArray:
        """Return the first elements of a view's buffer, as an array that shares its events."""

    def extent(self, name: str, array: DeviceArray) -> Extent:
        """Return where a contiguous array lies. Raises InputError if this queue cannot use it."""

    def is_on_queue(self, array: DeviceArray) -> bool: ...
