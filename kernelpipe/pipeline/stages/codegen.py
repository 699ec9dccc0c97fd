"""Propose a round's variants and write their sources. The last round names the finalists instead."""

import json
from dataclasses import replace
from pathlib import Path

from kernelpipe.baselines import load_baseline
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.proposals import proposals
from kernelpipe.pipeline.settings_types import CodegenSettings
from kernelpipe.pipeline.standings import Standings
from kernelpipe.results.ownership import SharedFolder
from kernelpipe.results.tables import VariantRow, write_table
from kernelpipe.solver import Variant
from kernelpipe.solver.source import generate

SPECIALISED_GAIN = 1.15  # a variant further behind than this does not win by constant sizes
MOST_SPECIALISED = 96  # builds, unless the config asks for them
SPECIALISED_EACH, FEW_SPECIALISED = 3, 24  # for a problem, while the builds are so few


def main(job: Job) -> None:
    settings, rows = job.settings(CodegenSettings), job.earlier_variants()
    standings, skipped = Standings(job, rows), dict[str, str]()
    if job.is_final:
        finalists = standings.finalists()
        for row in rows:
            row["finalist"] = row["variant"] in finalists
        rows += _specialised(job, standings)
        baselines, skipped = _baselines(job)
        rows += baselines
    else:
        for entry in settings.solvers:
            rows += [_row(job, variant) for variant in proposals(job, entry, standings)]
    _write_sources(job, rows)
    job.log(f"{len(rows)} variants, {sum(row['round'] == job.round for row in rows)} of them new")
    versions = {row["solver"]: settings.baselines[row["solver"]].version for row in rows if row["baseline"]}
    write_table(job.folder / "variants.parquet", rows, skipped=skipped, baselines=versions)


def _write_sources(job: Job, rows: list[VariantRow]) -> None:
    folder = job.folder / "sources"
    files = {Path(row["source"]).name: generate(job.variant(row)).encode() for row in rows if row["source"]}
    SharedFolder(folder, lambda: (path.name for path in folder.glob(f"*-{'[0-9a-f]' * 8}.cl"))).replace(files)


def _specialised(job: Job, standings: Standings) -> list[VariantRow]:
    """Return each problem's fastest variant that can take the sizes as constants, and so built.

    Constants can change the order, so a small workload gets its next fastest too.
    """
    wanted = job.settings(CodegenSettings).search.specialize
    if not (job.device.kind == "gpu" if wanted is None else wanted):
        return []
    ranks: list[list[VariantRow]] = [[] for _ in range(SPECIALISED_EACH)]
    for problem in standings.by_weighted_time():
        near = (job.variant(standings.rows[name]) for name in standings.near_best(problem, SPECIALISED_GAIN))
        able = (variant for variant in near if variant.solver.constants(variant.params, problem))
        for rank, variant in zip(ranks, able, strict=False):
            rank.append(_row(job, replace(variant, specialised_for=problem)))
    first, rest = ranks[0], [row for rank in ranks[1:] for row in rank]
    spare = max(0, FEW_SPECIALISED - len(first)) * (job.device.kind == "gpu")
    return (first if wanted else first[:MOST_SPECIALISED]) + rest[:spare]


def _baselines(job: Job) -> tuple[list[VariantRow], dict[str, str]]:
    rows, skipped, ops = [], {}, {problem.op for problem in job.problems.values()}
    for name, state in job.settings(CodegenSettings).baselines.items():
        baseline = load_baseline(name)
        if state.missing or not baseline.suits(job.device):
            if state.named or baseline.suits(job.device):
                skipped[name] = state.missing or f"it does not run on {job.device.name}"
                job.say(f"skipping the baseline {name}: {skipped[name]}")
            continue
        rows += [
            VariantRow(
                variant=f"{name}-{op}",
                solver=name,
                op=op,
                params="{}",
                options=[],
                only=None,
                round=job.round,
                finalist=False,
                baseline=True,
                error_factor=baseline.error_factor,
                saving=baseline.saving,
                peak_factor=1.0,
                source=None,
            )
            for op in sorted(ops.intersection(baseline.ops))
        ]
    return rows, skipped


def _row(job: Job, variant: Variant) -> VariantRow:
    solver = variant.solver
    return {
        "variant": variant.id,
        "solver": solver.name,
        "op": solver.op,
        "params": json.dumps(variant.params),
        "options": list(variant.extra_options),
        "only": variant.specialised_for.id if variant.specialised_for else None,
        "round": job.round,
        "finalist": False,
        "baseline": False,
        "error_factor": solver.error_factor(variant.params),
        "saving": solver.saving(variant.params),
        "peak_factor": solver.peak_factor(variant.params),
        "source": f"sources/{variant.id}.cl",
    }
