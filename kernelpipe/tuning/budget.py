"""How many variants of a solver a round may add."""

import math
from collections.abc import Sequence

PILOT = 4  # variants that the first round tries, to learn what one costs
LEAST_COST_S = 1e-3


def share_of(valid: int, fraction: float) -> int:
    """Return how many points a fraction keeps. From 1 up it is a divisor, as CLBlast's `-fraction` is."""
    kept = valid / fraction if fraction >= 1 else valid * fraction
    return max(1, math.floor(round(kept, 6)))


def affordable(seconds: float, costs: Sequence[float], number: int, rounds: int) -> int:
    """Return how many more variants round `number` can pay for, from what each one so far has cost."""
    if number == 1 or not costs:
        return PILOT
    left = seconds * (number - 1) / (rounds - 1) - math.fsum(costs)
    return max(0, math.floor(left / max(math.fsum(costs) / len(costs), LEAST_COST_S)))
