"""How the variants stand after the rounds so far."""

import math

import numpy as np

from kernelpipe.catalog import fallback_solver
from kernelpipe.failure import UNSOUND
from kernelpipe.measure.protocols import is_right
from kernelpipe.stages.job import Job
from kernelpipe.tables import Row
from kernelpipe.tuning.leaders import rank_leaders


class Standings:
    def __init__(self, job: Job, variants: list[Row]) -> None:
        self.job, self.rows = job, {row["variant"]: row for row in variants}
        self._seconds: dict[str, dict[str, float]] = {name: {} for name in self.rows}
        self._imprecise: dict[str, float] = {}  # beyond the default bound, but perhaps not the user's
        for run in job.earlier("runs", ["problem", "variant", "status", "seconds", "error"]):
            name = run["variant"]
            if is_right(run) and run["seconds"] > 0:
                self._seconds[name][run["problem"]] = run["seconds"]
            elif run["status"] in UNSOUND or run["error"] is not None:
                error = math.inf if run["error"] is None else run["error"]
                self._imprecise[name] = max(error, self._imprecise.get(name, 0))
        for name in self._imprecise:
            self._seconds[name].clear()

    def leaders(self, op: str, count: int, solver: str | None = None) -> list[Row]:
        rows = [row for row in self.rows.values() if row["op"] == op and solver in (None, row["solver"])]
        problems = [row for row in self.job.ops if row["op"] == op]
        seconds = [[self._seconds[r["variant"]].get(p["problem"], np.inf) for r in rows] for p in problems]
        weights = np.array([problem["weight"] for problem in problems])
        return [rows[column] for column in rank_leaders(np.array(seconds), weights, count)]

    def winners(self) -> dict[str, Row]:
        """Return the fastest variant of each problem that has one."""
        times = [(s, name, problem) for name, row in self._seconds.items() for problem, s in row.items()]
        return {problem: self.rows[name] for _, name, problem in sorted(times, reverse=True)}

    def finalists(self, count: int) -> set[str]:
        """Return `count` variants of each op, and as many more as it takes to cover every problem."""
        chosen: set[str] = set()
        for op in {problem.op for problem in self.job.problems.values()}:
            ranked = [row["variant"] for row in self.leaders(op, 4 * count)]
            doubtful = [
                n for n, error in self._imprecise.items() if self.rows[n]["op"] == op and error < math.inf
            ]
            pool = (ranked + sorted(doubtful, key=self._imprecise.__getitem__))[:count]
            sound = [n for n, row in self.rows.items() if row["op"] == op and self._seconds[n]]
            for problem in (name for name, problem in self.job.problems.items() if problem.op == op):
                if not any(self._covers(name, problem) for name in pool):
                    pool += next(([name] for name in ranked + sound if self._covers(name, problem)), [])
            chosen.update(pool)
            # If every fast finalist fails on an edge shape, the plain one is still there to select.
            fallback = fallback_solver(op)
            if fallback and not self.job.settings["search"]["problems"]:
                chosen.update(name for name in sound if self.rows[name]["solver"] == fallback.name)
        return chosen

    def _covers(self, name: str, problem: str) -> bool:
        if problem in self.job.searched:
            return problem in self._seconds[name]
        return name not in self._imprecise and self.job.variant(self.rows[name]).applies(
            self.job.problems[problem]
        )
