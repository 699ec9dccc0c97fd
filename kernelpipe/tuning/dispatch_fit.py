"""Fitting the models of `dispatch` to measured times, and scoring their picks."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernelpipe.files import digest
from kernelpipe.ops import Problem
from kernelpipe.solver import Plan
from kernelpipe.tuning.dispatch import Model, features, predict, similarity, sizes, terms

TILES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
MOST_POINTS = 800  # the correction's cost is cubic in its points
TUNING_POINTS = 128  # its length scales, the tile and the main kernels come from this many
RIDGE = 0.1  # spreads weight over the terms that few samples cannot tell apart
# The priors of the correction's length scales, amplitude, linear part and noise, as logarithms.
PRIOR = {"scale": np.log(0.5), "amplitude": np.log(0.15), "linear": np.log(0.05), "noise": np.log(0.04)}


class Sample(NamedTuple):
    problem: Problem
    plan: Plan
    seconds: float


Samples = Mapping[str, Sequence[Sample]]  # by variant


def held_out(problem: Problem) -> bool:
    """Is this among the third of the generated shapes that the scored fit does not see?"""
    return int(digest(problem.id), 16) % 3 == 0


def fit_models(samples: Samples, tiles: Mapping[str, Sequence[int]], units: int) -> dict[str, Model]:
    """Return a model for each variant that has a sample. `tiles` holds the sizes that it may pad to."""
    best = _best_times(samples)
    models = {}
    for variant, own in samples.items():
        if own:
            # In the order of a hash, any leading part is a fair sample.
            own = sorted(own, key=lambda sample: digest(sample.problem.id)[::-1])[:MOST_POINTS]
            # Where a variant is far behind, a rough prediction is enough to keep it from being picked.
            slack = 1 + np.log([sample.seconds / best[sample.problem] for sample in own])
            models[variant] = _fit(own, slack, tiles.get(variant, ()), units)
    return models


def shares_of_best(models: Mapping[str, Model], samples: Samples) -> list[float]:
    """Return, for each problem, the predicted variant's speed as a share of the fastest one's."""
    picks: dict[Problem, list[tuple[float, float]]] = {}
    for variant, model in models.items():
        for problem, plan, seconds in samples[variant]:
            picks.setdefault(problem, []).append((predict(model, problem, plan), seconds))
    best = _best_times(samples)
    return [best[problem] / min(found, key=lambda pair: pair[0])[1] for problem, found in picks.items()]


def _best_times(samples: Samples) -> dict[Problem, float]:
    best: dict[Problem, float] = {}
    for own in samples.values():
        for problem, _, seconds in own:
            best[problem] = min(seconds, best.get(problem, seconds))
    return best


def _fit(samples: Sequence[Sample], slack: np.ndarray, tiles: Sequence[int], units: int) -> Model:
    seconds = np.array([sample.seconds for sample in samples])
    kernels, tile = _main_and_tile(samples[:TUNING_POINTS], slack[:TUNING_POINTS], tiles, units)
    quantities = terms(np.array([sizes(s.problem, s.plan, kernels) for s in samples]), tile, units)

    found = [features(sample.problem, sample.plan, kernels, units) for sample in samples]
    names, x = _distinct_columns(found)
    centre = x.mean(axis=0).round(4)
    x = (x - centre).round(4)

    # A transpose or a ragged row scales every term. Take such factors out, so that they distort no weight.
    flags = np.isin(x + centre, (0, 1)).all(axis=0) if len(x) > 1 else np.zeros(x.shape[1], bool)
    factors = np.zeros(len(x))
    for _ in range(3):
        weights, _ = _fit_terms(quantities, seconds / np.exp(factors), slack)
        residual = np.log(seconds / (quantities @ weights))
        scaled = x[:, flags] / slack[:, None]
        factors = x[:, flags] @ np.linalg.solve(
            scaled.T @ scaled + np.eye(flags.sum()), scaled.T @ (residual / slack)
        )

    offset = float(np.average(residual, weights=slack**-2.0))
    residual -= offset
    logs = _tune(x[:TUNING_POINTS], residual[:TUNING_POINTS], slack[:TUNING_POINTS])
    scales, (amplitude, linear, _) = np.exp(logs[:-3]), np.exp(2 * logs[-3:])
    coefficients = np.linalg.solve(sum(_covariances(logs, x, slack)[0]), residual)
    return Model(
        units=units,
        kernels=list(kernels),
        tile=(tile[0], tile[1], tile[2]),
        weights=weights.tolist(),
        features=names,
        centre=centre.tolist(),
        slopes=(linear * coefficients @ x).tolist(),
        scales=scales.tolist(),
        points=x.tolist(),
        coefficients=(amplitude * coefficients).tolist(),
        offset=offset,
    )


def _main_and_tile(
    samples: Sequence[Sample], slack: np.ndarray, tiles: Sequence[int], units: int
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return the main kernels and the tile with which the physical terms fit best."""
    seconds = np.array([sample.seconds for sample in samples])
    rows = {k: np.array([sizes(s.problem, s.plan, k) for s in samples]) for k in _possible_mains(samples)}

    @functools.cache
    def error(kernels: tuple[str, ...], tile: tuple[int, ...]) -> float:
        return _fit_terms(terms(rows[kernels], tile, units), seconds, slack)[1]

    tile: tuple[int, ...] = (1, 1, 1)
    kernels = min(rows, key=lambda each: error(each, tile))
    for axis in 0, 1, 2, 0, 1:
        trials = [(*tile[:axis], size, *tile[axis + 1 :]) for size in sorted({*TILES, *tiles}) if size > 0]
        tile = min(trials, key=lambda each: error(kernels, each))
    return kernels, tile


def _possible_mains(samples: Sequence[Sample]) -> list[tuple[str, ...]]:
    """Return guesses at the main work: one kernel, or all that take turns at one place in the plans."""
    plans = {tuple(launch.kernel for launch in sample.plan.launches) for sample in samples}
    shortest = min(map(len, plans))
    places = {tuple(sorted({plan[at] for plan in plans})) for at in range(-shortest, shortest)}
    return sorted(places | {(kernel,) for plan in plans for kernel in plan})


def _distinct_columns(found: Sequence[Mapping[str, float]]) -> tuple[list[str], np.ndarray]:
    """Return the features that vary, once each: a square filter's two sides would count double."""
    columns: dict[tuple[float, ...], str] = {}
    for name in dict.fromkeys(name for row in found for name in row):
        column = tuple(row.get(name, 0.0) for row in found)
        if len(set(column)) > 1:
            columns.setdefault(column, name)
    return list(columns.values()), np.array(list(columns)).reshape(len(columns), len(found)).T


def _fit_terms(quantities: np.ndarray, seconds: np.ndarray, slack: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the non-negative weights with the least squared error in log time, and that error."""
    from scipy.optimize import nnls

    shares = quantities / seconds[:, None]
    unit = np.sqrt((shares**2).mean(axis=0))
    unit[unit == 0] = 1
    shares /= unit
    ridge, fitted = RIDGE * np.eye(len(unit)), np.ones(len(seconds))
    # Gauss-Newton steps, the first of which minimises the relative error.
    for _ in range(3):
        matrix = np.vstack([shares / (fitted * slack)[:, None], ridge])
        wanted = np.concatenate([(1 - np.log(fitted)).clip(0.1) / slack, np.zeros(len(unit))])
        weights = nnls(matrix, wanted, maxiter=100 * len(unit))[0]
        fitted = shares @ weights
    return weights / unit, float(((np.log(fitted) / slack) ** 2).sum())


def _covariances(logs: np.ndarray, x: np.ndarray, slack: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the local, linear and noise parts of the covariance, and the distances between the points."""
    z, (amplitude, linear, noise) = x * np.exp(logs[:-3]), np.exp(2 * logs[-3:])
    squares = (z**2).sum(axis=1)
    distances = np.sqrt((squares[:, None] + squares - 2 * z @ z.T).clip(0))
    return [amplitude * similarity(distances), linear * x @ x.T, np.diag(noise * slack**2)], distances


def _tune(x: np.ndarray, y: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Return the most probable logarithms of the features' scales, the amplitude, linear part and noise."""
    from scipy.linalg.lapack import dtrtri
    from scipy.optimize import minimize

    prior = np.array([*[PRIOR["scale"]] * x.shape[1], PRIOR["amplitude"], PRIOR["linear"], PRIOR["noise"]])

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        parts, distances = _covariances(logs, x, slack)
        factor = np.linalg.cholesky(parts[0] + parts[1] + parts[2])
        whitening = dtrtri(factor, lower=True)[0]
        inverse = whitening.T @ whitening
        coefficients = inverse @ y
        # Twice the loss's derivative by the covariance.
        slope = inverse - np.outer(coefficients, coefficients)
        pairs, z = slope * parts[0] / (1 + distances), x * np.exp(logs[:-3])
        by_scale = (z * (pairs @ z)).sum(axis=0) - pairs.sum(axis=1) @ z**2
        gradient = np.array([*by_scale, *((slope * part).sum() for part in parts)])
        value = y @ coefficients + 2 * np.log(factor.diagonal()).sum() + ((logs - prior) ** 2).sum()
        return value / 2, gradient + logs - prior

    bounds = [(centre - 3, centre + 3) for centre in prior[:-1]] + [(prior[-1] - 1.5, prior[-1] + 3)]
    return minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 15}).x
