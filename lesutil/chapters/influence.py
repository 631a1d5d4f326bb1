"""The tables of the influence chapter, made from a run's record so that a quick run and a recorded one look alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lesutil.chapters import paper
from lesutil.estimators.elasticity import Elasticity
from lesutil.estimators.results import Sensitivity
from lesutil.models.heads import TITLES, TrainedHead
from lesutil.report.class_maps import class_map_panels
from lesutil.report.findings import elasticity_cells, elasticity_sentence, keep_elasticity, kept_elasticity, untested
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.tables import spread

IN_FLOAT32 = "Hessian solved in float32"
STATISTICS = {
    "max": "maximum",
    "largest_row_mean": "largest mean over test classes",
    "largest_column_mean": "largest mean over training classes",
    "diagonal_max": "diagonal maximum",
    "diagonal_mean": "diagonal mean",
    "off_diagonal_max": "off-diagonal maximum",
    "off_diagonal_mean": "off-diagonal mean",
}


def maxima_statistics(class_maxima: Any) -> dict[str, float]:
    """The paper's summaries of the train class x test class matrix of largest absolute values."""
    matrix = np.asarray(class_maxima, dtype=float)
    diagonal = np.eye(len(matrix), dtype=bool)
    statistics = {
        "max": np.nanmax(matrix),
        "largest_row_mean": np.nanmax(np.nanmean(matrix, 1)),
        "largest_column_mean": np.nanmax(np.nanmean(matrix, 0)),
        "diagonal_max": np.nanmax(matrix[diagonal]),
        "diagonal_mean": np.nanmean(matrix[diagonal]),
        "off_diagonal_max": np.nanmax(matrix[~diagonal]),
        "off_diagonal_mean": np.nanmean(matrix[~diagonal]),
    }
    return {name: float(value) for name, value in statistics.items()}


def keep_measurements(run: Run, name: str, heads: Sequence[TrainedHead], results: Sequence[Sensitivity]) -> None:
    """Keep one model's maps for its first seed, and its numbers for every seed, with their medians as metrics."""
    run.array(f"{name}_absolute", results[0].by_class())
    run.array(f"{name}_signed", results[0].by_class(signed=True))
    run.array(f"{name}_maxima", results[0].by_class("max"))
    run.array(f"{name}_values", results[0].values.float(), recorded=False)
    by_seed, found = [], [result.elasticity() for result in results]
    keep_elasticity(run, name, found)
    for trained, result, ratio in zip(heads, results, (each.ratio for each in found), strict=True):
        numbers = dict(zip(("train_accuracy", "test_accuracy"), trained.accuracies(), strict=True))
        numbers |= {"ratio": ratio.estimate, "ratio_low": ratio.low, "ratio_high": ratio.high}
        numbers["signed_diagonal"] = float(result.by_class(signed=True).diagonal().nanmean())
        by_seed.append(numbers | maxima_statistics(result.by_class("max")))
    for key in by_seed[0]:
        values = [numbers[key] for numbers in by_seed]
        run.array(f"{name}_{key}", values)
        run.metric(f"{name}_{key}", np.median(values))


def keep_variations(run: Run, results: Mapping[tuple[str, str], tuple[TrainedHead, Sensitivity]]) -> None:
    """Keep the accuracies and class-level maxima under other settings, which are given by (model, description)."""
    run.array("variation_labels", list(results))
    run.array("variation_accuracy", [trained.accuracies() for trained, _ in results.values()])
    run.array("variation_maxima", [list(maxima_statistics(s.by_class("max")).values()) for _, s in results.values()])


def variation_rows(record: Record) -> list[dict[str, Any]]:
    def row(name: str, setting: str, accuracies: Sequence[float], maxima: Mapping[str, float]) -> dict[str, Any]:
        shown = {STATISTICS[key]: maxima[key] for key in ("max", "diagonal_mean", "off_diagonal_mean")}
        accuracy = "{:.1f} / {:.1f}".format(*accuracies)
        return {"model": TITLES[name], "setting": setting, "train / test (%)": accuracy, **shown}

    varied = list(zip(*(record.arrays[f"variation_{key}"] for key in ("labels", "accuracy", "maxima")), strict=True))
    rows = []
    for name, printed in paper.CLASS_MAXIMA.items():
        rows.append(row(name, "the paper's", paper.INFLUENCE_ACCURACY[name], printed))
        for (model, setting), accuracies, maxima in varied:
            if model == name:
                rows.append(row(name, setting, accuracies, dict(zip(STATISTICS, maxima, strict=True))))
    return rows


def models_in(record: Record) -> list[str]:
    return [name for name in TITLES if f"{name}_absolute" in record.arrays]


def maps(record: Record, kind: str) -> Figure:
    """Figure 4 for "absolute", Figure 5 for "signed"."""
    matrices = {TITLES[name]: record.floats(f"{name}_{kind}") for name in models_in(record)}
    return class_map_panels(matrices, record.arrays["class_names"], signed=kind == "signed")


def elasticities(record: Record) -> dict[str, Elasticity]:
    """The first seed's, by each model's title."""

    def first(name: str) -> Any:
        if f"{name}_elasticity" in record.arrays:
            return kept_elasticity(record, name)[0]
        return untested(record, [[record.floats(f"{name}_ratio{end}")[0] for end in ("", "_low", "_high")]])[0]

    return {TITLES[name]: first(name) for name in models_in(record)}


def ratio_rows(record: Record) -> list[dict[str, Any]]:
    return [{"model": title, **elasticity_cells(found)} for title, found in elasticities(record).items()]


def ratio_sentence(record: Record) -> str:
    sentences = (elasticity_sentence(f"the {title}", found) for title, found in elasticities(record).items())
    return " ".join(sentences).removesuffix(".")


def signed_sentence(record: Record) -> str:
    """How many of the cells on and off the diagonal of each signed map are negative."""
    parts = []
    for name in models_in(record):
        helps = record.floats(f"{name}_signed") < 0
        own = int(np.trace(helps))
        others = f"{int(helps.sum()) - own} of {helps.size - len(helps)}"
        parts.append(f"{TITLES[name]}, {own} of {len(helps)} on the diagonal and {others} off it")
    return "; ".join(parts)


def accuracy_rows(record: Record, *, compare: bool) -> list[dict[str, Any]]:
    rows = []
    for name in models_in(record):
        row = {"model": TITLES[name]}
        for split, printed in zip(("train", "test"), paper.INFLUENCE_ACCURACY[name], strict=True):
            row[f"{split} accuracy (%)"] = spread(record.arrays[f"{name}_{split}_accuracy"])
            row |= {f"paper's {split}": f"{printed}"} if compare else {}
        rows.append(row)
    return rows


def maxima_rows(record: Record, *, compare: bool) -> list[dict[str, Any]]:
    rows = []
    for key, label in STATISTICS.items():
        row: dict[str, Any] = {"of the class-level maxima": label}
        for name in models_in(record):
            row[TITLES[name]] = spread(record.arrays[f"{name}_{key}"])
            if compare and name in paper.CLASS_MAXIMA:
                row[f"paper's {TITLES[name]}"] = paper.CLASS_MAXIMA[name][key]
        rows.append(row)
    return rows
