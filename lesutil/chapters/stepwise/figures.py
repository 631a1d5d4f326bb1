"""The stepwise chapter's figures, each drawn from a record."""

import html
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from plotly.graph_objects import Figure as PlotlyFigure
from plotly.subplots import make_subplots

from lesutil.chapters.stepwise.page import MODELS, probes
from lesutil.report.class_maps import relative_maps
from lesutil.report.model_titles import kept_titles
from lesutil.report.records import Record
from lesutil.report.style import COLOURS

_KINDS = ("absolute", "signed")


def panels(record: Record, kind: str, epochs: Mapping[str, Iterable[int]] | None = None) -> Figure:
    """Class-level maps of each model on one scale: at these epochs, or else at the first and the last."""
    chosen = {name: list((epochs or {}).get(name, ())) for name in kept_titles(record)}
    count, rows = max(2, *map(len, chosen.values())), []
    for name, title in kept_titles(record).items():
        maps = dict(zip(record.arrays[f"{name}_epochs"], record.floats(f"{name}_{kind}"), strict=True))
        # Other probes fill a short row, so that the grid has no holes.
        wanted = dict.fromkeys(e for e in (*chosen[name], min(maps), max(maps), 10, *maps) if e in maps)
        rows.append({f"{title}, epoch {epoch}": maps[epoch] for epoch in sorted(list(wanted)[:count])})
    if count == 2 and {len(row) for row in rows} == {2}:  # wide, and not tall
        rows = [dict(column) for column in zip(*(row.items() for row in rows), strict=True)]
    return relative_maps(rows, record.arrays["class_names"], signed=kind == "signed")


def ratio_curves(record: Record) -> Figure:
    """The first seed's ratio with its interval and its control, and the other seeds as thin lines."""
    figure, ax = plt.subplots()
    table, colours = probes(record), dict(zip(MODELS | kept_titles(record), cycle(COLOURS)))  # the paper's keep theirs
    for (name, seed), lines in table.groupby(["model", "seed"], sort=False):
        epochs, colour, label = lines.epoch, colours[name], lines.title.iloc[0].replace("$", r"\$")
        if seed:
            ax.plot(epochs, lines.ratio, color=colour, linewidth=0.6)
            continue
        ax.plot(epochs, lines.ratio, "o-", color=colour, label=label, markersize=4)
        ax.fill_between(epochs, lines.low, lines.high, color=colour, alpha=0.2, linewidth=0)
        ax.plot(epochs, lines.control, "--", color=colour, linewidth=1.2)
    ax.plot([], [], "k--", linewidth=1.2, label="each model's control")
    ax.axhline(len(record.arrays["class_names"]) - 1, color="black", linestyle=":", linewidth=1, label="labels alone")
    ax.set_xscale("symlog", linthresh=1, linscale=0.4)
    ax.set_xticks(_all_epochs(record), map(str, _all_epochs(record)), fontsize="small")
    ax.set(xlabel="epoch (logarithmic from 1)", ylabel="same class / different class", ylim=(0, None))
    ax.set_xlim(-0.15, 1.15 * max(1, *_all_epochs(record)))
    ax.minorticks_off()
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return figure


def epoch_slider(record: Record) -> PlotlyFigure:
    """Every recorded map, with a row for each model. Two columns and no colour bar let it fit a phone."""
    stops = {epoch: _stop(record, epoch) for epoch in _all_epochs(record)}
    first = next(iter(stops.values()))
    models = len(first.titles)
    figure = make_subplots(
        models,
        len(_KINDS),
        shared_xaxes=True,
        shared_yaxes=True,
        horizontal_spacing=0.03,
        vertical_spacing=0.02,
        column_titles=list(_KINDS),
        row_titles=first.titles,
    )
    for place, (scaled, values) in enumerate(zip(first.scaled, first.values, strict=True)):
        column, row = divmod(place, models)
        is_signed = _KINDS[column] == "signed"
        figure.add_heatmap(
            z=scaled,
            customdata=values,
            zmin=-1 if is_signed else 0,
            zmax=1,
            colorscale="RdBu_r" if is_signed else "Viridis",
            showscale=False,
            row=row + 1,
            col=column + 1,
            hovertemplate="train %{x}, test %{y}: %{customdata:.3e}<extra></extra>",
        )
    # Plotly reads tags in text, and would merge classes of the same name.
    names = [html.escape(name, quote=False) for name in record.arrays["class_names"]]
    ticks = {"tickvals": list(range(len(names))), "ticktext": names, "automargin": True}
    figure.update_xaxes(**ticks, tickangle=-90).update_yaxes(**ticks, autorange="reversed")
    figure.update_xaxes(title="training class", row=models).update_yaxes(title="test class", col=1)
    steps = [{"label": str(epoch), "method": "update", "args": stop.updates()} for epoch, stop in stops.items()]
    slider = {"steps": steps, "currentvalue": {"prefix": "epoch "}, "pad": {"t": 85}}
    margin = {"l": 10, "r": 30, "t": 30, "b": 10}
    figure.update_layout(sliders=[slider], height=220 + 170 * models, margin=margin, template="none", font={"size": 10})
    return figure.update_annotations(font={"size": 11})


def _all_epochs(record: Record) -> list[int]:
    return sorted({epoch for name in kept_titles(record) for epoch in record.arrays[f"{name}_epochs"]})


class _Stop(NamedTuple):
    """What one stop of the slider shows: the maps of each kind and model, and each model's title."""

    scaled: list[Any]
    values: list[Any]
    titles: list[str]

    def updates(self) -> list[dict[str, Any]]:
        """Plotly's changes to the traces and to the layout, whose first annotations are the columns' titles."""
        titles = {f"annotations[{place}].text": title for place, title in enumerate(self.titles, len(_KINDS))}
        return [{"z": self.scaled, "customdata": self.values}, titles]


def _stop(record: Record, epoch: int) -> _Stop:
    """Each model shows its latest probe, scaled by its largest entry."""
    places = {name: max(0, int((record.array(f"{name}_epochs") <= epoch).sum()) - 1) for name in kept_titles(record)}
    maps = [record.floats(f"{name}_{kind}")[place].T for kind in _KINDS for name, place in places.items()]
    titles = [
        f"{html.escape(kept_titles(record)[name])}<br>epoch {record.arrays[f'{name}_epochs'][place]}"
        for name, place in places.items()
    ]
    scaled = [(values / (np.nanmax(np.abs(values)) or 1)).round(3).tolist() for values in maps]
    return _Stop(scaled, [values.tolist() for values in maps], titles)
