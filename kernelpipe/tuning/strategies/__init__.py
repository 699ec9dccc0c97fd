"""Search strategies, one module each. Its `candidates(state)` yields points, the most wanted first.

A candidate may be invalid or already tried: `search.propose` leaves those out.
"""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelpipe.tuning.space import Point, Space


class State(NamedTuple):
    space: Space
    is_open: Callable[[Point], bool]  # valid, and neither tried nor proposed
    tried: Sequence[Point]
    slowdowns: Sequence[float]  # of each tried point against the best; infinite for one that failed
    leaders: Sequence[Point]  # the best first
    rng: random.Random
