"""A sweep's two tables, and the words for their columns."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lesutil.report.folder import RunFolder
from lesutil.report.meanings import UNDECIDED, label_of
from lesutil.report.records import Record
from lesutil.report.tables import as_csv_text
from lesutil.runner.execute.notebooks import Notebook

POINTS, SEEDS, LABELS = "sweep.csv", "sweep_seeds.csv", "sweep_labels.json"
_ABOUT = ("status", "error", "data_name", "device_name", "seconds")


@dataclass(frozen=True)
class PointResult:
    name: str
    values: dict[str, Any]
    record: Record | None  # None if the point failed
    error: str


def write_tables(results: Sequence[PointResult], folder: RunFolder) -> None:
    tables = {POINTS: [_row(result) for result in results], SEEDS: [row for r in results for row in _seed_rows(r)]}
    for name, rows in tables.items():
        folder.write(name, pd.DataFrame(rows, dtype=object).map(as_csv_text).to_csv(index=False))


def write_labels(notebook: Notebook, results: Sequence[PointResult], folder: RunFolder) -> None:
    """What the figure calls each parameter and metric. A parameter's help may go on to its defaults, which are cut."""
    parameters = {name: re.split(r"[;:] ", each.help)[0] for name, each in notebook.parameters.items()}
    names = sorted({name.removesuffix(UNDECIDED) for each in results if each.record for name in each.record.metrics})
    meanings = notebook.meanings
    labels = {name: f"{words} ({name})" for name, words in parameters.items() if words}
    for name in names:
        if words := label_of(name, meanings):
            is_renamed = any(name in result.values for result in results)
            labels[f"metric_{name}" if is_renamed else name] = words
    folder.write(LABELS, json.dumps(labels, indent=1, ensure_ascii=False))


def _row(result: PointResult) -> dict[str, Any]:
    made = result.record.provenance if result.record else {}
    about = ("failed" if result.error else "ok", result.error, *map(made.get, ("data", "device", "seconds")))
    row = {"point": result.name, **result.values, **dict(zip(_ABOUT, about, strict=True))}
    return _with_metrics(row, result.record.metrics if result.record else {})


def _seed_rows(result: PointResult) -> list[dict[str, Any]]:
    """The grid's columns come before `seed`, and the metrics after it."""
    place = {"point": result.name, **{name: value for name, value in result.values.items() if name != "seed"}}
    if (record := result.record) is None:
        return [{**place, "seed": result.values.get("seed")}]
    count, first = record.parameters.get("seeds") or 1, record.parameters.get("seed", 0)
    by_seed = {name: _by_seed(record, name, count) for name in record.metrics}
    return [
        _with_metrics({**place, "seed": first + i}, {name: values[i] for name, values in by_seed.items()})
        for i in range(count)
    ]


def _by_seed(record: Record, name: str, count: int) -> list[Any]:
    """A metric is the median of the array of its name, if there is one. If not, every seed gets the metric."""
    values, metric = np.atleast_1d(record.arrays.get(name, [])).tolist(), record.metrics[name]
    are_seeds = 0 < len(values) <= count and all(type(value) in (int, float) for value in values)
    if are_seeds and math.isclose(np.median(values), metric, rel_tol=1e-3):
        return (values if len(values) > 1 else [metric]) + [None] * (count - len(values))
    return [metric] * count


def _with_metrics(row: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
    return {**row, **{f"metric_{name}" if name in row else name: value for name, value in metrics.items()}}
