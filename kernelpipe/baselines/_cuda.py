"""What the baselines that reach CUDA through PyTorch share."""

import functools
import importlib.metadata
import importlib.util
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.backends import backend_of
from kernelpipe.backends.timing import timer_for
from kernelpipe.baselines import Baseline
from kernelpipe.device import Device
from kernelpipe.ops.dtypes import numpy_type

CYCLES_PER_S = 2e9
HOST_S_PER_CALL = 100e-6  # a first guess at PyTorch's time to enqueue one call
EVICTED_BYTES = 256 << 20
EMPTY_LAUNCHES = 64


class CudaBaseline(Baseline):
    def suits(self, device: Device) -> bool:
        return bool(device.compute_capability)

    def missing(self) -> str | None:
        spec = importlib.util.find_spec("torch")
        if spec and spec.origin and any(Path(spec.origin).parent.glob("lib/*torch_cuda*")):
            return None
        return "it needs PyTorch with CUDA: pip install torch"

    def version(self) -> str:
        return f"PyTorch {importlib.metadata.version('torch')}"


@functools.cache
def start_torch(queue: Any) -> Any:
    """Return PyTorch, on the queue's card, at full float32 precision and with cuDNN's own tuning on."""
    import torch

    torch.cuda.set_device(backend_of(queue).cuda_ordinal())
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.benchmark_limit = 0  # all of its algorithms, and not the first ten
    torch.set_grad_enabled(False)
    return torch


def to_cuda(torch: Any, array: np.ndarray) -> Any:
    raw = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return raw.cuda().view(getattr(torch, array.dtype.name))


class EmptyLaunch(NamedTuple):
    """The seconds of a kernel that does nothing, by each driver's events."""

    cuda: float
    opencl: float

    @property
    def excess(self) -> float:
        """What CUDA's events add to a time beyond what OpenCL's do."""
        return max(0.0, self.cuda - self.opencl)

    def __str__(self) -> str:
        return (
            f"an empty launch takes {self.cuda * 1e6:.2f} µs by CUDA's events and {self.opencl * 1e6:.2f} µs "
            f"by OpenCL's, so times by CUDA's are lowered by {self.excess * 1e6:.2f} µs"
        )


@functools.cache
def empty_launch(queue: Any) -> EmptyLaunch:
    torch = start_torch(queue)
    events = _Events(torch, lambda: torch.cuda._sleep(0))
    return EmptyLaunch(
        statistics.median(events.time(EMPTY_LAUNCHES, cold=False)),
        statistics.median(timer_for(queue).time_nothing(EMPTY_LAUNCHES)),
    )


class CudaCall:
    """The fastest of several ways to make one call. Only the device's work is timed.

    `restore` runs before each call, and `finish` turns the last output into the result. Neither is timed.
    """

    def __init__(
        self,
        queue: Any,
        ways: Mapping[str, Callable[[], Any]],
        restore: Callable[[], Any] = lambda: None,
        finish: Callable[[Any], Any] = lambda output: output,
    ) -> None:
        self._torch, self._finish, self._empty = start_torch(queue), finish, empty_launch(queue)
        timed = {name: _Events(self._torch, call, restore) for name, call in ways.items()}
        name = min(timed, key=lambda name: min(timed[name].time(3, cold=False)) if len(ways) > 1 else 0)
        self._events, self.detail = timed[name], f"{name}; {self._empty}"

    def time(self, count: int, cold: bool) -> list[float]:
        return [seconds - self._empty.excess for seconds in self._events.time(count, cold)]

    def result(self) -> np.ndarray:
        output = self._finish(self._events.output).contiguous().view(-1)
        host = _pinned(self._torch, 1 << (output.nbytes - 1).bit_length())[: output.nbytes]
        host.copy_(output.view(self._torch.uint8))
        return host.numpy().view(numpy_type(str(output.dtype).removeprefix("torch.")))


class _Events:
    """As with our own plans, the calls queue behind a blocker, and each lies between a pair of events."""

    def __init__(
        self, torch: Any, call: Callable[[], Any], restore: Callable[[], Any] = lambda: None
    ) -> None:
        self._torch, self._call, self._restore, self._host_s = torch, call, restore, HOST_S_PER_CALL
        self.output = call()  # cuDNN searches now

    def time(self, count: int, cold: bool) -> list[float]:
        cuda = self._torch.cuda
        pairs = [(cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)) for _ in range(count)]
        for _ in range(3):
            started, blocked = time.perf_counter(), self._host_s * (count + 1)
            cuda._sleep(int(blocked * CYCLES_PER_S))
            for before, after in pairs:
                self._restore()
                if cold:
                    _far(self._torch).max()
                # Releasing the last output first lets each call write the same memory, as ours do.
                self.output = None
                before.record()
                self.output = self._call()
                after.record()
            host = time.perf_counter() - started
            cuda.synchronize()
            if host < blocked:
                break
            self._host_s = min(2 * host / count, 20 * HOST_S_PER_CALL)
        return [before.elapsed_time(after) * 1e-3 for before, after in pairs]


@functools.cache
def _far(torch: Any) -> Any:
    return torch.zeros(EVICTED_BYTES // 4, device="cuda")


@functools.lru_cache(maxsize=1)
def _pinned(torch: Any, nbytes: int) -> Any:
    return torch.empty(nbytes, dtype=torch.uint8, pin_memory=True)
