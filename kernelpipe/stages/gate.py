"""Write the marker of success, but only if every problem has a verified variant on every device."""

from kernelpipe.errors import InputError
from kernelpipe.stages.job import Job
from kernelpipe.tables import read_table

NAMED = 20


def main(job: Job) -> None:
    lacking = []
    for device in job.table("devices"):
        folder = job.results / device["device"]
        ours = {row["variant"] for row in read_table(folder / "variants.parquet") if not row["baseline"]}
        verdicts = read_table(folder / "verdicts.parquet", ["problem", "variant", "verdict"])
        verified = {row["problem"] for row in verdicts if row["verdict"] == "pass" and row["variant"] in ours}
        lacking += [
            f"{row['problem']} on {device['name']}" for row in job.ops if row["problem"] not in verified
        ]
    if lacking:
        more = [f"and {len(lacking) - NAMED} more"] if len(lacking) > NAMED else []
        raise InputError("\n  ".join(["no variant is verified for", *lacking[:NAMED], *more]))
    (job.results / "gate.ok").write_text("Every problem has a verified variant.\n")
