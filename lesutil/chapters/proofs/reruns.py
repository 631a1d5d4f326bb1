"""Measured changes beside the bounds that the paper proves for them."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from lesutil.report.model_titles import slug
from lesutil.report.run import Run
from lesutil.report.style import WIDTH


def against_bounds(pairs: Mapping[str, tuple[Any, Any]], label: str) -> Figure:
    """For each title, the largest measured beta of each removed point against that pair's bound."""
    figure, axes = plt.subplots(1, len(pairs), figsize=(WIDTH, 2.8), squeeze=False)
    for ax, (title, pair) in zip(axes[0], pairs.items(), strict=True):
        measured, bound = np.broadcast_arrays(*map(np.asarray, pair))
        nearest = (measured / bound).argmax(1)[:, None]
        x, y = (np.take_along_axis(part, nearest, 1)[:, 0] for part in (bound, measured))
        ax.loglog(x[y > 0], y[y > 0], ".", markersize=4)
        ends = [0.8 * x.min(), 1.25 * x.max()]
        ax.loglog(ends, ends, "k:", linewidth=1)
        ax.set(xlabel="the bound on $\\beta$", title=title)
        ax.tick_params(which="minor", labelbottom=False, labelleft=False)
    axes[0, 0].set_ylabel(label)
    return figure


def keep_shares(run: Run, pairs: Mapping[str, tuple[Any, Any]]) -> list[dict[str, Any]]:
    """Keep the largest ratio of a measured change to its own bound. Returns them as a table."""
    rows = []
    for title, (measured, bound) in pairs.items():
        share = float((measured / bound).max())
        run.metric(f"{slug(title)}_share_of_bound", share)
        rows.append({"case": title, "largest ratio of change to bound": share, "within the bound": share <= 1 + 1e-6})
    return rows
