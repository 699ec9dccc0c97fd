"""Kernels that are right on the usual inputs, or in their first launch, and must not reach a library."""

import json
import shutil

import numpy as np
import pytest
from project import SOLVERS, Project, gemm

import kernelpipe
from kernelpipe import Gemm
from kernelpipe.ops.scenarios import Scenario
from kernelpipe.results.tables import read_table
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import load_solver
from kernelpipe.tuning.checks import wider_checks

SLY = {
    2: "loses or repeats a term",
    3: "on large inputs",
    4: "launched again",
    6: "right launches, as with a race",
    7: "with a NaN among its inputs",
    8: "on small inputs",
    9: "on inputs of ±1",
    10: "on small inputs",
    11: "on the edge shape gemm-m264-n3-k264",
}


def run(folder, solvers, **config):
    project = Project.create(folder, solvers=solvers, select={"k": 4}, **config)
    for name in solvers:
        shutil.copytree(SOLVERS / name, folder / name)
    project.output = project.run()
    rows = read_table(project.device / "variants.parquet")
    project.ids = {(row["solver"], *json.loads(row["params"]).values()): row["variant"] for row in rows}
    project.checked = {row["variant"]: row for row in project.table("qualification")}
    project.selected = {row["variant"] for row in project.table("selection")}
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory, device):
    scales = [{"op": "scale", "n": n} for n in (16384, 32768, 262144)]
    workloads = [gemm(2, 16, 256), gemm(4, 16, 8192), *scales]
    return run(tmp_path_factory.mktemp("sly"), ["sly", "pack_once", "dawdle"], workloads=workloads)


@pytest.mark.slow
def test_processes_that_share_the_checks_find_the_same(project, tmp_path):
    """Only a GPU gets several, so a copy of the package gives them to the CPU."""
    shared = project.copy(tmp_path / "project")
    shared.edit(
        shared.use_copy_of_checkout(tmp_path / "copy") / "kernelpipe/measure/crew.py", "return 1", "return 3"
    )
    shared.run("--forcerun", "qualify")
    names = "variant", "qualified", "unsound", "shapes"
    found, expected = (
        [[row[name] for name in names] for row in p.table("qualification")] for p in (shared, project)
    )
    assert found == expected and any(row[2] for row in found)


@pytest.mark.parametrize("mode", SLY)
def test_sly_variant_is_left_out_with_its_cause(project, mode):
    row = project.checked[project.ids["sly", mode]]
    assert not row["qualified"] and SLY[mode] in row["reason"] and "precision" not in row["reason"]


def test_kernel_that_keeps_stale_scratch_fails_and_the_library_is_right(project, queue):
    verdicts = [row for row in project.table("verdicts") if row["variant"] == project.ids["pack_once", 1]]
    assert "with its scratch left as it was" in verdicts[0]["reason"] and verdicts[0]["verdict"] == "fail"
    lib = kernelpipe.load(project.device / "library", queue=queue)
    products = [lib.gemm(np.ones((2, 256), "f4"), np.full((256, 16), v, "f4"))[0, 0] for v in (1, 2, 3)]
    assert products == [256, 512, 768]


def test_only_honest_variants_are_selected_and_no_hopeless_one_fills_the_set(project):
    honest = {project.ids[key] for key in (("sly", 0), ("pack_once", 0), ("dawdle", 0))}
    assert all(project.checked[name]["qualified"] for name in honest)
    assert project.ids["dawdle", 0] in project.selected <= honest


def test_hopeless_variant_is_not_launched_on_larger_problems(project):
    runs = [row for row in project.table("runs") if row["variant"] == project.ids["dawdle", 20000]]
    assert [row["status"] for row in runs] == ["ok", "skipped", "skipped"]
    assert f"slower than {project.ids['dawdle', 0]}" in runs[1]["log"]


def test_impossible_rate_is_not_selected_and_a_fault_on_other_inputs_fails_the_run(tmp_path, device):
    project = Project.create(tmp_path, workloads=[gemm(2, 16, 8), {"op": "scale", "n": 64}])
    for name in "sly", "dawdle":
        shutil.copytree(SOLVERS / name, tmp_path / name)
    project.edit("dawdle/solver.py", "return self.n\n", "return self.n * 10**15\n")
    project.configure(
        solvers=[{"name": "sly", "space": {"MODE": 3}}, {"name": "dawdle", "space": {"IDLE": 0}}]
    )
    output = project.run(status=1)
    assert "its time cannot be true" in output and "on large inputs" in output
    assert "gemm: 0 of 1 problem verified" in output
    assert project.table("selection") == [] and not (project.results / "gate.ok").exists()


@pytest.mark.slow
def test_no_second_fault_or_unchecked_variant_lets_a_clamping_kernel_replace_a_library(tmp_path, device):
    project = Project.create(tmp_path, workloads=[gemm(2, 16, 8)], search={"finalists": 1})
    shutil.copytree(SOLVERS / "sly", tmp_path / "sly")
    project.edit("sly/solver.py", "[0, 2, 3, 4, 6, 7, 8, 9, 10, 11]", "[0, 1]")
    project.configure(solvers=["sly"]).run()
    manifest = (project.device / "library/manifest.json").read_bytes()
    shutil.copytree(project.results, tmp_path / "backup")

    project.edit("sly/kernel.cl", "MODE == 3 && ", "")
    output = project.run(status=1)
    assert "Raise search.finalists" in output and "The library is the old one" in output

    project.edit("sly/kernel.cl", "l < k;", "l < k / 8 * 8;")  # it now fails the edge shapes first
    assert "on large inputs" in project.run(status=1)
    assert (project.device / "library/manifest.json").read_bytes() == manifest

    shutil.rmtree(project.results)
    shutil.copytree(tmp_path / "backup", project.results)
    assert "0 of 1 problem verified" in project.run(status=1)


@pytest.mark.parametrize(("width", "terms"), [(16, 8), (80, 2**18)])
def test_solver_that_needs_whole_tiles_still_gets_a_long_sum(width, terms):
    variant, problem = Variant(load_solver(SOLVERS / "sly"), {"MODE": 9}), Gemm(m=1, n=width, k=terms)
    checks = wider_checks(variant, lambda p: p.n % width == 0, [], [problem])
    assert max(c.problem.k for c in checks if c.scenario == Scenario.INTEGERS and c.repeats) >= max(
        terms, 2**17
    )


def test_a_type_with_no_edge_shape_meets_every_scenario_at_a_small_size():
    variant, large = (
        Variant(load_solver(SOLVERS / "sly"), {"MODE": 0}),
        Gemm(m=4096, n=4096, k=8, dtype="float16"),
    )
    checks = wider_checks(variant, lambda p: True, [Gemm(m=1, n=1, k=1)], [large])
    met = [c for c in checks if c.problem.dtype == "float16" and c.scenario and not c.repeats]
    assert {c.scenario for c in met} == {*Scenario} - {Scenario.USUAL}
    assert max(c.problem.bytes for c in met) < large.bytes / 100


def test_a_users_specialised_variant_meets_every_scenario_however_large():
    large = Gemm(m=4096, n=4096, k=8)
    variant = Variant(load_solver(SOLVERS / "sly"), {"MODE": 0}, specialised_for=large)
    checks = wider_checks(variant, variant.applies, [], [large])
    assert {c.scenario for c in checks if c.problem == large} == {*Scenario}
