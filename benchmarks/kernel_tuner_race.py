"""One call of `tune_kernel` on one whole space, by kernelpipe and then by Kernel Tuner, by the wall clock.

    pip install kernel_tuner && python benchmarks/kernel_tuner_race.py FOLDER

The kernel is gemm_tiled's, untransposed and with its sum whole: 526 points on a GPU. Both tuners verify
every point, and start with empty caches in a process of their own.
A search's best time is a lucky one, so Kernel Tuner then times the two winners again, in turns.
"""

import argparse
import dataclasses
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from kernelpipe import Gemm
from kernelpipe.backends.probe import choose_devices
from kernelpipe.device import Device
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import load_solver
from kernelpipe.solver.source import generate
from kernelpipe.tuning.space import Point, in_order

SOLVER = Path(__file__).resolve().with_name("solvers") / "gemm_split"
TUNERS = ("kernelpipe", "kernel_tuner")
TURNS, LAUNCHES = 9, 200


def describe(folder: Path, wanted: str, side: int, narrowed: dict[str, list[Any]]) -> None:
    """Write down what both tuners are given."""
    import pyopencl as cl

    device = choose_devices([wanted])[0]
    solver = load_solver(SOLVER, device)
    points = [p for p in in_order({**solver.space, **narrowed, "PIECES": [1]}) if solver.allows(p, device)]
    numbers = next(
        {"platform": at, "device": index}
        for at, each in enumerate(cl.get_platforms())
        for index, handle in enumerate(each.get_devices())
        if handle.name.strip() == device.name
    )
    task = {"device": dataclasses.asdict(device), "numbers": numbers, "side": side, "points": points}
    (folder / "task.json").write_text(json.dumps(task))
    print(f"{device.name}, driver {device.driver}, {os.cpu_count()} cores, {len(points)} points", flush=True)


def tune(tuner: str, folder: Path, only: list[Point] | None = None, **options: Any) -> list[Any]:
    """Return each point that passes, with the tuner's milliseconds."""
    task = json.loads((folder / "task.json").read_text())
    side, points = task["side"], only or task["points"]
    solver, problem = load_solver(SOLVER, Device(**task["device"])), Gemm(m=side, n=side, k=side)
    names = list(points[0])
    launches = {tuple(p.values()): Variant(solver, p).plan(problem).launches[0] for p in points}
    space = {name: sorted({point[name] for point in points}) for name in names}
    space["block_size_x"] = sorted({launch.local_size[0] for launch in launches.values()})

    def launch_of(point: Point) -> Any:
        return launches.get(tuple(point[name] for name in names))

    def is_valid(point: Point) -> bool:
        launch = launch_of(point)
        return launch is not None and launch.local_size[0] == point["block_size_x"]

    a, b = np.random.default_rng(0).uniform(-1, 1, (2, side, side)).astype(np.float32)
    sizes = np.array(next(iter(launches.values())).args[3], np.int32)  # the struct of the kernel's sizes
    shape = sizes.view(f"V{sizes.nbytes}")[0]
    results, _ = importlib.import_module(tuner).tune_kernel(
        *("gemm_nn", generate(Variant(solver, {})), lambda point: launch_of(point).global_size[0]),
        arguments=[a, b, np.zeros_like(a), shape, np.float32(1), np.float32(0)],
        tune_params=space,
        restrictions=is_valid,
        answer=[None, None, (a.astype(np.float64) @ b).astype(np.float32), None, None, None],
        atol=side * 2.0**-22,  # kernelpipe's bound for these inputs
        lang="OpenCL",
        **task["numbers"],
        **options,
    )
    times = [({name: row[name] for name in names}, row.get("time")) for row in results]
    return [each for each in times if isinstance(each[1], float)]


def race(tuner: str, folder: Path) -> None:
    caches = dict.fromkeys(
        ("CUDA_CACHE_PATH", "POCL_CACHE_DIR", "XDG_CACHE_HOME"), str(folder / f"{tuner}-cache")
    )
    command = [sys.executable, str(Path(__file__).resolve()), str(folder), f"--inside={tuner}"]
    started = time.perf_counter()
    with (folder / f"{tuner}.log").open("w") as log:
        subprocess.run(command, cwd=folder, env=os.environ | caches, stdout=log, stderr=log, check=True)
    seconds, times = time.perf_counter() - started, json.loads((folder / "times.json").read_text())
    if not times:
        raise SystemExit(f"No point passed for {tuner}. See {folder / tuner}.log.")
    (folder / f"{tuner}.json").write_text(json.dumps({"seconds": seconds, "times": times}))
    print(f"{tuner}: {len(times)} points pass, in {seconds:.1f} s", flush=True)


def report(folder: Path) -> None:
    results = [json.loads((folder / f"{tuner}.json").read_text()) for tuner in TUNERS]
    print(f"Kernel Tuner took {results[1]['seconds'] / results[0]['seconds']:.1f}× as long", flush=True)
    winners = [min(result["times"], key=lambda each: each[1])[0] for result in results]
    turns = (tune(TUNERS[1], folder, winners, iterations=LAUNCHES, quiet=True) for _ in range(TURNS))
    searches = [*(result["times"] for result in results), [each for turn in turns for each in turn]]
    for tuner, winner in zip(TUNERS, winners, strict=True):
        ours, theirs, again = (np.median([ms for point, ms in t if point == winner]) for t in searches)
        print(f"{tuner}'s winner is {winner}")
        print(f"  {ours:.4f} ms in kernelpipe's search, {theirs:.4f} in Kernel Tuner's, {again:.4f} again")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument(
        "--space", type=yaml.safe_load, default={"ITEM_N": [4, 8]}, help="lists, as in a config"
    )
    parser.add_argument("--ours-only", action="store_true", help="leave Kernel Tuner out")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    given = parser.parse_args()
    folder = given.folder.resolve()
    if given.inside:
        (folder / "times.json").write_text(json.dumps(tune(given.inside, folder)))
        return
    folder.mkdir(parents=True)
    describe(folder, given.device, given.side, given.space)
    race(TUNERS[0], folder)
    if not given.ours_only:
        race(TUNERS[1], folder)
        report(folder)


if __name__ == "__main__":
    main()
