"""The ways of measuring: screening in the search, the interleaved final, and checking finalists."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from kernelpipe.backends.failure import Failure
from kernelpipe.files import digest
from kernelpipe.measure.bench import Bench, Candidate, How, Subject
from kernelpipe.measure.records import Record
from kernelpipe.measure.session import Session
from kernelpipe.measure.trial import Trial
from kernelpipe.ops import Problem
from kernelpipe.tuning.checks import Check
from kernelpipe.tuning.stopping import is_far_slower, is_settled

BURST = 8  # the most samples between two checks of the output
LONGEST_BURST_S = 1.0
MOST_SAMPLES = 200
FINAL_PASSES = 3  # at least; so every finalist is sampled at several moments
WARMED_BELOW_S = 5e-3  # a shorter plan is launched once more at the start of a burst, untimed
SECOND_CHANCES = 2  # further launches of a variant whose first was far slower than the best
SCREEN_LOOSENESS = 3  # the search needs only to rank, so it accepts a wider interval


def is_right(record: Mapping[str, Any]) -> bool:
    """Did it pass at the default tolerance? The search goes by this, so a new tolerance repeats nothing."""
    return record["status"] == "ok" and record["error"] is not None and record["error"] <= 1


def screen(
    bench: Bench,
    candidate: Candidate,
    problem: Problem,
    best: float,
    skip: str = "",
    reuse: bool = False,
    share: float = 1.0,
) -> Record:
    """Check and time one pair. `best` is the problem's best time so far; `skip` is a reason not to launch.

    With `reuse`, a plan that has scratch must first show that it keeps nothing there, as its time assumes.
    It gets this `share` of the timing budget.
    """
    trial = Trial(bench, candidate, problem, ("screen", share))
    if record := trial.stored():
        return record
    if skip:
        trial.failure = Failure("skipped", skip, lasting=False)
        return trial.record()
    trial.burst(0, discard=1)
    for _ in range(SECOND_CHANCES):
        if trial.sound and is_far_slower(trial.estimate, best) and trial.spent < bench.timing.budget_s:
            trial.burst(0, discard=1)
    if trial.failure or is_far_slower(trial.estimate, best):
        return trial.save()
    if reuse and trial.plan.scratch:
        trial.reuse()
        if trial.failure:
            return trial.save()
    budget, precision = share * bench.timing.budget_s, SCREEN_LOOSENESS * bench.timing.precision
    _sample(trial, budget)
    while trial.sound and trial.spent < budget and not _is_done(trial, precision):
        _sample(trial, budget - trial.spent)
    return trial.save()


def sample(bench: Bench, candidate: Candidate, problem: Problem, count: int) -> Record:
    """Check one pair, and unless it is wrong take so many samples."""
    trial = Trial(bench, candidate, problem, ("samples", count))
    if record := trial.stored():
        return record
    trial.burst(0, discard=1)
    while trial.sound and len(trial.samples) < count:
        _sample(trial, LONGEST_BURST_S, most=count - len(trial.samples))
    return trial.save()


def outputs_of(bench: Bench, candidate: Candidate, problem: Problem) -> dict[str, np.ndarray]:
    """Launch once, and return what may have been written. Raises Failure."""
    [candidate] = bench.built_for([(candidate, problem)])
    return bench.launch(
        candidate, Subject(problem), candidate.plan(problem, bench.device), How(Session.outputs)
    )


def final(bench: Bench, rivals: Sequence[tuple[Candidate, float]], problem: Problem) -> dict[str, Record]:
    """Time rivals in turns, so that a drift in the device's speed touches all alike.

    Each comes with an estimate of its time, or 0. Rivals that the store has are not timed again.
    """
    records, trials = {}, []
    # A CPU's own libraries have no events, so beside a baseline every rival is timed from call to result.
    by_clock = bench.device.kind == "cpu" and any(candidate.baseline for candidate, _ in rivals)
    for candidate, estimate in rivals:
        trial = Trial(bench, candidate, problem, ("final", bench.device.number, bench.baselines, by_clock))
        if record := trial.stored():
            records[candidate.id] = record
        else:
            trial.estimate, trial.by_clock = estimate, by_clock
            trials.append(trial)
    for trial in trials:
        # A new worker's first launch is slow, and a baseline is checked in its first burst.
        if not trial.estimate or bench.device.kind == "cpu":
            trial.burst(0, discard=1)
    budget, passes = 2 * bench.timing.budget_s, 0
    while active := [trial for trial in trials if not trial.failure and (trial.sound or not trial.samples)]:
        spent = sum(trial.spent for trial in active) / len(active)
        settled = all(_is_done(trial, bench.timing.precision) for trial in active)
        if passes >= FINAL_PASSES and (settled or spent > budget):
            break
        shift = passes * math.ceil(len(active) / FINAL_PASSES) % len(active)
        for trial in active[shift:] + active[:shift]:
            _sample(trial, budget / FINAL_PASSES)
        passes += 1
    return records | {trial.candidate.id: trial.save() for trial in trials}


def check(bench: Bench, checks: dict[Candidate, list[Check]]) -> dict[str, Record]:
    """Put each candidate through its checks. Return its worst record, with that `problem` and `scenario`."""
    records: dict[str, Record] = {}
    keys: dict[str, str] = {}
    waiting: dict[Subject, list[tuple[Trial, Check]]] = {}
    bench.built_for((candidate, each.problem) for candidate, own in checks.items() for each in own)
    for candidate, own in checks.items():
        trials = [
            Trial(bench, candidate, each.problem, ("check", each.repeats), each.scenario) for each in own
        ]
        key = digest([trial.key or (trial.failure and trial.failure.log) for trial in trials])
        if entry := bench.store.get("runs", key):
            records[candidate.id] = cast(Record, entry[0])
            continue
        keys[candidate.id] = key
        for trial, each in zip(trials, own, strict=True):
            waiting.setdefault(Subject(each.problem, each.scenario), []).append((trial, each))
    worst: dict[str, Trial] = {}
    for trial, each in itertools.chain(*waiting.values()):
        before = worst.get(trial.candidate.id)
        if before and _badness(before) == math.inf:
            continue
        # A launch on poisoned scratch would wipe what other work has left there.
        if each.scenario or not each.repeats:
            for _ in range(2 if trial.problem.mirrored and not each.scenario else 1):
                if not trial.failure:
                    trial.burst(0)
        if each.repeats:
            trial.reuse(*each.repeats)
        if (trial.failure or trial.evidence) and (not before or _badness(trial) > _badness(before)):
            worst[trial.candidate.id] = trial
    for name, trial in worst.items():
        where = Record(problem=trial.problem.id, scenario=trial.scenario, keys=[keys[name]])
        records[name] = trial.record() | where
        if not trial.failure or (trial.failure.lasting and trial.failure.status != "timeout"):
            bench.store.put("runs", keys[name], dict(records[name]))
    return records


def _sample(trial: Trial, seconds: float, most: int = BURST) -> None:
    count = min(BURST, most, max(1, int(seconds / max(trial.estimate, 1e-9))))
    trial.burst(count, discard=int(trial.estimate < WARMED_BELOW_S))


def _is_done(trial: Trial, precision: float) -> bool:
    return len(trial.samples) >= MOST_SAMPLES or is_settled(trial.samples, precision)


def _badness(trial: Trial) -> float:
    return math.inf if trial.failure else trial.evidence.get("error", math.inf)
