"""The class-level heat map, drawn as in the paper: training classes across, test classes down."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

_MOST_NAMES = 40


def draw_class_map(
    ax: Axes,
    matrix: Any,
    names: Sequence[str],
    *,
    signed: bool = False,
    label: str = "",
    limit: float = 0,
    has_bar: bool = True,
) -> None:
    """Draw a train class x test class matrix with a colour bar, which is centred on zero for signed values."""
    values = np.asarray(matrix.numpy() if hasattr(matrix, "numpy") else matrix, dtype=float)
    if not limit:
        largest = float(np.nanmax(np.abs(values)))
        limit = largest if largest else 1.0
    image = ax.imshow(values.T, cmap="RdBu_r" if signed else "viridis", vmin=-limit if signed else 0, vmax=limit)
    ticks = range(0, len(names), math.ceil(len(names) / _MOST_NAMES))
    shown = [names[tick] for tick in ticks]
    ax.set_xticks(ticks, shown, rotation=90, fontsize="small", parse_math=False)
    ax.set_yticks(ticks, shown, fontsize="small", parse_math=False)
    ax.set(xlabel="training class", ylabel="test class")
    if not has_bar:
        return
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.05, 1)))
    bar.set_label(label, fontsize="small")
    bar.ax.tick_params(labelsize="small")
    bar.ax.ticklabel_format(axis="y", scilimits=(-2, 3), useMathText=True)
    bar.ax.yaxis.get_offset_text().set(fontsize="small", horizontalalignment="left")
