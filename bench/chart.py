"""Results as a picture: a panel of bars for each row in which systems are compared."""

from math import ceil
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.report import figure, title
from bench.results import LABELS, Results
from bench.rows import Row
from bench.systems import EXT4, NO_PASSTHROUGH, PCACHE

COLOURS = {PCACHE: "#1f6feb", NO_PASSTHROUGH: "#8cb8f7", EXT4: "#57606a"}
PEER_COLOUR = "#c4cad1"
COLUMNS = 2


def draw_panel(axes: Axes, results: Results, row: Row) -> None:
    medians = {s: m for s in results.systems() if (m := results.median(row.name, s)) is not None}
    bars = axes.barh(
        [LABELS[system] for system in medians],
        list(medians.values()),
        color=[COLOURS.get(system, PEER_COLOUR) for system in medians],
    )
    axes.bar_label(bars, [figure(value) for value in medians.values()], padding=3)
    better = "less" if row.lower_is_better else "more"
    heading = title(results, row).replace("`", "")
    axes.set_title(f"{heading}\n{row.unit}; {better} is better", loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.margins(x=0.18)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results: Results, path: Path) -> None:
    rows = [row for row in results.rows() if len(results.samples[row.name]) > 1]
    lines = max(ceil(len(rows) / COLUMNS), 1)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pcache", "font.size": 9}):
        picture = Figure(figsize=(9.5, 1.9 * lines), layout="constrained")
        for index, row in enumerate(rows, start=1):
            draw_panel(picture.add_subplot(lines, COLUMNS, index), results, row)
        picture.savefig(path, metadata={"Date": None, "Creator": None})
