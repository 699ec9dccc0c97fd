"""What all figures share: style, size, title and legend. Each must be readable alone, and on a phone.

Margins are worked out here, in inches, since a layout engine would draw everything twice.
"""

import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from kernelpipe.report import analysis, text
from kernelpipe.report.results import DeviceResults

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000")
MARKERS = "os^Dv*"
WIDTH, PLOT_HEIGHT, EDGE = 4.8, 2.5, 0.06
LINE = 0.17  # at the one size of font
LONGEST_LABEL, LONGEST_LINE = 32, 66
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kernelpipe",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.frameon": False,
}


def draw(path: Path, device: DeviceResults, figure: Callable[..., str | None], *subject: Any) -> str | None:
    """Save a figure as SVG, and return its caption."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, so a glyph that matplotlib's font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        page = Figure()
        page.set_label(text.one_line("; ".join([device.row["name"], *analysis.conditions(device)]), 180))
        caption = figure(page.add_subplot(), device, *subject)
        if caption:
            path.parent.mkdir(parents=True, exist_ok=True)
            page.savefig(path, dpi=150, metadata={"Date": None, "Creator": None})
    return caption


def series(place: int) -> dict[str, Any]:
    return {"color": COLOURS[place % len(COLOURS)], "marker": MARKERS[place % len(MARKERS)]}


def log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=6))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_locator(ticker.NullLocator())


def label_rows(axes: Axes, labels: list[str], fewest: int = 4) -> None:
    """Label the rows from the top. Long labels lose their middle, or their start if more then differ."""
    labels = [*map(text.one_line, labels)]

    def cut(head: int) -> list[str]:
        tail = LONGEST_LABEL - 1 - head
        return [each if len(each) <= LONGEST_LABEL else f"{each[:head]}…{each[-tail:]}" for each in labels]

    short = max(cut(LONGEST_LABEL // 2 - 5), cut(0), key=lambda found: len(set(found)))
    axes.set_yticks(range(len(short)), short)
    axes.set_ylim(max(len(short), fewest) - 0.5, -0.5)


def _inches_of(label: Text) -> float:
    points, *_ = text_to_path.get_text_width_height_descent(
        label.get_text(), label.get_fontproperties(), False
    )
    return points / 72


def finish(axes: Axes, title: str, right: float = 0.25) -> None:
    """Size the page for what the axes hold, and head it with the title, the conditions and any legend."""
    page: Any = axes.figure
    conditions = textwrap.wrap(str(page.get_label()), LONGEST_LINE)
    names = axes.get_legend_handles_labels()[1]
    columns = max(1, LONGEST_LINE // (max(map(len, names), default=0) + 6))
    above_legend = EDGE + LINE * (1.4 + len(conditions))
    top, bottom = above_legend + LINE * (1.15 * -(-len(names) // columns) + 0.7), 3 * LINE
    left, plot = 0.85, PLOT_HEIGHT
    if axes.yaxis_inverted():
        left = min(0.2 + max(map(_inches_of, axes.get_yticklabels())), 0.7 * WIDTH)
        plot = max(LINE * axes.get_ylim()[0], 1.7 if axes.images else 0)
    height = top + plot + bottom
    page.set_size_inches(WIDTH, height)
    axes.set_position((left / WIDTH, bottom / height, (WIDTH - left - right) / WIDTH, plot / height))
    # A long label under narrow axes would run off the page.
    axes.xaxis.set_label_coords(1 - EDGE / WIDTH, 1.3 * LINE / height, page.transFigure)
    axes.xaxis.label.set_horizontalalignment("right")
    page.text(EDGE / WIDTH, 1 - EDGE / height, text.one_line(title, 52), va="top", weight="bold", size=10.5)
    page.text(EDGE / WIDTH, 1 - (EDGE + 1.3 * LINE) / height, "\n".join(conditions), va="top", color="0.35")
    if names:
        corner = 0, 1 - above_legend / height
        page.legend(
            loc="upper left",
            bbox_to_anchor=corner,
            ncols=columns,
            borderaxespad=0,
            columnspacing=1,
            handletextpad=0.2,
            labelspacing=0.3,
        )
        axes.grid(axis="y")
