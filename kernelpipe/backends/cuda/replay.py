"""A plan's launches again, on other addresses, for as little of the host's time as Python allows."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from kernelpipe.backends.cuda.arrays import Caller, Memory
from kernelpipe.backends.cuda.backend import Cuda
from kernelpipe.backends.cuda.driver import bare, fail
from kernelpipe.backends.cuda.programs import geometry
from kernelpipe.backends.execute import BoundPlan
from kernelpipe.solver import Computed

KEPT_ARGUMENTS = 64  # of each computed argument. An allocator gives the same few addresses again and again


class Replay:
    """Its kernels read the named buffers' addresses from one array, and the rest from the bound plan's."""

    def __init__(self, bound: BoundPlan, names: Sequence[str]) -> None:
        self._bound, self._backend = bound, cast(Cuda, bound.backend)
        self.addresses, self._stream = (ctypes.c_uint64 * len(names))(), ctypes.c_void_p()
        pointers = {k: type(k.arguments)(*k.arguments) for k, _, _ in bound.steps}
        self._launches = [
            (k.function, *geometry(*sizes), 0, self._stream, pointers[k], None) for k, *sizes in bound.steps
        ]
        self._computed: list[tuple[Any, int, int, Callable[[int], Any]]] = []
        for at, name in enumerate(names):
            for kernel, position, computed in bound.uses.get(name, ()):
                if computed:
                    self._computed.append((kernel, position, at, _maker(self._backend, computed)))
                else:
                    pointers[kernel][position] = ctypes.addressof(self.addresses) + 8 * at
        self._owns = any(kernel.own for kernel in pointers)
        self._driver = [*map(bare, ("cuCtxPushCurrent_v2", "cuLaunchKernel", "cuCtxPopCurrent_v2"))]

    def launch(self, caller: Caller, addresses: list[Any]) -> None:
        """One thread may be here or in the back end."""
        backend, (push, launch, pop) = self._backend, self._driver
        self.addresses[:] = addresses
        self._stream.value = stream = caller.stream()
        if self._computed or (self._owns and stream):  # the default stream is never captured
            self._prepare(caller, addresses)
        if status := push(backend.card.context):
            fail("cuCtxPushCurrent_v2", status)
        try:
            for arguments in self._launches:
                if status := launch(*arguments):
                    fail("cuLaunchKernel", status)
        finally:
            pop(None)

    def _prepare(self, caller: Caller, addresses: list[int]) -> None:
        self._backend.enter(caller)
        try:
            for kernel, position, at, make in self._computed:
                kernel.set(position, make(addresses[at]))
            self._backend.keep_if_captured(self._bound.steps)
        finally:
            self._backend.leave()


def _maker(queue: Any, computed: Computed) -> Callable[[int], Any]:
    return functools.lru_cache(KEPT_ARGUMENTS)(lambda at: computed.make(queue, Memory(at), *computed.args))
