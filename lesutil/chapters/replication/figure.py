"""Every number of Appendix B against ours, in one picture."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesutil.chapters.replication.page import Claim
from lesutil.chapters.replication.verdicts import VERDICTS
from lesutil.report.style import COLOURS, WIDTH

_STYLES = dict(zip(VERDICTS, zip((COLOURS[2], COLOURS[0], COLOURS[7], COLOURS[1]), "osDX", strict=True), strict=True))


def ours_against_the_papers(by_setup: Mapping[str, Sequence[Claim]]) -> Figure:
    """A row of two panels for each set-up, on the same axes."""
    size = (WIDTH, 0.5 + 2.9 * len(by_setup))
    figure, axes = plt.subplots(len(by_setup), 2, figsize=size, sharex="col", sharey="col", squeeze=False)
    for (accuracies, sizes), (setup, claims) in zip(axes, by_setup.items(), strict=True):
        for claim in claims:
            if claim.verdict in _STYLES:
                _draw(accuracies if claim.is_accuracy else sizes, claim)
        accuracies.set(title=f"{setup}: accuracies, %", ylabel="ours")
        sizes.set(title=f"{setup}: sensitivities", xscale="log", yscale="log")
    for column in axes.T:
        ends = column[0].get_xlim()
        for ax in column:
            ax.plot(ends, ends, "k:", linewidth=1)
        column[-1].set_xlabel("the paper")
    for verdict, (colour, marker) in _STYLES.items():
        axes[0, 0].plot([], [], marker, color=colour, label=verdict)
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def _draw(ax: Axes, claim: Claim) -> None:
    colour, marker = _STYLES[claim.verdict]
    for printed, ours in claim.numbers:
        ax.plot([printed] * 2, [min(ours), max(ours)], color=colour, linewidth=0.8)
        ax.plot(printed, np.median(ours), marker, color=colour, markersize=4)
