"""Which of a library's variants runs a problem, and why. Nothing here touches OpenCL."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

from kernelpipe.backends import hopper
from kernelpipe.backends.execute import oversized
from kernelpipe.device import Device
from kernelpipe.errors import InputError
from kernelpipe.ops import OPS, Problem, problem_from
from kernelpipe.runtime.manifest import MEND, Entry, Manifest, build_name, plans_file, require_intact
from kernelpipe.solver import Plan, Solver, TooLarge, Variant
from kernelpipe.solver.catalog import blame, load_solver, needed_from_outside
from kernelpipe.solver.fingerprint import portable_code
from kernelpipe.solver.plans import Program
from kernelpipe.solver.plans.evaluate import stored_solver
from kernelpipe.tuning.dispatch import predict

_WHY = {
    "measured": "This problem was tuned, and it was the fastest of the library's variants.",
    "predicted": "It has the lowest predicted time of the selected variants that apply.",
    "fallback": "No selected variant can run this problem, so the slow general solver does.",
}


@dataclass(frozen=True)
class Candidate:
    variant: str
    basis: str  # measured, predicted or fallback
    seconds: float | None
    plan: Plan
    build: str  # the name of the variant's program for the problem's expression

    @property
    def scratch_bytes(self) -> int:
        return sum(self.plan.scratch.values())

    def __str__(self) -> str:
        time = "" if self.seconds is None else f" {self.seconds * 1e6:,.1f} µs"
        return f"{self.basis}{time}" + f", {self.scratch_bytes:,} bytes of scratch" * bool(self.scratch_bytes)


@dataclass(frozen=True)
class Choice:
    """The variants that can run a problem, the chosen one first, and why each of the others cannot."""

    problem: Problem
    candidates: list[Candidate]
    rejected: dict[str, str]

    @property
    def variant(self) -> str:
        return self.candidates[0].variant

    @property
    def basis(self) -> str:
        return self.candidates[0].basis

    @property
    def scratch_bytes(self) -> int:
        return self.candidates[0].scratch_bytes

    def __str__(self) -> str:
        notes = {candidate.variant: str(candidate) for candidate in self.candidates} | self.rejected
        width = max(map(len, notes))
        lines = [f"  {variant:{width}}  {note}" for variant, note in notes.items()]
        return "\n".join([f"{self.problem.id} runs {self.variant}. {_WHY[self.basis]}", *lines])

    __repr__ = __str__


class Dispatcher:
    def __init__(self, folder: Path, manifest: Manifest, device: Device) -> None:
        require_intact(folder, manifest)
        self.manifest, self.device = manifest, device
        self.entries = {entry.variant: entry for entry in manifest.variants}
        self.unusable: dict[str, str] = {}  # the reason, for each variant or build that cannot run here
        self.largest_groups: dict[tuple[str, str], int] = {}  # by build and kernel, once it is built
        # Every solver loads now, since one may define the op of a problem that the caller is about to name.
        self.solvers: dict[str, Solver] = {}
        self.plans: dict[str, Program] = {}  # of the solvers that are stored as data
        # The ops as this library's solvers define them. Another library may define the same names.
        self.ops = dict(OPS)
        for entry in manifest.variants:
            if entry.solver not in self.solvers:
                self.solvers[entry.solver] = self._load(folder, entry.solver)
                self.ops[self.solvers[entry.solver].op] = self.solvers[entry.solver].problem_type
            solver = self.solvers[entry.solver]
            if device.identity != manifest.device.identity and not entry.fallback:
                suited = device.kind == manifest.device.kind or device.kind in solver.kinds
                if entry.only or not (suited and solver.allows(entry.params, device)):
                    self.unusable[entry.variant] = "is not made for this device"

        for name in manifest.outside.keys() & self.solvers.keys():
            for file in needed_from_outside(self.solvers[name]):
                if file.suffix == ".py" and portable_code(file) not in manifest.outside[name]:
                    warnings.warn(
                        f"{name} imports {file}, which has changed since {folder} was verified. Its results "
                        "may be wrong. Run the pipeline again.",
                        stacklevel=1,
                    )

    def _load(self, folder: Path, name: str) -> Solver:
        if (file := folder / plans_file(name)).is_file():
            self.plans[name] = json.loads(file.read_bytes())
            return stored_solver(self.plans[name], file, self.device, hopper)
        try:
            return load_solver(folder / "solvers" / name, self.device, folder / "include")
        except InputError as error:
            raise InputError(str(error) if self.manifest.files else f"{error}\n{MEND}") from error

    def choose(self, problem: Problem) -> Choice:
        tensors = problem.tensors()
        if reason := self.device.refusal(tensor.dtype for tensor in tensors.values()):
            raise InputError(f"{problem.id}: {reason}")
        for name, tensor in tensors.items():
            if tensor.nbytes > self.device.max_mem_alloc_size:
                raise InputError(
                    f"{problem.id}: '{name}' takes {tensor.nbytes:,} bytes, and the largest buffer on "
                    f"{self.device.name} has {self.device.max_mem_alloc_size:,}. Split the problem."
                )
        pick = self.manifest.problems.get(problem.id)
        candidates, rejected, macros = [], {}, problem.kernel_macros
        for name, entry in self.entries.items():
            if entry.op != problem.op or entry.only not in (None, problem.id):
                continue
            build, failed = build_name(name, macros), pick and name in pick.failed
            plan = "failed on this problem in tuning" if failed else self._plan(entry, problem, build)
            if isinstance(plan, str):
                rejected[name] = plan
            elif pick and name in pick.seconds:
                candidates.append(Candidate(name, "measured", pick.seconds[name], plan, build))
            elif entry.model:
                seconds = predict(entry.model, problem, plan)
                candidates.append(Candidate(name, "predicted", seconds, plan, build))
            elif entry.fallback:
                candidates.append(Candidate(name, "fallback", None, plan, build))
        if not candidates:
            reasons = "".join(f" {name} {reason}." for name, reason in rejected.items())
            raise InputError(
                f"This library cannot run {problem.id}.{reasons} Add it to the workload and run again."
            )
        candidates.sort(key=lambda candidate: (list(_WHY).index(candidate.basis), candidate.seconds or 0))
        return Choice(problem, candidates, rejected)

    def tuned_problems(self) -> list[Problem]:
        return [problem_from(pick.spec, self.ops) for pick in self.manifest.problems.values()]

    def variant(self, entry: Entry, problem: Problem) -> Variant:
        return Variant(self.solvers[entry.solver], entry.params, (), problem if entry.only else None)

    def _plan(self, entry: Entry, problem: Problem, build: str) -> Plan | str:
        """Return the variant's plan, or why it has none."""
        variant = self.variant(entry, problem)
        if reason := self.unusable.get(entry.variant) or self.unusable.get(build):
            return reason
        try:
            if not variant.applies(problem):
                return "does not apply"
            plan = variant.plan(problem)
        except TooLarge as error:
            return f"cannot address it: {error}"
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{entry.solver} cannot plan {problem.id}: {blame(error, variant.solver.folder)}"
            ) from error
        for launch in plan.launches:
            limit = self.largest_groups.get((build, launch.kernel))
            if limit and (excess := oversized(launch, limit)):
                return f"does not fit: {excess}"
        if plan.scratch and (
            max(plan.scratch.values()) > self.device.max_mem_alloc_size
            or sum(plan.scratch.values()) + sum(tensor.nbytes for tensor in problem.tensors().values())
            > self.device.global_mem_size
        ):
            return "needs more scratch memory than the device has"
        return plan
