"""The neighbours of the best five so far, and then random points."""

import itertools
from collections.abc import Iterator

from kernelpipe.tuning.space import Point, shuffled
from kernelpipe.tuning.strategies import State

PARENTS = 5


def candidates(state: State) -> Iterator[Point]:
    return itertools.chain(around_leaders(state), shuffled(state.space, state.rng))


def around_leaders(state: State) -> Iterator[Point]:
    """Yield points one step from a leader, the leaders taking turns, and then those two steps away."""
    space = state.space
    for steps in 1, 2:
        rings = []
        for leader in state.leaders[:PARENTS]:
            moves = [
                (name, values[at])
                for name, values in space.items()
                for at in (values.index(leader[name]) - 1, values.index(leader[name]) + 1)
                if 0 <= at < len(values)
            ]
            ring = [
                {name: leader[name] for name in space} | dict(m) for m in itertools.combinations(moves, steps)
            ]
            rings.append(state.rng.sample(ring, len(ring)))
        yield from (point for turn in itertools.zip_longest(*rings) for point in turn if point)
