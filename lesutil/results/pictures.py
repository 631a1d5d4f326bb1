"""A result in one picture: a map of classes, the effects of a regression's rows, or those of groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lesutil.results.contents import Contents
from lesutil.results.facts import Design

_MOST_GROUPS = 30
_EFFECT = "effect on the mean test loss (negative helps)"


def new_axes(given: Axes | None) -> Axes:
    """The given axes, or else those of a new figure."""
    if given is not None:
        return given
    import matplotlib.pyplot as plt  # chooses a backend, so not before it is needed

    _, ax = plt.subplots(layout="constrained")
    return ax


def mark_unmeasured_noise(ax: Axes, contents: Contents) -> None:
    """Say in the title if the values have noise that the picture cannot show."""
    if contents.facts.design is Design.FOLDS:
        ax.set_title("from too few runs: this is mostly noise", size="small")
    elif contents.facts.design is Design.PREDICTED:
        ax.set_title("not clear of chance: this is noise" if contents.is_mere_chance else "predicted", size="small")
    elif contents.facts.is_random and contents.errors is None:
        ax.set_title("a single draw of a random algorithm", size="small")


def mark_noise(ax: Axes, is_noise: Any) -> None:
    """On a map of training class x test class."""
    across, down = np.nonzero(np.asarray(is_noise))
    ax.scatter(across, down, marker="x", s=min(30, 2000 / len(is_noise) ** 2 + 1), color="0.75", linewidths=0.8)
    ax.set_title(
        "× marks what noise alone could give" if len(across) else "every cell is clear of the noise", size="small"
    )


def draw_effects(ax: Axes, places: Any, effects: Any, margins: Any, label: str) -> None:
    """Each row's effect, against its target. Those within their margin of 0 are grey."""
    places, effects = np.asarray(places), np.asarray(effects)
    margins = np.zeros_like(effects) if margins is None else np.asarray(margins)
    is_clear = np.abs(effects) >= margins
    ax.axhline(0, color="0.6", linewidth=0.8)
    if not is_clear.all():
        ax.plot(places[~is_clear], effects[~is_clear], ".", color="0.7", label="within the noise")
    bars = margins[is_clear] if margins.any() else None
    ax.errorbar(places[is_clear], effects[is_clear], bars, fmt="o", markersize=3, elinewidth=0.7, label="clear of it")
    ax.set(xlabel=label, ylabel=_EFFECT)
    if not is_clear.all():
        ax.legend(fontsize="small")


def draw_groups(ax: Axes, names: Sequence[Any], effects: Any, margins: Any) -> None:
    """The groups with the largest effects, as bars."""
    effects = np.asarray(effects)
    shown = sorted(np.argsort(-np.abs(effects))[:_MOST_GROUPS], key=lambda group: -effects[group])
    bars = None if margins is None else np.asarray(margins)[shown]
    ax.barh(range(len(shown)), effects[shown], xerr=bars, color=np.where(effects[shown] > 0, "C3", "C0"))
    ax.set_yticks(range(len(shown)), [str(names[group]) for group in shown], parse_math=False)
    ax.axvline(0, color="0.4", linewidth=0.8)
    ax.set(xlabel=_EFFECT, ylabel="group")
