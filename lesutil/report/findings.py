"""What `elasticity()` found, kept in a record and put into words, the same way in every chapter."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.results.elasticity import Elasticity, Finding, Ratio


def keep_elasticity(run: Run, name: str, found: Sequence[Any]) -> None:
    """`found` is a list of `Elasticity`, or a list of such lists."""
    each = np.array(found, dtype=object)
    numbers = [
        [e.ratio, e.ratio.low, e.ratio.high, e.ratio.labels_alone, e.resemblance, e.p_value, e.is_conclusive]
        for e in each.flat
    ]
    run.array(f"{name}_elasticity", np.array(numbers, dtype=float).reshape(*each.shape, 7))
    run.array(
        f"{name}_alike", np.array([json.dumps(e.pairs, ensure_ascii=False) for e in each.flat]).reshape(each.shape)
    )


def kept_elasticity(record: Record, name: str) -> np.ndarray:
    """An array of `Elasticity`, in the shape in which it was kept."""
    numbers, pairs = record.floats(f"{name}_elasticity"), record.array(f"{name}_alike")
    found = np.empty(pairs.shape, dtype=object)
    for place in np.ndindex(pairs.shape):
        found[place] = from_numbers(numbers[place], tuple(map(tuple, json.loads(str(pairs[place])))))
    return found


def from_numbers(numbers: Any, pairs: tuple[tuple[str, str], ...] = ()) -> Elasticity:
    """The ratio, its two ends, the labels' own, the resemblance, its p-value and, optionally, is_conclusive."""
    *ratio, resemblance, p_value = np.array(numbers[:6], dtype=float).tolist()
    if math.isnan(p_value):
        return Elasticity(Ratio(*ratio), None, None, why_not_tested="the record has no test")
    return Elasticity(Ratio(*ratio), resemblance, p_value, pairs, is_conclusive=all(numbers[6:]))


def elasticity_cells(found: Elasticity) -> dict[str, str]:
    """The cells of a table's row. A test that needs a second training gives no p-value, whether it passed or not."""
    ratio = found.ratio
    cells = {"diagonal ratio": "undefined", "labels alone": f"{ratio.labels_alone:.1f}", "resemblance": "not tested"}
    if math.isfinite(ratio):
        cells["diagonal ratio"] = f"{ratio:.1f} ({ratio.low:.1f} to {ratio.high:.1f})"
    if found.p_value is not None:
        evidence = f"p = {found.p_value:.1g}" if found.is_conclusive else "no verdict"
        cells["resemblance"] = f"{found.resemblance:+.2f} ({evidence})"
    return cells


def alike(found: Elasticity) -> str:
    *first, last = ["–".join(pair) for pair in found.pairs] or ["none"]
    return f"{', '.join(first)} and {last}" if first else last


def elasticity_sentence(subject: str, found: Elasticity) -> str:
    """What `elasticity()` found, as plain text. `subject` is what was measured, as it would follow "For"."""
    cells = elasticity_cells(found)
    diagonal = f"For {subject}, the diagonal ratio is {cells['diagonal ratio']}, and labels alone give "
    diagonal += f"{cells['labels alone']}."
    if found.is_hidden_by_noise:
        diagonal += " Noise between seeds pulls it towards 1."
    if found.p_value is None:
        return f"{diagonal} Resemblance is not tested."
    if found.finding is Finding.NEEDS_A_SECOND_TRAINING:
        return f"{diagonal} There is a pattern off the diagonal. It takes a second training to tell it from chance."
    if found.finding is Finding.NO_SIGN:
        return f"{diagonal} Off the diagonal there is no sign of resemblance (p = {found.p_value:.1g})."
    passed = f"sensitivity follows resemblance (p = {found.p_value:.1g})"
    pairs = f". Beside their classes' other cells, {alike(found)} stand out most" if found.pairs else ""
    return f"{diagonal} Off the diagonal, {passed}{pairs}."
