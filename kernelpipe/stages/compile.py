"""Build a round's variants into device binaries, which go to the store."""

from kernelpipe.measure.builds import ensure_builds
from kernelpipe.stages.job import Job
from kernelpipe.tables import write_table


def main(job: Job) -> None:
    variants = [job.variant(row) for row in job.table("variants") if not row["baseline"]]
    builds = ensure_builds(
        *(variants, job.device, job.store, job.settings["timeout_s"], job.threads),
        progress=lambda done, total: job.progress(done, total, "variants built"),
    )
    rows = [{"variant": variant.id, **build} for variant, build in zip(variants, builds, strict=True)]
    aside = {
        f"{variant.solver.name} steps aside: {build['log']}"
        for variant, build in zip(variants, builds, strict=True)
        if build["status"] == "unavailable"
    }
    for line in sorted(aside):
        job.say(line)
    failed = [row for row in rows if row["status"] not in ("ok", "unavailable")]
    for row in failed:
        job.log(f"{row['variant']}: {row['status']}\n{row['log']}")
    built = sum(row["status"] == "ok" for row in rows)
    (job.say if failed else job.log)(f"{built} variants built, {len(failed)} failed")
    write_table(job.folder / "builds.parquet", rows)
