"""The scripts that pass a kernel or a C function its arguments by hand still do so rightly."""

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


def test_calls_from_c_agree_with_pythons(tmp_path):
    keys = "devices: [cpu]", "workloads: [{op: gemm, m: 32, n: 32, k: 32}]", "search: {budget: 1}"
    (tmp_path / "small.yaml").write_text("\n".join([*keys, "dispatch: {shapes: 0}"]))
    assert "C, rows of 96" in printed(tmp_path, "from_c.py", "small.yaml", "float32", "--size=32")
