"""Whether each problem's best time changed between two results folders. docs/compare.md gives the rule."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.report import cells, text
from kernelpipe.report.document import Block, Cell, Heading, Rows, Table, Text
from kernelpipe.report.noise import STORED, Noise
from kernelpipe.report.results import DeviceResults, Results

REGRESSIONS = ("newly fails", "slower")
VERDICTS = (*REGRESSIONS, "lost", "ambiguous", "faster", "fixed", "added", "still fails", "same")

WIDEST_MARGIN = math.log(1.9)  # no noise excuses a clean doubling
SHARED_MARGIN = math.log(1.5)  # the most that is asked of a change to the whole workload
STEADY = 0.05  # a quiet device's samples lie this close, from the fastest to the third quartile


@dataclass
class Change:
    problem: str
    name: str
    verdict: str
    old: float | None = None
    new: float | None = None
    paired: float | None = None  # new over old, each as a share of its baselines' time, if that was used


@dataclass
class Comparison:
    """The changes on one device."""

    device: str
    changes: list[Change]
    margin: float | None = None  # the least change that counts, as a share
    warnings: list[str] = field(default_factory=list)

    @property
    def regressed(self) -> bool:
        return any(change.verdict in REGRESSIONS for change in self.changes)


def compare(old: Results, new: Results, min_effect: float) -> list[Comparison]:
    before, after = ({device.slug: device for device in results.devices} for results in (old, new))
    if len(before) == len(after) == 1:
        return [_compare_device(old.devices[0], new.devices[0], min_effect)]
    if not before.keys() & after.keys():
        raise InputError(
            f"{old.folder} has {', '.join(before)} and {new.folder} has {', '.join(after)}, so no device is "
            "in both. To see different devices side by side, use `kernelpipe merge`."
        )
    comparisons = []
    for slug, device in (before | after).items():
        if slug in before and slug in after:
            comparisons.append(_compare_device(before[slug], device, min_effect))
        else:
            pair = (device, None) if slug in before else (None, device)
            changes = [_presence(problem, *pair) for problem in device.ops]
            only = old.folder if slug in before else new.folder
            comparisons.append(Comparison(slug, changes, warnings=[f"Only {only} has this device."]))
    return comparisons


def _compare_device(old: DeviceResults, new: DeviceResults, min_effect: float) -> Comparison:
    shared = [problem for problem in new.best if problem in old.best]
    seconds = np.array([[device.best[problem]["seconds"] for problem in shared] for device in (old, new)])
    spans = np.array([_spans(device, shared) for device in (old, new)])
    least, repeats = math.log1p(min_effect), Noise(old, new)
    paces, noise, paired = repeats.paces(), repeats.margin(), repeats.paired_margin()
    drift = machine = float(np.median(list(paces.values()))) if paces else 0.0
    change, pace = np.log(seconds[1] / seconds[0]), np.zeros(len(shared))
    if noise and paired and max(paired, least) < noise:
        pace, drift, noise = np.array([paces.get(problem, drift) for problem in shared]), 0.0, paired
        pace[abs(change) <= STORED] = 0
    if noise is None:
        steady = (np.diff(spans) < STEADY).all()
        noise = WIDEST_MARGIN if new.row["kind"] == "cpu" and not steady else 0
    margin = max(least, min(noise, WIDEST_MARGIN))
    slower = _stands_out(change - pace, spans[1, :, 0] - spans[0, :, 1] - pace, drift, least, margin)
    faster = _stands_out(pace - change, spans[0, :, 0] - spans[1, :, 1] + pace, -drift, least, margin)
    cases = [slower & (change > least), faster & (change < -least), (abs(change) > least) | slower | faster]
    verdicts = np.select(cases, ["slower", "faster", "ambiguous"], "same").tolist()
    shares = np.exp(change - pace).tolist() if pace.any() else [None] * len(shared)
    changes = [
        Change(problem, new.ops[problem]["name"], verdict, pair[0], pair[1], share)
        for problem, verdict, pair, share in zip(shared, verdicts, seconds.T.tolist(), shares, strict=True)
    ]
    changes += [_presence(p, old, new) for p in old.ops | new.ops if p not in old.best or p not in new.best]
    warnings = _differences(old, new)
    if abs(machine) > least:
        ratio = text.times(math.exp(machine))
        warnings.append(f"The baselines take {ratio} their old time, so the machine itself changed.")
    warnings += [f"The baseline {name} has another version." for name in sorted(repeats.changed_baselines)]
    if noise >= WIDEST_MARGIN:
        warnings.append("The device was noisy, so even a large change may be ambiguous. Time on an idle one.")
    if not shared:
        warnings.append("No problem has a time in both, so no times were compared.")
    return Comparison(new.slug, changes, math.expm1(margin) if shared else None, warnings)


def _spans(device: DeviceResults, problems: list[str]) -> np.ndarray:
    """Return the logarithms of each best run's fastest sample and of its third quartile."""
    runs = [device.best[problem] for problem in problems]
    spans = [
        np.quantile([sample for sample in samples if sample > 0] or [run["seconds"]], [0, 0.75])
        for run, samples in zip(runs, device.samples(runs), strict=True)
    ]
    return np.log(spans).reshape(-1, 2)


def _stands_out(change: np.ndarray, gap: np.ndarray, drift: float, least: float, margin: float) -> np.ndarray:
    """Return which problems are slower in one run beyond doubt. All are logarithms of ratios.

    `gap` lies between that run's fastest sample and the other's third quartile. Interference only adds time,
    so a kernel that is really slower is slower even at its best.
    """
    change, gap = change - max(drift, 0), gap - max(drift, 0)
    # Noise that hides one problem's change averages out over many that share it.
    shared = max(least, min(margin, SHARED_MARGIN))
    together = gap.sum() > max(margin, least * len(gap)) and change.mean() > shared
    return (gap > margin) | (together & (change > shared) & (gap > 0))


def _presence(problem: str, old: DeviceResults | None, new: DeviceResults | None) -> Change:
    """Return the change of a problem that lacks a time on one side or both."""
    listed = [device.ops.get(problem) if device else None for device in (old, new)]
    before, after = (device.best.get(problem, {}).get("seconds") if device else None for device in (old, new))
    if not listed[1]:
        verdict = "lost"
    elif not after:
        verdict = "still fails" if listed[0] and not before else "newly fails"
    else:
        verdict = "fixed" if listed[0] else "added"
    return Change(problem, next(filter(None, listed))["name"], verdict, before, after)


def _differences(old: DeviceResults, new: DeviceResults) -> list[str]:
    def facts(device: DeviceResults) -> dict[str, object]:
        protocol = {
            f"{section}.{key}": value
            for section in ("timing", "verify")
            for key, value in device.config.get(section, {}).items()
            if key != "cache" and not key.endswith("timeout_s")
        }
        return protocol | {
            "The device": device.row["name"],
            "The platform": device.row["platform"],
            "The driver": device.row["driver"],
            "The cache": device.cache or "not recorded",
            "The origin": "another tool" if device.imported else "kernelpipe",
        }

    before, after = facts(old), facts(new)
    warnings = [
        f"{k} differs: {before[k]}, now {after[k]}." for k in before if k in after and before[k] != after[k]
    ]
    broken = Counter(
        variant
        for problem, runs in new.runs.items()
        for variant, run in runs.items()
        if run["verdict"] == "fail" and variant in old.usable.get(problem, {})
    )
    warnings += [f"{variant} newly fails on {text.count(n, 'problem')}." for variant, n in broken.items()]
    return warnings + [
        f"{v} newly fails qualification." for v in new.rejected if v in old.variants and v not in old.rejected
    ]


def describe(comparison: Comparison) -> list[Block]:
    def order(change: Change) -> tuple[int, float]:
        return VERDICTS.index(change.verdict), -(change.new or 1) / (change.old or 1)

    changes = sorted(comparison.changes, key=order)
    rows: Rows = [
        [
            Cell(change.verdict, tone="bad" if change.verdict in REGRESSIONS else ""),
            Cell(f"{change.new / change.old - 1:+.1%}", change.new / change.old)
            if change.old and change.new
            else None,
            Cell(f"{change.paired - 1:+.1%}", change.paired) if change.paired else None,
            cells.duration(change.old),
            cells.duration(change.new),
            Cell(
                change.problem,
                note=text.one_line(change.name or "", 80) if change.name != change.problem else "",
            ),
        ]
        for change in changes
    ]
    counts = ", ".join(f"{n:,} {verdict}" for verdict, n in Counter(c.verdict for c in changes).items())
    margin = (
        f" One problem's change counts above {comparison.margin:.0%}."
        if comparison.margin is not None
        else ""
    )
    return [
        Heading(comparison.device),
        *(Text(f"Warning: {warning}") for warning in comparison.warnings),
        Table(["Verdict", "Change", "Beside baseline", "Old", "New", "Problem"], rows),
        Text(
            f"{'Regression' if comparison.regressed else 'No regression'}: {counts}.{margin}",
            "bad" if comparison.regressed else "",
        ),
    ]
