"""The measurements and figures of the chapter that holds the estimates against true refits."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from lesutil.algorithms.change import Change
from lesutil.base.cache import Cache
from lesutil.chapters.pretrained import pretrained
from lesutil.data.images import ImageData
from lesutil.estimators.last_layer.leave_one_out import finished_head as finished_head
from lesutil.estimators.reruns.rerun import Request, measure_reruns
from lesutil.models import plans
from lesutil.models.heads import TITLES, TrainedHead, fixed_bodies, paper_recipe, train_head
from lesutil.models.resnet import random_body as random_body
from lesutil.report.class_maps import relative_maps
from lesutil.report.findings import elasticity_cells, from_numbers
from lesutil.report.model_titles import keep_titles, kept_titles
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.style import WIDTH
from lesutil.results.constants import relative_error as relative_error
from lesutil.results.from_values import from_values
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.training.recipe import Recipe, Training

_ELASTICITY = ("ratio", "low", "high", "labels_alone", "resemblance", "p_value")
_CHAOTIC = 0.1  # of the full effect, from a hundredth of the weight
_TRENDS = {"mean": "mean", "B": "$B/m$", "M_beta": r"$M_\beta/m$"}


def require_sizes(run: Run, source: ImageData) -> None:
    given = run.parameters
    for drawn, names in ((given["per_class"], given["models"]), (max(given["sizes_per_class"]), ["random_features"])):
        sizes, widths = plans.drawn_sizes(source, drawn, given["per_class"]), plans.feature_counts(source, names)
        plans.require_heads(sizes, len(source.class_names), widths, run.device)


def papers_heads(run: Run, source: ImageData, drawn: ImageData) -> dict[str, TrainedHead]:
    """By title, the models that the parameters name, trained as in the influence chapter."""
    given = run.parameters
    seed, variant = given["seed"], given["resnet"]
    bodies = fixed_bodies(given["models"], pretrained(run, source), seed, variant)
    if not bodies:
        bodies = fixed_bodies(["random_features"], None, seed, variant)
    return {
        TITLES[name]: train_head(body, drawn, paper_recipe(name, given["l2"]), seed, run.device, run.cache)
        for name, body in bodies.items()
    }


def head_on(run: Run, body: nn.Module, drawn: ImageData, recipe: Recipe) -> TrainedHead:
    return train_head(body, drawn, recipe, run.parameters["seed"], run.device, run.cache)


def keys(run: Run, heads: Mapping[str, TrainedHead]) -> dict[str, str]:
    return keep_titles(run, heads, TITLES)


def _title(record: Record, name: object) -> str:
    return (TITLES | kept_titles(record))[str(name)]


def first_of_each_class(labels: Tensor, count: int) -> Tensor:
    """The first rows of each class. The images were drawn at random, so these are a random sample too."""
    return torch.cat([(labels == label).nonzero()[:count, 0] for label in labels.unique()]).cpu()


def describe(values: Tensor, trained: TrainedHead, rows: Tensor, *, at_minimiser: bool = True) -> dict[str, float]:
    """The constants and the elasticity of some rows of a matrix."""
    labels = trained.train[1].cpu()
    result = from_values(values, m=len(labels), rows=rows, train_labels=labels[rows], test_labels=trained.test[1])
    constants, found = result.constants(), result.elasticity()
    numbers = (
        found.ratio,
        found.ratio.low,
        found.ratio.high,
        found.ratio.labels_alone,
        found.resemblance,
        found.p_value,
    )
    named = dict(zip(_ELASTICITY, np.array(numbers, dtype=float).tolist(), strict=True))
    return {"rows": len(rows), "M_beta": constants.M_beta, "B": constants.B, **named, "is_conclusive": at_minimiser}


def rerun_head(trained: TrainedHead, rows: Tensor, cache: Cache, share: float = 1.0) -> LeaveOneOut:
    """`lesutil.rerun` on a head's own training, in float64, with only this share of each row's weight removed."""
    training = Training(copy.deepcopy(trained.start).double(), trained.recipe)
    request = Request(seeds=[trained.seed], change_of_row=partial(Change.of_row, weight=1 - share))
    device = trained.train[0].device
    return measure_reruns(training, trained.train, trained.test, request, rows=rows, device=device, cache=cache)


def error_figure(record: Record) -> Figure:
    groups = record.frame("errors.").groupby("model", sort=False)
    figure, axes = plt.subplots(
        2, len(groups), figsize=(min(WIDTH, 2 + 2.5 * len(groups)), 4.6), sharex=True, sharey="row", squeeze=False
    )
    for (top, bottom), (name, errors) in zip(axes.T, groups, strict=True):
        for method, marker in (("influence", "o"), ("newton", "s")):
            top.loglog(errors.l2, 100 * errors[f"{method}_error"], marker=marker, label=method)
            bottom.loglog(errors.l2, errors[f"{method}_largest"], marker=marker, label=method)
        bottom.loglog(errors.l2, errors.retrain_largest, "k+--", label="true refit")
        top.set_title(_title(record, name), parse_math=False)
        bottom.set_xlabel(r"penalty $\lambda$ (l2)")
    axes[0, 0].invert_xaxis()
    axes[0, 0].set_ylabel("error against refits (%)")
    axes[1, 0].set_ylabel("largest change in loss")
    figure.legend(*axes[1, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def error_rows(record: Record) -> list[dict[str, Any]]:
    """Each model's errors at the weakest penalty."""
    errors = record.frame("errors.")
    return [
        {
            "model": _title(record, row["model"]),
            "λ": row["l2"],
            "error of influence, %": 100 * row["influence_error"],
            "error of a Newton step, %": 100 * row["newton_error"],
            "largest true change, over influence's": row["retrain_largest"] / row["influence_largest"],
        }
        for row in errors[errors.l2 == errors.l2.min()].to_dict("records")
    ]


def refit_maps(record: Record) -> Figure:
    kinds = {"influence": "influence", "retrain": "refits"}
    rows = [
        {f"{_title(record, name)}: {label}": record.floats(f"{name}_{kind}_map") for kind, label in kinds.items()}
        for name in record.frame("refits.").model.unique()
    ]
    return relative_maps(rows, record.arrays["class_names"])


def comparison_rows(record: Record, name: str) -> list[dict[str, Any]]:
    return [
        {
            "model": _title(record, row["model"]),
            "values from": row["source"],
            "rows": row["rows"],
            "M_β": row["M_beta"],
            "B": row["B"],
            "M_β / B": row["M_beta"] / row["B"],
            **elasticity_cells(_elasticity(row)),
        }
        for row in record.frame(f"{name}.").to_dict("records")
    ]


def true_over_estimated(record: Record, name: str) -> pd.DataFrame:
    """For each model, the constants of its last row (the truth) over those of its first (the paper's estimate)."""
    constants = record.frame(f"{name}.").groupby("model", sort=False)[["M_beta", "B"]]
    ratios = constants.last() / constants.first()
    return ratios.assign(title=[_title(record, model) for model in ratios.index])


def control_rows(record: Record) -> list[dict[str, Any]]:
    return [
        {
            "model": _title(record, row["model"]),
            "effect of a hundredth, % of the full effect": 100 * row["response"],
            "training": "smooth" if row["response"] < _CHAOTIC else "chaotic",
        }
        for row in record.frame("controls.").to_dict("records")
    ]


def _elasticity(row: Any) -> Any:
    return from_numbers([row[name] for name in (*_ELASTICITY, "is_conclusive")])


def scaling_slopes(record: Record) -> dict[float, dict[str, float]]:
    """For each penalty, the slope of each summary of beta_m against m, on logarithmic axes."""
    return {
        float(rows.l2.iloc[0]): {key: _slope(rows.m, rows[key]) for key in _TRENDS}
        for _, rows in record.frame("scaling.").groupby("l2", sort=False)
    }


def _slope(m: pd.Series, values: pd.Series) -> float:
    return float(np.polyfit(np.log(m), np.log(values), 1)[0]) if m.nunique() > 1 else np.nan


def scaling_figure(record: Record) -> Figure:
    groups, slopes = record.frame("scaling.").groupby("l2", sort=False), scaling_slopes(record)
    figure, axes = plt.subplots(1, len(groups), squeeze=False)
    for ax, (_, rows), (l2, slope) in zip(axes[0], groups, slopes.items(), strict=True):
        for (key, label), marker in zip(_TRENDS.items(), "os^", strict=True):
            ax.loglog(rows.m, rows[key], marker=marker, label=f"{label}: slope {slope[key]:+.2f}")
        ax.loglog(rows.m, rows["mean"].iloc[0] * rows.m.iloc[0] / rows.m, "k:", label="$1/m$")
        ax.set_xticks(rows.m, map(str, rows.m))
        ax.set_xticks([], minor=True)
        ax.set(title=rf"$\lambda$ = {l2:g}", xlabel="training points $m$")
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    axes[0, 0].set_ylabel(r"absolute change in loss, $\beta_m$")
    return figure
