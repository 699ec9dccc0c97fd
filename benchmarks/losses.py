"""Print, as CSV, each problem on which a baseline was faster than our best variant.

A row starts with the name of its results folder, so name each folder after its config.
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.report.results import DeviceResults, load_results

COLUMNS = ("config", "device", "problem", "solver", "peer", "our_us", "peer_us", "ratio")


def losses(device: DeviceResults) -> Iterator[list[str]]:
    """Yield a device's losses, the worst first."""
    for peer, runs in device.baselines.items():
        ratios = {p: runs[p]["seconds"] / best["seconds"] for p, best in device.best.items() if p in runs}
        for problem in sorted((p for p in ratios if round(ratios[p], 3) < 1), key=ratios.__getitem__):
            best = device.best[problem]
            solver = device.variants[best["variant"]]["solver"]
            times = (f"{run['seconds'] * 1e6:.2f}" for run in (best, runs[problem]))
            yield [device.slug, problem, solver, peer, *times, f"{ratios[problem]:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    folders = parser.parse_args().results
    try:
        devices = [(folder.name, device) for folder in folders for device in load_results(folder).devices]
    except InputError as error:
        sys.exit(str(error))
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(COLUMNS)
    out.writerows([name, *row] for name, device in devices for row in losses(device))


if __name__ == "__main__":
    main()
