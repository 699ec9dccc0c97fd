"""Time and check a round's variants. The last round runs the finalists on every problem, interleaved."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import cast

from kernelpipe.files import digest
from kernelpipe.measure.bench import Candidate
from kernelpipe.measure.lock import shared_out, timing_lock
from kernelpipe.measure.protocols import final, is_right
from kernelpipe.measure.records import Build, Record, evidence_of
from kernelpipe.measure.screening import Screening, best_time
from kernelpipe.ops import Problem
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.settings_types import CodegenSettings, RunSettings
from kernelpipe.pipeline.standings import Standings
from kernelpipe.results.tables import SCHEMAS, Row, read_table, write_table

CONTENDER = 2.0  # a finalist within this factor of a problem's best, or quick to time, is timed again
# Without a number in the config, finalists can be many. Then only the fastest few are, and the close ones.
FASTEST, CLOSE = 8, 1.25


def main(job: Job) -> None:
    variants = {row["variant"]: row for row in job.table("variants")}
    bench = job.bench([row["solver"] for row in variants.values() if row["baseline"]])
    if job.is_final or any(row["round"] == job.round for row in variants.values()):
        bench.start_ahead()
    candidates = load_candidates(job)
    runs: dict[str, dict[str, Record]] = defaultdict(dict)
    for row in job.earlier("runs"):
        runs[row["problem"]][row["variant"]] = cast(Record, row)
    entrants = [
        candidates[name]
        for name, row in variants.items()
        if not row["baseline"] and (row["round"] == job.round or row["finalist"])
    ]
    baselines = [candidate for candidate in candidates.values() if candidate.baseline]
    problems, spared = job.timed, _spared(job)
    with bench:
        screening = Screening(bench)
        bench.restore_builds(list(candidates.values()) if job.is_final else entrants)
        for done, problem in enumerate(_in_order(job, problems)):
            records = runs[problem.id]
            tick = functools.partial(job.progress, done, len(problems), "problems timed")
            tick()
            with timing_lock(job.device):
                due = [
                    each for each in entrants if problem not in spared.get(variants[each.id]["solver"], ())
                ]
                screening.screen_all(due, problem, records, tick)
                if job.is_final:
                    rivals = [
                        (candidates[n], records[n]["seconds"]) for n in _contenders(job, records, variants)
                    ]
                    rivals += [(baseline, 0.0) for baseline in baselines if baseline.applies(problem)]
                    for name, record in final(bench, rivals, problem).items():
                        records[name] = _combine(records.get(name), record)
    listed = dict.fromkeys([*job.problems, *(problem.id for problem in problems)])
    rows = [_row(p, name, runs[p][name]) for p in listed for name in sorted(runs[p])]
    counts = Counter(row["status"] for row in rows)
    job.say(", ".join(f"{count} {status}" for status, count in counts.most_common()) or "nothing to run")
    settings = job.settings(RunSettings)
    about = {"timing": bench.timing.model_dump(), "baseline_code": settings.baselines}
    write_table(job.folder / "runs.parquet", rows, **about)


def _spared(job: Job) -> dict[str, set[Problem]]:
    """Return the problems that each solver's new variants skip. A finalist makes up for them in the final."""
    settings = job.settings(CodegenSettings)
    if job.round == 1 or job.is_final or settings.search.is_limited:
        return {}
    standings, timed = Standings(job, job.earlier_variants()), set(job.timed)
    unnamed = {entry.name for entry in settings.solvers if not entry.named}
    return {
        name: timed - standings.contested(name)
        for name in unnamed & {r["solver"] for r in standings.rows.values()}
    }


def _in_order(job: Job, problems: list[Problem]) -> Iterable[Problem]:
    """Return the problems by size. Identical cards divide a search's, and find the rest in the store."""
    problems = sorted(problems, key=lambda problem: problem.flops)
    devices = read_table(job.results / "devices.parquet", ["name", "platform", "driver"])
    if job.is_final or sum(tuple(row.values()) == job.device.identity for row in devices) < 2:
        return problems
    return shared_out(problems, job.results / f".search-{digest(job.device.identity)[:8]}.lock")


def load_candidates(job: Job) -> dict[str, Candidate]:
    builds = {row["variant"]: cast(Build, row) for row in job.table("builds")}
    return {
        row["variant"]: Candidate(row["variant"], row["error_factor"], baseline=row["solver"])
        if row["baseline"]
        else Candidate.of(job.variant(row), builds[row["variant"]])
        for row in job.table("variants")
    }


def _contenders(job: Job, records: dict[str, Record], variants: dict[str, Row]) -> list[str]:
    """Return the problem's leader, its specialised variant, and the finalists that are worth the time."""
    best = best_time(records)
    limit = CONTENDER * best + job.settings(RunSettings).timing.on(job.device).budget_s / 4
    if not job.settings(CodegenSettings).search.finalists:
        times = sorted(r["seconds"] for n, r in records.items() if is_right(r) and variants[n]["finalist"])
        limit = min([limit, *(max(seconds, CLOSE * best) for seconds in times[FASTEST - 1 :])])
    return [
        name
        for name, record in sorted(records.items())
        if is_right(record)
        and record["seconds"] <= limit
        and (variants[name]["finalist"] or variants[name]["only"] or record["seconds"] == best)
    ]


def _combine(screened: Record | None, retimed: Record) -> Record:
    """Return the final's times with the worse evidence of the two."""
    if not screened:
        return retimed | {"final": True}
    record = retimed | {"final": True, "keys": [*screened["keys"], *retimed["keys"]]}
    if is_right(retimed) and screened["error"] > retimed["error"]:
        record |= evidence_of(screened)
    return record


def _row(problem: str, variant: str, record: Record) -> Row:
    row = {name: record.get(name) for name in SCHEMAS["runs"].names}
    return row | {"problem": problem, "variant": variant, "final": bool(row["final"])}
