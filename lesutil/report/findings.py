"""What `elasticity()` found, kept in a record and put into words, the same way in every chapter."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lesutil.estimators.elasticity import Elasticity, Ratio
from lesutil.report.records import Record
from lesutil.report.run import Run


def keep_elasticity(run: Run, name: str, found: Sequence[Any]) -> None:
    """`found` is a list of `Elasticity`, or a list of such lists."""
    each = np.array(found, dtype=object)
    numbers = [[e.ratio, e.ratio.low, e.ratio.high, e.ratio.labels_alone, e.resemblance, e.p_value] for e in each.flat]
    run.array(f"{name}_elasticity", np.array(numbers, dtype=float).reshape(*each.shape, 6))
    run.array(
        f"{name}_alike", np.array([json.dumps(e.pairs, ensure_ascii=False) for e in each.flat]).reshape(each.shape)
    )


def kept_elasticity(record: Record, name: str) -> np.ndarray:
    """An array of `Elasticity`, in the shape in which it was kept."""
    numbers, pairs = record.floats(f"{name}_elasticity"), record.array(f"{name}_alike")
    found = np.empty(pairs.shape, dtype=object)
    for place in np.ndindex(pairs.shape):
        *ratio, resemblance, p_value = numbers[place].tolist()
        test = (None, None) if math.isnan(p_value) else (resemblance, p_value)
        named = tuple(map(tuple, json.loads(str(pairs[place]))))
        found[place] = Elasticity(Ratio(*ratio), test[0], test[1], named, "too few classes" * math.isnan(p_value))
    return found


def elasticity_cells(found: Elasticity) -> dict[str, str]:
    """For a row of a table."""
    ratio, is_tested = found.ratio, found.p_value is not None
    return {
        "diagonal ratio": f"{ratio:.1f} ({ratio.low:.1f} to {ratio.high:.1f})" if math.isfinite(ratio) else "undefined",
        "labels alone": f"{ratio.labels_alone:.1f}",
        "resemblance": f"{found.resemblance:+.2f} (p = {found.p_value:.1g})" if is_tested else "not tested",
    }


def alike(found: Elasticity) -> str:
    *first, last = ["–".join(pair) for pair in found.pairs] or ["none"]
    return f"{', '.join(first)} and {last}" if first else last


def elasticity_sentence(subject: str, found: Elasticity) -> str:
    """`subject` is what was measured, as it would follow "For"."""
    ratio = found.ratio
    diagonal = (
        f"For {subject}, the diagonal is {found.diagonal}: a ratio of {ratio:.1f}, beside {ratio.labels_alone:.1f}."
    )
    if found.p_value is None:
        return f"{diagonal} Resemblance is not tested."
    if found.verdict != "follows resemblance":
        return f"{diagonal} Off the diagonal there is no sign of resemblance (p = {found.p_value:.2g})."
    return f"{diagonal} Off the diagonal, sensitivity follows resemblance (p = {found.p_value:.1g}), most of all for {alike(found)}."
