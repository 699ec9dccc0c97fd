"""How the variants stand after the rounds so far."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from kernelpipe.backends.failure import UNSOUND
from kernelpipe.measure.protocols import is_right
from kernelpipe.ops import Problem
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.settings_types import CodegenSettings, RunSettings
from kernelpipe.results.tables import VariantRow, peak_factor_of
from kernelpipe.solver.catalog import fallback_solvers, solver_name
from kernelpipe.tuning.budget import BEHIND, CONTESTED, FINALISTS, LEVEL, NAMED_FINALISTS
from kernelpipe.tuning.leaders import rank_leaders, representatives

OF_EACH_KIND = 3  # finalists, so that a kind's leader has understudies


class Standings:
    def __init__(self, job: Job, variants: list[VariantRow]) -> None:
        self.job, self.rows = job, {row["variant"]: row for row in variants}
        self._seconds: dict[str, dict[str, float]] = {name: {} for name in self.rows}
        self._imprecise: dict[str, float] = {}  # beyond the default bound, but perhaps not the user's
        stands_for = defaultdict(list)
        for problem in job.problems.values():
            stands_for[problem.without_epilogue.id].append(problem)
        for run in job.earlier("runs", ["problem", "variant", "status", "seconds", "error"]):
            name = run["variant"]
            if is_right(run) and run["seconds"] > 0:
                for problem in stands_for[run["problem"]]:
                    if problem.id == run["problem"] or job.variant(self.rows[name]).applies(problem):
                        self._seconds[name][problem.id] = run["seconds"]
            elif run["status"] in UNSOUND or run["error"] is not None:
                error = math.inf if run["error"] is None else run["error"]
                self._imprecise[name] = max(error, self._imprecise.get(name, 0))
        for name in self._imprecise:
            self._seconds[name].clear()

    @cached_property
    def _weights(self) -> dict[str, float]:
        return {row["problem"]: row["weight"] for row in self.job.ops}

    @cached_property
    def _best(self) -> dict[str, float]:
        return self._least(self.rows)

    def _least(self, names: Iterable[str]) -> dict[str, float]:
        """Return the least time of these variants on each problem that one of them solved."""
        least: dict[str, float] = {}
        for name in names:
            for problem, seconds in self._seconds[name].items():
                least[problem] = min(seconds, least.get(problem, math.inf))
        return least

    def gaps(self, names: Iterable[str], problems: Sequence[Problem]) -> dict[Problem, float]:
        """Return the least time of these variants over that of all, on each problem that they solved."""
        least = self._least(names)
        return {p: least[p.id] / self._best[p.id] for p in problems if p.id in least}

    def contested(self, solver: str) -> set[Problem]:
        """Return problems that stand for those that a solver may win, and those that it has no time on."""
        names = [name for name, row in self.rows.items() if row["solver"] == solver]
        found: set[Problem] = set()
        for kind in self.job.kinds:
            gaps = self.gaps(names, kind)
            near = list({p.without_epilogue: 0 for p, gap in gaps.items() if gap <= BEHIND})
            found.update(representatives(near, CONTESTED) if near else ())
            found.update(problem.without_epilogue for problem in kind if problem not in gaps)
        return found

    def leaders(self, names: Sequence[str], problems: Sequence[Problem], count: int) -> list[str]:
        seconds = [[self._seconds[name].get(p.id, np.inf) for name in names] for p in problems]
        weights = np.array([self._weights[problem.id] for problem in problems])
        return [names[column] for column in rank_leaders(np.array(seconds), weights, count)]

    def slowdowns(self, names: Sequence[str], problems: Sequence[Problem]) -> list[float]:
        """Return each variant's time over the best of them, in a weighted geometric mean of its problems."""
        weights, best = {p.id: self._weights[p.id] for p in problems}, self._least(names)

        def slowdown(times: dict[str, float]) -> float:
            own = [(weights[p], math.log(s / best[p])) for p, s in times.items() if p in weights]
            total = sum(weight for weight, _ in own)
            return math.exp(sum(weight * log for weight, log in own) / total) if total else math.inf

        return [slowdown(self._seconds[name]) for name in names]

    @cached_property
    def costs(self) -> dict[str, float]:
        """The recorded seconds of each variant's build and launches. A clock would differ on a rerun."""
        costs = dict.fromkeys(self.rows, 0.0)
        for build in self.job.earlier("builds", ["variant", "seconds"]):
            costs[build["variant"]] += build["seconds"] or 0
        deadline = self.job.settings(RunSettings).timing.timeout_s
        for run in self.job.earlier("runs", ["variant", "status", "samples"]):
            costs[run["variant"]] += deadline if run["status"] == "timeout" else sum(run["samples"] or ())
        return costs

    def near_best(self, problem: Problem, factor: float) -> list[str]:
        """Return the variants within a factor of a problem's best time, the fastest first."""
        times = sorted((own[problem.id], name) for name, own in self._seconds.items() if problem.id in own)
        return [name for seconds, name in times if seconds <= factor * times[0][0]]

    def by_weighted_time(self) -> list[Problem]:
        """Return the solved problems, the one that takes most of the workload's time first."""
        ordered = sorted(self._best, key=lambda name: (-self._weights[name] * self._best[name], name))
        return [self.job.problems[name] for name in ordered]

    def finalists(self) -> set[str]:
        return {name for op in {p.op for p in self.job.problems.values()} for name in self._finalists_of(op)}

    def _finalists_of(self, op: str) -> list[str]:
        """Return the op's leaders, and as many more as it takes to cover every problem.

        Unless the config gives their number, they also hold each problem's winner, and each kind's leaders.
        """
        settings = self.job.settings(CodegenSettings)
        names = [name for name, row in self.rows.items() if row["op"] == op]
        problems = [problem for problem in self.job.problems.values() if problem.op == op]
        solvers = {self.rows[name]["solver"] for name in names}
        is_named = any(entry.named and entry.name in solvers for entry in settings.solvers)
        usual = NAMED_FINALISTS if is_named else FINALISTS[self.job.device.kind]
        count = settings.search.finalists or max(settings.least_finalists, usual)
        ranked = self.leaders(names, problems, 4 * count)
        doubtful = [name for name in names if self._imprecise.get(name, math.inf) < math.inf]
        pool = (ranked + sorted(doubtful, key=self._imprecise.__getitem__))[:count]
        if not settings.search.finalists:
            for kind in self.job.kinds:
                pool += self.leaders(names, kind, OF_EACH_KIND)
            for problem in problems:
                if not set(level := self.near_best(problem, LEVEL[self.job.device.kind])).intersection(pool):
                    pool += level[:1]
            pool += self._stand_in(names, pool)
        sound = [name for name in names if self._seconds[name]]
        for problem in problems:
            if not any(self._covers(name, problem.id) for name in pool):
                pool += next(([name] for name in ranked + sound if self._covers(name, problem.id)), [])
        # If every fast finalist fails on an edge shape, the plain one is still there to select.
        fallbacks = [] if settings.search.problems else [*map(solver_name, fallback_solvers(op))]
        return pool + [name for name in sound if self.rows[name]["solver"] in fallbacks]

    def _stand_in(self, names: list[str], pool: list[str]) -> list[str]:
        """Beside float32 variants on tensor cores, the set needs the most general one without them."""
        ordinary = [name for name in names if self._seconds[name] and peak_factor_of(self.rows[name]) == 1]
        ordinary.sort(key=lambda name: (-len(self._seconds[name]), sum(self._seconds[name].values())))
        return ordinary[:1] if any(peak_factor_of(self.rows[name]) > 1 for name in pool) else []

    def _covers(self, name: str, problem: str) -> bool:
        if problem in self.job.searched:
            return problem in self._seconds[name]
        return name not in self._imprecise and self.job.variant(self.rows[name]).applies(
            self.job.problems[problem]
        )
