"""The stepwise chapter's numbers and tables. Its figures are in figures.py."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from lesutil.chapters import paper
from lesutil.chapters.stepwise.trajectories import Trajectory
from lesutil.report.findings import elasticity_cells, keep_elasticity, kept_elasticity
from lesutil.report.model_titles import keep_titles, kept_titles
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.tables import spread
from lesutil.results.constants import relative_error as relative_error
from lesutil.results.elasticity import in_turn
from lesutil.results.from_values import from_values
from lesutil.results.sensitivity import Sensitivity

SPLITS = ["train", "test"]
SMALL_WEIGHTS = "smaller first weights"
MODELS = {"resnet": "ResNet-18", "linear": "linear", "random_features": "random features"}


def keep(
    run: Run,
    trajectories: Mapping[str, Mapping[int, Trajectory]],
    steps: Mapping[str, Mapping[int, Mapping[int, Sensitivity]]],
    measured: Mapping[str, Sequence[int]],
    errors: Mapping[str, Sequence[float]],
) -> None:
    """All are by title, and the first two then by seed and epoch.

    `measured` has the training rows that took a step. `errors` has an entry for each model that is first-order.
    """
    for title, name in keep_titles(run, trajectories, MODELS).items():
        shown, first = next(iter(trajectories[title].values())), next(iter(steps[title].values()))
        found = [
            [step.elasticity(other[epoch] if other else None) for epoch, step in one.items()]
            for one, other in in_turn(list(steps[title].values()))
        ]
        keep_elasticity(run, name, found)
        run.array(f"{name}_epochs", list(first))
        run.array(f"{name}_accuracy", accuracies := [each.accuracies() for each in trajectories[title].values()])
        run.array(f"{name}_ratio", ratios := [[(e.ratio, e.ratio.low, e.ratio.high) for e in each] for each in found])
        for epoch, medians in zip(first, np.median(np.dstack([accuracies, ratios]), 0), strict=True):
            for key, median in zip(("train_accuracy", "test_accuracy", "ratio"), medians, strict=False):
                run.metric(f"{name}_epoch_{epoch}_{key}", median)
        rows = list(measured[title])
        m = len(rows)
        sides: dict[str, Any] = {"m": m, "train_labels": shown.train[1][rows], "test_labels": shown.test[1]}
        controls = [from_values(shown.error_products(epoch)[rows], **sides).elasticity().ratio for epoch in first]
        run.array(f"{name}_control_ratio", controls)
        for kind, signed in (("absolute", False), ("signed", True)):
            run.array(f"{name}_{kind}", torch.stack([step.by_class(signed=signed) for step in first.values()]))
        if title in errors:
            run.array(f"{name}_first_order_error", errors[title])
            run.metric(f"{name}_first_order_error", max(errors[title]))
        run.metric(f"{name}_exact_rows", min(run.parameters["exact_rows"], m) if title in errors else m)


def probes(record: Record) -> pd.DataFrame:
    """The experiment: a line for each model, seed and epoch. Only a first seed has a control."""
    tables = []
    for name, title in kept_titles(record).items():
        axes = {"seed": None, "epoch": record.arrays[f"{name}_epochs"]}
        table = record.tidy(f"{name}_accuracy", SPLITS, **axes)
        table = table.merge(record.tidy(f"{name}_ratio", ("ratio", "low", "high"), **axes))
        control, found = pd.Series(record.floats(f"{name}_control_ratio")), kept_elasticity(record, name).ravel()
        tables.append(table.assign(model=name, title=title, control=control, found=found))
    return pd.concat(tables, ignore_index=True)


def variations(record: Record) -> pd.DataFrame:
    """A line for each model, setting and epoch that `setup.vary` tried."""
    labels = pd.DataFrame(record.arrays["variation_labels"], columns=["model", "setting", "epoch"])
    return labels.astype({"epoch": int}).join(pd.DataFrame(record.arrays["variation_accuracy"], columns=SPLITS))


def method_rows(record: Record) -> list[dict[str, Any]]:
    """For each model, how its steps were measured, and how far first-order values are from exact ones."""
    rows = []
    for name, title in kept_titles(record).items():
        row = {"model": title, "values": "exact", "exact rows": record.metrics[f"{name}_exact_rows"]}
        if f"{name}_first_order_error" in record.arrays:
            row["values"] = "first-order"
            row["largest error on those rows, %"] = 100 * record.floats(f"{name}_first_order_error").max()
        rows.append(row)
    return rows


class Signs(NamedTuple):
    """Shares of the cells of all the signed maps."""

    own_class_helped: float
    other_class_harmed: float


def signs(record: Record) -> Signs:
    signed = np.concatenate([record.floats(f"{name}_signed") for name in kept_titles(record)])
    own = np.eye(signed.shape[1], dtype=bool)
    return Signs((signed[:, own] < 0).mean(), (signed[:, ~own] > 0).mean())


def spread_rows(count: int, total: int) -> list[int]:
    """Evenly spaced rows, which cover the classes of a draw that is sorted by class."""
    return torch.linspace(0, total - 1, min(count, total)).round().long().tolist()


def last_probes(table: pd.DataFrame) -> pd.DataFrame:
    """For each model, its first seed's last probe, with a count of the probes whose ratio is above its control."""
    first = table[table.seed == 0]
    is_above = (first.low > first.control).groupby(first.model)
    last = first.groupby("model").tail(1).set_index("model")
    return last.assign(probes=is_above.size(), probes_above=is_above.sum())


def probe_table(table: pd.DataFrame, *, beside_paper: bool) -> list[dict[str, Any]]:
    """A row for each model and epoch: accuracies over the seeds, and the first seed's ratio."""
    rows = []
    for (name, epoch), seeds in table.groupby(["model", "epoch"], sort=False):
        first, printed = seeds.iloc[0], paper.STEPWISE_ACCURACY.get(name, {}).get(epoch)
        if beside_paper and printed is None and name in MODELS:
            continue
        row: dict[str, Any] = {"model": first.title, "epoch": epoch}
        for place, split in enumerate(SPLITS):
            row[f"{split} accuracy, %"] = spread(seeds[split], ".1f")
            if beside_paper and printed:
                row[f"paper's {split}"] = f"{printed[place]:.1f}"
        if not beside_paper:
            cells = elasticity_cells(first.found)
            row |= {"diagonal ratio": cells["diagonal ratio"], "its control": _number(first.control)}
            row["resemblance"] = cells["resemblance"]
        rows.append(row)
    return rows


def _number(ratio: float) -> str:
    return f"{ratio:.2f}" if np.isfinite(ratio) else "undefined"


def variation_table(table: pd.DataFrame, varied: pd.DataFrame) -> list[dict[str, Any]]:
    """Training and test accuracy at the paper's epochs: the paper's, our first seed's, and each variation's."""
    papers = pd.DataFrame(
        [(name, epoch, *pair) for name, each in paper.STEPWISE_ACCURACY.items() for epoch, pair in each.items()],
        columns=["model", "epoch", *SPLITS],
    )
    lines = pd.concat([papers.assign(setting="as in the paper"), table[table.seed == 0].assign(setting="ours"), varied])
    lines = lines.merge(papers[["model", "epoch"]])
    lines["cell"] = [f"{train:.1f} / {test:.1f}" for train, test in lines[SPLITS].to_numpy()]
    return [
        {"model": MODELS[name], "setting": setting}
        | {f"epoch {epoch}": each.set_index("epoch").cell.get(epoch) for epoch in (10, 50, 100, 250)}
        for name in table.model.unique()
        for setting, each in lines[lines.model == name].groupby("setting", sort=False)
    ]
