"""The points that a Gaussian process, fitted to the speeds so far, is most hopeful about."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from kernelpipe.tuning.dispatch import similarity
from kernelpipe.tuning.space import Point, Space, shuffled
from kernelpipe.tuning.strategies import State
from kernelpipe.tuning.strategies.neighbours import around_leaders

FEWEST_FITTED = 4
MOST_FITTED = 400  # a fit's time is cubic in its points
MOST_GUIDED = 400  # in one round; random points follow
POOL = 2000  # the leaders' neighbours that are scored, and as many random points
SCALES = (0.5, 1.0, 2.0, 4.0)  # inverse length scales, in a parameter's range
NOISE = 0.02  # as a share of the speeds' variance
HOPE = 1.0  # standard deviations added to a prediction


def candidates(state: State) -> Iterator[Point]:
    speeds = 1 / np.array(state.slowdowns, float)
    if len(speeds) >= FEWEST_FITTED and speeds.std() > 0:
        sources = around_leaders(state), shuffled(state.space, state.rng)
        found = (p for source in sources for p in itertools.islice(filter(state.is_open, source), POOL))
        if pool := list({tuple(point.values()): point for point in found}.values()):
            # The fit keeps the fastest, and an even spread of the others.
            order, half = np.argsort(-speeds, kind="stable"), MOST_FITTED // 2
            kept = np.concatenate([order[:half], order[half :: -(-len(order) // half)]])
            known = _positions([state.tried[row] for row in kept], state.space)
            yield from (pool[row] for row in _choose(known, speeds[kept], _positions(pool, state.space)))
    yield from shuffled(state.space, state.rng)


def _choose(known: np.ndarray, speeds: np.ndarray, pool: np.ndarray) -> Iterator[int]:
    """Yield rows of the pool. Each lowers the doubt around it, so that a round's points spread out."""
    speeds, apart = (speeds - speeds.mean()) / speeds.std(), _distances(known, known)
    factors = {s: np.linalg.cholesky(similarity(s * apart) + NOISE * np.eye(len(known))) for s in SCALES}
    whitened = {s: np.linalg.solve(factor, speeds) for s, factor in factors.items()}
    spreads = {s: np.mean(values**2) for s, values in whitened.items()}
    # The scale under which the speeds are likeliest.
    scale = min(SCALES, key=lambda s: np.log(spreads[s]) / 2 + np.log(factors[s].diagonal()).mean())
    explained = np.linalg.solve(factors[scale], similarity(scale * _distances(known, pool)))
    mean, variance = whitened[scale] @ explained, 1 - (explained**2).sum(axis=0)
    for _ in range(min(len(pool), MOST_GUIDED)):
        # Rounding keeps the last bits, which differ between BLAS builds, from breaking ties.
        row = int(np.round(mean + HOPE * np.sqrt(spreads[scale] * variance.clip(0)), 6).argmax())
        yield row
        shared = similarity(scale * _distances(pool[[row]], pool)[0]) - explained[:, row] @ explained
        explained = np.vstack([explained, shared / np.sqrt(variance[row] + NOISE)])
        mean[row], variance = -np.inf, variance - explained[-1] ** 2


def _positions(points: Sequence[Point], space: Space) -> np.ndarray:
    """Return each value's place in its list, from 0 to 1. Words have no order, so each gets an axis."""
    columns = []
    for name, values in space.items():
        place = {value: at for at, value in enumerate(values)}
        places = np.array([place[point[name]] for point in points])
        if any(isinstance(value, str) for value in values):
            columns += [(places == at) / np.sqrt(2) for at in range(len(values))]
        else:
            columns.append(places / max(1, len(values) - 1))
    return np.column_stack(columns)


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(np.subtract.outer(x, y) ** 2 for x, y in zip(a.T, b.T, strict=True)))
