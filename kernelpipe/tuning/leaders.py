"""Which variants lead so far, and which problems stand for a large workload."""

from collections.abc import Sequence

import numpy as np

from kernelpipe.ops import Problem


def rank_leaders(seconds: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Return up to `count` columns of a problems×variants matrix, in which infinity is a missing time.

    Each is the one that adds most to those before it. When none adds anything, the best of the rest start
    a second such set, so that the leaders have understudies.
    """
    measured = np.isfinite(seconds)
    best = seconds.min(axis=1, keepdims=True, initial=np.inf)
    speed = np.divide(best, seconds, out=np.zeros(seconds.shape), where=measured)
    left, reached = measured.any(axis=0), np.zeros((len(seconds), 1))
    leaders: list[int] = []
    while left.any() and len(leaders) < count:
        gains = np.where(left, weights @ np.maximum(speed - reached, 0), -1)
        if gains.max() <= 0 and reached.any():
            reached[:] = 0
            continue
        leaders.append(int(gains.argmax()))
        left[leaders[-1]] = False
        reached = np.maximum(reached, speed[:, leaders[-1:]])
    return leaders


def representatives(problems: Sequence[Problem], count: int) -> list[Problem]:
    """Return `count` problems that lie far apart in their sizes and options, the most central first."""
    columns = [np.log2(column) for column in np.array([problem.extents for problem in problems], float).T]
    for values in zip(*(problem.fields().values() for problem in problems), strict=True):
        if isinstance(values[0], bool | str):
            columns += [np.array([value == kind for value in values], float) for kind in sorted(set(values))]
    points = np.column_stack(columns)
    chosen = [int(np.linalg.norm(points - points.mean(axis=0), axis=1).argmin())]
    distance = np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        distance = np.minimum(distance, np.linalg.norm(points - points[chosen[-1]], axis=1))
        distance[chosen] = -1
        chosen.append(int(distance.argmax()))
    return [problems[row] for row in chosen]
