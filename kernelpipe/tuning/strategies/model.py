"""The points that a Gaussian process, fitted to the speeds so far, is most hopeful about."""

import itertools
from collections.abc import Callable, Iterator, Sequence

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
    if len(speeds) < FEWEST_FITTED or speeds.std() == 0:
        # Where valid points are rare, a guess's neighbours may be the only ones that can be found.
        yield from itertools.chain(around_leaders(state), _spread(state))
        return
    sources = around_leaders(state), shuffled(state.space, state.rng)
    found = (p for source in sources for p in itertools.islice(filter(state.is_open, source), POOL))
    if pool := list({tuple(point.values()): point for point in found}.values()):
        # The fit keeps the fastest, and an even spread of the others.
        order, half = np.argsort(-speeds, kind="stable"), MOST_FITTED // 2
        kept = np.concatenate([order[:half], order[half :: -(-len(order) // half)]])
        locate = _locator(state.space)
        known = locate([state.tried[row] for row in kept])
        yield from (pool[row] for row in _choose(known, speeds[kept], locate(pool)))
    yield from shuffled(state.space, state.rng)


def _spread(state: State) -> Iterator[Point]:
    """Yield random points that keep away from each other, and then the rest."""
    points, locate = filter(state.is_open, shuffled(state.space, state.rng)), _locator(state.space)
    taken: list[np.ndarray] = []
    passed_over: list[Point] = []
    while len(taken) < MOST_GUIDED and (rivals := list(itertools.islice(points, RIVALS))):
        places, row = locate(rivals), 0
        if taken:
            nearest = _squares(places, np.array(taken), np.ones(len(state.space))).min(axis=1)
            row = int(np.round(nearest, 9).argmax())
        taken.append(places[row])
        yield rivals.pop(row)
        passed_over += rivals
    yield from itertools.chain(passed_over, points)


def _choose(known: np.ndarray, speeds: np.ndarray, pool: np.ndarray) -> Iterator[int]:
    """Yield rows of the pool. Each lowers the doubt around it, so that a round's points spread out."""
    speeds = (speeds - speeds.mean()) / speeds.std()
    scales = _scales(known, speeds)
    factor, whitened = _fit(_squares(known, known, scales), speeds)

    def likeness(points: np.ndarray) -> np.ndarray:
        return similarity(np.sqrt(_squares(points, pool, scales)))

    explained, spread = np.linalg.solve(factor, likeness(known)), np.mean(whitened**2)
    mean, variance = whitened @ explained, 1 - (explained**2).sum(axis=0)
    hope = np.clip(np.sqrt(len(known) / SHORT), *HOPE)
    for _ in range(min(len(pool), MOST_GUIDED)):
        # Rounding keeps the last bits, which differ between BLAS builds, from breaking ties.
        row = int(np.round(mean + hope * np.sqrt(spread * variance.clip(0)), 6).argmax())
        yield row
        shared = likeness(pool[[row]])[0] - explained[:, row] @ explained
        explained = np.vstack([explained, shared / np.sqrt(variance[row] + NOISE)])
        mean[row], variance = -np.inf, variance - explained[-1] ** 2


def _scales(known: np.ndarray, speeds: np.ndarray) -> np.ndarray:
    """Return the likeliest common scale, halved or doubled for each parameter that gains by it."""

    def misfit(squares: np.ndarray) -> float:
        factor, whitened = _fit(squares, speeds)
        return round(len(known) * np.log(np.mean(whitened**2)) / 2 + np.log(factor.diagonal()).sum(), 6)

    scales = np.ones(known.shape[1])
    squares = _squares(known, known, scales)
    least, common = min((misfit(scale**2 * squares), scale) for scale in SCALES)
    scales, squares = common * scales, common**2 * squares
    for at in range(len(scales)):
        own = _squares(known[:, [at]], known[:, [at]], scales[[at]])
        other, step = min((misfit(squares + (step**2 - 1) * own), step) for step in (0.5, 2.0))
        if other < least - 1:
            least, scales[at], squares = other, step * common, squares + (step**2 - 1) * own
    return scales


def _fit(squares: np.ndarray, speeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Cholesky factor of the covariance, and the speeds whitened by it."""
    factor = np.linalg.cholesky(similarity(np.sqrt(squares)) + NOISE * np.eye(len(speeds)))
    return factor, np.linalg.solve(factor, speeds)


def _locator(space: Space) -> Callable[[Sequence[Point]], np.ndarray]:
    """Return what gives each value's place in its list: from 0 to 1, or for words in steps of 1."""
    places = {}
    for name, values in space.items():
        last = 1 if any(isinstance(value, str) for value in values) else max(1, len(values) - 1)
        places[name] = {value: at / last for at, value in enumerate(values)}
    return lambda points: np.array([[places[name][point[name]] for name in space] for point in points])


def _squares(a: np.ndarray, b: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return squared distances. Words have no order, so no two values are more than 1 apart."""
    total = np.zeros((len(a), len(b)))
    for x, y, scale in zip(a.T, b.T, scales, strict=True):
        total += scale**2 * np.minimum(np.subtract.outer(x, y) ** 2, 1)
    return total
