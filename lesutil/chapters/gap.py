"""The figure and tables of the chapter on predicting the gap."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from lesutil.base.errors import InputError
from lesutil.bounds import compare
from lesutil.report.records import calibration
from lesutil.report.run import Run
from lesutil.report.style import COLOURS, WIDTH
from lesutil.results.gap import STABLE_RATIO
from lesutil.results.leave_one_out import LeaveOneOut

_CLEAR_LEAD = 0.8  # of the other method's error
_PANELS = {"reruns": "gap(), from reruns", "five folds": "five folds, at equal cost", "bound": "Theorem 3"}


def require_sizes(m: int, rows: int) -> None:
    if not 40 <= m <= 1000 or not 2 <= rows <= m:
        raise InputError(f"This chapter needs m from 40 to 1,000, and rows from 2 to m, not {m:,} and {rows:,}.")


def columns(result: LeaveOneOut) -> dict[str, float]:
    found, facts, constants = result.gap(), result.facts, dict(result.constants())
    constants["M_beta"] = max(constants.values())
    bound = compare(m=facts["m"], M_l=facts["loss_bound"], **constants)["theorem_3"].value
    return {"reruns": found.value, "low": found.low, "high": found.high, "ratio": found.ratio, "bound": bound}


def _errors(table: pd.DataFrame) -> pd.DataFrame:
    return table[["reruns", "five folds"]].sub(table["held out"], axis=0).abs()


def keep(run: Run, table: pd.DataFrame) -> None:
    run.frame("trials", table)
    run.metric("correlation", table.reruns.corr(table["held out"]), ".2f")
    run.metric("error_of_reruns", _errors(table).reruns.mean())
    run.metric("error_of_five_folds", _errors(table)["five folds"].mean())


def predicted_against_held_out(table: pd.DataFrame) -> Figure:
    figure, axes = plt.subplots(1, 3, figsize=(WIDTH, 3.2))
    for ax, (column, title) in zip(axes, _PANELS.items(), strict=True):
        for (kind, lines), colour, marker in zip(table.groupby("labels"), COLOURS, "os", strict=False):
            ax.plot(lines["held out"], lines[column], marker, color=colour, markersize=4, label=f"{kind} labels")
            if column == "reruns":
                ax.vlines(lines["held out"], lines.low, lines.high, color=colour, linewidth=0.7, alpha=0.6)
        ax.plot(*2 * [[0, table["held out"].max()]], "k:", linewidth=1)
        ax.set(title=title, xlabel="gap on held-out data")
    axes[1].set_ylim(axes[0].get_ylim())
    axes[0].set_ylabel("predicted gap")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def error_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The mean errors of the reruns and of five folds, for the stable trials and for the others."""
    is_stable, rows = table.ratio <= STABLE_RATIO, []
    for side, chosen in (("at most", is_stable), ("above", ~is_stable)):
        if chosen.any():
            ours, folds = _errors(table)[chosen].mean()
            row = {"Q/(σ√m)": f"{side} {STABLE_RATIO}", "trials": int(chosen.sum())}
            rows.append(row | {"error of reruns": ours, "error of five folds": folds, "winner": _winner(ours, folds)})
    return rows


def _winner(ours: float, folds: float) -> str:
    if ours < _CLEAR_LEAD * folds:
        return "reruns"
    if folds < _CLEAR_LEAD * ours:
        return "five folds"
    return "a draw"


def coverage_rows() -> list[dict[str, Any]]:
    return [
        {"algorithm": line["problem"], "Q/(σ√m)": line["ratio"], "gap": line["truth"], "half-width": line["half-width"]}
        | {"covered, %": round(100 * line["covered"]), "without Q, %": round(100 * line["covered unwidened"])}
        for line in calibration("gap").to_dict("records")
    ]
