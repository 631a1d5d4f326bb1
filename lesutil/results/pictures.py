"""A result in one picture: a map of classes, the effects of rows or groups, or the rows behind one test point."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from lesutil.results.contents import Contents
from lesutil.results.facts import Design

_MOST_GROUPS = 30
_TILES_A_LINE = 8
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


class Tile(NamedTuple):
    picture: Image.Image | None
    caption: str


def draw_tiles(subject: Tile, lines: Mapping[str, Sequence[Tile]], footnote: str) -> Figure:
    """One picture, beside named lines of others. A long line wraps."""
    import matplotlib.pyplot as plt

    shelves = [
        (heading if start == 0 else "", tiles[start : start + _TILES_A_LINE])
        for heading, tiles in lines.items()
        for start in range(0, len(tiles), _TILES_A_LINE)
    ]
    across, down = max((len(tiles) for _, tiles in shelves), default=2), max(len(shelves), 1)
    figure = plt.figure(figsize=(2 + 1.1 * across, 0.7 + 1.7 * down), layout="constrained")
    grid = figure.add_gridspec(down, 1 + across, width_ratios=[1.7] + [1] * across)
    _draw_tile(figure.add_subplot(grid[:, 0]), subject)
    for line, (heading, tiles) in enumerate(shelves):
        for place, tile in enumerate(tiles):
            ax = figure.add_subplot(grid[line, 1 + place])
            _draw_tile(ax, tile)
            if place == 0:
                ax.set_ylabel(heading, weight="bold")
    if shelves:
        footnote = f"Under each row is its effect on the test point's loss. {footnote}"
    _add_footnote(figure, footnote)
    return figure


def draw_bars(
    ax: Axes, names: Sequence[str], effects: Sequence[float], *, is_noise: Sequence[bool], title: str, footnote: str
) -> Figure:
    """The effects of some rows on one test point, from the top down. Those that may be noise are grey."""
    colours = np.where(is_noise, "0.7", np.where(np.array(effects) > 0, "C3", "C0"))
    ax.barh(range(len(names)), effects, color=colours.tolist())
    ax.set_yticks(range(len(names)), [_shortened(name, 50) for name in names], parse_math=False, size="small")
    ax.axvline(0, color="0.4", linewidth=0.8)
    ax.locator_params(axis="x", nbins=5)
    ax.invert_yaxis()
    ax.set_xlabel("effect on its loss (negative helps)")
    ax.set_title(title, parse_math=False, size="medium")
    figure = ax.figure
    assert isinstance(figure, Figure)
    _add_footnote(figure, footnote)
    return figure


def _draw_tile(ax: Axes, tile: Tile) -> None:
    if tile.picture is not None:
        ax.imshow(np.asarray(tile.picture), cmap="gray", vmin=0, vmax=255)
    caption = "\n".join(_shortened(line, 22) for line in tile.caption.splitlines())
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set_xlabel(caption, parse_math=False, size="small")


def _add_footnote(figure: Figure, text: str) -> None:
    if text:
        figure.supxlabel(textwrap.fill(text, int(14 * figure.get_figwidth())), size="small")


def _shortened(text: str, most: int) -> str:
    """Both ends of a long name are kept, since names often differ only at one."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
