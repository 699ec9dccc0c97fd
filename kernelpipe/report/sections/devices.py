"""The section that compares devices."""

import itertools
from collections.abc import Iterator

from kernelpipe.report import analysis, cells
from kernelpipe.report.cells import Links
from kernelpipe.report.document import Block, Cell, Heading, Rows, Table, Text


def compare_devices(devices: list[Links]) -> Iterator[Block]:
    yield Heading("Devices compared", 2)
    speeds: Rows = []
    for first, second in itertools.combinations((links.device for links in devices), 2):
        for op in second.problems:
            if found := analysis.ratio(second, op, first.best):
                ratios = [cells.ratio(found.total), cells.ratio(found.geomean)]
                speeds.append([second.slug, first.slug, op, cells.amount(found.problems), *ratios])
    if speeds:
        yield Table(
            ["Device", "Against", "Op", "Shared problems", "Weighted total", "Geometric mean"], speeds
        )
        yield Text("Above 1, the device in the first column is the faster. The weights are its own.", "note")
    else:
        yield Text("No problem has a time on two devices.")
    yield from _transfer(devices)
    rows: Rows = []
    owners = {problem: links for links in devices for problem in links.device.ops}
    for problem, links in owners.items():
        rows.append([links.problem(problem), *(_time(other, problem) for other in devices)])
    yield Heading("Each problem's best time")
    yield Table(["Problem", *(links.device.slug for links in devices)], rows)


def _time(links: Links, problem: str) -> Cell | None:
    run = links.device.best.get(problem)
    if not run:
        return Cell("no passing variant", tone="bad") if problem in links.device.ops else None
    cell = cells.duration(run["seconds"])
    assert cell
    cell.opens = links.problem(problem).opens
    return cell


def _transfer(devices: list[Links]) -> Iterator[Block]:
    rows: Rows = []
    for source, target in itertools.permutations((links.device for links in devices), 2):
        for op in target.problems:
            if size := len(source.selected(op)):
                ran, covered, speed = analysis.transfer(source, target, op)
                solved = len(analysis.solved(target, op))
                rows.append(
                    [
                        source.slug,
                        target.slug,
                        op,
                        Cell(f"{ran} of {size}", ran),
                        Cell(f"{covered:,} of {solved:,}", covered),
                        cells.share(speed) or "not measured",
                    ]
                )
    if rows:
        yield Heading("One device's set on another")
        yield Table(
            ["Set of", "Run on", "Op", "Variants timed there", "Problems covered", "Speed kept"], rows
        )
        yield Text(
            "The speed is a share of that of the second device's own set, in a weighted geometric mean over "
            "the covered problems. It rests on the runs that the second device's search made, so where only "
            "some of the set was timed there, the whole set may keep more.",
            "note",
        )
