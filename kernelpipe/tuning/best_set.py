"""Choosing the few variants that serve a workload best.

`seconds` has a row for each problem and a column for each variant, and is infinite where a variant failed or
does not apply. Every row has a finite entry. A set is a list of columns.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

CURVE = 16  # sets up to this size are always found, so that a report can show what another k would give
TIE = 1e-12  # costs this close are equal: they differ by the order of a sum
# The exact search stops after this much work, counted in matrix elements so that every host gives one answer.
SELECTED_WORK = 1e8
CURVE_WORK = 8e6
NODE_WORK = 4000  # what a step of it costs in Python, in the same unit
DEEPEST = 64
MOST_SWAPS = 32


@dataclass(frozen=True)
class Coverage:
    """Scores a set by its speed as a share of each problem's best time, which no column need hold."""

    seconds: np.ndarray
    best: np.ndarray
    weights: np.ndarray
    objective: str = "geomean"

    @cached_property
    def _by_variant(self) -> np.ndarray:
        return np.ascontiguousarray(self.seconds.T)

    def achieved(self, chosen: Sequence[int]) -> np.ndarray:
        return self._by_variant[list(chosen)].min(axis=0, initial=np.inf)

    def uncovered(self, chosen: Sequence[int]) -> int:
        return int(np.isinf(self.achieved(chosen)).sum())

    def score(self, chosen: Sequence[int]) -> float:
        """Return the weighted geometric mean, or the ratio of total times. It is 0 if a problem is left."""
        achieved = self.achieved(chosen)
        if np.isinf(achieved).any():
            return 0.0
        if self.objective == "total":
            return float(self.weights @ self.best / (self.weights @ achieved))
        return float(np.exp(np.average(np.log(self.best / achieved), weights=self.weights)))

    def costs(self) -> np.ndarray:
        """Return a matrix in which the best set has the least sum of row minima.

        Any covering set sums to less than 1, and a problem that is left costs 1, so coverage comes first.
        """
        usable = np.isfinite(self.seconds)
        least = self.seconds.min(axis=1, keepdims=True)
        seconds = np.where(usable, self.seconds, least)
        loss = seconds - least if self.objective == "total" else np.log(seconds / least)
        loss *= self.weights[:, None]
        return np.where(usable, loss / (2 * loss.max(axis=1).sum() or 1), 1.0)


def choose(
    coverage: Coverage, k: int, target: float | None = None, method: str = "best", lag: float = np.inf
) -> tuple[list[int], list[list[int]]]:
    """Return the selected set, most useful variant first, and the best set found of each size from 1.

    The selected set has k variants, or more if k cannot cover every problem. With a target it is the first
    that reaches the target, or that no further variant improves, and that has no problem more than `lag`
    times slower than on its best column.
    """
    columns = coverage.seconds.shape[1]
    goal = min(target or 1, coverage.score(range(columns))) * (1 - TIE)
    slowest = lag * coverage.seconds.min(axis=1)

    def enough(chosen: list[int]) -> bool:
        if target:
            return coverage.score(chosen) >= goal and bool((coverage.achieved(chosen) <= slowest).all())
        return len(chosen) >= min(k, columns) and not coverage.uncovered(chosen)

    costs = coverage.costs()
    sets: list[list[int]] = []
    selected: list[int] = []
    for chosen in onednn_sets(coverage.seconds) if method == "onednn" else _improved_sets(coverage, costs):
        if not selected and enough(chosen):
            if method != "onednn":
                improved = _exact(costs, _swap(costs, chosen), SELECTED_WORK)
                chosen = improved if enough(improved) else chosen
                chosen = [chosen[place] for place in _greedy(costs[:, chosen])]
            selected = chosen
        elif selected and method != "onednn":
            extended = [*sets[-1], next(_greedy(costs, sets[-1]))]
            chosen = min(chosen, extended, key=lambda rival: _cost(costs, rival))
        sets.append(chosen)
        if selected and len(sets) >= CURVE:
            break
    return selected, sets


def onednn_sets(seconds: np.ndarray) -> Iterator[list[int]]:
    """Yield the sets of oneDNN's planner: greedy on the unweighted geometric mean, ties to the later one."""
    return itertools.accumulate([column] for column in _onednn_order(seconds))


def best_single(seconds: np.ndarray, weights: np.ndarray) -> int:
    """Return Boda's best single variant: the one that solves most problems, then in the least total time."""
    usable = np.isfinite(seconds)
    return int(np.lexsort((weights @ np.where(usable, seconds, 0), -usable.sum(axis=0)))[0])


def _improved_sets(coverage: Coverage, costs: np.ndarray) -> Iterator[list[int]]:
    """Yield a set of each size: the best of three greedy starts, then swaps, then an exact search."""
    orders = [_greedy(costs), _onednn_order(coverage.seconds), _greedy(costs)]
    starts: list[list[int]] = [[], [], []]  # greedy's set, oneDNN's, and ours
    minima = np.ones((3, len(costs)))
    for size in range(1, costs.shape[1] + 1):
        added = [next(order) for order in orders]
        starts = [[*start, column] for start, column in zip(starts, added, strict=True)]
        minima = np.minimum(minima, costs[:, added].T)
        chosen = starts[minima.sum(axis=1).argmin()]
        # Past the curve, only the selected set is worth improving.
        if size <= CURVE:
            chosen = _exact(costs, _swap(costs, chosen), CURVE_WORK)
            starts[2], orders[2], minima[2] = chosen, _greedy(costs, chosen), costs[:, chosen].min(axis=1)
        yield chosen


def _onednn_order(seconds: np.ndarray) -> Iterator[int]:
    plain = Coverage(seconds, seconds.min(axis=1), np.ones(len(seconds)))
    return _greedy(plain.costs(), ties=-np.arange(seconds.shape[1]))


def _cost(costs: np.ndarray, chosen: Sequence[int]) -> float:
    return costs[:, chosen].min(axis=1).sum()


def _greedy(costs: np.ndarray, start: Sequence[int] = (), ties: np.ndarray | None = None) -> Iterator[int]:
    """Yield the columns outside `start`, each the one that lowers the cost most.

    A tie goes to the column that is best alone, since that one will serve unseen problems best.
    """
    ties = costs.sum(axis=0) if ties is None else ties
    current = costs[:, list(start)].min(axis=1, initial=1.0)
    totals = np.minimum(costs, current[:, None]).sum(axis=0)
    totals[list(start)] = np.inf
    for _ in range(costs.shape[1] - len(start)):
        column = int(np.where(totals <= totals.min() + TIE, ties, np.inf).argmin())
        yield column
        changed = costs[:, column] < current
        rows, old, new = costs[changed], current[changed, None], costs[changed, column, None]
        totals += (np.minimum(rows, new) - np.minimum(rows, old)).sum(axis=0)
        totals[column] = np.inf
        current[changed] = new[:, 0]


def _swap(costs: np.ndarray, chosen: list[int]) -> list[int]:
    """Exchange one member for one outsider, the best exchange first, until none helps."""
    chosen = list(chosen)
    for _ in range(MOST_SWAPS):
        members = np.column_stack([costs[:, chosen], np.ones(len(costs))])
        owner = members.argmin(axis=1)
        first, second = np.partition(members, 1, axis=1)[:, :2].T
        added = np.minimum(costs, first[:, None])
        # When a member leaves, its problems fall to their second best or to the newcomer.
        loss = np.minimum(costs, second[:, None]) - added
        totals = added.sum(axis=0) + [loss[owner == place].sum(axis=0) for place in range(len(chosen))]
        totals[:, chosen] = np.inf
        place, column = np.unravel_index(totals.argmin(), totals.shape)
        if totals[place, column] >= first.sum() - TIE:
            break
        chosen[place] = int(column)
    return chosen


def _exact(costs: np.ndarray, incumbent: list[int], budget: float) -> list[int]:
    """Return the best set of this size by branch and bound, or the best met when the work ran out."""
    least, work = _cost(costs, incumbent), 0.0

    def search(chosen: list[int], current: np.ndarray, columns: np.ndarray) -> None:
        nonlocal incumbent, least, work
        work += NODE_WORK + len(costs) * len(columns)
        left, total = len(incumbent) - len(chosen), current.sum()
        joined = np.minimum(costs[:, columns], current[:, None])
        gains = total - joined.sum(axis=0)
        order = np.argsort(-gains, kind="stable")
        columns, gains, joined = columns[order], gains[order], joined[:, order]
        if left == 1:
            if total - gains[0] < least - TIE:
                incumbent, least = [*chosen, int(columns[0])], total - gains[0]
            return
        # Two bounds: a column gains no more later than it would now, and no set beats all remaining columns.
        floors = np.minimum.accumulate(joined[:, ::-1], axis=1).sum(axis=0)[::-1]
        for at in range(len(columns) - left + 1):
            if work > budget or max(total - gains[at : at + left].sum(), floors[at]) >= least - TIE:
                return
            search([*chosen, int(columns[at])], joined[:, at], columns[at + 1 :])

    # The search recurses once a member, and in a large matrix it would not get past its first choice.
    if len(incumbent) <= DEEPEST and costs.size * costs.shape[1] <= budget:
        search([], np.ones(len(costs)), np.arange(costs.shape[1]))
    return incumbent
