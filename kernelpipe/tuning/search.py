"""Proposing the next variants of a solver, from the results so far."""

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernelpipe.tuning.space import Point, Space
from kernelpipe.tuning.strategies import State, exhaustive, model, neighbours, uniform

STRATEGIES = {
    "neighbours": neighbours.candidates,
    "random": uniform.candidates,
    "model": model.candidates,
    "exhaustive": exhaustive.candidates,
}


def propose(
    space: Space,
    is_valid: Callable[[Point], bool],
    guesses: Sequence[Mapping[str, Any]],
    tried: Sequence[Point],
    leaders: Sequence[Point],
    count: int,
    rng: random.Random,
    strategy: str = "neighbours",
    slowdowns: Sequence[float] = (),
) -> list[Point]:
    """Return up to `count` new valid points: the guesses, then the strategy's."""
    known = {tuple(point[name] for name in space): False for point in tried}

    def is_open(point: Point) -> bool:
        if (values := tuple(point.values())) not in known:
            known[values] = is_valid(point)
        return known[values]

    state = State(space, is_open, tried, slowdowns, leaders, rng)
    candidates = itertools.chain((_project(guess, space) for guess in guesses), STRATEGIES[strategy](state))
    found = []
    for point in itertools.islice(filter(is_open, candidates), max(count, 0)):
        known[tuple(point.values())] = False
        found.append(point)
    return found


def count_guesses(
    space: Space, is_valid: Callable[[Point], bool], guesses: Sequence[Mapping[str, Any]]
) -> int:
    """Return how many of `propose`'s points the guesses make."""
    return len({tuple(point.values()) for guess in guesses if is_valid(point := _project(guess, space))})


def _project(guess: Mapping[str, Any], space: Space) -> Point:
    """Return the guess, moved into a space that the config may have narrowed."""

    def nearest(wanted: Any, values: Sequence[Any]) -> Any:
        if wanted not in values and all(isinstance(value, int | float) for value in (wanted, *values)):
            return min(values, key=lambda value: abs(value - wanted))
        return wanted if wanted in values else values[0]

    return {name: nearest(guess.get(name), values) for name, values in space.items()}
