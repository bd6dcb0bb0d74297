"""A table's charted columns as bars, in colours that read on light and on dark pages."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.results import OURS, Measure, Table, shown

_INK, _OUR_BARS, _PEER_BARS = "#78818b", "#2f81f7", "#8b949e"
_STYLE = {
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": OURS,  # or each run would change every id in the file
    "text.color": _INK,
    "ytick.color": _INK,
}


def _panel(axes: Axes, table: Table, measure: Measure) -> None:
    sizes, rows = table.sizes(measure), table.rows()
    height = 0.8 / len(sizes)
    for index, size in enumerate(sizes):
        column = table.column(measure, size)
        drawn = [row for row in rows if row in column]
        figures = table.figures(measure, size)
        bars = axes.barh(
            [rows.index(row) - 0.4 + height * (index + 0.5) for row in drawn],
            [figures.get(row, 0) for row in drawn],
            height * 0.92,
            color=[_OUR_BARS if row.startswith(OURS) else _PEER_BARS for row in drawn],
            alpha=0.5 if index else 1,
        )
        labels = [shown(figures[row]) if row in figures else "not run" for row in drawn]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
    key = f"\n{sizes[0]} above, {sizes[1]} below" if len(sizes) == 2 else ""
    axes.set_title(f"{measure.name}\n{measure.better} is better{key}", loc="left", fontsize=9)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xticks([])
    axes.margins(x=0.25)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(table: Table, file: Path) -> None:
    measures = [measure for measure in table.measures() if measure.charted]
    bars = len(table.rows()) * max(len(table.sizes(measure)) for measure in measures)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((8, 1.05 + 0.17 * bars + 0.08 * len(table.rows())), layout="constrained")
        figure.suptitle(table.title, x=0.01, ha="left", fontsize=11, fontweight="bold")
        panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
        for axes, measure in zip(panels, measures, strict=True):
            _panel(axes, table, measure)
        file.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(file, transparent=True, metadata={"Date": None, "Creator": None})
