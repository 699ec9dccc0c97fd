"""The answer: how fast, against what, with which kernels, and whether all of it was verified."""

import json
import re
from collections import Counter, defaultdict

from kernelpipe.device import WIDER_DRIVER
from kernelpipe.errors import UNREAD, unread_lines
from kernelpipe.report import analysis, cells, text
from kernelpipe.report.cells import Links
from kernelpipe.report.document import Block, Cell, Rows, Table, Text
from kernelpipe.report.results import DeviceResults, Results
from kernelpipe.report.sections.shares import network_lines
from kernelpipe.results.tables import Row

MOST_NAMED = 10
BEST = "With each problem's best"
LONGEST_REASON = 1000  # a driver's line can be endless. Our own sentences are far shorter


def answer(results: Results, devices: list[Links]) -> list[Block]:
    speeds: Rows = []
    peers: Rows = []
    blocks: list[Block] = []
    for links in devices:
        device = links.device
        blocks.append(_verdict(device))
        slug = device.slug if devices[1:] else None
        for op, problems in device.problems.items():
            solved = analysis.solved(device, op)
            chosen = device.selected(op)
            solvers = Counter(
                device.variants.get(r["variant"], {}).get("solver", r["variant"]) for r in chosen
            )
            served = [problem for problem in problems if problem in device.served]
            speeds.append(
                [
                    slug,
                    op,
                    _out_of(len(solved), len(problems), bad=solved != problems),
                    _library_time(device, op),
                    cells.duration(analysis.total(device, device.best, solved))
                    if served and chosen
                    else None,
                    _best_rate(device, op),
                    ", ".join(f"{number} × {solver}" for solver, number in solvers.items()),
                    _set_score(device, op),
                ]
            )
            for name, found in analysis.ratios(device, op).items():
                best = analysis.ratio(device, op, device.baselines[name])
                peers.append(
                    [
                        *(slug, op, name, cells.ratio(found.total), cells.ratio(found.geomean)),
                        _out_of(found.losses, found.problems, bad=found.losses > 0),
                        cells.ratio(best.total) if best and chosen else None,
                    ]
                )
    counted = "Timed" if any(device.imported for device in results.devices) else "Verified"
    header = ["Total time", BEST, "Best rate", "Selected set", "Set's score"]
    blocks.append(Table(["Device", "Op", counted, *header], speeds))
    note = "The total is the sum of weight × time, with each problem's best variant."
    if any(device.tables["selection"] for device in results.devices):
        note = (
            "The total is the sum of weight × time, with the variant that the library runs for each problem."
            " Each problem's best variant may not be in the library."
        )
    if peers:
        header = ["Weighted total", "Geometric mean", "Lost", BEST]
        blocks.append(Table(["Device", "Op", "Against", *header], peers))
        note += (
            " A ratio is the baseline's time over ours, so above 1 we are faster. It covers the problems that"
            " both solved."
        )
        if any(device.baselines and not device.imported for device in results.devices):
            note += " Our whole plan is timed, with packing and filter transforms."
    else:
        blocks.append(Text("No baseline was timed, so this report does not say how other libraries compare."))
    return [*blocks, Text(note, "note"), *(Text(line) for line in _caveats(results))]


def _out_of(part: int, whole: int, bad: bool) -> Cell:
    return Cell(f"{part:,} of {whole:,}", part, tone="bad" * bad)


def _library_time(device: DeviceResults, op: str) -> Cell | None:
    solved = analysis.solved(device, op)
    if not (served := [problem for problem in solved if problem in device.served]):
        return None
    seconds = analysis.total(device, device.served, served)
    note = f"on the {len(served):,} that the library was timed on" * (served != solved)
    return Cell(text.duration(seconds), seconds, note=note)


def _set_score(device: DeviceResults, op: str) -> Cell | None:
    chosen = device.selected(op)
    return (
        cells.score(device, op, chosen[-1]["score"], [row["variant"] for row in chosen]) if chosen else None
    )


def summary(results: Results) -> str:
    """Return the lines that a run prints at its end."""
    lines = []
    for device in results.devices:
        lines.append(_label(device))
        for op in device.problems:
            lines += _op_lines(device, op)
        if device.unsolved:
            lines.append(f"  no passing variant: {_named(device, device.unsolved)}")
        lines += _failure_lines(device)
    return "".join(f"{line}\n" for line in [*lines, *map(text.one_line, _caveats(results))])


def _op_lines(device: DeviceResults, op: str) -> list[str]:
    solved = analysis.solved(device, op)
    done = "timed" if device.imported else "verified"
    lines = [f"  {op}: {len(solved):,} of {text.count(len(device.problems[op]), 'problem')} {done}"]
    for word, cell in ("total", _library_time(device, op)), ("best", _best_rate(device, op)):
        if cell:
            lines[0] += f", {word} {cell.text}" + f" ({cell.note})" * bool(cell.note)
    for name, found in analysis.ratios(device, op).items():
        lines.append(
            f"    {name}'s time over ours: {text.times(found.total)} in total, "
            f"{text.times(found.geomean)} geometric mean; lost {found.losses:,} of {found.problems:,}"
        )
    if chosen := device.selected(op):
        names = text.one_line(", ".join(row["variant"] for row in chosen[:MOST_NAMED]))
        names += f" and {len(chosen) - MOST_NAMED:,} more" * (len(chosen) > MOST_NAMED)
        score = _set_score(device, op)
        words = f" ({'score ' * (score.value is not None)}{score.text})" if score else ""
        lines.append(f"    selected {names}{words}")
    return lines + _winner_lines(device, op)


def _winner_lines(device: DeviceResults, op: str) -> list[str]:
    """Return a line for each variant that is the selected set's fastest on some problem."""
    runs = analysis.set_runs(device, op, [row["variant"] for row in device.selected(op)])
    runs = runs or {problem: device.best[problem] for problem in analysis.solved(device, op)}
    won = defaultdict(list)
    for problem, run in runs.items():
        won[run["variant"]].append(problem)
    lines = []
    for variant, problems in sorted(won.items(), key=lambda item: -len(item[1]))[:MOST_NAMED]:
        if len(problems) == 1:
            name = text.one_line(device.labels[problems[0]], 80)
            time = f"{text.duration(runs[problems[0]]['seconds'])} on {name}"
        else:
            time = f"{text.duration(analysis.total(device, runs, problems))} on {len(problems):,} problems"
        lines.append(f"      {_with_parameters(device, variant)}: {time}")
    return lines + [f"      and {len(won) - MOST_NAMED:,} more"] * (len(won) > MOST_NAMED)


def _failure_lines(device: DeviceResults) -> list[str]:
    """Return a line for each way in which a solver failed, with the whole reason of its first case."""
    cases: list[tuple[str, str | None, str]] = []
    for (kind, cause), runs in analysis.causes(device).items():
        cases += [
            (run["variant"], run["problem"], _reason(device, run, cause))
            for run in runs
            if kind == "failed" or run["problem"] not in device.best
        ]
    failed = {variant for variant, _, _ in cases}
    cases += [(name, None, f"left out, {why}") for name, why in device.rejected.items() if name not in failed]
    groups = defaultdict(list)
    for variant, problem, reason in cases:
        solver = device.variants.get(variant, {}).get("solver")
        groups[solver, _gist(reason)].append((variant, problem, reason))
    lines = []
    for group in list(groups.values())[:MOST_NAMED]:
        (variant, problem, reason), others = group[0], len({name for name, _, _ in group}) - 1
        who = _with_parameters(device, variant) + f" and {text.count(others, 'other variant')}" * bool(others)
        where = f" on {problem}" if problem else ""
        lines.append(f"  failed: {who}{where}: {text.one_line(text.without_paths(reason), LONGEST_REASON)}")
    more = len(groups) - MOST_NAMED
    return lines + [f"  and {text.count(more, 'other failure')}, which the report lists"] * (more > 0)


def _reason(device: DeviceResults, run: Row, cause: str) -> str:
    return (f"{cause}: {run['log']}" if device.imported and run["log"] else run["reason"]) or cause


def _gist(reason: str) -> tuple[str, str]:
    """Return what a reason shares with others of its kind: its first and last statements, less the values."""
    sentences = re.sub(r"\S*(\d|\.cl)\S*(?<![.;:])|s\b", "", reason).split(". ")
    first, last = sentences[0].split(";")[0], sentences[-1].split(":")[0] * (len(sentences) > 1)
    return " ".join(first.split()), last


def _with_parameters(device: DeviceResults, variant: str) -> str:
    parameters = cells.parameters(device.variants[variant]) if variant in device.variants else ""
    return text.one_line(f"{variant} {parameters}")


def _label(device: DeviceResults) -> str:
    origin = ", imported and not verified" if device.imported else ""
    return text.one_line(f"{device.row['name']} ({'; '.join(analysis.conditions(device))}){origin}")


def _verdict(device: DeviceResults) -> Text:
    if device.unsolved:
        problems = text.count(len(device.unsolved), "problem")
        return Text(
            f"{_label(device)}: no variant passed on {problems}: {_named(device, device.unsolved)}.", "bad"
        )
    if stranded := [problem for problem in device.best if not device.ours[problem]]:
        return Text(
            f"{_label(device)}: only variants that were left out of the library pass on "
            f"{text.count(len(stranded), 'problem')}, so its calls will not have these times: "
            f"{_named(device, stranded)}.",
            "bad",
        )
    if device.imported:
        return Text(f"{_label(device)}: the times are as another tool gave them.", "bad")
    problems = text.count(len(device.ops), "problem")
    return Text(f"{_label(device)}: every problem has a verified kernel ({problems}).", "good")


def _named(device: DeviceResults, problems: list[str]) -> str:
    names = [
        problem
        if device.ops[problem]["name"] in (None, "", problem)
        else f"{text.one_line(device.ops[problem]['name'], 80)} ({problem})"
        for problem in problems[:MOST_NAMED]
    ]
    return ", ".join(names) + (f" and {len(problems) - MOST_NAMED:,} more" if problems[MOST_NAMED:] else "")


def _best_rate(device: DeviceResults, op: str) -> Cell | None:
    rates = [cells.rate(device, device.best[problem]) for problem in analysis.solved(device, op)]
    return max(rates, key=lambda cell: cell.value or 0, default=None)


def _caveats(results: Results) -> list[str]:
    lines = []
    for device in results.devices:
        where = f"{device.slug}: " if results.devices[1:] else ""
        kinds: Counter[str] = Counter()
        for (kind, _), runs in analysis.causes(device).items():
            kinds[kind] += len(runs)
        kinds["flagged"] = sum(bool(run["flag"]) for runs in device.runs.values() for run in runs.values())
        counts = [f"{kinds.pop('failed', 0):,} failed", *(f"{n:,} {kind}" for kind, n in kinds.items() if n)]
        left_out = f" Qualification left out {text.count(len(device.rejected), 'variant')}." * bool(
            device.rejected
        )
        tried = text.count(sum(map(len, device.runs.values())), "run")
        lines.append(f"{where}Of {tried}, {', '.join(counts)}.{left_out}")
        lines += [
            where + warning
            for op in device.problems
            if (warning := device.about_selection(op).get("warning"))
        ]
        if json.loads(device.row["info"] or "{}").get("narrow"):
            lines.append(where + WIDER_DRIVER)
        if device.about.get("dispatch", {}).get("kept_library"):
            lines.append(f"{where}The library is the old one, from before this run, which failed.")
        if flagged := [problem for problem, run in device.best.items() if run["flag"]]:
            lines.append(f"{where}The best time is flagged as doubtful for {_named(device, flagged)}.")
        for name, advice in (device.about["variants"].get("skipped") or {}).items():
            lines.append(f"{where}Baseline {name} was skipped: {text.without_paths(advice)}")
    if unread := sum(row["weight"] for row in results.unsupported if row["op"] == UNREAD):
        lines.append(f"{unread_lines(unread)}.")
    if kinds := Counter(row["op"] for row in results.unsupported if row["op"] != UNREAD):
        named = ", ".join(f"{number:,} {op}" for op, number in kinds.most_common(MOST_NAMED))
        more = ", and others" if len(kinds) > MOST_NAMED else ""
        lines.append(f"{text.count(kinds.total(), 'unsupported op')} left out: {named}{more}.")
    return lines + network_lines(results)
