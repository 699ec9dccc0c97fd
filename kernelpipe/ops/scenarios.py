"""Inputs beyond the usual (−1, 1), on which a wrong kernel shows what it otherwise hides.

Only random floats change. What an op gives in `inputs` is its own choice, and stays.
"""

import itertools
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.dtypes import TYPES
from kernelpipe.ops.expected import Expected, expected_outputs, with_spread
from kernelpipe.ops.inputs import for_reference, given_inputs, host_inputs, seed_of
from kernelpipe.ops.problem import Problem

LARGEST = {"float16": 6e4, "bfloat16": 3e38, "float32": 3e38, "float64": 1e308}
EXACT_SUMS_UP_TO = 2**24  # float32 holds every integer up to this
PERTURBATIONS = 2
ZEROS = 1 / 16  # of the small inputs


class Scenario(StrEnum):
    """Each value ends a sentence about a failure."""

    USUAL = ""
    LARGE = "on large inputs"
    SMALL = "on small inputs"
    NAN = "with a NaN among its inputs"
    INFINITY = "with an infinity among its inputs"
    INTEGERS = "on inputs of ±1, whose sums are exact"


# Powers of two, of which the first counts whose outputs fit their type.
_SCALES = {Scenario.LARGE: (2.0**17, 2.0**8, 2.0**3), Scenario.SMALL: (2.0**-24, 2.0**-5)}
_FLOAT16_SCALES = (2.0**-5, 2.0**8)


class Case(NamedTuple):
    inputs: dict[str, np.ndarray]
    outputs: dict[str, Expected]


def case_of(problem: Problem, scenario: Scenario) -> Case | None:
    """Return a scenario's inputs and right outputs, or None if it says nothing about this problem."""
    tensors, usual, given = problem.tensors(), host_inputs(problem), given_inputs(problem)
    floats = [name for name in usual if not TYPES[tensors[name].dtype].is_integer]
    free = [name for name in floats if name not in given and tensors[name].role != "zeros"]
    # Which way a tie or an overflow goes in an integer is not for a reference to say.
    if not free or any(TYPES[tensors[name].dtype].is_integer for name in problem.output_names):
        return None
    rng = np.random.default_rng(seed_of(problem, scenario))
    if scenario is Scenario.INTEGERS:
        signs = {name: rng.choice([-1, 1], usual[name].shape).astype(usual[name].dtype) for name in free}
        case = _solved(problem, usual | signs)
        return case if case and all(map(_is_exact, case.outputs.values())) else None
    if scenario in _SCALES:
        narrow = any(tensors[name].dtype == "float16" for name in free)
        # Some of the small inputs are zeros, if the op is defined there.
        shares = (ZEROS, 0) if scenario is Scenario.SMALL else (0,)
        for scale, share in itertools.product(_SCALES[scenario], shares):
            if not narrow or _FLOAT16_SCALES[0] <= scale <= _FLOAT16_SCALES[1]:
                case = _solved(
                    problem, usual | {name: _scaled(usual[name], scale, share, rng) for name in free}
                )
                if case and _fits(problem, case):
                    return _with_conditioning(problem, case, free, rng)
        return None
    for name in (name for name in free if name not in (*problem.finite_inputs, *problem.unread)):
        last = tensors[name].size - 1
        at = (0, last, int(rng.integers(last + 1)))[rng.integers(3)]
        usual[name].flat[at] = np.nan if scenario is Scenario.NAN else np.inf
    return _solved(problem, usual)


def _scaled(x: np.ndarray, scale: float, zeros: float, rng: np.random.Generator) -> np.ndarray:
    return np.where(zeros and rng.random(x.shape) < zeros, 0, x * scale).astype(x.dtype)


def _solved(problem: Problem, inputs: dict[str, np.ndarray]) -> Case | None:
    try:
        return Case(inputs, expected_outputs(problem, for_reference(inputs)))
    except (InputError, MemoryError):  # the op is not defined there
        return None


def _is_exact(output: Expected) -> bool:
    values = output.values
    return bool(
        (values == np.rint(values)).all() and (output.magnitudes + abs(values)).max() < EXACT_SUMS_UP_TO
    )


def _fits(problem: Problem, case: Case) -> bool:
    largest = {name: LARGEST[problem.tensors()[name].dtype] for name in case.outputs}
    return all((np.abs(output.values) < largest[name]).all() for name, output in case.outputs.items())


def _with_conditioning(problem: Problem, case: Case, free: list[str], rng: np.random.Generator) -> Case:
    """Widen guessed magnitudes by how far the inputs' last bits move the outputs, as in sin(1e5·x)."""
    outputs, step = dict(case.outputs), 2.0**-24
    for _ in range(PERTURBATIONS if any(output.guessed for output in outputs.values()) else 0):
        inputs = for_reference(case.inputs)
        for name in free:
            inputs[name] *= 1 + step * rng.choice([-1, 1], inputs[name].shape)
        moved = _solved(problem, inputs)
        for name, output in outputs.items():
            if moved and output.guessed:
                more = with_spread((moved.outputs[name].values - output.values) / step) / PERTURBATIONS
                outputs[name] = output._replace(magnitudes=output.magnitudes + more)
    return case._replace(outputs=outputs)
