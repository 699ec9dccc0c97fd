"""Every point, in the order of the space."""

from collections.abc import Iterator

from kernelpipe.errors import InputError
from kernelpipe.tuning.space import Point, in_order, raw_size
from kernelpipe.tuning.strategies import State

WALKED_UP_TO = 2_000_000  # each round asks the solver about every point, and remembers the answer


def candidates(state: State) -> Iterator[Point]:
    if raw_size(state.space) > WALKED_UP_TO:
        raise InputError(
            f"its {raw_size(state.space):,} raw points are above exhaustive's limit of {WALKED_UP_TO:,}. "
            "Narrow the space, or choose another search.strategy."
        )
    return in_order(state.space)
