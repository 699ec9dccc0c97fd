"""What the search does where the config sets no limit, in the real stage, on made-up times."""

import dataclasses
import io
import json
from collections import Counter

import pytest

from kernelpipe import Gemm
from kernelpipe.pipeline.config import Sampling, Search
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.stages import codegen, run
from kernelpipe.results.tables import write_table

SOLVER = """
from kernelpipe import Solver

class Mine(Solver):
    op = "gemm"
    dtypes = ("float32", "float16")
    space = {"TYPE": dtypes, "A": range(60)}
    guesses = [{"TYPE": name, "A": a} for name in dtypes for a in range(12)]

    def applies(self, params, problem):
        return params["TYPE"] == problem.dtype

    def constants(self, params, problem):
        return {"M": problem.m} if self.name == "fixed" else {}
"""
SINGLE, HALF = Gemm(m=8, n=8, k=8), Gemm(m=8, n=8, k=8, dtype="float16")


def search(folder, device, problems, seconds, solvers, *, kind="gpu", named=False, least=0, **given):
    """Return the final's variants, and each round's pairs. `seconds` takes a solver, an A and a problem."""
    device = dataclasses.replace(device, kind=kind)
    for name in solvers:
        (folder / name).mkdir()
        (folder / name / "solver.py").write_text(SOLVER)
        (folder / name / "kernel.cl").write_text("")
    entries = [{"name": name, "folder": str(folder / name), "named": named} for name in solvers]
    settings = {"search": Search(**given).model_dump(), "solvers": entries, "least_finalists": least}
    (folder / "settings").mkdir()
    (folder / "settings" / "codegen.json").write_text(json.dumps(settings))
    info = json.dumps(dataclasses.asdict(device))
    write_table(folder / "devices.parquet", [{"device": device.slug, "info": info}])
    ops = [{"problem": p.id, "op": "gemm", "weight": 1, "spec": json.dumps(p.spec())} for p in problems]
    write_table(folder / "ops.parquet", ops)
    runs = []
    for place in [f"/round-{number + 1}" for number in range(Search(**given).rounds)] + [""]:
        job = Job("codegen", folder, folder / "store", io.StringIO(), device.slug + place)
        codegen.main(job)
        rows, spared = [row | json.loads(row["params"]) for row in job.variants()], run._spared(job)
        runs += [
            row
            | {"problem": p.id, "status": "ok", "error": 0, "seconds": seconds(row["solver"], row["A"], p)}
            for row in rows
            for p in problems
            if row["round"] == job.round and job.variant(row).applies(p)
            if p not in spared.get(row["solver"], ())
        ]
        write_table(job.folder / "runs.parquet", runs)
    return rows, runs


def counts(rows):
    return Counter((row["solver"], row["TYPE"]) for row in rows if not row["only"])


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, [28, 28, 20, 12]), ({"kind": "cpu"}, [16, 16, 14, 12]), ({"named": True}, [24] * 4)],
)
def test_each_type_gets_its_guesses_and_then_what_its_standing_earns(tmp_path, device, given, expected):
    def seconds(solver, a, problem):
        return 1 if solver == "fast" else 1.3 if problem == SINGLE else 3

    rows, _ = search(tmp_path, device, [SINGLE, HALF], seconds, ["fast", "slow"], **given)
    assert [counts(rows)[s, t] for s in ("fast", "slow") for t in ("float32", "float16")] == expected


def test_given_budget_is_the_solvers_whole_and_its_types_share_it(tmp_path, device):
    rows, _ = search(tmp_path, device, [SINGLE, HALF], lambda *_: 1, ["mine"], budget=8)
    assert counts(rows) == {("mine", "float32"): 4, ("mine", "float16"): 4}


def test_further_variants_run_only_on_some_of_the_problems_that_their_solver_may_win(tmp_path, device):
    problems = [Gemm(m=m, n=8, k=8) for m in range(1, 41)]

    def seconds(solver, a, problem):
        return 2 if solver == "usual" else 1 if problem.m == 1 else 9

    _, runs = search(tmp_path, device, problems, seconds, ["usual", "niche"])
    later = Counter(row["solver"] for row in runs if row["round"] == 2)
    assert later == {"usual": 16 * 32, "niche": 16}


@pytest.mark.parametrize(("given", "count"), [({}, 24), ({"finalists": 5}, 5), ({"least": 30}, 30)])
def test_finalists_hold_every_winner_unless_their_number_is_given(tmp_path, device, given, count):
    problems = [each.replace(m=m) for each in (SINGLE, HALF) for m in range(1, 13)]
    rows, _ = search(tmp_path, device, problems, lambda _, a, p: 1 + (a + 1 != p.m), ["mine"], **given)
    finalists = [row for row in rows if row["finalist"]]
    assert len(finalists) == count and sum(row["A"] < 12 for row in finalists) == min(count, 24)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, True),
        ({"specialize": False}, False),
        ({"kind": "cpu"}, False),
        ({"kind": "cpu", "specialize": True}, True),
    ],
)
def test_gpu_specialises_where_that_can_win_and_the_config_overrides_it(tmp_path, device, given, expected):
    def seconds(solver, a, problem):
        return 1 if solver == "free" else 1.1 if problem == SINGLE else 2

    rows, _ = search(tmp_path, device, [SINGLE, HALF], seconds, ["fixed", "free"], **given)
    count = expected * (1 if given.get("kind") == "cpu" else 3)
    assert [(row["solver"], row["only"]) for row in rows if row["only"]] == [("fixed", SINGLE.id)] * count


def test_timing_budget_suits_the_device_unless_it_is_given(device):
    gpu = dataclasses.replace(device, kind="gpu")
    assert Sampling().on(gpu).budget_s < Sampling().on(device).budget_s
    assert Sampling(budget_s=0.3).on(gpu) == Sampling(budget_s=0.3).on(device)
