"""The numbers that a report derives from a device's results."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernelpipe.ops import OPS, problem_from
from kernelpipe.report import text
from kernelpipe.report.results import DeviceResults
from kernelpipe.results.tables import Row, peak_factor_of


class Ratio(NamedTuple):
    """A peer's time over ours, on the problems that both solved."""

    problems: int
    total: float
    geomean: float
    losses: int


class Effect(NamedTuple):
    """How much one parameter of a solver matters."""

    solver: str
    parameter: str
    variants: int
    explained: float  # the share of the variance in log speed between the solver's variants
    speeds: dict[str, float]  # of each value, as a share of the best value's


def geomean(values: Iterable[float]) -> float:
    return math.exp(fmean(math.log(value) for value in values))


def total(device: DeviceResults, runs: Mapping[str, Row], problems: Iterable[str]) -> float:
    """Return the weighted sum of the times of these problems."""
    return sum(device.ops[problem]["weight"] * runs[problem]["seconds"] for problem in problems)


def solved(device: DeviceResults, op: str) -> list[str]:
    return [problem for problem in device.problems.get(op, []) if problem in device.best]


def work(op: Row) -> tuple[float, str]:
    """Return a problem's amount of work and its unit."""
    by_bytes = op["op"] in OPS and OPS[op["op"]].memory_bound
    return (op["bytes"] or 0, "B") if by_bytes else (op["flops"] or 0, "FLOP")


def ratio(
    device: DeviceResults, op: str, peer: Mapping[str, Row], ours: Mapping[str, Row] | None = None
) -> Ratio | None:
    """`ours` is each problem's best run, unless it is given."""
    ours = device.best if ours is None else ours
    shared = [problem for problem in device.problems.get(op, []) if problem in peer and problem in ours]
    if not (spent := total(device, ours, shared)):
        return None
    each = [peer[problem]["seconds"] / ours[problem]["seconds"] for problem in shared]
    return Ratio(len(shared), total(device, peer, shared) / spent, geomean(each), sum(r < 1 for r in each))


def ratios(device: DeviceResults, op: str) -> dict[str, Ratio]:
    """Return each baseline's time over that of the library's picks."""
    found = {name: ratio(device, op, peer, device.served) for name, peer in device.baselines.items()}
    return {name: each for name, each in found.items() if each}


def ratio_interval(peer: Row, ours: Row) -> tuple[float, float] | None:
    """Return the ratios that the two medians' confidence intervals allow."""
    if not all(run[end] for run in (peer, ours) for end in ("low", "high")):
        return None
    return peer["low"] / ours["high"], peer["high"] / ours["low"]


def saving(device: DeviceResults, run: Row) -> float:
    """Return how many times fewer multiplications the run's algorithm makes than the op counts."""
    return device.variants[run["variant"]]["saving"] or 1


def peak_factor(device: DeviceResults, run: Row) -> float:
    """Return how many times the float32 FMA rate the run could reach. It is above 1 on tensor cores."""
    return peak_factor_of(device.variants[run["variant"]])


def conditions(device: DeviceResults) -> list[str]:
    """Return what a reader must know beside any speed: the cores, types, layouts, batches and TF32."""
    info = json.loads(device.row["info"] or "{}")
    specs = [json.loads(row["spec"] or "{}") for row in device.ops.values()]
    known = [problem_from(spec) for spec in specs if _is_built_in(spec.get("op"))]
    units = info.get("compute_units")
    found = [text.count(units, "core" if device.row["kind"] == "cpu" else "compute unit")] if units else []
    found.append(text.listed({spec.get("dtype", "float32") for spec in specs}))
    if layouts := {each.fields()["layout"].upper() for each in known if "layout" in each.form_fields}:
        found.append(text.listed(layouts))
    if batches := sorted({each.fields()[each.batch_field] for each in known if each.batch_field}):
        found.append(f"batch {f'{batches[0]} to {batches[-1]}' if batches[3:] else text.listed(batches)}")
    single = [each.fields()["tf32"] for each in known if "tf32" in each.fields() and each.dtype == "float32"]
    if single and device.row["kind"] == "gpu":
        some = f"on in {text.count(sum(single), 'problem')}" if any(single) else "off"
        found.append(f"TF32 {'on' if all(single) else some}")
    return found + [f"{device.cache} cache"] * bool(device.cache)


def _is_built_in(op: str | None) -> bool:
    return op in OPS and OPS[op].__module__.startswith("kernelpipe.")


def ceilings(device: DeviceResults) -> tuple[float, float] | None:
    """Return the device's FLOPs and bytes a second, if both were measured."""
    for row in device.tables["ceilings"]:
        if row["flops_per_second"] and row["bytes_per_second"]:
            return row["flops_per_second"], row["bytes_per_second"]
    return None


def roofline_share(device: DeviceResults, run: Row) -> float | None:
    """Return the least time that the ceilings allow, over the run's."""
    op, roof = device.ops[run["problem"]], ceilings(device)
    if not roof or not op["bytes"]:
        return None
    computing = op["flops"] / saving(device, run) / roof[0] / peak_factor(device, run)
    # The FMA rate is measured in float32 only. Narrower types may pass it, but not the bandwidth.
    if computing > (moving := op["bytes"] / roof[1]) and not _uses_float32_units(op):
        return None
    return max(computing, moving) / run["seconds"]


def above_ceiling(device: DeviceResults) -> float:
    """Return the highest float32 rate as a share of its measured ceiling, or 0 if there is none."""
    if not (roof := ceilings(device)):
        return 0
    rates = (
        (op["flops"] or 0) / saving(device, run) / peak_factor(device, run) / run["seconds"]
        for problem, run in device.best.items()
        if _uses_float32_units(op := device.ops[problem])
    )
    return max(rates, default=0) / roof[0]


def _uses_float32_units(op: Row) -> bool:
    # Results may be read without the solver that defines their op.
    if op["op"] not in OPS:
        return (op.get("dtype") or "float32") == "float32"
    return problem_from(json.loads(op["spec"])).uses_float32_units


def convergence(device: DeviceResults, op: str) -> list[tuple[int, float]]:
    """Return, for the variants tried so far, their number and their speed as a share of the final best."""
    place: dict[tuple[int, str], itertools.count[int]] = defaultdict(itertools.count)
    order = {
        variant: (row["round"], next(place[row["round"], row["solver"]]))
        for variant, row in device.variants.items()
        if row["op"] == op and not row["baseline"] and row["round"] is not None
    }
    # Only finalists run on the problems that the search left out, and those say nothing of its course.
    searched = [p for p in solved(device, op) if any(not run["final"] for run in device.ours[p].values())]
    problems = searched or [problem for problem in solved(device, op) if device.ours[problem]]
    runs = device.frame[device.frame["problem"].isin(problems)]
    seconds = runs.pivot(index="variant", columns="problem", values="seconds")
    so_far = seconds.reindex(sorted(order, key=order.__getitem__)).cummin().ffill()
    speeds = np.exp(np.log(seconds.min() / so_far).mean(axis="columns", skipna=False))
    return [(tried, speed) for tried, speed in enumerate(speeds, 1) if not math.isnan(speed)]


def effects(device: DeviceResults) -> list[Effect]:
    """Return each varied parameter's effect, the strongest first within a solver."""
    found = []
    for solver, runs in device.frame[~device.frame["specialised"]].groupby("solver", sort=False):
        groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for variant, speed in _log_speeds(runs).items():
            for parameter, value in json.loads(device.variants[variant]["params"] or "{}").items():
                groups[parameter][str(value)].append(speed)
        varied = [_effect(solver, parameter, by_value) for parameter, by_value in groups.items()]
        found += sorted(filter(None, varied), key=lambda effect: -effect.explained)
    return found


def _log_speeds(runs: pd.DataFrame) -> pd.Series:
    """Return each variant's mean log speed against the others, on the problems that most of them ran."""
    logs = np.log(runs["seconds"])
    by_problem = logs.groupby(runs["problem"])
    entrants, speeds = by_problem.transform("size"), by_problem.transform("mean") - logs
    return speeds[entrants > entrants.max() / 2].groupby(runs["variant"], sort=False).mean()


def _effect(solver: str, parameter: str, groups: dict[str, list[float]]) -> Effect | None:
    speeds = [speed for group in groups.values() for speed in group]
    mean, means = fmean(speeds), {value: fmean(group) for value, group in groups.items()}
    overall = sum((speed - mean) ** 2 for speed in speeds)
    if not overall or not 1 < len(groups) < len(speeds):
        return None
    within = sum((speed - means[value]) ** 2 for value, group in groups.items() for speed in group)
    # Adjusted R², or a parameter with many values would explain much by chance.
    explained = 1 - (within / (len(speeds) - len(groups))) / (overall / (len(speeds) - 1))
    ranked = sorted(means.items(), key=lambda item: -item[1])
    return Effect(
        solver, parameter, len(speeds), max(explained, 0), {v: math.exp(m - ranked[0][1]) for v, m in ranked}
    )


def set_runs(device: DeviceResults, op: str, variants: list[str]) -> dict[str, Row]:
    """Return the fastest run among these variants, for each problem that one of them solves."""
    runs = {p: [device.ours[p][v] for v in variants if v in device.ours[p]] for p in solved(device, op)}
    return {problem: min(found, key=lambda run: run["seconds"]) for problem, found in runs.items() if found}


def transfer(source: DeviceResults, target: DeviceResults, op: str) -> tuple[int, int, float | None]:
    """Judge the source's set on the target, against the target's own.

    Return how many of its variants ran there, how many problems they solve, and their speed on those as a
    share of the own set's, in a weighted geometric mean.
    """
    foreign = set_runs(target, op, chosen := [row["variant"] for row in source.selected(op)])
    own = set_runs(target, op, [row["variant"] for row in target.selected(op)])
    ran = sum(any(variant in target.runs[p] for p in target.problems[op]) for variant in chosen)
    weights = {problem: target.ops[problem]["weight"] for problem in foreign if problem in own}
    if not sum(weights.values()):
        return ran, 0, None
    logs = [math.log(own[problem]["seconds"] / foreign[problem]["seconds"]) for problem in weights]
    return ran, len(weights), math.exp(fmean(logs, list(weights.values())))


def causes(device: DeviceResults) -> dict[tuple[str, str], list[Row]]:
    """Return the runs that did not pass, by verdict and cause, the commonest first."""
    groups = defaultdict(list)
    for runs in device.runs.values():
        for run in runs.values():
            if run["status"] != "ok":
                kind = "skipped" if run["status"] == "skipped" else "failed"
                groups[kind, run["status"].replace("_", " ")].append(run)
            elif run["verdict"] == "fail":
                groups["failed", "wrong result"].append(run)
            elif run["verdict"] != "pass":
                groups["unverified", run["reason"] or "no reason given"].append(run)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))
