"""Each problem's time beside the baselines'."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernelpipe.report import analysis, cells, text
from kernelpipe.report.cells import Links
from kernelpipe.report.document import Block, Cell, Heading, Rows, Table, Text
from kernelpipe.report.results import DeviceResults
from kernelpipe.results.tables import Row

CEILING_SLACK = 1.05  # a clock drifts by this much


def problem_table(links: Links) -> Iterator[Block]:
    device = links.device
    peers = {row["solver"] + row["op"]: name for name, row in device.variants.items() if row["baseline"]}
    rows: Rows = []
    largest = sorted(device.best, key=lambda problem: -analysis.total(device, device.best, [problem]))
    for problem in [*device.unsolved, *largest]:
        op, run = device.ops[problem], device.served.get(problem, device.best.get(problem))
        row: list[Cell | str | None] = [links.problem(problem), cells.amount(op["weight"])]
        if run:
            row += [cells.duration(run["seconds"]), cells.uncertainty(run), cells.rate(device, run)]
        else:
            row += [None] * 3
        for name in device.baselines:
            row.append(_against(device, problem, name, peers.get(name + op["op"], "")))
        if run:
            row += [
                links.variant(run["variant"], problem),
                _faster(links, run),
                _remarks(device, run),
                cells.size(run["scratch_bytes"]),
                cells.share(analysis.roofline_share(device, run)),
                cells.duration(op["weight"] * run["seconds"]),
                cells.duration(run["prepare_seconds"] or None),
            ]
        else:
            row += [Cell("no passing variant", tone="bad"), *[None] * 6]
        rows.append(row)
    against = [f"vs {name}" for name in device.baselines]
    later = ["Variant", "Faster variant", "Remarks", "Scratch", "Roofline", "Weight × time", "Preparation"]
    yield Table(["Problem", "Weight", "Time", "95% CI", "Rate", *against, *later], rows)
    note = "A time is the median of the whole plan, and includes any preparation of the weights."
    if device.tables["selection"]:
        note += " The variant is the one that the library runs. A faster one was not selected."
    if any(run["low"] is None for run in device.best.values()):
        note += " An interval takes 6 samples, so a long plan may have none."
    if device.imported:
        note = "A time is as the other tool gave it, and may leave out steps such as layout transforms."
    if against:
        note += " A ratio is the baseline's time, shown with it, over ours."
    yield Text(note, "note")
    if (excess := analysis.above_ceiling(device)) > CEILING_SLACK:
        yield Text(
            f"A kernel ran at {text.times(excess)} the measured FMA rate. The device may have been busy when "
            "that was measured, so the roofline's shares are too high. Run again with --forcerun ceilings.",
            "bad",
        )


def _faster(links: Links, run: Row) -> Cell | None:
    best = links.device.best[run["problem"]]
    if best["seconds"] >= run["seconds"]:
        return None
    remarks = _remarks(links.device, best)
    note = "; ".join(filter(None, [text.duration(best["seconds"]), remarks.text]))
    return replace(links.variant(best["variant"], run["problem"]), note=note, tone=remarks.tone)


def _against(device: DeviceResults, problem: str, name: str, variant: str) -> Cell | None:
    peer, ours = device.baselines[name].get(problem), device.served.get(problem, device.best.get(problem))
    if not peer:
        tried = device.runs[problem].get(variant)
        return Cell(_outcome(tried)) if tried else None
    spread = cells.uncertainty(peer)
    time = text.duration(peer["seconds"]) + (f" {spread.text}" if spread else "")
    if not ours:
        return Cell(time)
    cell, interval = cells.ratio(peer["seconds"] / ours["seconds"], time), analysis.ratio_interval(peer, ours)
    if interval and interval[0] < 1 < interval[1]:
        return replace(cell, tone="", note=f"{time}, within noise")
    return cell


def _outcome(run: Row) -> str:
    return run["verdict"] if run["status"] == "ok" else run["status"].replace("_", " ")


def _remarks(device: DeviceResults, run: Row) -> Cell:
    factor = device.variants[run["variant"]]["error_factor"] or 1
    remarks = [
        run["flag"],
        "imported" if device.imported else None,
        "left out of the library" if run["variant"] in device.rejected else None,
        "not in the library" if run["problem"] not in device.served and device.ours[run["problem"]] else None,
        f"error bound ×{factor:g}" if factor != 1 else None,
    ]
    return Cell("; ".join(filter(None, remarks)), tone="bad" if run["flag"] else "")


def losses(links: Links) -> Iterator[Block]:
    device = links.device
    lost = sorted(
        (peer["seconds"] / device.served[problem]["seconds"], problem, name)
        for name, runs in device.baselines.items()
        for problem, peer in runs.items()
        if problem in device.served and peer["seconds"] < device.served[problem]["seconds"]
    )
    if not lost:
        return
    rows: Rows = []
    for ratio, problem, name in lost:
        ours, peer = device.served[problem], device.baselines[name][problem]
        interval = analysis.ratio_interval(peer, ours)
        verdict = "too few samples" if not interval else "real" if interval[1] < 1 else "within noise"
        rows.append(
            [
                links.problem(problem),
                cells.ratio(ratio),
                interval and " to ".join(map(text.times, interval)),
                Cell(verdict, tone="bad" * (verdict == "real")),
                links.variant(peer["variant"], problem, name),
                cells.duration(peer["seconds"]),
                cells.duration(ours["seconds"]),
                links.variant(ours["variant"], problem),
            ]
        )
    yield Heading("Losses")
    header = ["Problem", "Ratio", "Range", "Loss", "Baseline", "Its time", "Our time", "Our variant"]
    yield Table(header, rows)
    yield Text(
        "The range is what the two medians' 95% confidence intervals allow. A loss is real if all of it lies "
        "below 1. Another run may differ by more, above all on a shared CPU.",
        "note",
    )


def networks(links: Links) -> Iterator[Block]:
    """Yield each network's layers in order, with the variant that the library runs for each."""
    device = links.device
    layers: list[tuple[Any, ...]] = sorted(
        (*layer, name) for name, op in device.ops.items() for layer in json.loads(op.get("network") or "[]")
    )
    for network, own in itertools.groupby(layers, lambda layer: layer[0]):
        rows: Rows = []
        total = 0.0
        for _, position, name, nodes, problem in own:
            row: list[Cell | str | None] = [cells.amount(position + 1), text.one_line(name, 80), nodes]
            row.append(replace(links.problem(problem), text=problem, note=""))
            if device.tables["selection"] and (run := device.served.get(problem)):
                seconds = run["seconds"] - (run["prepare_seconds"] or 0)
                total += seconds
                variant = run["variant"]
                row += [
                    device.variants[variant]["solver"],
                    links.variant(variant, problem),
                    cells.duration(seconds),
                ]
            else:
                row += [None, Cell("no selected variant", tone="bad"), None]
            rows.append(row)
        yield Heading(f"Layers of {network}")
        yield Table(["#", "Layer", "Nodes", "Problem", "Solver", "Variant", "Time"], rows)
        note = "Each was timed alone, and is shown without the preparation of its weights."
        yield Text(f"The times add up to {text.duration(total)}. {note}", "note")
