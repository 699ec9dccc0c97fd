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
HOPE = (1.0, 2.0)  # standard deviations added to a prediction: a short search cannot afford to explore
SHORT = 12  # points, from which the hope grows with their square root
RIVALS = 3  # before there is a fit, the random points of which the most remote is tried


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
    elif state.space:
        yield from itertools.islice(_spread(state), MOST_GUIDED)
    yield from shuffled(state.space, state.rng)


def _spread(state: State) -> Iterator[Point]:
    """Yield random points that keep away from each other."""
    points = filter(state.is_open, shuffled(state.space, state.rng))
    taken: list[np.ndarray] = []
    while rivals := list(itertools.islice(points, RIVALS)):
        places = _positions(rivals, state.space)
        row = int(np.round(_distances(places, np.array(taken)).min(axis=1), 6).argmax()) if taken else 0
        taken.append(places[row])
        yield rivals[row]


def _fit(known: np.ndarray, speeds: np.ndarray, scales: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return minus the log-likelihood, the covariance's Cholesky factor, and the speeds whitened by it."""
    covariance = similarity(_distances(known * scales, known * scales)) + NOISE * np.eye(len(known))
    factor = np.linalg.cholesky(covariance)
    whitened = np.linalg.solve(factor, speeds)
    return len(known) * np.log(np.mean(whitened**2)) / 2 + np.log(factor.diagonal()).sum(), factor, whitened


def _scales(known: np.ndarray, speeds: np.ndarray) -> np.ndarray:
    """Return the likeliest common scale, halved or doubled on each axis where that is e times as likely."""
    axes = np.eye(known.shape[1])
    misfit, common = min((round(_fit(known, speeds, np.full(len(axes), s))[0], 6), s) for s in SCALES)
    scales = np.full(len(axes), common)
    for axis in axes:
        others = [scales * step**axis for step in (0.5, 2.0)]
        misfits = [round(_fit(known, speeds, other)[0], 6) for other in others]
        if min(misfits) < misfit - 1:
            misfit, scales = min(misfits), others[int(np.argmin(misfits))]
    return scales


def _choose(known: np.ndarray, speeds: np.ndarray, pool: np.ndarray) -> Iterator[int]:
    """Yield rows of the pool. Each lowers the doubt around it, so that a round's points spread out."""
    speeds = (speeds - speeds.mean()) / speeds.std()
    scales = _scales(known, speeds)
    _, factor, whitened = _fit(known, speeds, scales)
    known, pool, spread = known * scales, pool * scales, np.mean(whitened**2)
    explained = np.linalg.solve(factor, similarity(_distances(known, pool)))
    mean, variance = whitened @ explained, 1 - (explained**2).sum(axis=0)
    hope = np.clip(np.sqrt(len(known) / SHORT), *HOPE)
    for _ in range(min(len(pool), MOST_GUIDED)):
        # Rounding keeps the last bits, which differ between BLAS builds, from breaking ties.
        row = int(np.round(mean + hope * np.sqrt(spread * variance.clip(0)), 6).argmax())
        yield row
        shared = similarity(_distances(pool[[row]], pool)[0]) - explained[:, row] @ explained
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
