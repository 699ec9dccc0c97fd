"""Proposing the next variants of a solver, from the results so far."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Point = dict[str, Any]
Space = Mapping[str, Sequence[Any]]

LISTED_UP_TO = 50_000  # a larger space is sampled without being listed
DRAWS = 200_000
PARENTS = 5


def propose(
    space: Space,
    is_valid: Callable[[Point], bool],
    guesses: Sequence[Mapping[str, Any]],
    tried: Sequence[Point],
    leaders: Sequence[Point],
    count: int,
    rng: random.Random,
) -> list[Point]:
    """Return up to `count` new points: the guesses, then the leaders' neighbours, then random ones."""
    seen = {tuple(point[name] for name in space) for point in tried}
    candidates = itertools.chain(
        (_project(guess, space) for guess in guesses),
        _neighbours(leaders[:PARENTS], space, rng),
        _shuffled(space, rng),
    )
    found: list[Point] = []
    for point in candidates:
        if len(found) >= count:
            break
        if (values := tuple(point.values())) not in seen:
            seen.add(values)
            if is_valid(point):
                found.append(point)
    return found


def _project(guess: Mapping[str, Any], space: Space) -> Point:
    """Return the guess, moved into a space that the config may have narrowed."""

    def nearest(wanted: Any, values: Sequence[Any]) -> Any:
        if wanted not in values and all(isinstance(value, int | float) for value in (wanted, *values)):
            return min(values, key=lambda value: abs(value - wanted))
        return wanted if wanted in values else values[0]

    return {name: nearest(guess.get(name), values) for name, values in space.items()}


def _neighbours(leaders: Sequence[Point], space: Space, rng: random.Random) -> Iterator[Point]:
    """Yield points one step from a leader, the leaders taking turns, and then those two steps away."""
    for steps in 1, 2:
        rings = []
        for leader in leaders:
            moves = [
                (name, values[at])
                for name, values in space.items()
                for at in (values.index(leader[name]) - 1, values.index(leader[name]) + 1)
                if 0 <= at < len(values)
            ]
            ring = [
                {name: leader[name] for name in space} | dict(m) for m in itertools.combinations(moves, steps)
            ]
            rings.append(rng.sample(ring, len(ring)))
        yield from (point for turn in itertools.zip_longest(*rings) for point in turn if point)


def _shuffled(space: Space, rng: random.Random) -> Iterator[Point]:
    if math.prod(map(len, space.values())) <= LISTED_UP_TO:
        points = list(itertools.product(*space.values()))
        yield from (dict(zip(space, values, strict=True)) for values in rng.sample(points, len(points)))
    else:
        yield from ({name: rng.choice(values) for name, values in space.items()} for _ in range(DRAWS))
