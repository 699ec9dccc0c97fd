import pytest
from made_results import make_job

from kernelpipe import Conv, Gemm
from kernelpipe.pipeline.stages import select
from kernelpipe.results.tables import read_provenance, write_table

PROBLEMS = [Gemm(m=m, n=8, k=8) for m in (1, 2)]


def named(*names):
    return [{"variant": name} for name in names]


def summary(job, op="gemm"):
    return read_provenance(job.folder / "scores.parquet")["ops"][op]


def test_only_verified_qualified_finalists_are_selected_but_any_verified_variant_sets_the_best(tmp_path):
    variants = [
        *named("good", "fails", "edge"),
        {"variant": "early", "finalist": False},
        {"variant": "vendor", "baseline": True},
        {"variant": "special", "only": PROBLEMS[0].id},
    ]
    times = [[8, 1, 1, 2, 1, 1], [8, 1, 1, None, 1, None]]
    job = make_job(tmp_path, PROBLEMS, variants, times, failed=[(0, 1), (1, 1)], wrong=["edge"], k=4)
    select.main(job)
    assert job.table("selection") == [
        {"op": "gemm", "rank": 1, "variant": "good", "score": pytest.approx(0.5), "uncovered": 0}
    ]
    assert summary(job).items() >= {"best_single_seconds": 16, "best_each_seconds": 10}.items()
    assert summary(job)["warning"] is None


@pytest.mark.parametrize(("settings", "selected"), [({}, ["parts", "tiled"]), ({"k": 1}, ["parts"])])
def test_a_general_variant_joins_those_on_tensor_cores_by_default(tmp_path, settings, selected):
    variants = [{"variant": "parts", "peak_factor": 2.5}, *named("skinny", "tiled", "plain")]
    job = make_job(tmp_path, PROBLEMS, variants, [[1, 1.5, 2, 20], [1, None, 2, 20]], **settings)
    select.main(job)
    assert [row["variant"] for row in job.table("selection")] == selected


def test_lucky_time_from_the_search_does_not_lower_the_score(tmp_path):
    job = make_job(
        tmp_path, PROBLEMS, [*named("good"), {"variant": "early", "finalist": False}], [[8, 4]] * 2
    )
    runs = [run | {"final": run["variant"] == "good"} for run in job.table("runs")]
    write_table(job.folder / "runs.parquet", runs)
    select.main(job)
    assert job.table("selection")[0]["score"] == 1


def test_k_too_small_is_said_and_every_problem_is_still_covered(tmp_path):
    job = make_job(tmp_path, PROBLEMS, named("x", "y"), [[1, None], [None, 1]], k=1)
    select.main(job)
    assert [(row["score"], row["uncovered"]) for row in job.table("selection")] == [(None, 1), (1, 0)]
    assert [(row["score"], row["uncovered"]) for row in job.table("scores")] == [(None, 1), (1, 0)]
    assert "leaves 1 of the problems" in job.log_file.getvalue()
    assert "too small" in summary(job)["warning"] and "too small" in job.log_file.getvalue()


@pytest.mark.parametrize(
    ("given", "size", "warns"),
    [({}, 6, False), ({"k": 2}, 2, False), ({"k": 7}, 7, False), ({"k": 3, "target": 0.99}, 3, True)],
)
def test_set_is_as_large_as_a_score_of_99_percent_needs_unless_k_is_given(tmp_path, given, size, warns):
    # Each of six problems has a variant of its own, and the seventh problem's gains next to nothing.
    times = [[1 if row == column else 2 if row < 6 else 1.01 for column in range(7)] for row in range(7)]
    job = make_job(tmp_path, [Gemm(m=m, n=8, k=8) for m in range(1, 8)], named(*"abcdefg"), times, **given)
    select.main(job)
    assert len(job.table("selection")) == size and bool(summary(job)["warning"]) == warns


@pytest.mark.parametrize(("given", "size"), [({}, 2), ({"target": 0.99}, 1)])
def test_default_set_leaves_no_problem_behind_for_a_mean_to_hide(tmp_path, given, size):
    problems = [Gemm(m=m, n=8, k=8) for m in range(1, 101)]
    job = make_job(tmp_path, problems, named("x", "y"), [[2, 1]] + [[1, 2]] * 99, **given)
    select.main(job)
    assert len(job.table("selection")) == size


def test_target_out_of_reach_is_said(tmp_path):
    variants = [*named("x", "y"), {"variant": "early", "finalist": False}]
    job = make_job(tmp_path, PROBLEMS, variants, [[2, 3, 1], [2, 3, 1]], target=0.99)
    select.main(job)
    assert [row["variant"] for row in job.table("selection")] == ["x"]
    assert "0.5000" in summary(job)["warning"]


def test_problems_and_ops_without_a_verified_variant_are_named(tmp_path):
    conv = Conv(n=1, c=1, h=1, w=1, k=1, r=1, s=1)
    job = make_job(tmp_path, [*PROBLEMS, conv], named("x"), [[1], [1], [None]], failed=[(1, 0)])
    select.main(job)
    assert [(row["op"], row["score"]) for row in job.table("selection")] == [("gemm", 1)]
    assert PROBLEMS[1].id in summary(job)["warning"] and conv.id in summary(job, "conv")["warning"]


def test_imported_times_need_no_verdict_or_qualification(tmp_path):
    variants = [{"variant": "x", "finalist": False}, {"variant": "vendor", "baseline": True}]
    job = make_job(tmp_path, PROBLEMS, variants, [[0.0, 1], [2, 1]], failed=[(0, 0)])
    write_table(job.folder / "runs.parquet", job.table("runs"), imported=True)
    (job.folder / "qualification.parquet").unlink()
    select.main(job)
    assert [(row["variant"], row["score"]) for row in job.table("selection")] == [("x", 1)]
