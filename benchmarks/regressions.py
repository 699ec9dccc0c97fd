"""What `kernelpipe compare` says of real runs: unchanged ones, and ones with a planted slowdown.

    python benchmarks/regressions.py FOLDER [gpu]

The solver repeats its plan five times, so six times is a slowdown of 20% and ten times is one of 2×.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from kernelpipe.report.compare import compare
from kernelpipe.report.results import Results, load_results
from kernelpipe.solver.catalog import find_solver, load_solver

UNCHANGED, PLANTED = 11, 3
SIZES = (256, 320, 384, 448, 512, 640)
REPEATING = """
_plan = {solver}.launches
{solver}.launches = lambda self, params, problem: _plan(self, params, problem) * {repeats}
{solver}.applies = lambda self, params, problem: not problem.beta
"""


def run(folder: Path, kind: str, name: str, repeats: int) -> Results:
    source = find_solver("gemm_tiled" if kind == "gpu" else "gemm_cpu")
    solver = shutil.copytree(source, folder / "repeating", dirs_exist_ok=True)
    with (solver / "solver.py").open("a") as file:
        file.write(REPEATING.format(solver=type(load_solver(source)).__name__, repeats=repeats))
    sides = [side * (4 if kind == "gpu" else 1) for side in SIZES]
    config = {
        "devices": [kind],
        "workloads": [{"op": "gemm", "m": side, "n": side, "k": side} for side in sides],
        "solvers": ["./repeating"],
        "baselines": ["cublas" if kind == "gpu" else "openblas"],
        "search": {"budget": 3, "rounds": 1},
        "dispatch": {"shapes": 0},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "kernelpipe", "run", "config.yaml", "--forcerun", "run"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return load_results(shutil.copytree(folder / "results", folder / name, dirs_exist_ok=True))


def main() -> None:
    folder, kind = Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else "cpu"
    unchanged = [run(folder, kind, f"unchanged-{at}", 5) for at in range(UNCHANGED)]
    pairs = {
        "an unchanged run against the one before it": list(zip(unchanged, unchanged[1:], strict=False)),
        "all ordered pairs of those": [(a, b) for a in unchanged for b in unchanged if a is not b],
    }
    for repeats in 6, 10:
        planted = [run(folder, kind, f"planted-{repeats}-{at}", repeats) for at in range(PLANTED)]
        pairs[f"{repeats / 5:g}× slower, against each"] = [(a, b) for a in unchanged for b in planted]
    for name, group in pairs.items():
        flagged = sum(compare(old, new, 0.1)[0].regressed for old, new in group)
        print(f"{name}: {flagged} of {len(group)} are regressions")


if __name__ == "__main__":
    main()
