"""Predicting a variant's time on a problem that was never measured.

The time is a non-negative sum of physical terms (launches, waves of work-groups, padded work, bytes), which
extrapolates, times a Gaussian process's correction, which learns what the terms miss. `dispatch_fit` fits it.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelpipe.moved import renamed
from kernelpipe.ops import Problem
from kernelpipe.ops.dtypes import TYPES
from kernelpipe.solver import Launch, Plan

RESIDENT = np.array([1, 2, 3, 4, 6, 8, 16])  # how many work-groups a compute unit may hold at once
TERMS = 3 * (len(RESIDENT) + 1) + 7
USUAL_GROUP = 64  # assumed for a launch that leaves the size to the driver
VECTOR = 4  # elements in the usual wide load
REMEMBERED = 4096  # problems, since every variant of a set asks about the same ones


@renamed("pulls", "coefficients")
@dataclass(frozen=True)
class Model:
    units: int  # the compute units of the device that was measured
    kernels: list[str]  # the names under which the main work is launched
    tile: tuple[int, int, int]  # what rows, columns and the reduction length are padded to
    weights: list[float]  # seconds for each unit of a term
    features: list[str]
    centre: list[float]
    slopes: list[float]  # the correction's linear part
    scales: list[float]  # inverse length scales
    points: list[list[float]]  # the measured problems' features, less `centre`
    coefficients: list[float]  # one for each point
    offset: float

    def __post_init__(self) -> None:
        widths = {len(self.features), *map(len, (self.centre, self.slopes, self.scales, *self.points))}
        if len(widths) > 1 or len(self.weights) != TERMS or len(self.coefficients) != len(self.points):
            raise ValueError("the model's lists do not match in length")
        if min(self.units, *self.tile) < 1 or min(self.weights) < 0 or not max(self.weights) > 0:
            raise ValueError("the model's sizes and weights must be positive")

    @cached_property
    def arrays(self) -> list[np.ndarray]:
        lists = self.weights, self.centre, self.slopes, self.scales, self.points, self.coefficients
        return [*map(np.array, lists)]


def predict(model: Model, problem: Problem, plan: Plan) -> float:
    """Return the predicted seconds."""
    weights, centre, slopes, scales, points, coefficients = model.arrays
    physical = terms(np.array([sizes(problem, plan, model.kernels)]), model.tile, model.units)[0] @ weights
    found = features(problem, plan, model.kernels, model.units)
    x = np.array([found.get(name, 0.0) for name in model.features]) - centre
    distances = np.linalg.norm((points - x) * scales, axis=1)
    return float(physical * np.exp(model.offset + x @ slopes + similarity(distances) @ coefficients))


def similarity(distances: np.ndarray) -> np.ndarray:
    """Matérn's kernel of order 3/2. Times have kinks, which a smoother kernel would ring around."""
    return (1 + distances) * np.exp(-distances)


def sizes(problem: Problem, plan: Plan, kernels: Sequence[str]) -> list[float]:
    """Return the numbers that `terms` reads."""
    main = _main_launch(plan, kernels)
    other_items = sum(math.prod(launch.global_size) for launch in plan.launches if launch is not main)
    counts = (_groups(main), len(plan.launches) - 1, other_items, sum(plan.scratch.values()))
    return [*_sizes_of(problem), *map(float, counts)]


def terms(rows: np.ndarray, tile: Sequence[int], units: int) -> np.ndarray:
    """Return, for each row of `sizes`, the quantities that take time."""
    batch, _, _, length, flops, traffic, groups, other_launches, other_items, scratch = rows.T
    padded = np.ceil(rows[:, 1:4] / tile) * tile
    waves = np.column_stack([np.ceil(groups[:, None] / (units * RESIDENT)), groups / units])
    # A work-group costs a constant, plus the whole reduction, or its share of the work if that is split.
    share = batch * padded.prod(axis=1) / groups
    per_wave = [waves * cost[:, None] for cost in (np.ones_like(length), padded[:, 2], share)]
    rest = [np.ones_like(length), share, flops, traffic, other_launches, other_items, scratch]
    return np.column_stack([*per_wave, *rest])


def features(problem: Problem, plan: Plan, kernels: Sequence[str], units: int) -> dict[str, float]:
    """Return what the correction may depend on. A difference of 1 is a flag, or a factor of 4 in a size."""
    groups = _groups(_main_launch(plan, kernels))
    found = _features_of(problem) | {"groups_launched": math.log(groups, 4)}
    found["last_wave"] = groups / (math.ceil(groups / units) * units)
    return found | {f"launches_{launch.kernel}": 1.0 for launch in plan.launches}


@functools.lru_cache(REMEMBERED)
def _sizes_of(problem: Problem) -> tuple[float, ...]:
    return tuple(map(float, (*problem.extents, problem.flops, problem.bytes)))


@functools.lru_cache(REMEMBERED)
def _features_of(problem: Problem) -> dict[str, float]:
    counts = dict(zip(("batches", "rows", "columns", "length"), problem.extents, strict=True))
    flags = {f"{name}_ragged": size % VECTOR for name, size in counts.items()}
    counts["traffic"] = problem.bytes
    counts["intensity"] = 1 + problem.flops // max(problem.bytes, 1)
    counts["item_size"] = TYPES[problem.dtype].size ** 2
    for name, value in problem.fields().items():
        if isinstance(value, str):
            flags[f"{name}={value}"] = True
        elif isinstance(value, bool | float):
            flags[name] = value != 0
        elif isinstance(value, int):
            counts[f"field_{name}"] = 1 + abs(value)
    for name, tensor in problem.tensors().items():
        flags[f"{name}_row_ragged"] = math.prod(tensor.shape[-1:]) % VECTOR
        flags[f"{name}_plane_ragged"] = math.prod(tensor.shape[-2:]) % VECTOR
    found = {name: math.log(max(count, 1), 4) for name, count in counts.items()}
    return found | {name: float(bool(flag)) for name, flag in flags.items()}


def _main_launch(plan: Plan, kernels: Sequence[str]) -> Launch:
    return max(plan.launches, key=lambda one: (one.kernel in kernels, not one.prepare))


def _groups(launch: Launch) -> int:
    group = math.prod(launch.local_size) if launch.local_size else USUAL_GROUP
    return max(1, int(math.prod(launch.global_size) // group))
