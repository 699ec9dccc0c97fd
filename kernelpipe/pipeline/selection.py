"""From a device's tables to the set of variants for each op, and the score of the best set of each size."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from kernelpipe.pipeline.config import Select
from kernelpipe.results.tables import (
    ScoreRow,
    SelectionRow,
    SelectionSummary,
    read_frame,
    read_provenance,
    write_table,
)
from kernelpipe.tuning.best_set import Coverage, best_single, choose
from kernelpipe.tuning.stopping import HOPELESS

SHORTEST = 1e-9  # other tools round a short time to 0, which has no logarithm


@dataclass
class Selection:
    ranked: list[SelectionRow] = field(default_factory=list)
    scores: list[ScoreRow] = field(default_factory=list)
    summaries: dict[str, SelectionSummary] = field(default_factory=dict)  # by op


def write_selection(folder: Path, settings: Select) -> Selection:
    """Select from the tables in a device's folder, and write `selection` and `scores` beside them."""
    variants, times = read_frame(folder / "variants.parquet"), usable_times(folder)
    general = variants[~variants["baseline"].eq(True) & variants["only"].isna()]
    candidates = general
    if not _is_imported(folder):
        checked = read_frame(folder / "qualification.parquet", ["variant", "qualified"])
        general = general[~general["variant"].isin(checked["variant"][~checked["qualified"].eq(True)])]
        candidates = general[general["finalist"].eq(True) & general["variant"].isin(checked["variant"])]
    times = _without_luck(times[times["variant"].isin(general["variant"])])
    seconds = times.pivot(index="problem", columns="variant", values="seconds")
    if not _is_imported(folder):
        # A variant that is hopeless on every problem would only fill the set.
        own = seconds.reindex(columns=candidates["variant"])
        candidates = candidates[own.le(HOPELESS * own.min(axis="columns"), axis="index").any().to_numpy()]
    ops = read_frame(folder.parent / "ops.parquet", ["problem", "op", "weight"])
    factors = general.set_index("variant").reindex(columns=["peak_factor"])["peak_factor"]
    seconds, narrow = seconds.reindex(columns=general["variant"]), factors.index[factors > 1]
    selection = select_sets(ops, seconds, candidates["variant"], settings, set(narrow))
    write_table(folder / "selection.parquet", selection.ranked)
    write_table(folder / "scores.parquet", selection.scores, ops=selection.summaries)
    return selection


def usable_times(folder: Path) -> pd.DataFrame:
    """Return the runs whose times may count: those that passed or, from another tool, those that ran."""
    runs = read_frame(folder / "runs.parquet", ["problem", "variant", "status", "seconds", "final"])
    if not _is_imported(folder):
        verdicts = read_frame(folder / "verdicts.parquet", ["problem", "variant", "verdict"])
        runs = runs.merge(verdicts[verdicts["verdict"] == "pass"], on=["problem", "variant"])
    runs = runs[(runs["status"] == "ok") & runs["seconds"].between(0, np.inf, inclusive="left")]
    return runs.assign(seconds=runs["seconds"].clip(lower=SHORTEST))


def select_sets(
    ops: pd.DataFrame, seconds: pd.DataFrame, candidates: Collection[str], settings: Select, narrow: set[str]
) -> Selection:
    """Choose among the candidates. `seconds` has a row a problem, and a column a variant that may be best.

    The `narrow` ones run float32 on tensor cores, and so serve no other type and no other card.
    """
    selection = Selection()
    for op, problems in ops.groupby("op", sort=False):
        own = seconds.reindex(problems["problem"]).dropna(axis="columns", how="all").fillna(np.inf)
        times, weights = own.to_numpy(float), problems["weight"].to_numpy()
        summary = selection.summaries[op] = _totals(times, list(own.columns), weights)
        eligible = own.columns.isin(candidates)
        coverable = np.isfinite(times[:, eligible]).any(axis=1)
        warnings = []
        if not coverable.all():
            warnings.append(
                f"{(~coverable).sum()} of {len(own)} {op} problems, such as "
                f"{own.index[coverable.argmin()]}, have no verified variant that could be selected. "
                "The scores leave them out."
            )
        if coverable.any():
            times, weights = times[coverable], weights[coverable]
            coverage = Coverage(times[:, eligible], times.min(axis=1), weights, settings.objective)
            ranked, sizes, missed = _select(op, coverage, list(own.columns[eligible]), settings, narrow)
            selection.ranked += ranked
            selection.scores += sizes
            warnings += missed
        summary["warning"] = " ".join(warnings) or None
    return selection


def _is_imported(folder: Path) -> bool:
    return bool(read_provenance(folder / "runs.parquet").get("imported"))


def _without_luck(times: pd.DataFrame) -> pd.DataFrame:
    """Let no time from the search beat its problem's final, in which the search's leader was timed again."""
    floors = times["seconds"].where(times["final"].eq(True)).groupby(times["problem"]).transform("min")
    return times.assign(seconds=np.fmax(times["seconds"], floors))


def _totals(seconds: np.ndarray, variants: list[str], weights: np.ndarray) -> SelectionSummary:
    if not variants:
        return {"best_single": None, "best_single_seconds": None, "best_each_seconds": None}
    single = best_single(seconds, weights)
    alone, each = seconds[:, single], seconds.min(axis=1)
    return {
        "best_single": variants[single],
        "best_single_seconds": _total(alone, weights),
        "best_single_problems": int(np.isfinite(alone).sum()),
        "best_each_seconds": _total(each, weights),
        "best_each_problems": int(np.isfinite(each).sum()),
    }


def _total(times: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ np.where(np.isfinite(times), times, 0))


def _select(
    op: str, coverage: Coverage, names: list[str], settings: Select, narrow: set[str]
) -> tuple[list[SelectionRow], list[ScoreRow], list[str]]:
    """Return an op's rows of `selection` and of `scores`, and what the settings asked for in vain."""
    k, target = settings.k, settings.goal
    selected, sets = choose(coverage, k or 1, target, settings.method, settings.lag)
    if is_cut := bool(target and k and len(selected) > k):
        selected, sets = choose(coverage, k or 1, None, settings.method)
    ordinary = [column for column, name in enumerate(names) if name not in narrow]
    if ordinary and not (k or settings.target) and set(selected) - set(ordinary):
        stand_in = ordinary[best_single(coverage.seconds[:, ordinary], coverage.weights)]
        selected = list(dict.fromkeys([*selected, stand_in]))
    ranked: list[SelectionRow] = [
        {
            "op": op,
            "rank": rank,
            "variant": names[column],
            "score": coverage.score(selected[:rank]) or None,
            "uncovered": coverage.uncovered(selected[:rank]),
        }
        for rank, column in enumerate(selected, 1)
    ]
    sizes: list[ScoreRow] = [
        {
            "op": op,
            "k": len(chosen),
            "score": coverage.score(chosen) or None,
            "seconds": _total(coverage.achieved(chosen), coverage.weights),
            "uncovered": coverage.uncovered(chosen),
            "variants": [names[column] for column in chosen],
        }
        for chosen in sets
    ]
    warnings = []
    if k and len(selected) > k:
        warnings.append(
            f"select.k is {k}, too small to cover every {op} problem: it leaves {sizes[k - 1]['uncovered']}. "
            f"The set has {len(selected)} variants instead. Raise select.k, or add a more general solver."
        )
    score = coverage.score(selected)
    if is_cut and target and round(score, 9) < target:
        warnings.append(
            f"select.k is {k}, so the {op} set scores {score:.4f}, below select.target {target:g}."
        )
    elif target and round(score, 9) < target:
        warnings.append(
            f"No set reaches select.target {target:g} for {op}: all candidates together score "
            f"{score:.4f}. Raise search.finalists, or lower the target."
        )
    return ranked, sizes, warnings
