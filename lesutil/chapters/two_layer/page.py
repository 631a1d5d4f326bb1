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
from lesutil.report.run import Run

_LABELS = {"M_beta": "M_β", "B_other_axis": "B, averaging over training points", "M_beta_over_B": "M_β / B"}
_LABELS["own_beta"] = "largest β of a point on itself"


def keep_constants(run: Run, betas: Iterable[Beta]) -> list[dict[str, Any]]:
    """Keep each seed's constants, with their medians as metrics. Returns them as a table, beside the paper's."""
    measured = pd.DataFrame(
        {**beta.constants(), "B_other_axis": float(beta.test_means.max()), "own_beta": float(beta.diagonal.max())}
        for beta in betas
    )
    measured["M_beta_over_B"] = measured.M_beta / measured.B
    printed, rows = {**paper.TWO_LAYER, "M_beta_over_B": paper.TWO_LAYER["M_beta"] / paper.TWO_LAYER["B"]}, []
    run.frame("", measured, medians=True)
    for name, values in measured.items():
        ours = {"our median": values.median(), "lowest": values.min(), "highest": values.max()}
        rows.append({"": _LABELS.get(name, name), "paper": printed.get(name), **ours})
    return rows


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
