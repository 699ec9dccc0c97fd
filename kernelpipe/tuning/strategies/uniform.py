"""The strategy `random`: every valid point is as likely as any other, whatever the results so far."""

from collections.abc import Iterator

from kernelpipe.tuning.space import Point, shuffled
from kernelpipe.tuning.strategies import State


def candidates(state: State) -> Iterator[Point]:
    return shuffled(state.space, state.rng)
