"""Check every finalist on edge shapes and other inputs, and time the finalists on generated shapes."""

import functools
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kernelpipe.backends.failure import UNSOUND
from kernelpipe.measure.bench import Bench, Candidate
from kernelpipe.measure.builds import ensure_builds
from kernelpipe.measure.crew import crew_size, side_by_side
from kernelpipe.measure.lock import timing_lock
from kernelpipe.measure.oclgrind import Finding, check_under_oclgrind
from kernelpipe.measure.protocols import check
from kernelpipe.measure.records import Record
from kernelpipe.ops import Problem
from kernelpipe.ops.scenarios import Scenario
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.settings_types import QualifySettings
from kernelpipe.pipeline.stages.run import load_candidates
from kernelpipe.pipeline.survey import survey
from kernelpipe.results.tables import Row, write_table
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import fallback_solvers, load_solver
from kernelpipe.tuning.checks import Check, wider_checks
from kernelpipe.tuning.edges import edge_shapes
from kernelpipe.tuning.verdicts import judge

SHARES_EACH = 2  # for each process. The variants of a share have their inputs and references in common
SURVEYED = 2.0  # a finalist that is never within this factor of a problem's best gets no generated shapes
UNTIMED = Record(seconds=1.0)  # an edge shape can be over within one tick of the timer
CHOSEN_BY_THE_OP = (Scenario.LARGE, Scenario.SMALL, Scenario.NAN, Scenario.INFINITY)
UNCHECKED = "it was not checked, and every finalist was unsound. Raise search.finalists to have it checked."
OWN_INPUTS = " An op of your own that is not meant for such values chooses its own, in inputs()."


@dataclass
class Findings:
    """Why variants are left out. An `unsound` one may be wrong on the workload's own shapes too."""

    tolerance: float
    reasons: dict[str, str]
    unsound: set[str] = field(default_factory=set)
    keys: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    shapes: dict[str, int] = field(default_factory=dict)  # how many edge shapes each met
    wider: int = 0  # the count of wider checks
    seconds: tuple[float, float] = (0, 0)  # in edge shapes, and in the wider checks

    def note(self, name: str, record: Record, where: str, must_pass: bool = True) -> bool:
        """Judge a record, and return whether it passed."""
        self.keys[name] += record["keys"]
        verdict, reason = judge(record, self.tolerance)
        if verdict == "fail" or (verdict != "pass" and must_pass):
            self.reasons.setdefault(name, f"{where}: {reason}")
        return verdict == "pass"

    def condemn(self, name: str, reason: str) -> None:
        self.reasons[name] = reason
        self.unsound.add(name)

    def add(self, other: "Findings") -> None:
        self.reasons |= other.reasons
        self.unsound |= other.unsound
        self.keys |= other.keys
        self.shapes |= other.shapes
        self.wider += other.wider
        self.seconds = self.seconds[0] + other.seconds[0], self.seconds[1] + other.seconds[1]


def main(job: Job) -> None:
    bench, size = job.bench(), crew_size(job.device, job.problems.values())
    if size == 1:
        bench.start_ahead()
    candidates, fallbacks = load_candidates(job), _fallbacks(job)
    variants = {row["variant"]: row for row in job.table("variants") if not row["baseline"]}
    reasons, solved, near_best = _read_workload(job, variants)
    findings = Findings(job.settings(QualifySettings).tolerance, reasons)
    finalists = {name: candidates[name] for name, row in variants.items() if row["finalist"]} | fallbacks
    # A specialised variant runs one shape, so the variant that it was made from answers for it.
    parents = {name: _general(candidates[name]) for name, row in variants.items() if row["only"]}
    standing = finalists.keys() - reasons.keys()

    @functools.cache
    def edges_of(c: Candidate) -> list[Problem]:
        return (
            edge_shapes(c.variant, c.applies, job.problems.values()) if c.variant and c.id in standing else []
        )

    def shapes_of(c: Candidate) -> Iterator[Problem]:
        yield from edges_of(c)
        yield from filter(c.applies, job.problems.values())

    timed = []
    with bench:
        checked = finalists | {name: candidates[name] for name in parents.values() if name not in finalists}
        bench.restore_builds(list(checked.values()))
        # Oclgrind goes first, while the device's worker starts.
        simulated = check_under_oclgrind({c: shapes_of(c) for c in checked.values()}, job.store)
        with timing_lock(job.device):
            started, work = time.perf_counter(), functools.partial(_check, bench, findings, edges_of, solved)
            for found in side_by_side(work, _shares([*checked.values()], size), size):
                findings.add(found)
        seconds = (time.perf_counter() - started) * findings.seconds[1] / sum(findings.seconds)
        job.log(f"{findings.wider} wider checks took {seconds:.1f} s")
        _note_simulated(job, findings, simulated)
        surveyed = [c for name, c in finalists.items() if name in near_best and name not in reasons]
        for problem, records in survey(job, bench, surveyed):
            shape = {"problem": problem.id, "op": problem.op, "spec": json.dumps(problem.spec())}
            for name, record in sorted(records.items()):
                if findings.note(name, record, f"on the generated shape {problem.id}", must_pass=False):
                    timed.append(shape | {"variant": name, "seconds": record["seconds"]})
    for name, parent in parents.items():
        if parent in findings.unsound:
            findings.condemn(name, reasons.get(name, f"as {parent} is, {reasons[parent]}"))
    _doubt_the_unchecked(findings, solved, checked.keys() | parents.keys())

    rows = []
    for name, candidate in (candidates | finalists).items():
        if candidate.variant and candidate.build and (name in checked or name in reasons):
            row = {"variant": name, "op": candidate.variant.solver.op, "fallback": name in fallbacks}
            row |= {"qualified": name not in reasons, "reason": reasons.get(name)}
            row |= {"unsound": name in findings.unsound, "keys": findings.keys[name]}
            rows.append(row | {"shapes": findings.shapes.get(name, 0), "build": candidate.build["key"]})
            if name in reasons:
                job.log(f"{name} is left out, {reasons[name]}")
    write_table(job.folder / "qualification.parquet", rows)
    write_table(job.folder / "survey.parquet", [row for row in timed if row["variant"] not in reasons])


def _shares(candidates: list[Candidate], size: int) -> list[list[Candidate]]:
    """A solver's variants stay together, since they meet much the same shapes."""
    if size == 1:
        return [candidates]
    ordered, each = sorted(candidates, key=lambda c: c.id), math.ceil(len(candidates) / (SHARES_EACH * size))
    return [ordered[at : at + each] for at in range(0, len(ordered), each)]


def _check(
    bench: Bench,
    known: Findings,
    edges_of: Callable[[Candidate], list[Problem]],
    solved: dict[str, list[Problem]],
    candidates: list[Candidate],
) -> Findings:
    """Return what the edge shapes show of these variants, and then the wider checks."""
    started = time.perf_counter()
    reasons = {c.id: known.reasons[c.id] for c in candidates if c.id in known.reasons}
    findings = Findings(known.tolerance, reasons, shapes={c.id: len(edges_of(c)) for c in candidates})
    on_edges = {c: [*map(Check, edges_of(c))] for c in candidates if edges_of(c)}
    for name, record in check(bench, on_edges).items():
        findings.note(name, record | UNTIMED, f"on the edge shape {record['problem']}")
    widened, checks = time.perf_counter(), {}
    for c in candidates:
        if c.variant and c.id not in reasons:
            checks[c] = wider_checks(c.variant, c.applies, edges_of(c), solved[c.id])
        elif c.variant and solved[c.id]:  # it is out, but its times on the workload would stand
            own = wider_checks(c.variant, c.applies, [], solved[c.id])
            checks[c] = [each for each in own if each.problem in solved[c.id]]
    for name, record in check(bench, checks).items():
        where = f"on {record['problem']}{record['scenario'] and ', '}{record['scenario']}"
        findings.keys[name] += record["keys"]
        verdict, reason = judge(record | UNTIMED, findings.tolerance)
        if verdict == "fail":
            findings.condemn(
                name, f"{where}: {reason}{OWN_INPUTS * (record['scenario'] in CHOSEN_BY_THE_OP)}"
            )
    findings.wider = sum(map(len, checks.values()))
    findings.seconds = widened - started, time.perf_counter() - widened
    return findings


def _note_simulated(job: Job, findings: Findings, simulated: dict[str, Finding]) -> None:
    for name, found in simulated.items():
        findings.keys[name] += found.keys
        if found.fault:
            findings.reasons[name] = f"{found.fault} {findings.reasons.get(name, '')}".strip()
            if found.is_race or found.problem in job.problems:
                findings.unsound.add(name)
        elif found.note:
            job.log(f"{name} is not checked for races: {found.note}")


def _doubt_the_unchecked(findings: Findings, solved: dict[str, list[Problem]], checked: set[str]) -> None:
    """Where every checked variant is unsound, one that was spared the checks must not pass for verified."""
    sound = {problem for name in checked - findings.unsound for problem in solved[name]}
    lost = {problem for name in findings.unsound for problem in solved[name]} - sound
    for name in solved.keys() - checked:
        if lost.intersection(solved[name]):
            findings.condemn(name, UNCHECKED)


def _general(specialised: Candidate) -> str:
    assert specialised.variant
    return Variant(
        specialised.variant.solver, specialised.variant.params, specialised.variant.extra_options
    ).id


def _fallbacks(job: Job) -> dict[str, Candidate]:
    variants = []
    for op in sorted({problem.op for problem in job.problems.values()}):
        plain = [Variant(load_solver(folder, job.device), {}) for folder in fallback_solvers(op)]
        variants += plain[:1] + [each for each in plain[1:] if any(map(each.applies, job.problems.values()))]
    builds = ensure_builds(
        variants, job.device, job.store, job.settings(QualifySettings).timing.build_timeout_s
    )
    return {variant.id: Candidate.of(variant, build) for variant, build in zip(variants, builds, strict=True)}


def _read_workload(
    job: Job, variants: dict[str, Row]
) -> tuple[dict[str, str], dict[str, list[Problem]], set[str]]:
    """Return why variants are out after the workload, what each solved, and who came near a best."""
    reasons: dict[str, str] = {}
    best: dict[str, float] = defaultdict(lambda: math.inf)
    passed = []
    runs = job.table("runs", ["problem", "variant", "status", "seconds"])
    for run, verdict in zip(runs, job.table("verdicts", ["verdict", "reason", "flag"]), strict=True):
        if run["variant"] not in variants:
            continue
        impossible = verdict["flag"] and run["seconds"] > 0
        if impossible or (verdict["verdict"] == "fail" and run["status"] in ("ok", *UNSOUND)):
            reasons.setdefault(run["variant"], f"on {run['problem']}: {verdict['reason']}")
        elif verdict["verdict"] == "pass":
            passed.append(run)
    for run in runs:
        if run["status"] == "timeout" and run["variant"] in variants and _is_a_hang(job, run, passed):
            reasons.setdefault(run["variant"], f"on {run['problem']}: timeout, though it is quick on others")
    solved = defaultdict(list)
    for run in passed:
        solved[run["variant"]].append(job.problems[run["problem"]])
    passed = [run for run in passed if run["variant"] not in reasons]
    for run in passed:
        best[run["problem"]] = min(best[run["problem"]], run["seconds"])
    return (
        reasons,
        solved,
        {run["variant"] for run in passed if run["seconds"] <= SURVEYED * best[run["problem"]]},
    )


def _is_a_hang(job: Job, timed_out: Row, passed: list[Row]) -> bool:
    """Tell a hang from a slow variant: does every run that it passed predict far less than the deadline?"""
    flops = job.problems[timed_out["problem"]].flops
    predicted = [
        run["seconds"] * max(1, flops / max(job.problems[run["problem"]].flops, 1))
        for run in passed
        if run["variant"] == timed_out["variant"]
    ]
    return bool(predicted) and max(predicted) < job.settings(QualifySettings).timing.timeout_s / 10
