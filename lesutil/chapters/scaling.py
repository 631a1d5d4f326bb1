"""How the two-layer network's constants change with its size and its training."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats
from torch import Tensor

from lesutil.base.device import require_memory
from lesutil.base.errors import InputError
from lesutil.bounds import compare
from lesutil.chapters.two_layer.network import Beta, TwoLayer, draw_examples, largest_loss, measure_beta, require_sizes
from lesutil.chapters.two_layer.reruns import at_random, likely_largest
from lesutil.report.model_titles import slug
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.slopes import Slope, log_slope
from lesutil.report.style import COLOURS, WIDTH
from lesutil.report.tables import format_value
from lesutil.results.leave_one_out import LeaveOneOut

__all__ = ["TwoLayer", "at_random", "draw_examples", "likely_largest", "measure_beta"]
_AXES = {"m": "training points $m$", "hidden": "hidden units $k$", "epochs": "epochs", "lr": "learning rate"}
_PANELS = {"M_beta": r"$M_\beta$", "B": "$B$", "ratio": r"$M_\beta / B$"}
_BOUNDS = {"uniform_stability": "uniform stability", "theorem_3_1": "Theorem 3.1", "theorem_3": "Theorem 3"}
_LEVEL = 0.1  # a slope below this is a factor under 1.26 for ten times the size


def require_sweeps(run: Run) -> None:
    """Refuse, before any training, a sweep that has no slope or cannot be held."""
    given = run.parameters
    for name in ("sizes", "widths", "durations"):
        if given[name] and len(set(given[name])) < 2:
            raise InputError(f"{name} needs two different values to give a slope, not {given[name]}.")
    settings = [(m, given["hidden"]) for m in (*given["sizes"], given["every_row_m"])]
    for m, hidden in [*settings, (given["m"], max([given["hidden"], *(given["widths"] or [])]))]:
        require_sizes(m, given["test_points"], given["inputs"], hidden, run.device)
    values = 16 * given["every_row_m"] * given["test_points"]
    require_memory(values, torch.device("cpu"), "The values of every row", "Lower every_row_m.")


def summary(reruns: LeaveOneOut, estimate: Beta, m: int, random_rows: int) -> dict[str, float]:
    """The last rows are the random ones, which alone may be averaged."""
    found = {"M_beta": reruns.constants().M_beta, "B": reruns.constants().B}
    found["D"] = m * float(reruns.self_values[-random_rows:].abs().mean())
    found["mean"] = m * float(reruns.values[-random_rows:].abs().mean())
    found["gap"] = reruns.facts["test_loss"] - reruns.facts["train_loss"]
    return found | {f"estimated_{name}": estimate.constants()[name] for name in ("M_beta", "B")}


def keep_points(run: Run, points: Iterable[Mapping[str, Any]]) -> None:
    """Each point has its sweep's title, the axis, its settings, its seed and its `summary`."""
    run.frame("point", pd.DataFrame(points))
    for title, sweep in sweeps_of(run.snapshot()).items():
        for name in ("M_beta", "B"):
            run.metric(f"{slug(title)}_slope_{name}", slope(sweep, name).value)


def sweeps_of(record: Record, axis: str | None = None) -> dict[str, pd.DataFrame]:
    points = record.frame("point").eval("ratio = M_beta / B").eval("estimated_ratio = estimated_M_beta / estimated_B")
    sweeps = {str(title): rows.assign(x=rows[rows.axis.iloc[0]]) for title, rows in points.groupby("sweep", sort=False)}
    return {title: rows for title, rows in sweeps.items() if axis in (None, rows.axis.iloc[0])}


def slope(sweep: pd.DataFrame, name: str) -> Slope:
    """The seeds are the units, since the runs of one share their first weights and test points."""
    each = [log_slope(rows.x, rows[name]).value for _, rows in sweep.groupby("seed")]
    reach = stats.t.ppf(0.975, len(each) - 1) * stats.sem(each) if len(each) > 1 else math.nan
    return Slope(mean := float(np.mean(each)), mean - reach, mean + reach)


def slope_rows(record: Record) -> list[dict[str, str]]:
    names = {"M_β": "M_beta", "B": "B", "M_β / B": "ratio", "mean β": "mean", "B, estimated": "estimated_B"}
    return [
        {"sweep": title} | {label: str(slope(sweep, name)) for label, name in names.items()}
        for title, sweep in sweeps_of(record).items()
    ]


def _line(ax: Axes, sweep: pd.DataFrame, name: str, **style: Any) -> None:
    spread = sweep.groupby("x")[name].agg(["median", "min", "max"])
    ax.loglog(spread["median"], markersize=3.5, **style)
    ax.fill_between(spread.index, spread["min"], spread["max"], color=style["color"], alpha=0.15, linewidth=0)
    ticks = spread.index[np.unique([0, len(spread) // 2, len(spread) - 1])]
    ax.set_xticks(ticks, map(format_value, ticks))
    ax.set_xticks([], minor=True)
    ax.tick_params(which="minor", labelleft=False)


def constants_figure(record: Record, axis: str) -> Figure:
    figure, axes = plt.subplots(1, 3, figsize=(WIDTH, 3.3))
    for place, (title, sweep) in enumerate(sweeps_of(record, axis).items()):
        style = {"color": COLOURS[place % len(COLOURS)], "marker": "os^Dv"[place % 5]}
        text = title.replace("$", r"\$")
        for ax, (name, label) in zip(axes, _PANELS.items(), strict=True):
            _line(ax, sweep, name, label=f"{text}: reruns", **style)
            estimated = style | {"linestyle": ":", "markerfacecolor": "white"}
            _line(ax, sweep, f"estimated_{name}", label=f"{text}: the paper's estimate", **estimated)
            ax.set(title=label, xlabel=_AXES.get(axis, axis))
    for ax in axes:  # two decades at least, so that a level line looks level
        middle, decades = np.log10(ax.get_ylim()).mean(), np.ptp(np.log10(ax.get_ylim()))
        ax.set_ylim(10 ** (middle + np.array([-0.5, 0.5]) * max(decades, 2)))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def axes_of(record: Record) -> list[str]:
    return list(dict.fromkeys(record.arrays["point_axis"]))


def verdict(found: Slope) -> str:
    if found.high < _LEVEL:
        return "holds"
    return "fails" if found.low > _LEVEL else "is left open"


def assumption_rows(record: Record) -> list[dict[str, str]]:
    """For each sweep of m, whether each constant stays bounded."""
    return [
        {"sweep": title, "for M_β, it": verdict(slope(sweep, "M_beta")), "for B, it": verdict(slope(sweep, "B"))}
        for title, sweep in sweeps_of(record, "m").items()
    ]


def with_bounds(record: Record, sweep: pd.DataFrame) -> pd.DataFrame:
    """One row for each size, from its median constants."""
    sizes = sweep.groupby("x")[["M_beta", "B", "D", "hidden"]].median()
    for m, row in sizes.iterrows():
        M_l = largest_loss(record.parameters["inputs"], row.hidden, record.parameters["l2"])
        found = compare(m=m, M_l=M_l, M_beta=max(row.M_beta, row.B, row.D), B=row.B, D=row.D)  # type: ignore[arg-type]
        for name in _BOUNDS:
            sizes.loc[m, name] = found[name].value
        alone = compare(m=m, M_l=M_l, M_beta=1e-9, B=1e-9)["theorem_3_1"].value  # type: ignore[arg-type]
        sizes.loc[m, "share_of_M_l"] = alone / found["theorem_3_1"].value
        sizes.loc[m, "applies"] = float(found["theorem_3_1"].conditions_hold)
    return sizes.assign(gap=sweep.gap.abs().groupby(sweep.x).median())


def bounds_figure(record: Record) -> Figure:
    sweeps = sweeps_of(record, "m")
    figure, axes = plt.subplots(1, len(sweeps), figsize=(WIDTH, 3.5), sharey=True, squeeze=False)
    for ax, (title, sweep) in zip(axes[0], sweeps.items(), strict=True):
        sizes = with_bounds(record, sweep)
        for (name, label), colour, marker in zip(_BOUNDS.items(), COLOURS[2:], "s^o", strict=False):
            ax.loglog(sizes[name], color=colour, marker=marker, markersize=3.5, label=label)
        _line(ax, sweep.assign(gap=sweep.gap.abs()), "gap", color="black", marker="x", label="|observed gap|")
        ax.set(title=title.replace("$", r"\$"), xlabel=_AXES["m"])
    axes[0, 0].set_ylabel("test loss minus training loss")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def keep_search(run: Run, reruns: LeaveOneOut, order: Tensor) -> None:
    """From every row's rerun: what the first rows of this order find, and what as many at random would."""
    m, size = len(order), reruns.values.abs()
    counts = np.unique(np.geomspace(1, m, 60).round().astype(int))
    run.array("search_counts", counts)
    for name, by_row in (("M_beta", m * size.amax(1)), ("B", m * size.mean(1))):
        ranked = by_row[order].numpy()
        run.metric(f"every_row_{name}", ranked.max())
        run.metric(f"rows_to_find_{name}", int(ranked.argmax()) + 1)
        run.array(f"search_ranked_{name}", np.maximum.accumulate(ranked)[counts - 1])
        run.array(f"search_random_{name}", np.sort(ranked)[::-1][[median_best_rank(m, count) for count in counts]])


def median_best_rank(m: int, count: int) -> int:
    """Of `count` different rows drawn at random, where the largest of the `m` has rank 0."""
    misses = np.cumprod((1 - count / (m - np.arange(m))).clip(0))  # the chance that no rank up to this one is drawn
    return int(np.argmax(misses <= 0.5))


def search_figure(record: Record) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(WIDTH, 3.0))
    for ax, name in zip(axes, ("M_beta", "B"), strict=True):
        for order, label, line in (("ranked", "in the estimates' order", "-"), ("random", "at random (median)", "--")):
            found = record.floats(f"search_{order}_{name}")
            ax.semilogx(record.floats("search_counts"), found, line, label=label, drawstyle="steps-post")
        ax.set(title=f"{_PANELS[name]} found so far", xlabel="rows rerun", ylim=(0, None))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def search_rows(record: Record) -> list[dict[str, Any]]:
    """Each maximum over all rows, and how much of it the rows that the estimates rank highest would have found."""
    likely = record.parameters["likely_rows"]
    last = int(np.searchsorted(record.floats("search_counts"), likely, "right")) - 1
    rows = []
    for name, label in (("M_beta", "M_β"), ("B", "B")):
        largest = record.metrics[f"every_row_{name}"]
        share = record.floats(f"search_ranked_{name}")[last] / largest
        rows.append(
            {
                "constant": label,
                f"over all {record.parameters['every_row_m']:,} rows": largest,
                "its row's place in the estimates' order": record.metrics[f"rows_to_find_{name}"],
                f"the first {likely} reach at least, %": math.floor(100 * share + 0.01),  # a record keeps five digits
            }
        )
    return rows
