"""What a worker does on request: build programs, and launch and check them on a problem."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from kernelpipe.backends import Backend
from kernelpipe.backends.base import Kernel, Program
from kernelpipe.backends.execute import BoundPlan, build_for
from kernelpipe.backends.failure import Failure
from kernelpipe.backends.timing import timer_for
from kernelpipe.backends.worker import Worker, start_worker
from kernelpipe.baselines import Call, load_baseline
from kernelpipe.device import Device
from kernelpipe.errors import InputError
from kernelpipe.measure.comparison import Allowance
from kernelpipe.measure.diagnosis import diagnose
from kernelpipe.measure.fixture import SCRIBBLE, Fixture
from kernelpipe.measure.harness import OUTPUT_POISON, Guarded, harness_for
from kernelpipe.measure.records import Burst, Evidence
from kernelpipe.ops import Problem
from kernelpipe.ops.scenarios import Scenario, case_of
from kernelpipe.solver import Plan, Solver, reads, reason_to_step_aside
from kernelpipe.solver.catalog import load_solver

MOST_PROGRAMS = 512  # beyond these, the one loaded longest ago is released


class Session:
    def __init__(self, device: Device, solver_folders: Sequence[Path], backend: Backend) -> None:
        self.backend, self.queue = backend, backend.queue
        self._device = device
        # Requests can hold a solver's own functions and ops, which unpickle only once it is imported.
        self._solvers = {folder: load_solver(folder, device) for folder in solver_folders}
        # Each program has the kernel objects of the plans that were bound to it, by name.
        self._programs: dict[str, tuple[Program, dict[str, dict[tuple[int, str], Kernel]]]] = {}
        self._plans: dict[str, BoundPlan] = {}
        self._calls: dict[str, Call] = {}
        self.fixture: Fixture

    def meet(self, folder: Path) -> None:
        """Import one more solver, whose plans can hold its own records."""
        self._solvers[folder] = load_solver(folder, self._device)

    def require(self, folder: Path) -> None:
        """Raise Failure if the solver cannot run with this driver."""
        if reason := reason_to_step_aside(self._solvers[folder], self.queue):
            raise Failure("unavailable", reason, lasting=False)

    def compile(self, source: str, options: list[str], folder: Path) -> tuple[bytes, str, float]:
        """Return the binary, the compiler's log and the seconds that the build took."""
        started = time.perf_counter()
        program, binary = build_for(self._solvers.get(folder, Solver()), self.backend, source, options)
        return binary, self.backend.log_of(program), time.perf_counter() - started

    def load(self, key: str, binary: bytes, options: list[str]) -> None:
        self._programs[key] = self.backend.load(binary, options), {}
        if len(self._programs) > MOST_PROGRAMS:
            del self._programs[next(iter(self._programs))]

    def open(self, problem: Problem, scenario: Scenario = Scenario.USUAL) -> bool:
        """Make inputs and their reference, after releasing the last ones. Returns False if there are none."""
        self._plans.clear()
        self._calls.clear()
        vars(self).pop("fixture", None)
        harness = harness_for(self.queue)
        harness.make_room(problem.bytes)
        try:
            case = case_of(problem, scenario) if scenario else None
            if case or not scenario:
                self.fixture = Fixture(harness, problem, scenario, case)
        except InputError as error:
            raise Failure("skipped", str(error), lasting=False) from None
        return bool(case or not scenario)

    def bind(self, name: str, key: str, plan: Plan) -> bool:
        """Prepare a plan for `burst`. Returns False if its program must be loaded first."""
        if key in self._programs:
            program, kernels = self._programs[key]
            self._plans[name] = BoundPlan(self.backend, program, plan, kernels.setdefault(name, {}))
        return key in self._programs

    def bind_baseline(self, name: str, baseline: str) -> str:
        inputs = self.fixture.host_inputs()
        self._calls[name] = load_baseline(baseline).prepare(self.queue, self.fixture.problem, inputs)
        return self._calls[name].detail

    def burst(
        self, name: str, allowance: Allowance, count: int, cold: bool, mirrored: bool, by_clock: bool = False
    ) -> Burst:
        """Launch a plan `count` times on poisoned buffers, or for 0 once untimed. Return what it showed."""
        fixture, bound, timer = self.fixture, self._plans[name], timer_for(self.queue)
        timer.use_clock(by_clock)
        scratch = self._attach(bound, Guarded.spoil)
        fixture.mirror(mirrored)
        fixture.reset_outputs()
        launched = itertools.count(1)

        def before() -> None:
            fixture.restore()
            if next(launched) % count == 0 and count > 1:
                # A kernel that works only once must not pass on what its first launch left.
                fixture.scribble()
            if cold:
                timer.evict()

        if count:
            prepared = sum(launch.prepare for launch in bound.plan.launches)
            commands = len(bound.steps) + len(fixture.restored) + cold
            timed = timer.time_plan(before, bound.enqueue, count, commands, prepared)
        else:
            bound.enqueue()
            timed = []
        evidence = fixture.check(scratch, allowance)
        if evidence.get("wrong") and not fixture.scenario:
            evidence["cause"] = diagnose(
                fixture, evidence, bound.enqueue, lambda: fixture.check(scratch, allowance)
            )
        prepare = [sample.prepare for sample in timed if sample.prepare is not None]
        return Burst([sample.whole for sample in timed], prepare, timed[0].busy if timed else 0.0, evidence)

    def reuse(self, name: str, allowance: Allowance, launches: int, seconds: float) -> Burst:
        """Launch as a library's callers do, with scratch left as it was, and check each launch.

        The first meets what other work left in scratch. The rest, up to `launches` or `seconds`, follow a
        launch on other inputs. Nothing is timed.
        """
        fixture, bound = self.fixture, self._plans[name]
        scratch = self._attach(bound, Guarded.spoil_guards)
        fixture.mirror(False)

        def launch(number: int) -> Evidence:
            fixture.restore()
            fixture.scribble(SCRIBBLE + number % 2)
            bound.enqueue()
            return fixture.compare(allowance)

        fixture.reset_outputs()
        evidence, cause = launch(0), "on scratch that other work had used" if scratch else ""
        if scratch and not evidence.get("wrong"):
            self._attach(bound, Guarded.spoil)
            fixture.use_inputs(other=True)
            bound.enqueue()
            fixture.use_inputs(other=False)
            evidence, cause = launch(1), "on new inputs, with its scratch left as it was"
        deadline = time.perf_counter() + seconds
        for number in range(launches):
            if evidence.get("wrong") or time.perf_counter() > deadline:
                break
            evidence, cause = launch(number), f"after {number + 1} right launches, as with a race"
        fixture.check(scratch, allowance)
        if evidence.get("wrong"):
            evidence["cause"] = f"it was right at first, but wrong when it was launched again {cause}".strip()
        return Burst([], [], 0.0, evidence)

    def outputs(self, name: str, allowance: Allowance) -> dict[str, np.ndarray]:
        """Launch a plan once, and return the tensors that any plan has been seen to write."""
        self.burst(name, allowance, 0, cold=False, mirrored=False)
        written = {*self.fixture.problem.output_names, *self.fixture.restored}
        return {each: self.fixture.host_output(each) for each in written}

    def burst_baseline(
        self, name: str, count: int, cold: bool, by_clock: bool, error_factor: float | None
    ) -> Burst:
        """Time a baseline, and check its output if there is an error factor."""
        timer_for(self.queue).use_clock(by_clock)
        samples, evidence = self._calls[name].time(count, cold), Evidence()
        if error_factor:
            self.fixture.mirror(False)
            self.fixture.buffers[self.fixture.problem.output].write(self._calls[name].result())
            evidence = self.fixture.check({}, Allowance(error_factor))
        return Burst(samples, [], samples[0], evidence)

    def _attach(self, bound: BoundPlan, prepare: Callable[[Guarded], None]) -> dict[str, Guarded]:
        """Bind a plan's buffers, and return its scratch. All plans share the allocations under that."""
        harness, scratch = harness_for(self.queue), {}
        for slot, (name, nbytes) in enumerate(bound.plan.scratch.items()):
            scratch[name] = Guarded(harness, f"scratch {slot}", nbytes, OUTPUT_POISON + 1 + slot % 16)
            prepare(scratch[name])
        buffers = self.fixture.buffers | scratch
        if unknown := bound.uses.keys() - buffers.keys():
            raise Failure("launch_error", f"there is no buffer '{unknown.pop()}', only {', '.join(buffers)}")
        bound.bind({name: buffer.inner for name, buffer in buffers.items()})
        return scratch


def start_session(
    device: Device, folders: Sequence[Path], environment: Mapping[str, str | None] = {}
) -> Worker:
    """Return a new worker that holds a Session for these solvers."""
    return start_worker(device, functools.partial(_host, reads.ledger(), device, list(folders)), environment)


def _host(store: Path | None, device: Device, folders: Sequence[Path], backend: Backend) -> Session:
    reads.keep_in(store)
    return Session(device, folders, backend)
