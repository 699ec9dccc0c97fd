"""How many variants of a solver a round may add, and how many go on to the final."""

import math
from collections.abc import Sequence

PILOT = 4  # variants that the first round tries, to learn what one costs
LEAST_COST_S = 1e-3

# The rest holds where the config sets no limit. Variants and problems count for each kind.
NAMED_BUDGET = 24  # for a solver that the config names, whatever its standing
# What one of `all` gets after its guesses if it leads somewhere. A CPU builds and launches on the same cores.
FURTHER = {"gpu": 16, "cpu": 4, "other": 4}
LEADING = 1.05  # within this factor of a problem's best, a solver counts as leading there
BEHIND = 1.5  # past this factor, a search from the guesses does not catch up
CONTESTED = 32  # the most problems that a solver's further variants run on
FINALISTS = {"gpu": 8, "cpu": 4, "other": 4}  # of each op, at least
LEVEL = {"gpu": 1.01, "cpu": 1.05, "other": 1.05}  # the search cannot tell times within this factor apart
NAMED_FINALISTS = 16  # of an op with a named solver


def earned(gap: float | None, device_kind: str) -> int:
    """Return how many variants follow a solver's guesses. `gap` is its least time over a problem's best.

    A solver without a time has no gap, and may only have had guesses that do not suit the device.
    """
    if gap is not None and gap > BEHIND:
        return 0
    return FURTHER[device_kind] // (1 if gap is not None and gap <= LEADING else 2)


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
