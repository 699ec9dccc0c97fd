"""A plan's launches again, on other addresses, for as little of the host's time as Python allows."""

import copy
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from kernelpipe.backends.cuda.arrays import Memory
from kernelpipe.backends.execute import BoundPlan
from kernelpipe.solver import Computed

KEPT_ARGUMENTS = 64  # of each computed argument. An allocator gives the same few addresses again and again


class Replay:
    """Its kernels read the named buffers' addresses from one array, and the rest from the bound plan's."""

    def __init__(self, bound: BoundPlan, names: Sequence[str]) -> None:
        self._bound, self.addresses = bound, (ctypes.c_uint64 * len(names))()
        kernels = {step.kernel: copy.copy(step.kernel) for step in bound.steps}
        for kernel in kernels.values():
            kernel.arguments = type(kernel.arguments)(*kernel.arguments)
        self._steps = [step._replace(kernel=kernels[step.kernel]) for step in bound.steps]
        self._computed: list[tuple[Any, int, int, Callable[[int], Any]]] = []
        for at, name in enumerate(names):
            for kernel, position, computed in bound.uses.get(name, ()):
                if computed:
                    self._computed.append((kernel, position, at, _maker(bound.backend.queue, computed)))
                else:
                    kernels[kernel].arguments[position] = ctypes.addressof(self.addresses) + 8 * at

    def launch(self, addresses: list[Any]) -> None:
        self.addresses[:] = addresses
        for kernel, position, at, make in self._computed:
            kernel.set(position, make(addresses[at]))
        self._bound.backend.launch(self._steps)


def _maker(queue: Any, computed: Computed) -> Callable[[int], Any]:
    return functools.lru_cache(KEPT_ARGUMENTS)(lambda at: computed.make(queue, Memory(at), *computed.args))
