"""The table and the figure of the paper's estimate."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import torch
from matplotlib.figure import Figure
from sympy import latex as latex

from lesutil.chapters import paper
from lesutil.chapters.two_layer.network import BETA_BINS, Beta
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.tables import spread

_LABELS = {
    "M_beta": "M_β",
    "B": "B",
    "B_other_axis": "B, averaging over training points",
    "D": "D",
    "M_beta_over_B": "M_β / B",
}


def keep_constants(run: Run, betas: Iterable[Beta]) -> None:
    """Keep each seed's constants, with their medians as metrics."""
    measured = pd.DataFrame(
        {**beta.constants(), "B_other_axis": float(beta.test_means.max()), "own_beta": float(beta.diagonal.max())}
        for beta in betas
    )
    measured["M_beta_over_B"] = measured.M_beta / measured.B
    run.frame("", measured, medians=True)


def constant_rows(record: Record) -> list[dict[str, Any]]:
    """The estimated constants over the seeds, beside the paper's."""
    printed = {**paper.TWO_LAYER, "M_beta_over_B": paper.TWO_LAYER["M_beta"] / paper.TWO_LAYER["B"]}
    return [
        {"constant": label, "paper": printed.get(name), "our median (range over seeds)": spread(record.arrays[name])}
        for name, label in _LABELS.items()
    ]


def beta_distribution(beta: Beta, M_l: float) -> Figure:
    """How beta is spread over pairs, over training points' means and over the diagonal, with the constants marked."""
    figure, ax = plt.subplots()
    for label, counts in {
        r"pairs: $\beta(z_i, z)$": beta.histogram,
        r"means over test points: $\bar\beta(z_i)$": torch.histogram(beta.train_means, BETA_BINS).hist,
        r"diagonal: $\beta(z_i, z_i)$": torch.histogram(beta.diagonal, BETA_BINS).hist,
    }.items():
        ax.stairs((counts / counts.sum()).numpy(), BETA_BINS.numpy(), label=label, linewidth=1.5)
    constants = beta.constants()
    for label, value in {"$B$": constants["B"], "$M_l$": M_l, r"$M_\beta$": constants["M_beta"]}.items():
        ax.axvline(value, color="black", linestyle=":", linewidth=1)
        ax.text(value, 1.02, label, transform=ax.get_xaxis_transform(), ha="center")
    ax.set(xscale="log", xlim=(constants["B"] / 1e5, 5 * max(constants["M_beta"], M_l)))
    ax.set(xlabel=r"$\beta$: $m$ times the change in loss", ylabel="share in each bin")
    ax.legend(loc="upper left")
    return figure
