"""The chapter's figures and tables."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from lesutil.base.checkout import source_root
from lesutil.chapters.attribution.experiment import CONTROL, HELPING, HURTING, NAMES, Task
from lesutil.report.class_maps import relative_maps
from lesutil.report.findings import alike, elasticity_cells, kept_elasticity
from lesutil.report.records import Record
from lesutil.report.style import COLOURS, WIDTH
from lesutil.results.elasticity import Elasticity, Finding

PEERS = ("kronfluence", "TRAK")


def title(record: Record, name: str) -> str:
    images = f"{record.metrics[f'{name}_m']:,} images"
    return f"{images}, shuffled labels" if name == CONTROL else images


def against_reruns(estimates: Mapping[str, Tensor], truth: Tensor) -> Figure:
    figure, axes = plt.subplots(1, len(estimates), figsize=(WIDTH, 3.2), sharex=True, sharey=True)
    for ax, (name, values) in zip(axes, estimates.items(), strict=True):
        ax.plot(truth.flatten(), values.flatten(), ".", markersize=2, alpha=0.4, rasterized=True)
        ax.axline((0, 0), slope=1, color="black", linestyle=":", linewidth=1)
        ax.set(title=name, xlabel="change in loss, by reruns")
    axes[0].set_ylabel("predicted")
    return figure


def gallery(record: Record, tasks: Mapping[str, Task], class_names: Sequence[str], names: Sequence[str]) -> Figure:
    """Test images beside the training images that move them most. The named results share four lines."""
    count = len(record.arrays[f"{names[0]}_gallery_points"]) // len(names)
    figure = plt.figure(figsize=(WIDTH, (1.2 * count + 0.45) * len(names)))
    for part, name in zip(figure.subfigures(len(names), squeeze=False).flat, names, strict=True):
        if len(names) > 1:
            part.suptitle(title(record, name), fontweight="bold", fontsize="medium")
        if not record.arrays[f"{name}_is_clear"]:
            part.text(0.5, 0.5, "The prediction is not clear of chance, so no images are named.", ha="center")
            continue
        columns = part.subfigures(1, 3, width_ratios=[1, HELPING, HURTING], wspace=0.04)
        grids = []
        for column, heading, width in zip(
            columns, ("test", "help it most", "hurt it most"), (1, HELPING, HURTING), strict=True
        ):
            column.suptitle(heading, fontsize="medium")
            grids.append(column.subplots(max(count, 1), width, squeeze=False))
        train, test = tasks[name]
        points, rows, values = (record.arrays[f"{name}_gallery_{kind}"] for kind in ("points", "rows", "values"))
        for line, point, its_rows, its_values in zip(np.hstack(grids), points, rows, values, strict=False):
            _show(line[0], test.images[point], class_names[int(test.labels[point])], " ")
            for ax, row, value in zip(line[1:], its_rows, its_values, strict=True):
                _show(ax, train.images[row], class_names[int(train.labels[row])], f"{value:+.2g}")
    return figure


def _show(ax: Axes, image: Tensor, label: str, note: str) -> None:
    ax.imshow(image.permute(1, 2, 0))
    short = textwrap.shorten(label, 14, placeholder="…")
    ax.set_xlabel(f"{short}\n{note}", fontsize="x-small", parse_math=False, labelpad=2)
    ax.set(xticks=[], yticks=[], frame_on=False)


def maps(record: Record) -> Figure:
    panels = {title(record, name): record.floats(f"{name}_map") for name in NAMES}
    return relative_maps([panels], record.arrays["class_names"])


def calibration_rows(record: Record) -> list[dict[str, Any]]:
    def row(name: str) -> dict[str, Any]:
        found = _metrics_of(record, name)
        return {
            "trained on": title(record, name),
            "test accuracy, %": f"{found['test_accuracy']:.1f}",
            "agreement": f"{found['agreement']:.2f} (p = {found['p_value']:.1g})",
            "slope": f"{found['slope']:.2g} ({found['slope_low']:.2g} to {found['slope_high']:.2g})",
        }

    return [row(name) for name in NAMES]


def constants_rows(record: Record) -> list[dict[str, Any]]:
    def row(name: str) -> dict[str, Any]:
        found, line = _metrics_of(record, name), {"trained on": title(record, name)}
        if not record.arrays[f"{name}_is_clear"]:
            return line | dict.fromkeys(("M_β", "B", "M_β / B"), "not known") | {"D": found["D"]}
        return line | {
            "M_β": found["M_beta"],
            "B": found["B"],
            "M_β / B": worst_over_average(record, name),
            "D": found["D"],
        }

    return [row(name) for name in NAMES]


def worst_over_average(record: Record, name: str) -> float:
    return record.metrics[f"{name}_M_beta"] / record.metrics[f"{name}_B"]


def elasticity(record: Record, name: str) -> Elasticity:
    return kept_elasticity(record, name)[0]


def resemblance_rows(record: Record) -> list[dict[str, Any]]:
    def row(name: str) -> dict[str, Any]:
        found = elasticity(record, name)
        has_verdict = found.finding in (Finding.FOLLOWS_RESEMBLANCE, Finding.NO_SIGN)
        pairs = alike(found) if has_verdict else "not tested"
        return {"trained on": title(record, name), **elasticity_cells(found), "stand out": pairs}

    return [row(name) for name in NAMES]


def removal(record: Record) -> Figure:
    table = record.frame("removal")
    figure, ax = plt.subplots(figsize=(0.75 * WIDTH, 3.4))
    others, chosen = table[~table.is_chosen], table[table.is_chosen]
    ax.plot(others.predicted, others.true, ".", color="0.6", markersize=4, label="the other test images")
    ax.plot(
        chosen.predicted, chosen.true, "o", color=COLOURS[0], markersize=4, label="those whose helpers were removed"
    )
    ax.axline((0, 0), slope=1, color="black", linestyle=":", linewidth=1, label="equal")
    ax.set(xlabel="predicted rise in loss", ylabel="true rise in loss")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def benchmark(name: str) -> pd.DataFrame:
    """A table that `make bench-attribution` wrote."""
    return pd.read_csv(source_root() / "book" / "records" / "attribution" / f"{name}.csv", index_col="name")


def benchmark_rows() -> list[dict[str, Any]]:
    return [
        {"problem": name}
        | {f"LDS, {who}": f"{line[who]:.2f}" for who in ("lesutil", *PEERS)}
        | {"true rise over predicted": f"{line['size ratio']:.2f}"}
        for name, line in benchmark("scores").iterrows()
    ]


def seconds_rows() -> list[dict[str, Any]]:
    return [
        {"seconds for each network": name} | {who: f"{line[f'{who} seconds']:.3g}" for who in ("lesutil", *PEERS)}
        for name, line in benchmark("scores").iterrows()
    ]


def size_rows() -> list[dict[str, Any]]:
    return [
        {"1,000 test images and": name, "seconds a network": f"{line.seconds:.0f}", "peak GB": f"{line['peak GB']:.1f}"}
        for name, line in benchmark("sizes").iterrows()
    ]


def _metrics_of(record: Record, name: str) -> dict[str, float]:
    start = f"{name}_"
    return {key.removeprefix(start): value for key, value in record.metrics.items() if key.startswith(start)}
