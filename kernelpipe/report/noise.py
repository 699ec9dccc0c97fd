"""How much two runs differ where nothing changed. Changes are logarithms of ratios of times."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from kernelpipe.report.results import DeviceResults

SIGMAS = 5  # timing noise has heavy tails, and one false alarm among hundreds of problems fails a job
FEWEST_PAIRS = 8  # fewer say too little about the noise
MOST_PAIRS = 1000
STORED = 1e-4  # times this close come from the store, and are no repeats
# The first quartile of the distance between two normal values, in standard deviations.
QUARTILE_DISTANCE = math.sqrt(2) * NormalDist().inv_cdf(5 / 8)


class Repeat(NamedTuple):
    problem: str
    change: float
    rebuilt: bool = False  # from another source, so the change may be real


class Noise:
    """Samples within a run share the machine's state, so it is judged from pairs that both runs timed."""

    def __init__(self, old: DeviceResults, new: DeviceResults) -> None:
        self._on_cpu = new.row["kind"] == "cpu"
        before, after = (device.about["variants"] for device in (old, new))
        recorded = all(about.get("baselines") for about in (before, after))
        self.changed_baselines = [
            name
            for name in new.baselines.keys() & old.baselines.keys()
            if recorded and before["baselines"].get(name) != after["baselines"].get(name)
        ]
        # A baseline that became faster by itself must not make our times look slower.
        self.can_pair = recorded and len({d.about["runs"].get("baseline_code") for d in (old, new)}) == 1
        keys = [{row["variant"]: row["key"] for row in device.tables["builds"]} for device in (old, new)]
        self._ours: list[Repeat] = []
        self._theirs: list[Repeat] = []
        for problem, runs in new.usable.items():
            for variant, run in runs.items():
                earlier, row = old.usable.get(problem, {}).get(variant), new.variants[variant]
                if not earlier or run["final"] != earlier["final"] or not (run["final"] or new.imported):
                    continue
                change = math.log(run["seconds"] / earlier["seconds"])
                if not row["baseline"]:
                    self._ours.append(Repeat(problem, change, keys[0].get(variant) != keys[1].get(variant)))
                elif row["solver"] not in self.changed_baselines:
                    self._theirs.append(Repeat(problem, change))

    def paces(self) -> dict[str, float]:
        """Return the machine's change while each problem was timed, as its baselines show it."""
        changes = defaultdict(list)
        for repeat in self._theirs:
            changes[repeat.problem].append(repeat.change)
        return {problem: float(np.median(each)) for problem, each in changes.items()}

    def margin(self) -> float | None:
        """Return the change that noise can explain, if there are repeats enough to tell."""
        # A real change can only widen a spread, so the narrowest is nearest the truth. A rebuilt variant's
        # is the last resort, for a device that is likely to be noisy.
        unchanged = [repeat for repeat in self._ours if not repeat.rebuilt]
        groups = unchanged, self._theirs, self._ours if self._on_cpu else []
        return min(filter(None, (_spread(group, {}) for group in groups)), default=None)

    def paired_margin(self) -> float | None:
        """Return the same for times as a share of their baselines'."""
        return _spread(self._ours, self.paces()) if self.can_pair and self._theirs else None


def _spread(repeats: Sequence[Repeat], paces: dict[str, float]) -> float | None:
    changes = np.array([r.change - paces.get(r.problem, 0) for r in repeats if abs(r.change) > STORED])
    if len(changes) < FEWEST_PAIRS:
        return None
    changes = changes[:: -(-len(changes) // MOST_PAIRS)]
    # Rousseeuw and Croux's Qn: real changes to half of the variants, or to all alike, hardly move it.
    distances = np.abs(changes[:, None] - changes)[np.triu_indices(len(changes), 1)]
    return max(SIGMAS * float(np.quantile(distances, 0.25)) / QUARTILE_DISTANCE, STORED)
