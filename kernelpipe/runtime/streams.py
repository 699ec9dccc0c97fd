"""What differs in a library's twin on CUDA, whose calls go to the callers' streams."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelpipe.backends.base import Buffer, Event
from kernelpipe.ops import Problem
from kernelpipe.runtime.invoker import Invoker
from kernelpipe.runtime.manifest import Entry, build_name
from kernelpipe.runtime.programs import Programs, Unusable, kernels_of
from kernelpipe.runtime.shortcuts import Launched
from kernelpipe.runtime.workspace import Workspace
from kernelpipe.solver import Plan, Variant

_BYTE = np.dtype(np.uint8)


class StreamWorkspace(Workspace):
    def __init__(self, backend: Any) -> None:
        super().__init__(backend)
        self.launched: list[Launched] = []  # by the call in progress

    def reserve(self, sizes: Sequence[int]) -> None:
        """Streams run side by side, so calls share no scratch."""


class StreamInvoker(Invoker):
    _workspace: StreamWorkspace

    def _launch(self, sources: Sequence[Buffer], targets: Sequence[Buffer]) -> list[Event]:
        addresses = (
            {operand.name: buffer.address for operand, buffer in zip(*pair, strict=True)}
            for pair in ((self._inputs, sources), (self._outputs, targets))
        )
        self._workspace.launched.append(Launched(None if self._starts else self.bound, *addresses))
        sizes = self.bound.plan.scratch
        scratch = [self._backend.new_array((max(size, 4),), _BYTE) for size in sizes.values()]
        for name, array in zip(sizes, scratch, strict=True):
            self.bound.lend(name, array.base_data)
        return super()._launch(sources, targets)


class CheckedPrograms(Programs):
    """What CUDA assembles is not what was verified, so every program is checked, once in each process."""

    def __init__(self, verified: Programs, backend: Any) -> None:
        vars(self).update(vars(verified), _backend=backend, _loaded={}, _checked=set())

    def check(self, entry: Entry, variant: Variant, problem: Problem, plan: Plan) -> None:
        name, kernels = build_name(entry.variant, problem.kernel_macros), kernels_of(plan)
        if (name, kernels) in self._checked:
            return
        backend: Any = self._backend
        try:
            with backend.apart():
                reason = self._fault(self[name], variant, problem, kernels)
        except Exception as error:  # a solver's own code may need pyopencl
            reason = f"does not run: {error}"
        if reason:
            warnings.warn(f"Under CUDA, {entry.variant} {reason}. It is left out there.", stacklevel=1)
            raise Unusable(f"under CUDA {reason}")
        self._checked.add((name, kernels))
