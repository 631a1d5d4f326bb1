"""Advice that was tried with `what_if`, as a template's metrics, table and conclusion."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lesutil.report.outputs import literal
from lesutil.report.run import Run
from lesutil.results.what_if import BETTER, WORSE, WhatIf


class Advice(NamedTuple):
    metric: str
    title: str
    drop: Sequence[int] | None = None  # positions of training rows
    relabel: Mapping[int, Any] | None = None


def show_trials(run: Run, advice: Sequence[Advice], trials: Mapping[str, WhatIf]) -> None:
    """`trials` are by the advice's titles."""
    rows = []
    for each in advice:
        trial = trials[each.title]
        assert trial.control is not None
        run.metric(each.metric, trial.value, limits=(trial.low, trial.high))
        rows.append(
            {
                "advice": each.title,
                "verdict": trial.verdict,
                "change in loss": trial.value,
                "95% interval": trial.in_words(with_estimate=False),
                "for random rows": trial.control.value,
            }
        )
    if rows:
        run.table("advice", rows)


def conclusion(trials: Mapping[str, WhatIf]) -> str:
    """As Markdown."""
    if not trials:
        return "This run had no advice to try."
    helped, harmed = (
        "; ".join(literal(title[0].lower() + title[1:]) for title, trial in trials.items() if trial.verdict == verdict)
        for verdict in (BETTER, WORSE)
    )
    sentences = [f"**This helped:** {helped}." if helped else "**No advice was shown to help.**"]
    if harmed:
        sentences.append(f"**This made the model worse:** {harmed}.")
    return " ".join(sentences)


def droppable(rows: Sequence[int], classes: Sequence[Any] | None, m: int, kept_of_a_class: int = 1) -> list[int]:
    """The first of these training rows, as far as they take at most a tenth of all, and leave some of each class."""
    classes = [None] * m if classes is None else classes
    left, chosen = Counter(classes), []
    for row in rows:
        if left[classes[row]] > kept_of_a_class:
            left[classes[row]] -= 1
            chosen.append(row)
    return chosen[: max(1, m // 10)]
