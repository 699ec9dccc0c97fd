"""Propose a round's variants and write their sources. The last round names the finalists instead."""

import json
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelpipe.baselines import load_baseline
from kernelpipe.errors import InputError
from kernelpipe.ops import Problem
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.settings_types import ChosenSolver, CodegenSettings
from kernelpipe.pipeline.standings import Standings
from kernelpipe.results.ownership import SharedFolder
from kernelpipe.results.tables import VariantRow, write_table
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import blame
from kernelpipe.solver.source import generate
from kernelpipe.tuning.budget import affordable, share_of
from kernelpipe.tuning.search import propose
from kernelpipe.tuning.space import Point, count_valid
from kernelpipe.tuning.strategies.neighbours import PARENTS

# A solver whose variants fit none of the workload is given up after this many.
USELESS_VARIANTS = 200
MOST_VARIANTS = 100_000  # of one solver


def main(job: Job) -> None:
    settings, rows = job.settings(CodegenSettings), job.earlier_variants()
    standings, skipped = Standings(job, rows), dict[str, str]()
    if job.is_final:
        finalists = standings.finalists(settings.search.finalists)
        for row in rows:
            row["finalist"] = row["variant"] in finalists
        rows += _specialised(job, standings) if settings.search.specialize else []
        baselines, skipped = _baselines(job)
        rows += baselines
    else:
        for entry in settings.solvers:
            rows += [_row(job, variant) for variant in _proposals(job, entry, standings)]
    _write_sources(job, rows)
    job.log(f"{len(rows)} variants, {sum(row['round'] == job.round for row in rows)} of them new")
    versions = {row["solver"]: settings.baselines[row["solver"]].version for row in rows if row["baseline"]}
    write_table(job.folder / "variants.parquet", rows, skipped=skipped, baselines=versions)


def _write_sources(job: Job, rows: list[VariantRow]) -> None:
    folder = job.folder / "sources"
    files = {Path(row["source"]).name: generate(job.variant(row)).encode() for row in rows if row["source"]}
    SharedFolder(folder, lambda: (path.name for path in folder.glob(f"*-{'[0-9a-f]' * 8}.cl"))).replace(files)


def _proposals(job: Job, entry: ChosenSolver, standings: Standings) -> list[Variant]:
    solver, search = job.solvers[entry.name], job.settings(CodegenSettings).search
    problems = [problem for problem in job.problems.values() if problem.op == solver.op]
    if not problems or not (entry.named or job.device.kind in solver.kinds):
        return []
    names = [name for name, row in standings.rows.items() if row["solver"] == solver.name]
    tried = [json.loads(standings.rows[name]["params"]) for name in names]
    leaders = [json.loads(row["params"]) for row in standings.leaders(solver.op, PARENTS, solver.name)]
    # Points that come in order can be useless for a long stretch, and a count must see them all.
    gives_up = search.strategy != "exhaustive" and not search.fraction
    patience = USELESS_VARIANTS + (search.budget or USELESS_VARIANTS) if gives_up else math.inf
    useless = 0

    def variant(point: Point) -> Variant:
        return Variant(solver, point, tuple(entry.options))

    def is_valid(point: Point) -> bool:
        nonlocal useless
        if useless > patience or not solver.allows(point, job.device):
            return False
        useful = _applies_to_any(variant(point), problems)
        useless = 0 if useful else useless + 1
        return useful

    rng = random.Random(f"{search.seed} {solver.name} {job.round}")
    space = {name: list(entry.space.get(name, values)) for name, values in solver.space.items()}
    try:
        count = _count(
            job, standings, names, math.prod(map(len, space.values())), lambda: count_valid(space, is_valid)
        )
        strategy, slowdowns = search.strategy, standings.slowdowns(names)
        points = propose(space, is_valid, solver.guesses, tried, leaders, count, rng, strategy, slowdowns)
    except InputError as error:
        raise InputError(f"{solver.name}: {error}") from None
    except Exception as error:
        raise InputError(blame(error, solver.folder)) from None
    if len(tried) + len(points) > MOST_VARIANTS:
        raise InputError(
            f"{solver.name}: the search passes the limit of {MOST_VARIANTS:,} variants. Set search.budget."
        )
    if not points and not tried:
        (job.say if entry.named else job.log)(f"no variant of {solver.name} suits this device and workload")
    return [variant(point) for point in points]


def _count(job: Job, standings: Standings, tried: list[str], points: int, valid: Callable[[], int]) -> int:
    """Return how many variants this round may add to a solver's: the least that any limit allows."""
    search = job.settings(CodegenSettings).search
    totals = [search.budget, search.fraction and share_of(valid(), search.fraction)]
    # Where all points will be tried, a later round has nothing to learn, and would only start workers again.
    counts = [
        (total if total >= points else math.ceil(total * job.round / search.rounds)) - len(tried)
        for total in totals
        if total
    ]
    if search.seconds:
        costs = [standings.costs[name] for name in tried]
        counts.append(affordable(search.seconds, costs, job.round, search.rounds))
    return min([*counts, MOST_VARIANTS + 1 - len(tried)])


def _applies_to_any(variant: Variant, problems: Sequence[Problem]) -> bool:
    try:
        return any(variant.applies(problem) for problem in problems)
    except Exception:
        return True  # `run` makes a row of the exception


def _specialised(job: Job, standings: Standings) -> list[VariantRow]:
    """Return each problem's leader again, with that problem's sizes as constants."""
    rows = []
    for name, leader in standings.winners().items():
        variant, problem = job.variant(leader), job.problems[name]
        if variant.solver.constants(variant.params, problem):
            rows.append(_row(job, Variant(variant.solver, variant.params, variant.extra_options, problem)))
    return rows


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
