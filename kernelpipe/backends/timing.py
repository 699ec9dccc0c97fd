"""Timing enqueued work with device events, behind a blocker, with a warm or a cold cache.

Where a device's events are useless, or a rival has none, the host times one call at a time, and so also
its cost to launch it.
"""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.backends import backend_of
from kernelpipe.backends.base import Backend, Buffer, Event, Step
from kernelpipe.backends.own_kernels import OwnKernels

EVICTED_BYTES = 256 << 20  # drivers misreport their cache sizes, so this is simply larger than any
EVICTING_GROUPS = 1024
HOST_S_PER_CALL = 40e-6  # a first guess at the host's time to enqueue one command
LONGEST_BLOCK_S = 0.02
PACING_STEPS = 50_000
SHORTEST_STEP_S = 1e-10  # each of the blocker's steps waits for four operations, so no device is this quick
CLOCK_PAUSE_S = 0.02
CLOCK_TOLERANCE = 1.1


class Sample(NamedTuple):
    """The seconds of one run of a plan."""

    whole: float  # from the start of its first kernel to the end of its last
    prepare: float | None  # the same for the launches that depend only on the weights
    busy: float  # without the gaps between its kernels


class Timer:
    def __init__(self, backend: Backend) -> None:
        self.backend, self._host_s = backend, HOST_S_PER_CALL
        self.by_host = backend.device.host_timed

    def use_clock(self, wanted: bool) -> None:
        """Time by the host's clock from now on, or else by events if they are of any use."""
        self.by_host = wanted or self.backend.device.host_timed

    def events_keep_time(self) -> bool:
        """Hold the events' times against the host's clock.

        The host's readings enclose the device's. Load only moves them apart, so a good clock passes.
        """
        self._block(PACING_STEPS).wait()  # PoCL compiles at the first launch

        def enclosed() -> tuple[float, Event, float]:
            earliest, event = time.perf_counter(), self._block(PACING_STEPS)
            event.wait()
            return earliest, event, time.perf_counter()

        def agrees() -> bool:
            opened, first, paused = enclosed()
            time.sleep(CLOCK_PAUSE_S)
            resumed, second, closed = enclosed()
            return (
                (resumed - paused) / CLOCK_TOLERANCE <= self.span([first, second])
                and self.span([first, second]) <= (closed - opened) * CLOCK_TOLERANCE
                and self.span([second]) >= PACING_STEPS * SHORTEST_STEP_S
            )

        return any(agrees() for _ in range(3))

    def time_plan(
        self,
        before: Callable[[], object],
        launch: Callable[[], list[Event]],
        count: int,
        commands: int,
        prepared: int = 0,
    ) -> list[Sample]:
        """Time `count` calls of `launch`, each after an untimed one of `before`.

        The two enqueue about `commands` commands. The first `prepared` launches depend only on the weights.
        """
        if self.backend.device.host_timed:
            prepared = 0

        def preparing(events: list[Event]) -> float | None:
            return self.span(events[:prepared]) if prepared else None

        if self.by_host:
            calls: list[list[Event]] = []
            seconds = self._on_host(before, lambda: calls.append(launch()), count)
            return [
                Sample(each, preparing(events), each) for each, events in zip(seconds, calls, strict=True)
            ]

        def enqueue() -> list[Event]:
            before()
            return launch()

        return [
            Sample(self.span(each), preparing(each), self.busy(each))
            for each in self.behind_blocker(enqueue, count, commands)
        ]

    def time_nothing(self, count: int) -> list[float]:
        """Time a kernel that has no work."""
        return [sample.whole for sample in self.time_plan(lambda: None, lambda: [self._block(0)], count, 1)]

    def time_calls(self, enqueue: Callable[[], object], count: int, cold: bool) -> list[float]:
        """Time a routine whose events we do not get, between two markers."""
        if self.by_host:
            return self._on_host(self.evict if cold else lambda: None, enqueue, count)

        def bracketed() -> list[Event]:
            if cold:
                self.evict()
            before = self.backend.marker()
            enqueue()
            return [before, self.backend.marker()]

        pairs = [
            map(self.backend.times_of, pair) for pair in self.behind_blocker(bracketed, count, commands=8)
        ]
        return [(after[1] - before[1]) * 1e-9 for before, after in pairs]

    def time_each(self, plans: Sequence[Sequence[Step]]) -> list[float]:
        """Run plans one after another, and return the seconds of each, less the gaps between its kernels."""
        launches = [functools.partial(self.backend.launch, steps) for steps in plans]
        if self.by_host:
            return [self._on_host(lambda: None, launch, 1)[0] for launch in launches]
        events = [launch() for launch in launches]
        self.backend.finish()
        return [self.busy(each) for each in events]

    def span(self, events: list[Event]) -> float:
        return (self.backend.times_of(events[-1])[1] - self.backend.times_of(events[0])[0]) * 1e-9

    def busy(self, events: list[Event]) -> float:
        return sum(self.span([event]) for event in events)

    def behind_blocker(
        self, enqueue: Callable[[], list[Event]], count: int, commands: int
    ) -> list[list[Event]]:
        """Call `enqueue` `count` times while the device is kept busy, and return each call's events.

        The launches then run back to back, so their times hold none of the host's cost.
        """
        if self.backend.device.kind == "cpu":
            # A busy kernel would take the host's core.
            with self.backend.held():
                events = [enqueue() for _ in range(count)]
            events[-1][-1].wait()
            return events
        commands, pace = count * commands + 2, self._steps_per_second
        for _ in range(3):
            seconds = self._host_s * commands
            started = time.perf_counter()
            self._block(int(min(seconds, LONGEST_BLOCK_S) * pace))
            events = [enqueue() for _ in range(count)]
            host = time.perf_counter() - started
            events[-1][-1].wait()
            # The next block allows for twice what this one needed, but shrinks only slowly.
            self._host_s = min(max(2 * host / commands, 0.9 * self._host_s), 4 * HOST_S_PER_CALL)
            if host < seconds + self.busy(events[0]):
                break
        return events

    def evict(self) -> None:
        """Push everything out of the device's caches."""
        stretch = np.int64(self._far.size // 16 // EVICTING_GROUPS)
        self._kernels.launch("evict", EVICTING_GROUPS, self._kernels.group, self._far, stretch, self._sink)

    def _on_host(self, before: Callable[[], object], launch: Callable[[], object], count: int) -> list[float]:
        seconds = []
        for _ in range(count):
            before()
            self.backend.finish()
            started = time.perf_counter()
            launch()
            self.backend.finish()
            seconds.append(time.perf_counter() - started)
        return seconds

    @functools.cached_property
    def _kernels(self) -> OwnKernels:
        return OwnKernels(self.backend, Path(__file__).with_suffix(".cl"))

    @functools.cached_property
    def _sink(self) -> Buffer:
        return self.backend.allocate(4)

    @functools.cached_property
    def _far(self) -> Buffer:
        buffer = self.backend.allocate(min(EVICTED_BYTES, self.backend.device.max_mem_alloc_size // 16 * 16))
        self.backend.fill(buffer, np.uint32(0), buffer.size)
        return buffer

    @functools.cached_property
    def _steps_per_second(self) -> float:
        event = [self._block(PACING_STEPS) for _ in range(2)][-1]
        event.wait()
        return PACING_STEPS / max(self.span([event]), 1e-6)

    def _block(self, steps: int) -> Event:
        return self._kernels.launch("block", 1, 1, self._sink, np.uint32(min(steps, 2**31)))


@functools.cache
def timer_for(queue: Any) -> Timer:
    """Return the one timer of a queue, which variants and vendors' libraries share."""
    return Timer(backend_of(queue))
