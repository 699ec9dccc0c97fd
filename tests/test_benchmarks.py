"""The scripts that reach past the public surface, to kernels, solvers and processes, still work."""

import runpy
import subprocess
import sys

import pytest
from project import ROOT

pytestmark = pytest.mark.slow


def printed(folder, script, *arguments):
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_kernel_of_the_race_passes(tmp_path):
    space = "{TILE_M: [16], TILE_N: [32], TILE_K: [32], ITEM_M: [4], ITEM_N: [4], SLICES: [2]}"
    flags = "--device=cpu", "--side=64", f"--space={space}", "--ours-only"
    assert "kernelpipe: 1 points pass" in printed(tmp_path, "kernel_tuner_race.py", "race", *flags)


def test_calls_from_c_agree_with_pythons(tmp_path, c_tools):
    keys = "devices: [cpu]", "workloads: [{op: gemm, m: 32, n: 32, k: 32}]", "search: {budget: 1}"
    (tmp_path / "small.yaml").write_text("\n".join([*keys, "dispatch: {shapes: 0}"]))
    assert "C, rows of 96" in printed(tmp_path, "from_c.py", "small.yaml", "float32", "--size=32")


def test_the_solver_with_a_planted_slowdown_solves_every_size(tmp_path):
    script = runpy.run_path(str(ROOT / "benchmarks" / "regressions.py"))
    best = script["run"](tmp_path, "cpu", "planted", 6).devices[0].best
    assert [run["variant"].split("-")[0] for run in best.values()] == ["repeating"] * len(script["SIZES"])


def test_scale_tells_the_stages_apart(tmp_path):
    assert "\n| run | " in printed(tmp_path, "scale.py", "problems", "20", "many")
