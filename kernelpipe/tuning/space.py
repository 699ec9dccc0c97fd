"""A solver's parameter space: walking it, sampling it, and counting its valid points."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Point = dict[str, Any]
Space = Mapping[str, Sequence[Any]]

LISTED_UP_TO = 50_000  # a larger space is sampled without being listed
DRAWS = 200_000


def raw_size(space: Space) -> int:
    return math.prod(map(len, space.values()))


def in_order(space: Space) -> Iterator[Point]:
    return (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))


def shuffled(space: Space, rng: random.Random) -> Iterator[Point]:
    """Yield every point once, or `DRAWS` independent ones from a space that is too large to list."""
    if raw_size(space) <= LISTED_UP_TO:
        points = list(itertools.product(*space.values()))
        yield from (dict(zip(space, values, strict=True)) for values in rng.sample(points, len(points)))
    else:
        yield from ({name: rng.choice(values) for name, values in space.items()} for _ in range(DRAWS))


def count_valid(space: Space, is_valid: Callable[[Point], bool]) -> int:
    """Return the number of valid points: exact up to `DRAWS` raw ones, and beyond that from a sample."""
    if raw_size(space) <= DRAWS:
        return sum(map(is_valid, in_order(space)))
    return raw_size(space) * sum(map(is_valid, shuffled(space, random.Random(0)))) // DRAWS
