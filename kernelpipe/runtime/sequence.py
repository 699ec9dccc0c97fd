"""Plans that run one after another on buffers of their own, as a network's layers do."""

import statistics
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.backends.base import Backend, Buffer, Kernel, Program, Step
from kernelpipe.backends.execute import BoundPlan
from kernelpipe.backends.timing import Timer
from kernelpipe.graph.tracing import key_of
from kernelpipe.solver import Computed, Plan

TIMED_PASSES = 5  # an odd number, so that the median leaves out a slow first one
HEADROOM = 8  # a buffer that has to grow gains a further 1/8, so that a growing cache seldom moves


class Stage(NamedTuple):
    program: Program
    plan: Plan
    places: Mapping[str, int]  # for each of the problem's buffers, its index in the memory


@dataclass
class _Shared:
    buffers: dict[str, Buffer]
    source: Any  # what its key names


class Weights:
    """A model's constants on the device, and what solvers prepare from them. Each lasts while it is used."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._shared = weakref.WeakValueDictionary[Hashable, _Shared]()

    def of(self, array: np.ndarray) -> _Shared:
        return self.shared(key_of(array), array, lambda: {"": self.backend.upload(array)})

    def shared(self, key: Hashable, source: Any, make: Callable[[], dict[str, Buffer]]) -> _Shared:
        if (found := self._shared.get(key)) is None:
            found = self._shared[key] = _Shared(make(), source)
        return found


class _Bound:
    """A stage with its kernels."""

    def __init__(self) -> None:
        self.stage: Stage | None = None
        self.plan: Any = None
        self.steps: list[Step] = []
        self.passing: dict[str, int] = {}  # for the scratch that stages share, its buffer
        self.once: set[str] = set()  # the buffers that are prepared once
        self.prepared: _Shared | None = None
        self.kernels: dict[int, dict[tuple[int, str], Kernel]] = {}  # by program, for the next plan


class BoundSequence:
    """Its memory has an entry for each buffer: a constant's content, or else the bytes that it needs.

    `weights` has the entries that are the same at all shapes. Each of the `ports` is given a buffer by `own`
    or `lend` before a launch. The caller holds the workspace's lock.
    """

    def __init__(self, weights: Weights, constants: Mapping[int, np.ndarray], ports: Collection[int]) -> None:
        self._backend, self._weights = weights.backend, weights
        self._constants = {at: weights.of(array) for at, array in constants.items() if array.size}
        self._buffers: dict[int, Buffer] = {at: each.buffers[""] for at, each in self._constants.items()}
        self._contents: dict[int, np.ndarray] = {}
        self._memory: Sequence[np.ndarray | int] = ()
        self._bound: list[_Bound] = []
        self._users: dict[int, list[tuple[_Bound, str]]] = {at: [] for at in ports}
        self._unbound: set[int] = set()  # the ports whose kernels do not have the sequence's own buffer
        self._lent: dict[int, Buffer] = {}  # the last call's inputs, on which `seconds` runs
        self.launch: Callable[[], object] = self._backend.repeated([])

    def fit(self, memory: Sequence[np.ndarray | int], stages: Sequence[Stage]) -> None:
        """Take on the memory and the stages for some shapes. What has not changed since the last is kept."""
        self._memory, self._unbound, self._lent = memory, set(self._users), {}
        inner = (at for at in range(len(memory)) if at not in self._constants and at not in self._users)
        moved = {at for at in inner if self._hold(at, memory[at])}
        for stage in stages[len(self._bound) :]:
            self._bound.append(bound := _Bound())
            for name, at in stage.places.items():
                self._users.get(at, []).append((bound, name))
        new = [
            bound.stage is None or bound.stage.plan is not s.plan
            for bound, s in zip(self._bound, stages, strict=True)
        ]
        for bound, stage, is_new in zip(self._bound, stages, new, strict=True):
            if is_new:
                self._plan(bound, stage)
                moved.update(
                    at for name, at in bound.passing.items() if self._hold(at, stage.plan.scratch[name])
                )
        for bound, stage, is_new in zip(self._bound, stages, new, strict=True):
            if is_new or moved:
                places = (*stage.places.items(), *bound.passing.items())
                changed = [(name, at) for name, at in places if is_new or at in moved]
                bound.plan.bind({name: self._buffers[at] for name, at in changed if at not in self._users})
            if is_new:
                self._prepare(bound, stage)
        self.launch = self._backend.repeated([step for bound in self._bound for step in bound.steps])

    def own(self, at: int) -> Buffer:
        """Return the sequence's own buffer for an entry. A port's is made when it is first needed."""
        if at in self._unbound:
            self._hold(at, self._memory[at])
            self._give(at, self._buffers[at])
            self._unbound.remove(at)
            self._lent.pop(at, None)
        return self._buffers[at]

    def lend(self, at: int, array: np.ndarray, written: bool) -> Buffer | None:
        """Have the next launch use an array for a port, if the device can. The caller keeps the buffer."""
        whole = at in self._users and array.size and array.nbytes == self._memory[at]
        if not (whole and (buffer := self._backend.share(array, written))):
            return None
        self._unbound.add(at)
        self._give(at, buffer)
        if not written:
            self._lent[at] = buffer
        return buffer

    def seconds(self) -> list[float]:
        """Run the stages on the inputs of the last call, and return the device's time for each."""
        for at in self._unbound - self._lent.keys():
            self.own(at)
        timer = Timer(self._backend.sibling())
        self._backend.finish()
        timer.by_host = not timer.events_keep_time()  # this device may not be the recorded one
        passes = [timer.time_each([bound.steps for bound in self._bound]) for _ in range(TIMED_PASSES)]
        return [statistics.median(stage) for stage in zip(*passes, strict=True)]

    def _give(self, at: int, buffer: Buffer) -> None:
        for bound, name in self._users[at]:
            bound.plan.lend(name, buffer)

    def _hold(self, at: int, entry: np.ndarray | int) -> bool:
        """Make a buffer large enough and give it any content. Return whether it is a new one."""
        size = max(4, entry if isinstance(entry, int) else entry.nbytes)
        if is_new := at not in self._buffers or self._buffers[at].size < size:
            if at in self._buffers:
                size = max(size, min(size + size // HEADROOM, self._backend.device.max_mem_alloc_size))
            self._buffers[at] = self._backend.allocate(size)
            # Layers may be timed before the first call, and leftover subnormals would slow a CPU.
            self._backend.fill(self._buffers[at], np.uint8(0), size)
        if isinstance(entry, np.ndarray) and entry.size and self._contents.get(at) is not entry:
            self._backend.write(self._buffers[at], entry)
            self._contents[at] = entry
        return is_new

    def _plan(self, bound: _Bound, stage: Stage) -> None:
        spare = bound.kernels.setdefault(id(stage.program), {})
        bound.stage, bound.plan = stage, BoundPlan(self._backend, stage.program, stage.plan, spare)
        bound.once = self._prepared_names(stage)
        passing = stage.plan.scratch.keys() - bound.once
        by_size = sorted(passing, key=lambda name: (-stage.plan.scratch[name], name))
        bound.passing = {name: -1 - rank for rank, name in enumerate(by_size)}

    def _prepare(self, bound: _Bound, stage: Stage) -> None:
        """Run once the launches that depend only on constant weights."""
        names, plan = bound.once, bound.plan
        if not names:
            bound.steps, bound.prepared = plan.steps, None
            return
        once = sum(launch.prepare for launch in stage.plan.launches)
        sizes = {name: stage.plan.scratch[name] for name in sorted(names & stage.plan.scratch.keys())}
        sources = [self._constants[stage.places[name]] for name in sorted(names & stage.places.keys())]

        def prepare() -> dict[str, Buffer]:
            plan.bind(scratch := {name: self._backend.allocate(max(size, 4)) for name, size in sizes.items()})
            self._backend.launch(plan.steps[:once])
            return scratch

        bound.steps, key = plan.steps[once:], (id(stage.program), *map(id, sources))
        described = repr((sizes, stage.plan.launches[:once]))
        bound.prepared = self._weights.shared((*key, described), sources, prepare)
        plan.bind(bound.prepared.buffers)

    def _prepared_names(self, stage: Stage) -> set[str]:
        """Return the buffers that the plan's preparation touches, or none if the weights are not constant."""
        names = {
            argument.buffer if isinstance(argument, Computed) else argument
            for launch in stage.plan.launches
            for argument in (launch.args if launch.prepare else ())
            if isinstance(argument, str | Computed)
        }
        fixed = all(stage.places[name] in self._constants for name in names & stage.places.keys())
        return names if fixed else set()
