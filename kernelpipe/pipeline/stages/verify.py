"""Judge each run's evidence. This launches nothing."""

import itertools
from collections import Counter, defaultdict

from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.settings_types import VerifySettings
from kernelpipe.results.tables import SCHEMAS, peak_factor_of, write_table
from kernelpipe.tuning.verdicts import flag, judge_digest, judge_problem

COUNTED = "If it skips no work, correct the op's flops or the solver's saving."


def main(job: Job) -> None:
    settings = job.settings(VerifySettings)
    variants = {row["variant"]: row for row in job.table("variants")}
    ceiling = job.table("ceilings")[0]["flops_per_second"]
    cpu_cores = job.device.compute_units if job.device.kind == "cpu" else 0
    evidence = job.table("runs", [name for name in SCHEMAS["runs"].names if name not in ("samples", "keys")])
    digests = defaultdict(list)
    for row in job.table("digests") if settings.digests else ():
        digests[row["problem"], row["variant"]].append(row)
    rows = []
    for name, group in itertools.groupby(evidence, key=lambda run: run["problem"]):
        runs, problem = list(group), job.problems[name]
        for run, (verdict, reason) in zip(runs, judge_problem(runs, settings.tolerance), strict=True):
            for digest in digests[name, run["variant"]]:
                verdict, reason = judge_digest(verdict, reason, digest, settings.tolerance)
            variant = variants[run["variant"]]
            flops = problem.flops / variant["saving"] if problem.uses_float32_units else 0
            warning = flag(run["seconds"], flops, ceiling * peak_factor_of(variant), cpu_cores)
            if warning and verdict == "pass" and not variant["baseline"]:
                verdict, reason = "unverified", f"its time cannot be true: {warning}. {COUNTED}"
            row = {"problem": name, "variant": run["variant"], "verdict": verdict, "reason": reason}
            rows.append(row | {"flag": warning})
            if verdict != "pass":
                job.log(f"{run['variant']} on {name}: {verdict}: {reason}")
    counts = Counter(row["verdict"] for row in rows)
    job.say(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("pass", "fail", "unverified")))
    write_table(job.folder / "verdicts.parquet", rows, tolerance=settings.tolerance)
