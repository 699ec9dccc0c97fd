"""Write the marker of success, but only if every problem has a verified variant on every device."""

from kernelpipe.errors import InputError
from kernelpipe.pipeline.folder import GATE_TEXT
from kernelpipe.pipeline.job import Job
from kernelpipe.results.tables import read_table

NAMED = 20
UNTRIED = " (no variant that was tried accepts it: add a solver, or raise the search's limits)"


def main(job: Job) -> None:
    lacking = []
    for device in job.table("devices"):
        folder = job.results / device["device"]
        ours = {row["variant"] for row in read_table(folder / "variants.parquet") if not row["baseline"]}
        verdicts = [row for row in read_table(folder / "verdicts.parquet") if row["variant"] in ours]
        checked = read_table(folder / "qualification.parquet")
        unsound = {row["variant"]: row["reason"] for row in checked if row.get("unsound")}
        verified = {r["problem"] for r in verdicts if r["verdict"] == "pass" and r["variant"] not in unsound}
        reasons = {
            r["problem"]: f"{r['variant']}: {unsound.get(r['variant'], r['reason'])}" for r in verdicts
        }
        for problem in (row["problem"] for row in job.ops if row["problem"] not in verified):
            # The summary, which follows on the console, gives each reason once.
            lacking.append(f"{problem} on {device['name']}{UNTRIED * (problem not in reasons)}")
            job.log(f"{problem}: {reasons.get(problem, 'no variant ran')}")
    if lacking:
        more = [f"and {len(lacking) - NAMED} more"] if len(lacking) > NAMED else []
        raise InputError("\n  ".join(["no variant is verified for", *lacking[:NAMED], *more]))
    (job.results / "gate.ok").write_text(GATE_TEXT)
