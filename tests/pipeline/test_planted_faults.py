"""Faulty variants beside a sound one, in one run: each is named with its cause, and none is selected."""

import pytest
from project import Project, gemm, planted

# Each fault's status, and words of its reason.
FAULTS = {
    "syntax": ("build_error", "undeclared identifier 'this'"),
    "crash": ("crash", "signal SIG"),
    "endless": ("timeout", "did not finish within"),
    "past_end": ("out_of_bounds", "past the end of 'c'"),
    "input": ("input_modified", "wrote to its input 'b'"),
    "unwritten": ("ok", "left 1 of 768 output elements unwritten"),
    "one_percent": ("ok", "1 wrong element; element [0, 23, 31]"),
    "last_k": ("ok", "lacks its last 1 of 40 K steps"),
    "transposed": ("ok", "the result is transposed"),
    "ten_bits": ("ok", "rounded to 10 bits"),
    "reads_c": ("ok", "reads the old content of 'c' when beta is 0"),
    "nothing": ("ok", "wrote nothing"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, device):
    project = Project.create(
        tmp_path_factory.mktemp("planted"),
        workloads=[gemm(24, 32, 40)],
        solvers=[planted("none", "edge", "last_k_too", *FAULTS)],
        timing={"timeout_s": 3},
    )
    project.output = project.run()
    project.runs, project.verdicts = (
        {row["label"]: row for row in project.table(name)} for name in ("runs", "verdicts")
    )
    project.report = (project.results / "report" / "report.md").read_text().replace("\\", "")
    return project


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_fault_is_named_with_its_cause(run, fault):
    status, cause = FAULTS[fault]
    assert (run.runs[fault]["status"], run.verdicts[fault]["verdict"]) == (status, "fail")
    assert cause in run.verdicts[fault]["reason"]
    assert run.runs[fault]["variant"] in run.report


def test_only_the_sound_variant_is_selected_and_the_run_completes(run):
    assert run.verdicts["none"]["verdict"] == "pass"
    assert [row["label"] for row in run.table("selection")] == ["none"]
    assert (run.results / "gate.ok").is_file()


def test_failure_gives_both_values_and_who_agrees_with_whom(run):
    row, reason = run.runs["one_percent"], run.verdicts["one_percent"]["reason"]
    assert row["got"] == pytest.approx(1.01 * row["expected"], rel=1e-4)
    assert f"is {row['got']:.9g} where the reference is {row['expected']:.9g} (off by 1.00%" in reason
    assert "Agreeing with it: no variant." in reason
    assert run.runs["none"]["variant"] in reason.partition("Agreeing with the reference")[2]
    assert f"Agreeing with it: {run.runs['last_k_too']['variant']}." in run.verdicts["last_k"]["reason"]


def test_build_error_keeps_its_log_and_its_source(run):
    build = next(row for row in run.table("builds") if row["label"] == "syntax")
    assert build["status"] == "build_error" and "error" in build["log"]
    assert "this is not C" in (run.device / "sources" / f"{build['variant']}.cl").read_text()


def test_variant_that_is_wrong_only_on_an_edge_shape_is_left_out_and_the_report_says_why(run):
    assert run.verdicts["edge"]["verdict"] == "pass"
    row = next(row for row in run.table("qualification") if row["label"] == "edge")
    assert not row["qualified"]
    assert "on the edge shape gemm-m1-n1-k1: wrong result: it wrote nothing" in row["reason"]
    assert any(row["variant"] in line and "edge shape" in line for line in run.report.splitlines())
    assert not any(row["variant"] in path.name for path in (run.device / "library").rglob("*"))
