"""A sweep's figure. It is drawn from the table of seeds, so it can be drawn again with no rerun."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesutil.base.errors import InputError, unknown_name
from lesutil.report.folder import RunFolder
from lesutil.report.meanings import HIGH, LOW, UNDECIDED, is_companion
from lesutil.report.slopes import log_slope
from lesutil.report.style import COLOURS, WIDTH, use_style
from lesutil.runner.sweep.tables import LABELS, SEEDS

PLOTS = ("sweep.png", "sweep.pdf")
_FIRST_METRICS = ("rerun_M_beta", "rerun_B", "M_beta", "B", "D", "M_beta_over_B")
_LABEL_COLUMNS = 32  # characters that fit along a panel's side
_DEFAULT_PANELS, _MOST_PANELS = 4, 12


@dataclass(frozen=True)
class View:
    metrics: Sequence[str] = ()
    x: str | None = None
    by: Sequence[str] | None = None  # a line for each setting of these; by default, of every other parameter
    log: str = ""  # x, y or xy

    def check(self, parameters: Sequence[str]) -> None:
        for name in (name for name in (self.x, *(self.by or ())) if name and name not in (*parameters, "seed")):
            raise unknown_name("parameter of the grid", name, parameters)
        if len(self.metrics) > _MOST_PANELS:
            raise InputError(f"A figure takes at most {_MOST_PANELS} metrics, not {len(self.metrics)}.")


def write_plot(folder: RunFolder, view: View) -> Path:
    if not (folder.path / SEEDS).exists():
        raise InputError(f"{folder.path} has no {SEEDS}. Run its sweep again.")
    if folder.foreign([SEEDS]):  # a table that a spreadsheet has saved may mean something else
        raise InputError(f"{folder.path / SEEDS} has been changed. Move it away, and run its sweep again.")
    folder.require_free(PLOTS)
    with rc_context():
        use_style()
        table = pd.read_csv(folder.path / SEEDS, keep_default_na=False, na_values=[""])
        table = table.replace(r"^'(?=[-=+@\t\r])", "", regex=True)  # less the CSV's guard
        has_words = (folder.path / LABELS).exists() and not folder.foreign([LABELS])
        words = json.loads((folder.path / LABELS).read_bytes()) if has_words else {}
        if figure := draw(table, view, words):
            for name in PLOTS:
                with folder.writing(name) as partial:
                    figure.savefig(partial, format=Path(name).suffix[1:])
    return folder.path / PLOTS[0]


def draw(table: pd.DataFrame, view: View, words: Mapping[str, str] | None = None) -> Figure | None:
    """A panel for each metric. Each dot is a seed, and each line joins the medians. `words` label the columns."""
    never_known = [name.removesuffix(UNDECIDED) for name in table.columns if name.endswith(UNDECIDED)]
    table = table.assign(**{name: math.nan for name in never_known if name not in table})
    columns = list(table.columns)
    parameters, known = columns[1 : columns.index("seed")], columns[columns.index("seed") + 1 :]
    view.check(parameters)
    if not known:
        return None
    for name in (name for name in view.metrics if name not in known):
        raise unknown_name("metric", name, known)
    metrics = view.metrics or _default_metrics(table, known)
    varied = [name for name in parameters if table[name].nunique(dropna=False) > 1]
    x = view.x or next(iter(varied or ["seed"]))
    by = [name for name in (varied if view.by is None else view.by) if name != x]
    lines = table.apply(lambda row: ", ".join(f"{name}={row[name]}" for name in by), axis=1)

    across = 2 if len(metrics) == 4 else min(3, len(metrics))
    down = math.ceil(len(metrics) / across)
    figure = Figure(figsize=(min(WIDTH, 1 + 3.5 * across), 0.6 + 2.8 * down))
    panels = {metric: _dots(table, x, metric, lines) for metric in metrics}
    for number, (metric, dots) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(down, across, number)
        _check_scales(table, dots, x, metric, view.log)
        _panel(ax, dots, _categories(table[x]), view.log)
        ax.set(xlabel=_label(x, words or {}), ylabel=_label(metric, words or {}))
    pooled = [name for name in ("seed", *varied) if name not in (x, *by)]
    note = textwrap.fill(_note(list(panels.values()), pooled), round(15 * figure.get_figwidth()))
    figure.supxlabel(_text(note), size="small")
    return figure


def _default_metrics(table: pd.DataFrame, known: Sequence[str]) -> list[str]:
    """Those that vary or have limits, with the stability constants first."""
    own = [name for name in known if not is_companion(name, known)]
    changing = [name for name in own if table[name].nunique() > 1 or name + UNDECIDED in known] or own
    first = [name for name in _FIRST_METRICS if name in changing]
    constants = [name for name in changing if name.endswith(("_M_beta", "_B", "_D"))]
    return list(dict.fromkeys([*first, *constants, *changing]))[:_DEFAULT_PANELS]


def _categories(values: pd.Series) -> list[str]:
    """The names along an axis that is not one of numbers. For numbers, none."""
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    return [] if is_number and values.notna().all() else list(values.fillna("None").astype(str).unique())


def _dots(table: pd.DataFrame, x: str, metric: str, lines: pd.Series) -> pd.DataFrame:
    """A row for each observation, with its limits if it has any. One without an upper limit has infinity there."""
    places = table[x]
    if categories := _categories(places):
        places = places.fillna("None").astype(str).map(categories.index)
    dots = pd.DataFrame({"line": lines, "x": places, "y": table[metric]})
    undecided = table.get(metric + UNDECIDED, pd.Series(math.nan, table.index))
    dots = dots.assign(has_limits=undecided.notna(), is_undecided=undecided == 1)
    dots = dots.assign(low=table.get(metric + LOW, math.nan), high=table.get(metric + HIGH, math.nan))
    dots.loc[dots.has_limits & dots.high.isna(), "high"] = math.inf
    # A metric that is not kept by seed repeats in each of a point's rows, and is one observation.
    return dots.assign(point=table.point)[dots.y.notna() | dots.is_undecided].drop_duplicates()


def _check_scales(table: pd.DataFrame, dots: pd.DataFrame, x: str, metric: str, log: str) -> None:
    is_positive = {
        "x": not _categories(table[x]) and (dots.x > 0).all(),
        "y": (dots.y[~dots.is_undecided] > 0).all(),
    }
    for axis, name in (("x", x), ("y", metric)):
        if axis in log and not is_positive[axis]:
            raise InputError(f"{name} cannot go on a logarithmic axis: not all its values are positive numbers.")


def _panel(ax: Axes, dots: pd.DataFrame, categories: list[str], log: str) -> None:
    scales: dict[str, Any] = {f"{axis}scale": "log" for axis in log}
    ax.set(**scales)
    styles = cycle((colour, marker) for marker in "os^Dv" for colour in COLOURS)
    lines = list(zip(dots.groupby("line", sort=False), styles, strict=False))
    for (name, line), (colour, marker) in lines:
        decided = line[~line.is_undecided]
        medians = decided.groupby("x").y.median().reindex(sorted(line.x.unique()))  # an undecided point breaks the line
        label = [str(name)] if name else []
        if log == "xy" and medians.count() > 1:
            label.append(f"slope {log_slope(decided.x, decided.y)}")
        ax.plot(
            medians, label=_text(", ".join(label)), marker=marker, color=colour, linestyle="" if categories else "-"
        )
        ax.plot(decided.x, decided.y, ".", color=colour, alpha=0.5, markersize=4)
    _fit_limits(ax, dots)
    for place, ((_, line), (colour, _)) in enumerate(lines):
        _band(ax, line, colour, is_joined=not categories)
        for x in line.x[line.is_undecided].unique():
            ax.annotate(
                "undecided",
                (x, 0.5),
                xycoords=ax.get_xaxis_transform(),
                xytext=(10 * place, 0),
                textcoords="offset points",
                rotation=90,
                ha="center",
                va="center",
                color=colour,
            )
    if categories:
        ax.set_xticks(range(len(categories)), map(_text, categories), rotation=30, ha="right")
    elif "x" in log and dots.x.nunique() <= 6:
        ax.set_xticks(ticks := sorted(dots.x.unique()), [f"{tick:g}" for tick in ticks])
        ax.set_xticks([], minor=True)
    if 0 < len(ax.get_legend_handles_labels()[1]) <= len(COLOURS):
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), fontsize="small", borderaxespad=0)


def _fit_limits(ax: Axes, dots: pd.DataFrame) -> None:
    """Make room for every point and every finite limit, and then hold the axes, so that a band can run off them."""
    decided = dots[~dots.is_undecided]
    ends = pd.concat([decided.low, decided.high]).dropna()
    ends = ends[ends < math.inf]
    if ax.get_yscale() == "log":
        ends = ends[ends > 0]
    ax.update_datalim([(x, 1) for x in dots.x], updatey=False)
    ax.update_datalim([(1, end) for end in ends], updatex=False)
    ax.autoscale_view()
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    if decided.empty:
        ax.set_yticks([])
        ax.set_yticks([], minor=True)


def _band(ax: Axes, line: pd.DataFrame, colour: str, *, is_joined: bool) -> None:
    """The limits, or else the spread of the dots. An arrowhead at the top marks a point with no upper limit."""
    decided = line[~line.is_undecided]
    lows, highs = decided.low.fillna(decided.y), decided.high.fillna(decided.y)
    band = pd.DataFrame({"low": lows.groupby(decided.x).min(), "high": highs.groupby(decided.x).max()})
    bottom, top = ax.get_ylim()
    unlimited = band.index[band.high == math.inf]
    band = band.clip(bottom, top).reindex(sorted(line.x.unique()))
    if is_joined:
        ax.fill_between(band.index, band.low, band.high, color=colour, alpha=0.15, linewidth=0)
    if line.has_limits.any():
        ax.vlines(band.index, band.low, band.high, color=colour, alpha=0.5, linewidth=1)
        ax.scatter(unlimited, [top] * len(unlimited), marker="^", s=20, color=colour, clip_on=False)


def _note(panels: Sequence[pd.DataFrame], pooled: Sequence[str]) -> str:
    """What the marks mean. It names only those that the figure has."""
    dots = pd.concat(panels)
    notes = []
    if any(panel[~panel.is_undecided].groupby(["line", "x"]).y.nunique().gt(1).any() for panel in panels):
        notes.append(f"Lines are medians. Dots show the spread over: {', '.join(pooled)}.")
    if (dots.low < dots.high)[~dots.is_undecided].any():
        notes.append("Bands with bars are the limits that the runs give.")
    if (dots.high == math.inf)[~dots.is_undecided].any():
        notes.append("An arrowhead means that there is no upper limit.")
    if dots.is_undecided.any():
        notes.append("Undecided: the runs were too few to limit the value from either side.")
    return " ".join(notes)


def _label(column: str, words: Mapping[str, str]) -> str:
    return _text(textwrap.fill(words.get(column, column), _LABEL_COLUMNS))


def _text(text: str) -> str:
    return text.replace("$", r"\$")
