"""Pictures of the examples behind the numbers."""

import textwrap
from collections.abc import Sequence

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from lesutil.data.images import ImageData, Split
from lesutil.report.style import WIDTH


def show_image(ax: Axes, split: Split, row: int, class_names: Sequence[str], note: str = "") -> None:
    """One image, under its class name and a short note."""
    ax.imshow(split.images[row].permute(1, 2, 0).cpu())
    name = textwrap.fill(class_names[int(split.labels[row])], 16, max_lines=2, placeholder="…")
    ax.set_title(f"{name}\n{note}".strip(), fontsize="small", parse_math=False)
    ax.set_axis_off()


def moved_most(values: Tensor, data: ImageData, rows: Sequence[int], shown: int = 6) -> Figure:
    """Each of these training images, then the test images whose loss it changes most, with the signed change."""
    return moved_most_by([("training", row, values[row]) for row in rows], data, shown)


def moved_most_by(lines: Sequence[tuple[str, int, Tensor]], data: ImageData, shown: int = 6) -> Figure:
    """The same for lines that are each a note, a training row and its values."""
    shown = min(shown, len(lines[0][2]))
    figure, axes = plt.subplots(
        len(lines),
        shown + 2,
        figsize=(WIDTH, 1.35 * len(lines)),
        squeeze=False,
        width_ratios=[1, 0.3, *[1] * shown],
    )
    for line, (note, row, values) in zip(axes, lines, strict=True):
        show_image(line[0], data.train, row, data.class_names, f"({note})")
        line[1].text(0.5, 0.5, "→", ha="center", va="center", fontsize="xx-large")
        line[1].set_axis_off()
        for ax, column in zip(line[2:], values.abs().topk(shown).indices.tolist(), strict=True):
            show_image(ax, data.test, column, data.class_names, f"{float(f'{values[column]:.2g}'):+g}")
    return figure
