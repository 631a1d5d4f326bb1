"""What the influence chapter keeps and shows. It draws from a record, so a quick run and a recorded one look alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lesutil.chapters import paper
from lesutil.data.images import ImageData
from lesutil.models.features import extract
from lesutil.models.heads import TITLES, TrainedHead
from lesutil.report.class_maps import relative_maps
from lesutil.report.findings import elasticity_cells, keep_elasticity, kept_elasticity
from lesutil.report.galleries import moved_most_by
from lesutil.report.model_titles import keep_titles, kept_titles
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.tables import spread
from lesutil.results.cautions import cautions
from lesutil.results.elasticity import Elasticity, Ratio, in_turn
from lesutil.results.sensitivity import Sensitivity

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
_ACCURACIES = ("train_accuracy", "test_accuracy")
_COLUMNS = [*_ACCURACIES, "ratio", "ratio_low", "ratio_high", "signed_diagonal", *STATISTICS]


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


def keep(run: Run, heads: Mapping[str, Sequence[TrainedHead]], results: Mapping[str, Sequence[Sensitivity]]) -> None:
    """Both are by title, with an entry for each seed. The maps are the first seed's."""
    for title, name in keep_titles(run, heads, TITLES).items():
        first, found = results[title][0], [result.elasticity(other) for result, other in in_turn(results[title])]
        run.array(f"{name}_absolute", first.by_class())
        run.array(f"{name}_signed", first.by_class(signed=True))
        run.array(f"{name}_maxima", first.by_class("max"))
        run.array(f"{name}_values", first.values.float(), recorded=False)
        keep_elasticity(run, name, found)
        lines = map(_line, heads[title], results[title], (each.ratio for each in found))
        run.frame(name, pd.DataFrame(lines, columns=_COLUMNS), medians=True)
        run.frame(f"strongest.{name}", pd.DataFrame(map(_strongest_image, heads[title], results[title])))


def _strongest_image(trained: TrainedHead, result: Sensitivity) -> dict[str, float]:
    """How well the head fits the training image with the largest effect, and how far ahead that image is."""
    features, labels = trained.train
    chances = extract(trained.head, features).softmax(1).gather(1, labels[:, None]).flatten()
    largest, rows = result.values.abs().amax(1).topk(2)
    return {
        "own_probability": float(chances[rows[0]]),
        "least_probability": float(chances.min()),
        "next_largest": float(largest[1]),
    }


def _line(trained: TrainedHead, result: Sensitivity, ratio: Ratio) -> list[float]:
    own, maxima = float(result.by_class(signed=True).diagonal().nanmean()), maxima_statistics(result.by_class("max"))
    return [*trained.accuracies(), ratio.estimate, ratio.low, ratio.high, own, *maxima.values()]


def by_seed(record: Record) -> pd.DataFrame:
    """The experiment: a line for each model and seed."""
    tables = [
        record.frame(name, _COLUMNS).astype(float).assign(model=name, title=title, found=kept_elasticity(record, name))
        for name, title in kept_titles(record).items()
    ]
    return pd.concat(tables).reset_index(names="seed")


def variations(record: Record) -> pd.DataFrame:
    """A line for each model and setting that `setup.vary` tried."""
    columns = {"labels": ["model", "setting"], "accuracy": list(_ACCURACIES), "maxima": list(STATISTICS)}
    parts = (pd.DataFrame(record.arrays[f"variation_{key}"], columns=names) for key, names in columns.items())
    return pd.concat(parts, axis=1)


def variation_rows(varied: pd.DataFrame) -> pd.DataFrame:
    papers = [
        {"model": name, "setting": "the paper's", **printed}
        | dict(zip(_ACCURACIES, paper.INFLUENCE_ACCURACY[name], strict=True))
        for name, printed in paper.CLASS_MAXIMA.items()
    ]
    return pd.DataFrame(
        {"model": TITLES[name], "setting": line["setting"]}
        | {"train / test (%)": "{train_accuracy:.1f} / {test_accuracy:.1f}".format_map(line)}
        | {STATISTICS[key]: line[key] for key in ("max", "diagonal_mean", "off_diagonal_mean")}
        for name in paper.CLASS_MAXIMA
        for line in (*papers, *varied.to_dict("records"))
        if line["model"] == name
    )


def maps(record: Record, kind: str) -> Figure:
    """Figure 4 for "absolute", Figure 5 for "signed"."""
    matrices = [(title, record.floats(f"{name}_{kind}")) for name, title in kept_titles(record).items()]
    width = 2 if len(matrices) == 4 else 3
    rows = [dict(matrices[first : first + width]) for first in range(0, len(matrices), width)]
    return relative_maps(rows, record.arrays["class_names"], signed=kind == "signed")


def compared(records: Mapping[str, Record], name: str) -> Figure:
    """One model's panel of Figure 4 from each record, under the record's label."""
    row = {f"{TITLES[name]}, {label}": record.floats(f"{name}_absolute") for label, record in records.items()}
    return relative_maps([row], next(iter(records.values())).arrays["class_names"])


def compared_rows(records: Mapping[str, Record], name: str) -> list[dict[str, Any]]:
    """A row for each record and seed of one model."""
    return [
        {"set-up": label, "seed": line["seed"]}
        | {"train / test (%)": "{train_accuracy:.1f} / {test_accuracy:.1f}".format_map(line)}
        | {"diagonal ratio": "{ratio:.2f} ({ratio_low:.2f} to {ratio_high:.2f})".format_map(line)}
        | {"resemblance": elasticity_cells(line["found"])["resemblance"], "largest change": line["max"]}
        for label, record in records.items()
        for line in by_seed(record).to_dict("records")
        if line["model"] == name
    ]


def strongest_images(results: Mapping[str, Sequence[Sensitivity]], drawn: ImageData) -> Figure:
    """For each model's first seed, the training image with the largest single effect."""
    rows = {title: int(each[0].values.abs().amax(1).argmax()) for title, each in results.items()}
    return moved_most_by([(title, row, results[title][0].values[row]) for title, row in rows.items()], drawn)


def elasticities(table: pd.DataFrame) -> dict[str, Elasticity]:
    """The first seed's, by each model's title."""
    return dict(table[table.seed == 0].set_index("title").found)


def ratio_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [{"model": title, **elasticity_cells(found)} for title, found in elasticities(table).items()]


def sign_rows(record: Record) -> list[dict[str, str]]:
    """How many of the cells on and off the diagonal of each signed map are negative."""
    rows = []
    for name, title in kept_titles(record).items():
        helps = record.floats(f"{name}_signed") < 0
        own = np.eye(len(helps), dtype=bool)
        rows.append(
            {
                "model": title,
                "blue cells on the diagonal": f"{helps[own].sum()} of {own.sum()}",
                "blue cells off it": f"{helps[~own].sum()} of {(~own).sum()}",
            }
        )
    return rows


def warnings_of(result: Sensitivity) -> list[str]:
    """The first sentence of each of the result's cautions, which leaves out the advice on methods."""
    if result.facts.get("precision") == "float32":
        return ["A solve in float32 checks nothing, and rounding may swamp its values."]
    reasons = cautions(result.facts, result.facts["largest_leverage"])
    return [reason.split(". ")[0] + "." for reason in reasons]


def accuracy_rows(table: pd.DataFrame, *, compare: bool) -> list[dict[str, Any]]:
    rows = []
    for (name, title), seeds in table.groupby(["model", "title"], sort=False):
        row = {"model": title}
        for place, split in enumerate(("train", "test")):
            row[f"{split} accuracy (%)"] = spread(seeds[f"{split}_accuracy"])
            if compare and name in TITLES:
                row[f"paper's {split}"] = f"{paper.INFLUENCE_ACCURACY[name][place]}"
        rows.append(row)
    return rows


def maxima_rows(table: pd.DataFrame, *, compare: bool) -> pd.DataFrame:
    columns: dict[str, Any] = {"of the class-level maxima": STATISTICS}
    for (name, title), seeds in table.groupby(["model", "title"], sort=False):
        columns[title] = {key: spread(seeds[key]) for key in STATISTICS}
        if compare and name in paper.CLASS_MAXIMA:
            columns[f"paper's {title}"] = paper.CLASS_MAXIMA[name]
    return pd.DataFrame(columns)
