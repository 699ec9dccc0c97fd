"""One candidate on one problem: its samples and evidence, and its entry in the store."""

import math
import statistics
import time
from typing import Any, cast

from kernelpipe.backends.failure import Failure
from kernelpipe.files import digest
from kernelpipe.measure.bench import Bench, Candidate, How, Subject
from kernelpipe.measure.builds import is_current
from kernelpipe.measure.keys import baseline_code, problem_key
from kernelpipe.measure.records import Evidence, Record, evidence_of
from kernelpipe.measure.session import Session
from kernelpipe.ops import Problem
from kernelpipe.ops.scenarios import Scenario
from kernelpipe.solver import Computed, Plan
from kernelpipe.tuning.stopping import median_interval

FEWEST_FOR_INTERVAL = 6  # the range of fewer samples encloses the median less than 95% of the time


class Trial:
    """`protocol` tells apart measurements of one pair that are taken in different ways."""

    def __init__(
        self,
        bench: Bench,
        candidate: Candidate,
        problem: Problem,
        protocol: Any,
        scenario: Scenario = Scenario.USUAL,
    ) -> None:
        [candidate] = bench.built_for([(candidate, problem)])
        self.bench, self.candidate, self.problem, self.scenario = bench, candidate, problem, scenario
        self.samples: list[float] = []
        self.evidence = Evidence()
        self.failure: Failure | None = None
        self.bursts, self.spent = 0, 0.0
        self.estimate = 0.0  # of one launch
        self.by_clock = False  # time it by the host's clock, and not by events
        self._quickest = math.inf
        self._prepare: list[float] = []
        self._log = ""
        self.key: str | None = None
        try:
            self.plan = candidate.plan(problem, bench.device)
            self.key = _key(bench, candidate, problem, self.plan, (protocol, scenario))
        except Failure as failure:
            self.failure = failure

    @property
    def sound(self) -> bool:
        """Has nothing gone wrong so far, at the default tolerance?"""
        return not self.failure and self.evidence.get("error", 0) <= 1

    def stored(self) -> Record | None:
        """Return the record if no launch is needed: it is in the store, or there is no plan."""
        if not self.key:
            return self.record()
        entry = self.bench.store.get("runs", self.key)
        record = entry and cast(Record, entry[0])
        return record if record and is_current(record, self.bench.timing.timeout_s) else None

    def burst(self, count: int, discard: int = 0) -> None:
        """Launch `discard` times and then `count` times for samples. Bursts alternate the mirrored inputs."""
        started, mirrored = time.perf_counter(), self.bursts % 2 == 1 and bool(self.problem.mirrored)
        cold = self.bench.timing.cache == "cold"
        result = self.launch(How(Session.burst, (discard + count, cold, mirrored, self.by_clock)))
        if not result:
            return
        self.samples += result.samples[discard:]
        self._prepare += result.prepare[discard:]
        self._log = result.log
        # Until there are samples the quickest launch counts, so that one slow one condemns nothing.
        self.estimate = statistics.median(self.samples) if self.samples else min(result.busy, self._quickest)
        self._quickest = min(result.busy, self._quickest)
        if result.evidence.get("wrong") and self.evidence and self.sound:
            late = "with the signs before its ReLU flipped" if mirrored else "when it was launched again"
            cause = f"it was right at first, but wrong {late}. {result.evidence.get('cause', '')}"
            result.evidence["cause"] = cause.strip(". ")
        self._note(result.evidence)
        # The first burst also waits for the worker, the inputs and the driver.
        self.spent += time.perf_counter() - started if self.bursts else 0
        self.bursts += 1

    def reuse(self, launches: int = 0, seconds: float = 0.0) -> None:
        """Check launches on scratch that is left as it was: see `Session.reuse`."""
        if self.sound and (result := self.launch(How(Session.reuse, (launches, seconds)))):
            self._note(result.evidence)

    def launch(self, how: How) -> Any:
        try:
            return self.bench.launch(self.candidate, Subject(self.problem, self.scenario), self.plan, how)
        except Failure as failure:
            self.failure = failure
            return None

    def _note(self, evidence: Evidence) -> None:
        if evidence and evidence.get("error", 0) > self.evidence.get("error", -1):
            self.evidence = evidence

    def record(self) -> Record:
        record: Record = {
            "status": "ok",
            "cache": self.bench.timing.cache,
            "keys": [self.key] if self.key else [],
        }
        if self.failure:
            return record | {"status": self.failure.status, "log": self.failure.log, "samples": []}
        samples = self.samples or [self.estimate]
        low, high = median_interval(samples) if len(samples) >= FEWEST_FOR_INTERVAL else (None, None)
        return (
            record
            | {
                "seconds": statistics.median(samples),
                "samples": samples,
                "low": low,
                "high": high,
                "prepare_seconds": statistics.median(self._prepare) if self._prepare else None,
                "scratch_bytes": sum(self.plan.scratch.values()) if self.candidate.variant else None,
                "log": self.evidence.get("log", self._log),
            }
            | evidence_of(self.evidence)
        )

    def save(self) -> Record:
        record = self.record() | {"timeout_s": self.bench.timing.timeout_s}
        if self.key and (not self.failure or self.failure.lasting):
            self.bench.store.put("runs", self.key, dict(record))
        return record


def _key(bench: Bench, candidate: Candidate, problem: Problem, plan: Plan, protocol: Any) -> str:
    what: tuple[Any, ...]
    if candidate.variant and candidate.build:
        computes = any(isinstance(arg, Computed) for launch in plan.launches for arg in launch.args)
        what = candidate.build["key"], plan.data(), computes and candidate.variant.solver.code
    else:
        what = candidate.baseline, baseline_code(str(candidate.baseline)), bench.device.identity
    timing = bench.timing.cache, bench.timing.budget_s, bench.timing.precision, bench.device.host_timed
    return digest(what, candidate.allowance, problem_key(problem), timing, protocol)
