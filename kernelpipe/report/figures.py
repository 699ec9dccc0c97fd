"""The report's figures. Each function draws one and returns its caption, or None if it would be empty."""

import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from kernelpipe.report import analysis, chart, text
from kernelpipe.report.results import DeviceResults
from kernelpipe.results.tables import Row

MOST_BARS = 16
MOST_NAMED = 48  # problems with a row each. More are placed by their size
MOST_HEAT_ROWS = 16
ROOFS = [("-", "ceiling"), ("--", "tensor cores' ceiling")]
MOST_MARKERS = 300  # past this, marks are drawn as one image, which keeps the file small
FAILED = "#D55E00"


def rates(axes: Axes, device: DeviceResults, op: str) -> str | None:
    ours = {problem: device.served[problem] for problem in device.problems[op] if problem in device.served}
    work = {problem: analysis.work(device.ops[problem])[0] / 1e9 for problem in ours}
    if not any(work.values()):
        return None
    order = sorted(ours, key=lambda problem: -work[problem] / ours[problem]["seconds"])
    unit, named = analysis.work(device.ops[order[0]])[1], len(order) <= MOST_NAMED
    # Each problem has a row, with the rate along x, or else a place along x by its size.
    place = {problem: at if named else work[problem] for at, problem in enumerate(order)}

    def plot(places: Any, speeds: Any, **style: Any) -> None:
        axes.plot(
            *((speeds, places) if named else (places, speeds)), rasterized=len(order) > MOST_MARKERS, **style
        )

    saves = {problem: run for problem, run in ours.items() if analysis.saving(device, run) > 1}
    direct = {problem: run for problem, run in ours.items() if problem not in saves}
    series = [
        ("kernelpipe", direct, chart.series(0)),
        ("ours, with fewer multiplies", saves, chart.series(0) | {"mfc": "white"}),
    ]
    series += [
        (name, runs, chart.series(at) | {"zorder": 1.5})
        for at, (name, runs) in enumerate(device.baselines.items(), 1)
    ]
    for name, runs, style in series:
        if shown := [problem for problem in order if problem in runs]:
            places = [place[problem] for problem in shown]
            speeds = {
                end: [work[p] / (runs[p][end] or math.nan) for p in shown]
                for end in ("seconds", "low", "high")
            }
            # One broken line is far smaller in SVG than a bar for each problem.
            bars = np.ravel([speeds["low"], speeds["high"], [math.nan] * len(shown)], "F")
            plot(np.repeat(places, 3), bars, lw=0.8, color=style["color"])
            plot(places, speeds["seconds"], ls="", ms=5 if named else 2.5, label=name, **style)
    rate_axis, label = (
        axes.xaxis if named else axes.yaxis,
        f"G{unit}/s" + ", as a direct algorithm counts them" * bool(saves and named),
    )
    rate_axis.set_label_text(label)
    rate_axis.set_major_formatter("{x:,g}")
    rate_axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    if named:
        axes.set_xlim(0, 1.03 * axes.get_xlim()[1])
        chart.label_rows(axes, [device.labels[problem] for problem in order])
    else:
        axes.set(xscale="log", xlabel=f"the problem's size in G{unit}")
        axes.set_ylim(bottom=0)
        chart.log_ticks(axes.xaxis)
    chart.finish(axes, f"The rate of each {op} problem")
    caption = f"The rate of each {op} problem. Bars are the 95% confidence interval of the median."
    if saves:
        caption += (
            " A hollow mark is an algorithm that saves multiplications, as Winograd's does, so its rate can"
            " pass the device's ceiling."
        )
    return caption


def heat_map(axes: Axes, device: DeviceResults, op: str) -> str | None:
    problems = sorted(analysis.solved(device, op), key=lambda problem: analysis.work(device.ops[problem]))
    worth: dict[str, float] = defaultdict(float)
    for problem in problems:
        for variant, run in device.ours[problem].items():
            worth[variant] += device.best[problem]["seconds"] / run["seconds"]
    chosen = [row["variant"] for row in device.selected(op)]
    variants = list(dict.fromkeys([*chosen, *sorted(worth, key=lambda v: -worth[v])]))[:MOST_HEAT_ROWS]
    if len(variants) < 2 or not problems:
        return None
    speed, failed = np.full((2, len(variants), len(problems)), math.nan)
    for (y, variant), (x, problem) in itertools.product(enumerate(variants), enumerate(problems)):
        if timed := device.usable[problem].get(variant):
            speed[y, x] = device.best[problem]["seconds"] / timed["seconds"]
        elif device.runs[problem].get(variant, {}).get("verdict") == "fail":
            failed[y, x] = 1
    extent = (-0.5, len(problems) - 0.5, len(variants) - 0.5, -0.5)
    image = axes.imshow(speed, "cividis", vmin=0, vmax=1, aspect="auto", interpolation="none", extent=extent)
    axes.imshow(failed, ListedColormap([FAILED]), aspect="auto", interpolation="none", extent=extent)
    chart.label_rows(axes, [("● " if variant in chosen else "") + variant for variant in variants], fewest=1)
    ticks = np.unique(np.linspace(0, len(problems) - 1, 4).round().astype(int))
    sizes = [analysis.work(device.ops[problems[at]]) for at in ticks]
    axes.set_xticks(
        ticks, [f"{size / 1e6:,.3g}" if size < 1e9 else f"{size / 1e6:,.0f}" for size, _ in sizes]
    )
    axes.set_xlabel(f"each problem, by its size in M{sizes[0][1]}")
    bar = axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.05, 1)), format=ticker.PercentFormatter(1))
    bar.set_label("share of the best speed")
    chart.finish(axes, f"The leading {op} variants (● is selected)", right=0.85)
    return (
        f"The leading {op} variants' speed, as a share of each problem's best. "
        "● is selected, white was not run, and red failed."
    )


def roofline(axes: Axes, device: DeviceResults) -> str | None:
    roof, intensities = analysis.ceilings(device), list[float]()
    kinds: dict[tuple[str, float], list[Row]] = {}
    for op, problems in device.problems.items():
        for run in (device.served[problem] for problem in problems if problem in device.served):
            if device.ops[run["problem"]]["flops"] and analysis.roofline_share(device, run):
                kinds.setdefault((op, analysis.peak_factor(device, run)), []).append(run)
    if not roof or not kinds:
        return None
    for (op, factor), runs in sorted(kinds.items()):
        flops = np.array([device.ops[run["problem"]]["flops"] / analysis.saving(device, run) for run in runs])
        xs = flops / [device.ops[run["problem"]]["bytes"] for run in runs]
        rates = flops / [run["seconds"] for run in runs] / 1e9
        style: dict[str, Any] = chart.series(list(device.problems).index(op))
        style |= {"mfc": "white"} if factor > 1 else {}
        label = op + ", tensor cores" * (factor > 1)
        axes.plot(xs, rates, ls="", ms=3.5, label=label, rasterized=len(xs) > MOST_MARKERS, **style)
        intensities += list(xs)
    peaks = sorted({roof[0], *(roof[0] * factor for _, factor in kinds)})
    ends = min(*intensities, roof[0] / roof[1]) / 2, max(*intensities, peaks[-1] / roof[1]) * 2
    for peak in peaks:
        xs, (line, label) = [ends[0], peak / roof[1], ends[1]], ROOFS[peak > roof[0]]
        axes.plot(xs, [min(peak, x * roof[1]) / 1e9 for x in xs], color="0.3", lw=1, ls=line, label=label)
    axes.set(xscale="log", yscale="log", xlabel="FLOPs a byte", ylabel="GFLOP/s, as the algorithm makes them")
    for axis in axes.xaxis, axes.yaxis:
        chart.log_ticks(axis)
    chart.finish(axes, "The roofline")
    return (
        "The roofline, of the problems that are in float32 or that bandwidth limits. "
        f"The device measured {text.rate(roof[0], 'FLOP')} of float32 FMA and "
        f"{text.rate(roof[1], 'B')} of copying. Data in cache can lie above it."
    ) + "".join(
        f" Tensor cores can make float32 products at {peak / roof[0]:.3g}× that FMA rate."
        for peak in peaks[1:]
    )


def scores(axes: Axes, device: DeviceResults) -> str | None:
    curves = {
        op: [(r["k"], r["score"]) for r in device.tables["scores"] if r["op"] == op and r["score"]]
        for op in device.problems
    }
    drawn = _curves(axes, curves, "The best set of each size", "variants in the set", marked=True)
    return "The score of the best set of each size." if drawn else None


def convergence(axes: Axes, device: DeviceResults) -> str | None:
    curves = {op: analysis.convergence(device, op) for op in device.problems}
    if not _curves(axes, curves, "How the search converged", "variants tried, round by round", marked=False):
        return None
    return (
        "How the search converged. A line is the speed of the best variants so far, in a geometric mean over "
        "the searched problems. It starts once each of them is solved."
    )


def layers(axes: Axes, device: DeviceResults) -> str | None:
    spent = {problem: analysis.total(device, device.served, [problem]) for problem in device.served}
    top = sorted(spent, key=lambda problem: -spent[problem])[:MOST_BARS]
    if len(top) < 2 or not (whole := sum(spent.values())):
        return None
    _bars(axes, [device.labels[p] for p in top], [spent[p] / whole for p in top])
    axes.set_xlabel(f"weight × time, of {text.duration(whole)} in all")
    chart.finish(axes, "Where the time goes")
    rest = f" These are the {len(top)} largest of {len(spent):,}." if len(spent) > len(top) else ""
    return f"Time by layer, as weight × time.{rest}"


def parameters(axes: Axes, device: DeviceResults, effects: list[analysis.Effect]) -> str | None:
    top = sorted((e for e in effects if e.explained), key=lambda effect: -effect.explained)[:MOST_BARS]
    if not top:
        return None
    _bars(axes, [f"{effect.solver} {effect.parameter}" for effect in top], [e.explained for e in top])
    axes.set_xlabel("variance of log speed explained")
    chart.finish(axes, "Which parameters matter")
    return (
        "Which parameters matter. A bar is the share of the variance in a solver's log speed that one "
        "explains. They vary together, so among few variants one may show another's effect."
    )


def _curves(
    axes: Axes, curves: dict[str, list[tuple[int, float]]], title: str, label: str, marked: bool
) -> bool:
    if all(len(points) < 2 for points in curves.values()):
        return False
    for place, (op, points) in enumerate(curves.items()):
        if points:
            steps: Any = {} if marked else {"drawstyle": "steps-post", "markevery": [0, -1]}
            axes.plot(*zip(*points, strict=True), ms=4, label=op, **chart.series(place), **steps)
    axes.set(xlabel=label, ylabel="share of the best speed")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    chart.finish(axes, title)
    return True


def _bars(axes: Axes, labels: list[str], shares: list[float]) -> None:
    axes.barh(range(len(labels)), shares, color=chart.COLOURS[0])
    chart.label_rows(axes, labels)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
