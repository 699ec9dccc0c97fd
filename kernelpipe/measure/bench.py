"""The parent's side of a measuring worker: it sets the deadlines, and replaces a worker that is spoiled."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from kernelpipe.backends.failure import Failure
from kernelpipe.backends.worker import Worker, start_ahead
from kernelpipe.baselines import load_baseline
from kernelpipe.device import Device
from kernelpipe.measure.builds import compiler_options, driver_cache, ensure_builds
from kernelpipe.measure.comparison import Allowance
from kernelpipe.measure.harness import compared_as
from kernelpipe.measure.records import Build
from kernelpipe.measure.session import Session, start_session
from kernelpipe.measure.settings import Timing
from kernelpipe.ops import Problem
from kernelpipe.ops.scenarios import Scenario
from kernelpipe.results.store import Store
from kernelpipe.solver import Plan, TooLarge, Variant, reads
from kernelpipe.solver.catalog import blame
from kernelpipe.solver.source import TextVariant

CHECKED_BYTES_PER_S = 2e8  # a slow device's pace in the checks around a launch
REFERENCE_FLOPS_PER_S = 1e8  # and in the float64 reference
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Candidate:
    """Something to measure: a built variant, or a baseline."""

    id: str
    error_factor: float
    variant: Variant | None = None
    build: Build | None = None
    baseline: str | None = None

    @classmethod
    def of(cls, variant: Variant, build: Build) -> Self:
        return cls(variant.id, float(variant.solver.error_factor(variant.params)), variant, build)

    @cached_property
    def allowance(self) -> Allowance:
        # An algorithm that saves multiplications, as Winograd's does, mixes inputs that the op keeps apart.
        mixes = self.variant is not None and self.variant.solver.saving(self.variant.params) > 1
        return Allowance(self.error_factor, mixes)

    def applies(self, problem: Problem) -> bool:
        if not self.variant:
            baseline = load_baseline(str(self.baseline))
            own = self.id == f"{self.baseline}-{problem.op}"
            return own and problem.without_epilogue is problem and baseline.applies(problem)
        try:
            return self.variant.applies(problem)
        except Exception:
            return True  # `plan` meets the same exception, and makes a row of it

    def plan(self, problem: Problem, device: Device) -> Plan:
        """Return the plan, which is empty for a baseline. Raises Failure if there is none that fits."""
        plan = Plan((), {})
        if reason := device.refusal(tensor.dtype for tensor in problem.tensors().values()):
            raise Failure("skipped", reason)
        if self.variant and self.build:
            if self.build["status"] != "ok":
                status = "unavailable" if self.build["status"] == "unavailable" else "build_error"
                raise Failure(status, self.build["log"][:1000])
            try:
                self.variant.applies(problem)
                plan = self.variant.plan(problem)
                if not plan.data()["launches"]:
                    raise ValueError("launches() returned no launch")
            except TooLarge as error:
                raise Failure("too_large", str(error)) from None
            except Exception as error:
                raise Failure("solver_error", blame(error, self.variant.solver.folder)) from None
        _require_room(problem, plan, device)
        return plan


def _require_room(problem: Problem, plan: Plan, device: Device) -> None:
    tensors = problem.tensors()
    sizes = {name: tensor.nbytes for name, tensor in tensors.items()} | dict(plan.scratch)
    # Checking needs a pristine copy of each input, and each output's reference and magnitudes.
    references = {
        f"the reference of '{name}'": tensors[name].size * compared_as(tensors[name].dtype).itemsize
        for name in problem.output_names
    }
    copies = sum(tensor.nbytes for tensor in tensors.values() if tensor.role != "out")
    total = sum(sizes.values()) + copies + 2 * sum(references.values())
    sizes = {f"'{name}'": size for name, size in sizes.items()} | references
    name = max(sizes, key=lambda name: sizes[name])
    if sizes[name] + (1 << 16) > device.max_mem_alloc_size:
        limit = f"the device's largest buffer is {_gib(device.max_mem_alloc_size)}"
        raise Failure("too_large", f"{name} needs {_gib(sizes[name])}, and {limit}")
    if total > device.global_mem_size:
        limit = f"the device has {_gib(device.global_mem_size)}"
        raise Failure("too_large", f"running and checking it needs {_gib(total)}, and {limit}")


def _gib(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.1f} GiB"


class Subject(NamedTuple):
    """What a worker has open."""

    problem: Problem
    scenario: Scenario = Scenario.USUAL


class How(NamedTuple):
    """A method of the Session that launches a plan, and its arguments after the name and the allowance."""

    method: Callable[..., Any]
    args: tuple[Any, ...] = ()


class Bench:
    def __init__(
        self,
        device: Device,
        store: Store,
        timing: Timing,
        folders: Sequence[Path],
        baselines: Sequence[str] = (),
    ) -> None:
        self.device, self.store, self.timing, self.baselines = device, store, timing, sorted(baselines)
        self._folders = folders
        reads.keep_in(store.root)
        self._worker: Worker | None = None
        self._subject: Subject | None = None
        self._has_inputs = False
        self._bound: dict[str, str] = {}  # the candidates that the worker holds for this problem
        self._launched: set[str] = set()  # by this worker, on any problem
        self._met: set[Path] = set()  # the solvers that this worker has imported
        self._unopened: tuple[Subject, Failure] | None = None
        self._rebuilt: dict[tuple[Candidate, str], Candidate] = {}  # by the problems' macros
        self._foreseen: dict[tuple[str, Subject], Failure] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.close()

    def launch(self, candidate: Candidate, subject: Subject, plan: Plan, how: How) -> Any:
        """Return what a method of the Session does for a plan, or None for a scenario without inputs.

        Raises Failure.
        """
        if foreseen := self._foreseen.pop((candidate.id, subject), None):
            raise foreseen
        try:
            return self._launch(candidate, subject, plan, how)
        except Failure as failure:
            # A worker can die of damage that an earlier variant did, so only a fresh one's death counts.
            died = failure.status in ("crash", "skipped") and not (self._worker and self._worker.usable)
            if not died or not self._launched - {candidate.id}:
                raise
            print(f"trying {candidate.id} again in a new worker: {failure.log}", file=sys.stderr)
        self._unopened = None
        return self._launch(candidate, subject, plan, how)

    def _launch(self, candidate: Candidate, subject: Subject, plan: Plan, how: How) -> Any:
        if not self._open(subject):
            return None
        self._launched.add(candidate.id)
        if first := candidate.id not in self._bound:
            self._bound[candidate.id] = self._bind(candidate, plan)
        timeout = self.timing.timeout_s + subject.problem.bytes / CHECKED_BYTES_PER_S
        if not candidate.build:
            count, cold, _, by_clock = how.args
            factor = candidate.error_factor if first else None
            result = self._call(
                Session.burst_baseline, candidate.id, count, cold, by_clock, factor, timeout=timeout
            )
            return result._replace(log=self._bound[candidate.id])
        # PoCL compiles again at a kernel's first launch.
        timeout += 2 * candidate.build["seconds"] if first else 0
        return self._call(how.method, candidate.id, candidate.allowance, *how.args, timeout=timeout)

    def restore_builds(self, candidates: Sequence[Candidate]) -> None:
        """Compile again any binary that the store has lost. Call it outside the timing lock."""
        built = [c.variant for c in candidates if c.variant and c.build and c.build["status"] == "ok"]
        ensure_builds(built, self.device, self.store, self.timing.build_timeout_s)

    def built_for(self, pairs: Iterable[tuple[Candidate, Problem]]) -> list[Candidate]:
        """Return each candidate as it is built for a problem's expression, compiling what the store lacks."""
        keys, new = [], {}
        for candidate, problem in pairs:
            keys.append(key := (candidate, problem.kernel_macros))
            variant, build = candidate.variant, candidate.build
            if (
                variant
                and build
                and build["status"] == "ok"
                and problem.kernel_macros
                and key not in self._rebuilt
            ):
                new[key] = variant.built_for(problem)
        builds = ensure_builds([*new.values()], self.device, self.store, self.timing.build_timeout_s)
        self._rebuilt.update(zip(new, map(Candidate.of, new.values(), builds), strict=True))
        return [self._rebuilt.get(key, key[0]) for key in keys]

    def prepare(self, problem: Problem) -> None:
        """Make a problem's inputs ahead of time. A failure is for its first launch to report."""
        with contextlib.suppress(Failure):
            self._open(Subject(problem))

    def rehearse(self, candidate: Candidate, problem: Problem) -> None:
        """Launch once ahead of time, since PoCL compiles again then. The next launch reports any failure."""
        try:
            plan = candidate.plan(problem, self.device)
            self.launch(candidate, Subject(problem), plan, How(Session.burst, (0, False, False)))
        except Failure as failure:
            self._foreseen[candidate.id, Subject(problem)] = failure

    @cached_property
    def _environment(self) -> dict[str, str | None]:
        own = {k: v for name in self.baselines for k, v in load_baseline(name).environment.items()}
        return {**own, **driver_cache(self.store)}

    def start_ahead(self) -> None:
        """Have the first worker start in the background."""
        start_ahead(self._environment)

    def _start(self) -> None:
        """Have a worker ready, in place of any that is spoiled."""
        if not self._worker or not self._worker.usable:
            self.__exit__()
            self._launched, self._met = set(), set(self._folders)
            self._worker, self._subject = start_session(self.device, self._folders, self._environment), None

    def _open(self, subject: Subject) -> bool:
        if self._unopened and self._unopened[0] == subject:
            raise self._unopened[1]
        self._start()
        if subject != self._subject:
            self._subject, self._bound = None, {}
            timeout = self.timing.build_timeout_s + subject.problem.flops / REFERENCE_FLOPS_PER_S
            try:
                self._has_inputs = self._call(Session.open, *subject, timeout=min(timeout, 1e6))
            except Failure as failure:
                log = f"its inputs and reference could not be made: {failure.log}"
                status = "out_of_memory" if failure.status == "out_of_memory" else "skipped"
                self._unopened = subject, Failure(status, log, lasting=False)
                raise self._unopened[1] from None
            self._subject = subject
        return self._has_inputs

    def _bind(self, candidate: Candidate, plan: Plan) -> str:
        timeout = self.timing.build_timeout_s
        if not candidate.variant or not candidate.build:
            return self._call(Session.bind_baseline, candidate.id, candidate.baseline, timeout=timeout)
        key, folder = candidate.build["key"], candidate.variant.solver.folder
        if folder not in self._met and not isinstance(candidate.variant, TextVariant):
            self._call(Session.meet, folder, timeout=timeout)
            self._met.add(folder)
        if not self._call(Session.bind, candidate.id, key, plan, timeout=timeout):
            entry = self.store.get("builds", key)
            if not entry:
                raise Failure("skipped", "its binary left the store during the run", lasting=False)
            self._call(
                Session.load, key, entry[1], compiler_options(candidate.variant, self.device), timeout=timeout
            )
            self._call(Session.bind, candidate.id, key, plan, timeout=timeout)
        return ""

    def _call(self, method: Callable[..., _Result], *args: Any, timeout: float) -> _Result:
        assert self._worker
        return self._worker.call(method, *args, timeout=timeout)
