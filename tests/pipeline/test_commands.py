"""The commands that stand beside a run."""

from project import KERNELPIPE


def test_bench_takes_a_variant_and_a_problem_from_the_results_and_stores_nothing(project):
    variant = next(row["variant"] for row in project.table("variants") if row["solver"] == "rows")
    before = project.stored()
    output = project.call(*KERNELPIPE, "bench", variant, "in place", "--device", "cpu", "--launches", "3")
    assert f'{variant} {{"GROUP": 16}}' in output and "GFLOP/s, warm cache" in output
    assert "pass: every element matches float64" in output
    assert project.stored() == before


def test_bench_exits_1_and_names_the_cause_for_a_wrong_kernel(project):
    arguments = (
        "solvers/gemm_planted",
        "{op: gemm, m: 4, n: 5, k: 6}",
        "-p",
        "FAULT=last_k",
        "--device",
        "cpu",
    )
    assert "lacks its last 1 of 6 K steps" in project.call(*KERNELPIPE, "bench", *arguments, status=1)


def test_prune_refuses_to_throw_away_an_unfinished_run(project):
    before = project.stored()
    (project.device / "qualification.parquet").unlink()
    assert "has not finished" in project.call(*KERNELPIPE, "prune", status=2)
    assert project.stored() == before


def test_devices_says_which_work(project, device):
    assert f"driver {device.driver})\n  works" in project.call(*KERNELPIPE, "devices")
