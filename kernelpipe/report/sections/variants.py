"""The selected set, all the variants, and their parameters."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kernelpipe.report import analysis, cells
from kernelpipe.report.cells import Links
from kernelpipe.report.document import Block, Cell, Heading, Rows, Table, Text
from kernelpipe.results.tables import Row


def selected_set(links: Links) -> Iterator[Block]:
    device = links.device
    chosen: Rows = []
    totals: Rows = []
    for op in device.problems:
        selected = device.selected(op)
        runs = analysis.set_runs(device, op, [row["variant"] for row in selected])
        serves = Counter(run["variant"] for run in runs.values())
        for rank, row in enumerate(selected, 1):
            variant = device.variants.get(row["variant"])
            chosen.append(
                [
                    op,
                    cells.amount(row["rank"]),
                    links.variant(row["variant"]),
                    cells.score(device, op, row["score"], [each["variant"] for each in selected[:rank]]),
                    cells.amount(serves[row["variant"]]),
                    cells.parameters(variant) if variant else None,
                ]
            )
        totals += _totals(links, op, runs)
    yield Table(["Op", "Rank", "Variant", "Score so far", "Problems served", "Parameters"], chosen)
    objective = device.config.get("select", {}).get("objective")
    how = "in total time" if objective == "total" else "in a geometric mean over the problems"
    yield Text(
        f"A score is the set's speed as a share of the best unspecialised variant's on each problem, {how}. "
        "A set is made of finalists, and the best single variant need not be one.",
        "note",
    )
    yield Table(["Op", "With", "Total time", "Problems"], totals)
    sizes: Rows = [
        [
            r["op"],
            cells.amount(r["k"]),
            cells.score(device, r["op"], r["score"], r["variants"]),
            cells.duration(r["seconds"]),
            cells.amount(r["uncovered"] or None),
        ]
        for r in device.tables["scores"]
    ]
    yield Table(["Op", "Set's size", "Score", "Total time", "Problems not covered"], sizes)
    dispatch: Rows = [
        [
            r["op"],
            cells.amount(r["fitted"]),
            cells.amount(r["held_out"]),
            cells.share(r["score"]),
            cells.share(r["worst"]),
        ]
        for r in device.tables["dispatch"]
    ]
    if dispatch:
        yield Table(["Dispatch", "Shapes fitted", "Shapes held out", "Held-out score", "Worst"], dispatch)
    if any(row["held_out"] for row in device.tables["dispatch"]):
        yield Text("Dispatch's score is the predicted variant's speed as a share of the set's best.", "note")


def _totals(links: Links, op: str, selected: dict[str, Row]) -> Rows:
    """Return Boda's two totals, with the selected set's between them."""
    device, about = links.device, links.device.about_selection(op)
    solved = analysis.solved(device, op)
    totals = [
        (
            Cell("the best single variant", note=about.get("best_single") or ""),
            about.get("best_single_seconds"),
            about.get("best_single_problems"),
        ),
        (Cell("the selected set"), analysis.total(device, selected, selected), len(selected)),
        (Cell("the best variant for each problem"), analysis.total(device, device.best, solved), len(solved)),
    ]
    whole = len(device.problems[op])
    return [
        [
            op,
            name,
            cells.duration(seconds),
            Cell(f"{covered:,} of {whole:,}", covered, tone="bad" if covered < whole else ""),
        ]
        for name, seconds, covered in totals
        if covered
    ]


def variant_table(links: Links) -> Iterator[Block]:
    device = links.device
    builds = {row["variant"]: row for row in device.tables["builds"]}
    selected = {row["variant"] for row in device.tables["selection"]}
    wins = Counter(run["variant"] for run in device.best.values())
    tried = Counter(variant for runs in device.runs.values() for variant in runs)
    timed: dict[str, dict[str, Row]] = defaultdict(dict)
    for problem, runs in device.usable.items():
        for name, run in runs.items():
            # As in a score, a time from the search does not beat the final, which timed its leader again.
            least = 0 if run["final"] or name not in device.ours[problem] else device.best[problem]["seconds"]
            timed[name][problem] = run | {"seconds": max(run["seconds"], least)}
    passed = Counter({name: len(runs) for name, runs in timed.items()})
    rows: Rows = []
    for name in sorted(device.variants, key=lambda name: (name not in selected, -wins[name], -passed[name])):
        variant, build = device.variants[name], builds.get(name, {})
        roles = {
            "baseline": variant["baseline"],
            "left out": name in device.rejected,
            "not built": build.get("status", "ok") != "ok",
            "selected": name in selected,
            "specialised": variant["only"],
            "finalist": variant["finalist"],
        }
        role = next((role for role, holds in roles.items() if holds), "")
        shares = [
            device.best[p]["seconds"] / run["seconds"] for p, run in timed[name].items() if p in device.best
        ]
        rows.append(
            [
                links.variant(name),
                Cell(role, tone="bad" if role in ("left out", "not built") else ""),
                None if variant["baseline"] else cells.amount(wins[name]),
                Cell(f"{passed[name]:,} of {tried[name]:,}", passed[name]),
                cells.duration(analysis.total(device, timed[name], timed[name]) or None),
                cells.share(analysis.geomean(shares) if shares else None),
                cells.size(max((run["scratch_bytes"] or 0 for run in timed[name].values()), default=0)),
                cells.amount(variant["error_factor"] if variant["error_factor"] != 1 else None),
                cells.amount(build.get("registers")),
                cells.amount(build.get("spill_bytes")),
                cells.duration(build.get("seconds")),
                cells.parameters(variant),
            ]
        )
    counted = "Timed" if device.imported else "Passed"
    built = ["Registers", "Spilled bytes", "Build"]
    speed = ["Total time", "Speed", "Most scratch"]
    yield Table(["Variant", "Role", "Wins", counted, *speed, "Error factor", *built, "Parameters"], rows)
    yield Text(
        "The total is the sum of weight × time over the problems that a variant passed. The speed is its "
        "share of the best variant's on those, in a geometric mean. Only finalists were timed again after "
        "the search, and another variant's time counts as no less than the best of theirs.",
        "note",
    )


def parameter_table(effects: list[analysis.Effect]) -> Iterator[Block]:
    if not effects:
        return
    rows: Rows = [
        [
            e.solver,
            e.parameter,
            cells.amount(e.variants),
            cells.share(e.explained),
            ", ".join(f"{value}: {speed:.0%}" for value, speed in e.speeds.items()),
        ]
        for e in effects
    ]
    yield Heading("Parameters")
    yield Table(["Solver", "Parameter", "Variants", "Variance explained", "Mean speed of each value"], rows)
