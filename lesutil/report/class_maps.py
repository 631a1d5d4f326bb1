"""Several class-level maps in one figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from lesutil.estimators.class_map import draw_class_map
from lesutil.report.style import WIDTH


def class_map_panels(
    matrices: Mapping[str, Any],
    names: Sequence[str],
    *,
    signed: bool = False,
    columns: int = 3,
    label: str = "",
    share: str | None = None,
) -> Figure:
    """One panel for each titled train class x test class matrix, on its own colour scale or on its "row"'s."""
    columns = min(columns, len(matrices))
    rows, side = -(-len(matrices) // columns), min(3.4, (WIDTH + 0.6) / columns)
    figure, axes = plt.subplots(rows, columns, figsize=(side * columns + 0.9, 0.82 * side * rows + 0.9), squeeze=False)
    label = label or f"mean {'signed' if signed else 'absolute'} change in loss"
    for place, (ax, (title, matrix)) in enumerate(zip(axes.flat, matrices.items(), strict=False)):
        is_last, start = place % columns == columns - 1, place - place % columns
        limit = (
            max(np.nanmax(np.abs(other)) for other in list(matrices.values())[start : start + columns]) if share else 0
        )
        draw_class_map(
            ax, matrix, names, signed=signed, label=label * is_last, limit=limit, has_bar=is_last or not share
        )
        ax.set_title(title, parse_math=False)
        if place % columns:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)
        if place + columns < len(matrices):
            ax.set_xlabel("")
            ax.tick_params(labelbottom=False)
    for ax in axes.flat[len(matrices) :]:
        ax.remove()
    return figure
