"""A sweep's table and its plot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from lesutil.report.folder import RunFolder
from lesutil.report.records import Record
from lesutil.report.style import COLOURS, WIDTH, use_style
from lesutil.report.tables import as_csv_text
from lesutil.runner.grid import Grid

REPORT_FILES = ("sweep.csv", "sweep.png", "sweep.pdf")
_MAX_PANELS = 12
_MARKERS = "os^Dv"
_ABOUT = ("status", "error", "data_name", "device_name", "seconds")


@dataclass(frozen=True)
class PointResult:
    name: str
    values: dict[str, Any]
    record: Record | None  # None if the point failed
    error: str


def write_report(results: Sequence[PointResult], grid: Grid, folder: RunFolder) -> Path:
    """Write sweep.csv, sweep.png and sweep.pdf, and return the first."""
    table = pd.DataFrame([_row(result) for result in results], dtype=object)
    with folder.writing("sweep.csv") as partial:
        table.map(as_csv_text).to_csv(partial, index=False)
    with rc_context():
        use_style()
        if figure := draw(results, grid):
            for suffix in ("png", "pdf"):
                with folder.writing(f"sweep.{suffix}") as partial:
                    figure.savefig(partial, format=suffix)
    return folder.path / "sweep.csv"


def _row(result: PointResult) -> dict[str, Any]:
    made = result.record.provenance if result.record else {}
    about = ("failed" if result.error else "ok", result.error, *map(made.get, ("data", "device", "seconds")))
    row = {"point": result.name, **result.values, **dict(zip(_ABOUT, about, strict=True))}
    metrics = result.record.metrics if result.record else {}
    return {**row, **{f"metric_{name}" if name in row else name: value for name, value in metrics.items()}}


def draw(results: Sequence[PointResult], grid: Grid) -> Figure | None:
    """A panel for each metric that varies, against the first axis, with a line for each setting of the others."""
    metrics = pd.DataFrame([result.record.metrics if result.record else {} for result in results], dtype=float)
    names = [name for name in metrics if metrics[name].nunique() > 1] or list(metrics)
    if not names:
        return None
    axis = next((name for name, values in grid.items() if len(values) > 1), next(iter(grid)))
    numeric = all(type(value) in (int, float) for value in grid[axis])
    x = pd.Series([result.values[axis] if numeric else grid[axis].index(result.values[axis]) for result in results])
    lines = pd.Series([", ".join(f"{k}={v}" for k, v in result.values.items() if k != axis) for result in results])

    shown = names[:_MAX_PANELS]
    columns = min(3, len(shown))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(WIDTH, 0.6 + 2 * rows))
    for number, name in enumerate(shown, 1):
        ax = figure.add_subplot(rows, columns, number, xlabel=axis, title=name)
        for i, label in enumerate(lines.unique()):
            order = x[lines == label].sort_values().index
            marker = _MARKERS[i // len(COLOURS) % len(_MARKERS)]
            ax.plot(x[order], metrics[name][order], marker=marker, linestyle="-" if numeric else "")
        if not numeric:
            ax.set_xticks(range(len(grid[axis])), map(str, grid[axis]), rotation=30, ha="right", parse_math=False)
        elif x.min() > 0 and x.max() >= 100 * x.min():
            ax.set_xscale("log")
        if numeric and len(grid[axis]) <= 6:
            ax.set_xticks(grid[axis], [f"{value:g}" for value in grid[axis]])
            ax.set_xticks([], minor=True)
    if 1 < lines.nunique() <= 2 * len(COLOURS):
        legend = figure.legend(figure.axes[0].lines, lines.unique(), loc="outside lower center", ncols=3)
        for text in legend.get_texts():
            text.set_parse_math(False)
    if len(names) > len(shown):
        figure.suptitle(f"The first {len(shown)} of {len(names)} metrics that vary; sweep.csv has them all")
    return figure
