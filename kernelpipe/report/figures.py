"""The report's figures. Each function draws one and returns its caption, or None if it would be empty."""

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from kernelpipe.report import analysis, text
from kernelpipe.report.results import DeviceResults

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000")
FAILED = "#D55E00"
MARKERS = "os^Dv*"
MOST_BARS = 16
MOST_HEAT_ROWS = 20
MOST_MARKERS = 300  # past this, marks are drawn as one image, which keeps the file small
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kernelpipe",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def draw(path: Path, figure: Callable[..., str | None], *subject: Any) -> str | None:
    """Save a figure as SVG, and return its caption."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, so a glyph that matplotlib's font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        page = Figure(figsize=(5.6, 3.5))
        page.subplots_adjust(left=0.15, right=0.97, top=0.9, bottom=0.14)
        caption = figure(page.add_subplot(), *subject)
        if caption:
            path.parent.mkdir(parents=True, exist_ok=True)
            page.savefig(path, dpi=150, metadata={"Date": None, "Creator": None})
    return caption


def rates(axes: Axes, device: DeviceResults, op: str) -> str | None:
    work = {problem: analysis.work(device.ops[problem])[0] / 1e9 for problem in analysis.solved(device, op)}
    if not work:
        return None
    order = sorted(work, key=lambda problem: work[problem] / device.best[problem]["seconds"])
    many = len(order) > MOST_MARKERS
    for place, (name, runs) in enumerate([("kernelpipe", device.best), *device.baselines.items()]):
        shown = [(x, work[problem], runs[problem]) for x, problem in enumerate(order, 1) if problem in runs]
        if not shown:
            continue
        style: dict[str, Any] = _series(place) | {"rasterized": many, "zorder": 2 if place else 3}
        xs = [x for x, _, _ in shown]
        size = 5 if len(order) < 60 else 2.5
        axes.plot(xs, [done / run["seconds"] for _, done, run in shown], ls="", ms=size, label=name, **style)
        ends = [(done / (run["low"] or math.nan), done / (run["high"] or math.nan)) for _, done, run in shown]
        # One broken line is far smaller in SVG than a bar for each problem.
        bars = np.ravel([(*pair, math.nan) for pair in ends])
        style["marker"] = ""
        axes.plot(np.repeat(xs, 3), bars, lw=0.8, **style)
    unit = analysis.work(device.ops[order[0]])[1]
    axes.set(xlabel=f"{op} problems, in order of our rate", ylabel=f"G{unit}/s", xlim=(0.3, len(order) + 0.7))
    axes.set_ylim(bottom=0)
    _whole(axes.xaxis)
    _legend(axes)
    return f"The rate of each {op} problem. Bars are the 95% confidence interval of the median."


def heat_map(axes: Axes, device: DeviceResults, op: str) -> str | None:
    problems = sorted(analysis.solved(device, op), key=lambda problem: device.ops[problem]["flops"])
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
    extent = (0.5, len(problems) + 0.5, len(variants) - 0.5, -0.5)
    image = axes.imshow(speed, "cividis", vmin=0, vmax=1, aspect="auto", interpolation="none", extent=extent)
    axes.imshow(failed, ListedColormap([FAILED]), aspect="auto", interpolation="none", extent=extent)
    _label_rows(axes, [("● " if variant in chosen else "") + variant for variant in variants], right=0.87)
    axes.set_xlabel(f"{op} problems, in order of FLOPs")
    _whole(axes.xaxis)
    axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.04, 1)), format=ticker.PercentFormatter(1))
    return (
        f"The leading {op} variants' speed, as a share of each problem's best. "
        "● is selected, white was not run, and red failed."
    )


def roofline(axes: Axes, device: DeviceResults) -> str | None:
    roof, intensities = analysis.ceilings(device), []
    for place, op in enumerate(device.problems):
        rows = [row for p in analysis.solved(device, op) if (row := device.ops[p])["flops"] and row["bytes"]]
        xs = [row["flops"] / row["bytes"] for row in rows]
        ys = [row["flops"] / device.best[row["problem"]]["seconds"] / 1e9 for row in rows]
        axes.plot(xs, ys, ls="", ms=3.5, label=op, rasterized=len(xs) > MOST_MARKERS, **_series(place))
        intensities += xs
    if not roof or not intensities:
        return None
    ridge = roof[0] / roof[1]
    xs = [min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2]
    axes.plot(xs, [min(roof[0], x * roof[1]) / 1e9 for x in xs], color="0.3", lw=1, label="float32 ceiling")
    axes.set(xscale="log", yscale="log", xlabel="FLOPs a byte", ylabel="GFLOP/s")
    for axis in axes.xaxis, axes.yaxis:
        low, high = axis.get_view_interval()
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_locator(ticker.NullLocator())
    _legend(axes)
    return (
        f"The roofline. The device measured {text.rate(roof[0], 'FLOP')} of float32 FMA and "
        f"{text.rate(roof[1], 'B')} of copying. Data in cache, narrower types and algorithms that save "
        "multiplications can lie above it."
    )


def scores(axes: Axes, device: DeviceResults) -> str | None:
    curves = {
        op: [
            (r["k"], r["score"]) for r in device.tables["scores"] if r["op"] == op and r["score"] is not None
        ]
        for op in device.problems
    }
    drawn = _curves(axes, curves, "variants in the set", marked=True)
    return "The score of the best set of each size." if drawn else None


def convergence(axes: Axes, device: DeviceResults) -> str | None:
    curves = {op: analysis.convergence(device, op) for op in device.problems}
    if not _curves(axes, curves, "variants tried, round by round", marked=False):
        return None
    return (
        "How the search converged. A line is the speed of the best variants so far, in a geometric mean over "
        "the searched problems. It starts once each of them is solved."
    )


def layers(axes: Axes, device: DeviceResults) -> str | None:
    spent = {problem: analysis.total(device, device.best, [problem]) for problem in device.best}
    top = sorted(spent, key=lambda problem: -spent[problem])[:MOST_BARS]
    if len(top) < 2 or not (whole := sum(spent.values())):
        return None
    _bars(axes, [device.ops[p]["name"] or p for p in top], [spent[p] / whole for p in top])
    axes.set_xlabel(f"share of {text.duration(whole)}")
    rest = f" These are the {len(top)} largest of {len(spent):,}." if len(spent) > len(top) else ""
    return f"Time by layer, as weight × time.{rest}"


def parameters(axes: Axes, effects: list[analysis.Effect]) -> str | None:
    top = sorted((e for e in effects if e.explained), key=lambda effect: -effect.explained)[:MOST_BARS]
    if not top:
        return None
    _bars(axes, [f"{effect.solver} {effect.parameter}" for effect in top], [e.explained for e in top])
    axes.set_xlabel("variance explained")
    return (
        "Which parameters matter. A bar is the share of the variance in a solver's log speed that one "
        "explains. They vary together, so among few variants one may show another's effect."
    )


def _series(place: int) -> dict[str, Any]:
    return {"color": COLOURS[place % len(COLOURS)], "marker": MARKERS[place % len(MARKERS)]}


def _whole(axis: Axis) -> None:
    axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0, columnspacing=1)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)


def _curves(axes: Axes, curves: dict[str, list[tuple[int, float]]], label: str, marked: bool) -> bool:
    if all(len(points) < 2 for points in curves.values()):
        return False
    for place, (op, points) in enumerate(curves.items()):
        if points:
            steps: Any = {} if marked else {"drawstyle": "steps-post", "markevery": [0, -1]}
            axes.plot(*zip(*points, strict=True), ms=4, label=op, **_series(place), **steps)
    axes.set(xlabel=label, ylabel="share of the best speed")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    _whole(axes.xaxis)
    _legend(axes)
    return True


def _bars(axes: Axes, labels: list[str], shares: list[float]) -> None:
    axes.barh(range(len(labels)), shares, color=COLOURS[0])
    _label_rows(axes, labels, right=0.96)
    axes.set_ylim(max(len(labels), 6) - 0.4, -0.6)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))


def _label_rows(axes: Axes, labels: list[str], right: float) -> None:
    """Label the rows, with a margin from the labels' length: a layout engine would draw everything twice."""
    labels = [text.one_line(label, 40) for label in labels]
    axes.set_yticks(range(len(labels)), labels, fontsize=7.5)
    left = 0.04 + 0.0118 * max(map(len, labels))
    axes.set_position((left, 0.14, right - left, 0.82))
