"""The figure of the paper's estimate on the two-layer network. The reruns are in `two_layer_reruns`."""

import matplotlib.pyplot as plt
import torch
from matplotlib.figure import Figure

from lesutil.models.two_layer import BETA_BINS, Beta


def beta_distribution(beta: Beta, loss_bound: float) -> Figure:
    """How beta is spread over pairs, over training points' means and over the diagonal, with the constants marked."""
    figure, ax = plt.subplots()
    for label, counts in {
        r"pairs: $\beta(z_i, z)$": beta.histogram,
        r"means over test points: $\bar\beta(z_i)$": torch.histogram(beta.train_means, BETA_BINS).hist,
        r"diagonal: $\beta(z_i, z_i)$": torch.histogram(beta.diagonal, BETA_BINS).hist,
    }.items():
        ax.stairs(counts / counts.sum(), BETA_BINS, label=label, linewidth=1.5)
    constants = beta.constants()
    for label, value in {"$B$": constants["B"], "$M_l$": loss_bound, r"$M_\beta$": constants["M_beta"]}.items():
        ax.axvline(value, color="black", linestyle=":", linewidth=1)
        ax.text(value, 1.02, label, transform=ax.get_xaxis_transform(), ha="center")
    ax.set(xscale="log", xlim=(constants["B"] / 1e5, 5 * max(constants["M_beta"], loss_bound)))
    ax.set(xlabel=r"$\beta$: $m$ times the change in loss", ylabel="share in each bin")
    ax.legend(loc="upper left")
    return figure
