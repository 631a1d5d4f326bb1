"""The figures of the first chapter, and its limit on size."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from plotly import graph_objects
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.data.images import ImageData
from lesutil.models import plans
from lesutil.report.style import COLOURS
from lesutil.results.class_map import draw_class_map

_MOST_IMAGES = 2000
# On a phone, circles of the chapter's grid must not overlap, or a tap would show a neighbour's value.
_LEAST_PIXELS, _MOST_PIXELS = 2, 21
_STAR_PIXELS = 14


class _Circles(NamedTuple):
    sizes: list[int]
    colours: list[str]
    labels: list[str]


def pick_a_point(train: Tensor, test: Tensor, changes: Tensor) -> Any:
    """Points in a plane, with a slider over the training points. A test point's circle shows the change in its loss."""
    largest = float(changes.abs().max())
    circles = [_circles(row, largest) for row in changes.tolist()]
    first = int(changes.abs().amax(1).argmax())
    x, y = train.T.tolist()
    test_x, test_y = test.T.tolist()

    figure = graph_objects.Figure()
    marker = {"size": circles[first].sizes, "color": circles[first].colours, "opacity": 0.7}
    figure.add_scatter(x=test_x, y=test_y, name="test points", marker=marker, text=circles[first].labels)
    figure.add_scatter(x=x, y=y, name="training points", marker={"symbol": "x-thin", "line": {"width": 1}})
    star = {"symbol": "star", "size": _STAR_PIXELS, "color": "black"}
    figure.add_scatter(x=[x[first]], y=[y[first]], name="removed", marker=star)
    figure.update_traces(mode="markers", hoverinfo="skip")
    figure.update_traces(selector=0, hoverinfo="all", hovertemplate="%{text}<extra></extra>")

    steps = []
    for row, shown in enumerate(circles):
        circles_then_star = {
            "x": [test_x, [x[row]]],
            "y": [test_y, [y[row]]],
            "text": [shown.labels, None],
            "marker.size": [shown.sizes, _STAR_PIXELS],
            "marker.color": [shown.colours, "black"],
        }
        steps.append({"label": str(row), "method": "restyle", "args": [circles_then_star, [0, 2]]})
    slider = {"steps": steps, "active": first, "currentvalue": {"prefix": "the star is training point "}}
    scale = f"the largest circle of all is a change of {largest:.2f}"
    figure.add_annotation(text=scale, x=0.5, y=0, xref="paper", yref="paper", showarrow=False, font={"size": 11})
    figure.update_xaxes(visible=False, range=[-1.1, 1.1])
    figure.update_yaxes(visible=False, range=[-1.25, 1.1])
    margin, legend = dict.fromkeys("lrtb", 10), {"orientation": "h", "y": 1, "yanchor": "bottom"}
    return figure.update_layout(
        sliders=[slider], height=520, margin=margin, legend=legend, template="none", hovermode="closest"
    )


def _circles(changes: list[float], largest: float) -> _Circles:
    circles = _Circles([], [], [])
    for change in changes:
        circles.sizes.append(round(_LEAST_PIXELS + (_MOST_PIXELS - _LEAST_PIXELS) * math.sqrt(abs(change) / largest)))
        # A change is the loss with the point minus the loss without it, so a removal does the opposite.
        colour, direction = (COLOURS[0], "rises") if change < 0 else (COLOURS[1], "falls")
        circles.colours.append(colour)
        circles.labels.append(f"without the star, this<br>loss {direction} by {abs(change):.3f}")
    return circles


def class_map(means: Tensor, names: Sequence[str]) -> Figure:
    figure, ax = plt.subplots(figsize=(5, 4))
    draw_class_map(ax, means, names, label="mean size of the change in loss")
    return figure


def require_sizes(images: ImageData, per_class: int) -> None:
    """The chapter's loop takes the fourth power of the number of images."""
    if (m := plans.drawn_sizes(images, per_class)[0]) > _MOST_IMAGES:
        raise InputError(f"This chapter takes at most {_MOST_IMAGES:,} images, not {m:,}. Lower per_class.")
