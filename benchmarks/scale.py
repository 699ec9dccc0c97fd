"""Planning time, and each stage's time and peak memory, with very many variants or problems.

    python benchmarks/scale.py variants 5000 FOLDER
    python benchmarks/scale.py problems 2000 FOLDER

Everything is real but the builds of the first case, which would take an hour on PoCL: the variants differ in
a parameter that the kernel ignores, so one real binary is stored under all their keys. The problems are tiny,
so their tensors count for nothing in the memory. The row "others" is the device's workers and the launcher.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from kernelpipe.backends.probe import choose_devices
from kernelpipe.files import SHARE
from kernelpipe.measure.builds import build_key, ensure_builds
from kernelpipe.results.store import Store
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import load_solver

RUN = (sys.executable, "-m", "kernelpipe", "run", "config.yaml")


def prepare(folder: Path, variants: int, problems: int) -> None:
    rows = shutil.copytree(SHARE / "config" / "init" / "solvers" / "rows", folder / "rows").resolve()
    with (rows / "solver.py").open("a") as file:
        file.write(f"\n    space = {{'GROUP': [16], 'UNUSED': range({variants})}}\n")
    shapes = [{"op": "gemm", "m": 1 + at % 50, "n": 16, "k": 1 + at // 50} for at in range(problems)]
    config = {"devices": ["cpu"], "workloads": shapes, "solvers": ["./rows"], "search": {"budget": variants}}
    (folder / "config.yaml").write_text(json.dumps(config | {"timing": {"budget_s": 0.001}}, indent=1))

    device, store = choose_devices(["cpu"])[0], Store(folder / "results" / "store")
    solver = load_solver(rows, device)
    every = [Variant(solver, {"GROUP": 16, "UNUSED": value}) for value in range(variants)]
    entry = store.get("builds", ensure_builds(every[:1], device, store, 300)[0]["key"])
    for variant in every[1:] if problems < variants else ():
        store.put("builds", build_key(variant, device), *entry)


def plan(folder: Path, when: str) -> None:
    started = time.perf_counter()
    subprocess.run([*RUN, "--dry-run"], cwd=folder, capture_output=True, check=True)
    print(f"planning {when}: {time.perf_counter() - started:.1f} s", flush=True)


def run(folder: Path) -> None:
    peaks: dict[str, int] = defaultdict(int)
    seconds: dict[str, dict[int, float]] = defaultdict(dict)
    with (folder / "run.log").open("w") as log:
        snakemake = psutil.Popen(RUN, cwd=folder, stdout=log, stderr=log)
        while snakemake.poll() is None:
            with contextlib.suppress(psutil.Error):
                for process in snakemake, *snakemake.children(recursive=True):
                    name = name_of(process) if process is not snakemake else "snakemake"
                    peaks[name] = max(peaks[name], process.memory_info().rss)
                    seconds[name][process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.1)
    if snakemake.returncode:
        sys.exit(f"the run failed; see {log.name}")
    print("| Process | CPU seconds | Peak MiB |\n|---|---|---|")
    for name, peak in peaks.items():
        print(f"| {name} | {sum(seconds[name].values()):.0f} | {peak >> 20} |")


def name_of(process: psutil.Process) -> str:
    """Return the stage whose log a process writes. Its command line is that of the launcher."""
    logs = [Path(file.path) for file in process.open_files() if file.path.endswith(".log")]
    return next((log.stem for log in logs if "logs" in log.parent.parts), "others")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("many", choices=["variants", "problems"])
    parser.add_argument("count", type=int)
    parser.add_argument("folder", type=Path, help="a new folder")
    arguments = parser.parse_args()
    prepare(arguments.folder, **{"variants": 3, "problems": 2, arguments.many: arguments.count})
    plan(arguments.folder, "a first run")
    run(arguments.folder)
    plan(arguments.folder, "a finished run")


if __name__ == "__main__":
    main()
