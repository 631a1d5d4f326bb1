"""The data, scores and figures of the chapter that reruns whole networks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from lesutil.base.device import resolve_device
from lesutil.base.seeds import generator
from lesutil.data.images import ImageData, Split
from lesutil.data.planting import plant_wrong_labels
from lesutil.models.plans import require_small_networks
from lesutil.models.resnet import resnet_classifier as resnet_classifier
from lesutil.report.class_maps import class_map_panels
from lesutil.report.findings import elasticity_cells, keep_elasticity, kept_elasticity
from lesutil.report.model_titles import slug
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.style import WIDTH
from lesutil.results.constants import correlation, relative_error
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.limits import describe_range

ORDINARY = "ordinary network"
_CONTROL = " with shuffled labels"
_CONSTANTS = {"M_beta": "M_β", "B": "B", "D": "D"}
_FAR_BELOW = 2  # times
Side = tuple[Tensor, Tensor]


def runs_for(device: str, *, on_a_cpu: int, on_a_gpu: int) -> int:
    return on_a_cpu if resolve_device(device).type == "cpu" else on_a_gpu


def require_sizes(run: Run, source: ImageData) -> None:
    given = run.parameters
    require_small_networks(source, given["per_class"], given["pixels"], given["batch_size"], given["rows"], run.device)


def draw(run: Run, source: ImageData, per_class: int) -> tuple[Side, Side | None, Side]:
    """Training images, as many others if there are enough, and test images. The first two have the label noise."""
    seed, pixels, noise = (run.parameters[name] for name in ("seed", "pixels", "label_noise"))
    drawn, spare = source.draw(per_class, seed), beyond(source.draw(2 * per_class, seed).train, per_class)
    run.array("class_names", source.class_names)

    def with_noise(split: Split, seed: int) -> Side:
        inputs, labels = shrunk(split, pixels, run.device)
        return inputs, plant_wrong_labels(labels, noise, seed)[0]

    other = with_noise(spare, seed + 1) if len(spare.labels) > len(source.class_names) else None
    return with_noise(drawn.train, seed), other, shrunk(drawn.test, pixels, run.device)


def shrunk(split: Split, pixels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Standardised images, averaged down to this size, and their labels."""
    inputs, labels = split.examples(device)
    return functional.adaptive_avg_pool2d(inputs, pixels), labels


def beyond(split: Split, per_class: int) -> Split:
    """The images after the first of each class."""
    later = _places_in_class(split.labels) > per_class
    return Split(split.images[later], split.labels[later])


def _places_in_class(labels: Tensor) -> Tensor:
    members = labels[:, None] == labels.unique()
    return (members.cumsum(0) * members).sum(1)


def in_turn(labels: Tensor, count: int) -> Tensor:
    """Rows of each class in turn, so that a larger count only adds rows. The images were drawn at random."""
    return _places_in_class(labels.cpu()).argsort(stable=True)[:count]


def keep_reruns(run: Run, results: Mapping[str, LeaveOneOut], again: Mapping[str, LeaveOneOut]) -> None:
    """`again` has the second trainings."""
    run.array("titles", list(results))
    for title, result in results.items():
        changes, found, constants = result.by_class(), result.elasticity(again.get(title)), result.constants()
        noise = changes * torch.nan if result.standard_errors is None else result.errors_by_class()
        run.array(f"{title}_maps", torch.stack([changes, noise]))
        run.array(f"{title}_limits", [constants.limits[name] for name in _CONSTANTS])
        run.array(f"{title}_size", [result.facts["m"], result.facts["runs"]])
        run.array(f"{title}_noise", found.noise)
        run.array(f"{title}_values", result.values.float(), recorded=False)
        run.array(f"{title}_noisy_maximum", constants.limits["M_beta"][0] < constants.M_beta / 2)
        keep_elasticity(run, title, [found, result.elasticity()])
        run.constants(constants, prefix=f"{slug(title)}_")
        numbers = {"ratio": float(found.ratio), "p_value": found.p_value or np.nan}
        numbers |= {f"{side}_accuracy": 100 * result.facts[f"{side}_accuracy"] for side in ("train", "test")}
        if result.standard_errors is not None:
            numbers["noise_share"] = float(result.standard_errors.square().sum() / result.values.square().sum())
        for name, number in numbers.items():
            run.metric(f"{slug(title)}_{name}", number)


def keep_scores(run: Run, title: str, pairs: Mapping[str, tuple[Tensor, Tensor]]) -> None:
    """Each pair is an estimate and the truth."""
    run.array(f"{title}_estimates", list(pairs))
    scores = [
        [relative_error(estimate, truth), correlation(estimate, truth), float(estimate.abs().max() / truth.abs().max())]
        for estimate, truth in pairs.values()
    ]
    run.array(f"{title}_scores", scores)


def networks(record: Record) -> pd.DataFrame:
    """The experiment: a line for each network and control, by its title. `alone` is its test on one training."""
    lines = {}
    for title in record.arrays["titles"]:
        (m, runs), (found, alone) = record.arrays[f"{title}_size"], kept_elasticity(record, title)
        line = {"m": m, "runs": runs, "is_control": title.endswith(_CONTROL), "alone": alone}
        line["found"] = replace(found, noise=record.arrays[f"{title}_noise"] or 0)
        for name, (low, high) in zip(
            _CONSTANTS, np.nan_to_num(record.floats(f"{title}_limits"), nan=math.inf), strict=True
        ):
            line |= {f"{name}_low": low, f"{name}_high": high}
        names = (*_CONSTANTS, "train_accuracy", "test_accuracy")
        lines[title] = line | {name: record.metrics[f"{slug(title)}_{name}"] for name in names}
    table = pd.DataFrame.from_dict(lines, orient="index")
    return table.assign(least_ratio=table.M_beta_low / table.B_high.replace(0, np.nan))


def scores(record: Record) -> pd.DataFrame:
    """A line for each network and estimate of its reruns."""
    columns = ("error", "correlation", "largest")
    return pd.concat(
        record.tidy(f"{title}_scores", columns, source=record.arrays[f"{title}_estimates"]).assign(network=title)
        for title in record.arrays["titles"]
        if f"{title}_scores" in record.arrays
    ).reset_index(drop=True)


def maps(record: Record) -> Figure:
    """A row for each network: the changes, and their standard errors on the same scale."""
    panels: dict[str, Any] = {}
    shown = [title for title in record.arrays["titles"] if not title.endswith(_CONTROL)]
    for title in shown:
        changes, noise = record.floats(f"{title}_maps")
        panels |= {title: changes} | ({f"{title}: noise": noise} if np.isfinite(noise).any() else {})
    columns = len(panels) // len(shown)
    return class_map_panels(
        panels,
        record.arrays["class_names"],
        columns=columns if columns > 1 else 3,
        share="row" if columns > 1 else None,
    )


def off_the_diagonal(record: Record) -> Figure:
    """Each pair of different classes, over what those two classes usually give. For a network and its control."""
    names, title = record.arrays["class_names"], record.arrays["titles"][0]
    figure, axes = plt.subplots(1, 2, figsize=(WIDTH, 3.7), sharey=True)
    patterns = []
    for shown in (title, title + _CONTROL):
        logs = np.ma.log(np.ma.masked_invalid(np.where(np.eye(len(names)), np.nan, record.floats(f"{shown}_maps")[0])))
        for axis in (0, 1) * 20:
            logs = logs - logs.mean(axis, keepdims=True)
        patterns.append(np.exp(logs).filled(np.nan))
    reach = max(1.1, float(np.nanmax([*np.ravel(patterns), 1])))
    colours = plt.get_cmap("RdBu_r").with_extremes(bad="0.75")
    for ax, pattern, label in zip(axes, patterns, ("true labels", "control: shuffled labels"), strict=True):
        image = ax.imshow(pattern.T, cmap=colours, norm=LogNorm(1 / reach, reach))
        ax.set_xticks(range(len(names)), names, rotation=90, fontsize="small", parse_math=False)
        ax.set_yticks(range(len(names)), names, fontsize="small", parse_math=False)
        ax.set(title=label, xlabel="class of the removed image")
    axes[0].set_ylabel("class of the test image")
    bar = figure.colorbar(image, ax=axes, shrink=0.9, label="change in loss, over the usual")
    bar.set_ticks(ticks := [1 / reach, 1, reach], labels=[f"{tick:.2g}×" for tick in ticks])
    bar.minorticks_off()
    return figure


def constants_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"network": title, "m, runs": f"{line.m:,}, {line.runs:,}"}
        | {"train / test, %": f"{line.train_accuracy:.0f} / {line.test_accuracy:.0f}"}
        | {label: _limits(*line[[f"{name}_low", f"{name}_high", name]]) for name, label in _CONSTANTS.items()}
        | {"M_β / B": ratio_cell(line)}
        for title, line in table.iterrows()
    ]


def _limits(low: float, high: float, estimate: float) -> str:
    is_unknown = low == 0 and math.isinf(high)
    return "undecided" if is_unknown else describe_range(low, high, estimate).replace("estimate ", "")


def ratio_cell(line: pd.Series) -> str:
    """What the limits of M_beta and B say of their ratio."""
    if line.least_ratio >= _FAR_BELOW:
        return f"at least {math.floor(line.least_ratio)}"
    if line.M_beta_high < _FAR_BELOW * line.B_low:
        return f"below {_FAR_BELOW}"
    return "undecided"


def elasticity_rows(table: pd.DataFrame) -> list[dict[str, str]]:
    rows = []
    for title, line in table.iterrows():
        cells = elasticity_cells(line.found)
        between = cells.pop("resemblance")
        cells["halves agree"] = "not tested" if line.alone.resemblance is None else f"{line.alone.resemblance:+.2f}"
        cells["trainings agree"] = between if line.found.is_conclusive else "not tested"
        rows.append({"network": title, **cells})
    return rows


def score_rows(table: pd.DataFrame) -> pd.DataFrame:
    shown = {"network": table.network, "values from": table.source, "error, %": 100 * table.error}
    return pd.DataFrame(shown | {"correlation": table.correlation, "largest, over the reruns'": table.largest})


def in_another_order(side: Side, seed: int) -> Side:
    inputs, labels = side
    order = torch.randperm(len(labels), generator=generator(seed, "another order"))
    return inputs[order], labels[order]


def unrelated(inputs: Tensor, seed: int) -> Tensor:
    """The images in a random order, so that the labels, which stay in place, say nothing about them."""
    return inputs[torch.randperm(len(inputs), generator=generator(seed, "shuffled labels"))]
