"""A solver's new variants in one round: how many each kind of problem gets, and which."""

import itertools
import json
import math
import random
from collections.abc import Sequence

from kernelpipe.errors import InputError
from kernelpipe.ops import Problem
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.settings_types import ChosenSolver, CodegenSettings
from kernelpipe.pipeline.standings import Standings
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import blame
from kernelpipe.tuning.budget import BEHIND, FURTHER, NAMED_BUDGET, PILOT, affordable, earned, share_of
from kernelpipe.tuning.search import count_guesses, propose
from kernelpipe.tuning.space import Point, count_valid, raw_size
from kernelpipe.tuning.strategies.neighbours import PARENTS

# A solver whose variants fit none of the workload is given up after this many.
USELESS_VARIANTS = 200
MOST_VARIANTS = 100_000  # of one solver


def proposals(job: Job, entry: ChosenSolver, standings: Standings) -> list[Variant]:
    solver, search = job.solver(entry.name), job.settings(CodegenSettings).search
    kinds = [kind for kind in job.kinds if kind[0].op == solver.op]
    if not kinds or not (entry.named or job.device.kind in solver.kinds):
        return []
    whole = _Search(job, entry, standings, [problem for kind in kinds for problem in kind])
    # These strategies promise points that are even over the whole space, or in its order.
    is_shared = len(kinds) > 1 and not (search.is_limited and search.strategy in ("random", "exhaustive"))
    parts = [_Search(job, entry, standings, kind) for kind in kinds] if is_shared else [whole]
    try:
        limit = whole.allowed() if search.is_limited else None
        wishes = [part.points(part.deserved() if limit is None else limit) for part in parts]
    except InputError as error:
        raise InputError(f"{solver.name}: {error}") from None
    except Exception as error:
        raise InputError(blame(error, solver.folder)) from None
    in_turns = (point for turn in itertools.zip_longest(*wishes) for point in turn if point is not None)
    points = list({tuple(point.values()): point for point in in_turns}.values())[:limit]
    if len(whole.tried) + len(points) > MOST_VARIANTS:
        raise InputError(
            f"{solver.name}: the search passes the limit of {MOST_VARIANTS:,} variants. Set search.budget."
        )
    if not points and not whole.tried:
        (job.say if entry.named else job.log)(f"no variant of {solver.name} suits this device and workload")
    return [whole.variant(point) for point in points]


class _Search:
    """One solver's search on some of the problems."""

    def __init__(
        self, job: Job, entry: ChosenSolver, standings: Standings, problems: Sequence[Problem]
    ) -> None:
        self._job, self._entry, self._standings, self._problems = job, entry, standings, problems
        self._solver, self._settings = job.solver(entry.name), job.settings(CodegenSettings).search
        self._space = {name: list(entry.space.get(name, all_)) for name, all_ in self._solver.space.items()}
        rows = [row for row in standings.rows.values() if row["solver"] == self._solver.name]
        points = {row["variant"]: json.loads(row["params"]) for row in rows}
        self.tried = {name: point for name, point in points.items() if self._is_useful(point)}
        self._gaps = standings.gaps(self.tried, problems)
        self._useless = 0

    def variant(self, point: Point) -> Variant:
        return Variant(self._solver, point, tuple(self._entry.options))

    def allowed(self) -> int:
        """Return how many variants this round may add: the least that any of the config's limits allows."""
        search = self._settings
        share = search.fraction and share_of(count_valid(self._space, self._is_valid), search.fraction)
        counts = [self._left_of(total) for total in (search.budget, share) if total]
        if search.seconds:
            costs = [self._standings.costs[name] for name in self.tried]
            counts.append(affordable(search.seconds, costs, self._job.round, search.rounds))
        return min([*counts, MOST_VARIANTS + 1 - len(self.tried)])

    def deserved(self) -> int:
        """Return how many this round adds where the config sets no limit: the guesses, then by standing."""
        number, rounds, kind = self._job.round, self._settings.rounds, self._job.device.kind
        if self._entry.named:
            return self._left_of(NAMED_BUDGET)
        if number > 1 and not self.tried:
            return 0
        opening = max(PILOT, count_guesses(self._space, self._is_valid, self._solver.guesses))
        if number == 1:
            return opening + FURTHER[kind] * (rounds == 1)
        further = earned(min(self._gaps.values(), default=None), kind)
        return opening + math.ceil(further * (number - 1) / (rounds - 1)) - len(self.tried)

    def points(self, count: int) -> list[Point]:
        search, names = self._settings, list(self.tried)
        # A solver is steered by the problems that it may win.
        problems = [problem for problem, gap in self._gaps.items() if gap <= BEHIND] or self._problems
        leaders = [self.tried[name] for name in self._standings.leaders(names, problems, PARENTS)]
        return propose(
            *(self._space, self._is_valid, self._solver.guesses, list(self.tried.values()), leaders, count),
            rng=random.Random(f"{search.seed} {self._solver.name} {self._job.round}"),
            strategy=search.strategy,
            slowdowns=self._standings.slowdowns(names, problems),
        )

    def _left_of(self, total: int) -> int:
        # Where all points will be tried, a later round has nothing to learn, and would only start workers.
        share = 1 if total >= raw_size(self._space) else self._job.round / self._settings.rounds
        return math.ceil(round(total * share, 6)) - len(self.tried)

    def _is_valid(self, point: Point) -> bool:
        search = self._settings
        # Points that come in order can be useless for a long stretch, and a count must see them all.
        gives_up = search.strategy != "exhaustive" and not search.fraction
        if gives_up and self._useless > USELESS_VARIANTS + (search.budget or USELESS_VARIANTS):
            return False
        if not self._solver.allows(point, self._job.device):
            return False
        self._useless = 0 if self._is_useful(point) else self._useless + 1
        return not self._useless

    def _is_useful(self, point: Point) -> bool:
        variant = self.variant(point)
        try:
            return any(variant.applies(problem) for problem in self._problems)
        except Exception:
            return True  # `run` makes a row of the exception
