"""Results folders written from given times, for the stages that follow measurement."""

import dataclasses
import io
import json

from kernelpipe.config import Select
from kernelpipe.stages.job import Job
from kernelpipe.tables import write_table


def make_job(results, problems, variants, times, *, failed=(), wrong=(), device=None, **select):
    """`times` has a row a problem and a column a variant, with None for a pair that was not tried.

    `failed` holds the (row, column) pairs that fail verification, and `wrong` the disqualified variants.
    """
    folder = results / "dev"
    ops = [{"problem": p.id, "op": p.op, "weight": 1.0, "spec": json.dumps(p.spec())} for p in problems]
    write_table(results / "ops.parquet", ops)
    if device:
        info = json.dumps(dataclasses.asdict(device))
        write_table(results / "devices.parquet", [{"device": "dev", "info": info}])
    variants = [{"op": "gemm", "finalist": True, "baseline": False, "options": []} | v for v in variants]
    write_table(folder / "variants.parquet", variants)
    runs, verdicts = [], []
    for row, problem in enumerate(problems):
        for column, variant in enumerate(variants):
            if times[row][column] is not None:
                pair = {"problem": problem.id, "variant": variant["variant"]}
                runs.append(pair | {"status": "ok", "seconds": times[row][column]})
                verdicts.append(pair | {"verdict": "fail" if (row, column) in failed else "pass"})
    write_table(folder / "runs.parquet", runs)
    write_table(folder / "verdicts.parquet", verdicts)
    checked = [v for v in variants if v["finalist"] and not v["baseline"] and not v.get("only")]
    write_table(
        folder / "qualification.parquet",
        [{"variant": v["variant"], "op": v["op"], "qualified": v["variant"] not in wrong} for v in checked],
    )
    write_table(folder / "survey.parquet", [])
    (results / "settings").mkdir(exist_ok=True)
    (results / "settings" / "select.json").write_text(Select(**select).model_dump_json())
    return Job("select", results, results / "store", io.StringIO(), "dev")
