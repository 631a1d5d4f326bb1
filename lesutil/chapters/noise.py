"""The figures and tables of the chapter on noise."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.report.records import calibration
from lesutil.report.run import Run
from lesutil.report.style import COLOURS, WIDTH
from lesutil.results.constants import Constants

SYMBOLS = {"M_beta": r"$M_\beta$", "B": "$B$"}


def require_sizes(m: int, truth_seeds: int) -> None:
    if not 10 <= m <= 1000 or truth_seeds < 2:
        raise InputError(f"This chapter needs m from 10 to 1,000 and truth_seeds from 2, not {m:,} and {truth_seeds}.")


def one_pair(changes: Mapping[str, Tensor]) -> Figure:
    figure, axes = plt.subplots(1, len(changes), figsize=(WIDTH, 2.6), sharey=True)
    for ax, (title, change), colour in zip(axes, changes.items(), COLOURS, strict=False):
        ax.vlines(range(len(change)), 0, change, color=colour, linewidth=1)
        ax.set(title=title, xlabel="test point")
    axes[0].set_ylabel("change in loss")
    return figure


def keep(run: Run, table: pd.DataFrame, truth: Constants) -> None:
    run.frame("budgets", table)
    for name, line in table.groupby("constant").last().iterrows():
        run.metric(f"true_{name}", truth[str(name)])
        for column in ("plain", "low", "estimate", "high"):
            run.metric(f"{column}_{name}", line[column])


def against_runs(table: pd.DataFrame, truth: Constants) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(WIDTH, 3.2))
    for ax, (name, symbol) in zip(axes, SYMBOLS.items(), strict=True):
        lines = table[table.constant == name]
        top = 1.1 * max(lines.plain.max(), lines.high[lines.high < float("inf")].max(), truth[name])
        ax.plot(lines.runs, lines.plain, "s-", color=COLOURS[1], label="plain maximum of equal pairs")
        ax.plot(lines.runs, lines.estimate, "o-", color=COLOURS[0], label="rerun's estimate and limits")
        ax.fill_between(lines.runs, lines.low, lines.high.clip(upper=top), color=COLOURS[0], alpha=0.2, linewidth=0)
        ax.axhline(truth[name], color="black", linestyle=":", label="many true removals")
        ax.set(title=symbol, xlabel="runs", xscale="log", ylim=(0, top))
        ax.set_xticks(lines.runs, [f"{runs:,}" for runs in lines.runs])
        ax.minorticks_off()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, fontsize="small")
    return figure


def _studies() -> pd.DataFrame:
    table = pd.concat([calibration(name) for name in ("known", "real", "ordinary")])
    return table.assign(problem=table.problem.str.replace(r" noise of .*", " noise", regex=True))


def coverage_rows() -> list[dict[str, Any]]:
    return [
        {"problem": problem, "trials": int(lines.trials.min())}
        | {
            f"{name.replace('beta', 'β')}, %": round(100 * lines.covered[lines.constant == name].min())
            for name in ("M_beta", "B", "D")
        }
        for problem, lines in _studies().groupby("problem", sort=False)
    ]
