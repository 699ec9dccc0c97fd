import csv
import subprocess
import sys

from made_up import write_results
from project import ROOT


def test_losses_are_those_of_the_best_verified_variant_with_the_worst_first(tmp_path):
    times = {"a-1": [4e-6, 1e-6, 8e-6], "b-1": [5e-6, 3e-6, 1e-6], "peer-gemm": [3e-6, 2e-6, 4e-6]}
    write_results(tmp_path / "square", times, changes={(2, "b-1"): {"verdict": "fail"}})
    command = [sys.executable, ROOT / "benchmarks" / "losses.py", tmp_path / "square"]
    rows = csv.DictReader(subprocess.check_output(command, text=True).splitlines())
    assert [(row["config"], row["problem"], row["our_us"], row["ratio"]) for row in rows] == [
        ("square", "gemm-m300-n100-k50", "8.00", "0.500"),
        ("square", "gemm-m100-n100-k50", "4.00", "0.750"),
    ]
