"""`report`: a result as one HTML page, in plain words, with no script and nothing to fetch."""

import io
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesutil.base.errors import InputError
from lesutil.base.files import atomic_path
from lesutil.results import markup
from lesutil.results.calibration import NOT_CLEAR
from lesutil.results.constants import Constants
from lesutil.results.contents import Contents
from lesutil.results.facts import Design
from lesutil.results.limits import describe_range, rounded
from lesutil.results.markup import Markup, tag
from lesutil.results.table import Table, suspects
from lesutil.results.words import as_text, shown_facts

SHOWN = 10  # rows in each table
_NAMED = 3  # rows in a sentence
_NEAR_THE_FIRST = 0.25  # of the first suspect's loss, which another must reach to be named beside it
_CONSTANTS = (
    "The stability constants are the number of rows, m, times a change in the loss. M_beta is the largest at one test "
    "point, B the largest mean over test points, and D the mean of a row's change to its own loss."
)


def write_page(
    path: str | os.PathLike[str],
    contents: Contents,
    table: Table,
    *,
    constants: Constants | None,  # None for groups
    plot: Callable[[Axes], Axes],
) -> None:
    page = _Page(contents, table, constants)
    parts = [*page.summary(), *page.effects(), *page.wrong_labels(), *page.figure(plot), *page.method()]
    try:
        with atomic_path(Path(path).expanduser()) as partial:
            partial.write_text(markup.document("Stability report", parts), "utf-8", "xmlcharrefreplace")
    except OSError as error:
        raise InputError(f"The report cannot be saved as {path}: {error.strerror}.") from None


class _Page:
    """Each public method gives one section. A line is a place in the table, and a row is a training example."""

    def __init__(self, contents: Contents, table: Table, constants: Constants | None) -> None:
        self._contents, self._facts, self._table, self._constants = contents, contents.facts, table, constants
        self._unit = "row" if contents.groups is None else "group"
        self._is_by_folds = contents.facts.design is Design.FOLDS
        self._measured = len(contents.rows.unique())
        self._names = contents.line_names
        self._suspects = suspects(contents, SHOWN)

        ranked = np.argsort(table.effect, kind="stable").tolist()
        self._helping = [line for line in ranked[:SHOWN] if table.effect[line] < 0]
        self._hurting = [line for line in ranked[::-1][:SHOWN] if table.effect[line] > 0]

    def summary(self) -> list[Markup]:
        is_chance = self._contents.is_mere_chance
        sentences = [NOT_CLEAR] if is_chance else [self._how_stable(), self._how_sure(), self._where_to_look()]
        return [
            tag("h1", "How much does this model depend on its training data?"),
            tag("div", *(tag("p", sentence) for sentence in sentences), kind="summary"),
            *(tag("p", doubt, kind="doubt") for doubt in self._contents.doubts if doubt not in sentences),
        ]

    def effects(self) -> list[Markup]:
        unit = self._unit
        if self._is_by_folds or self._contents.is_mere_chance:  # the few true removals are too few to rank
            return []
        explained = (
            f"The loss scores a prediction: lower is better. A {unit}'s effect is the mean test loss with it, minus "
            "that without it. So a negative effect helps."
        )
        if self._constants is not None:
            explained += " Gains and losses cancel in an effect, but not in the average size above."
        if self._table.margin is not None:
            explained += " The tables hold single noisy values, so some exceed the figures above."
        return [
            tag("p", explained),
            tag("h2", f"The {unit}s that help most{self._among}"),
            self._table_of_effects(self._helping),
            tag("h2", f"The {unit}s that hurt most{self._among}"),
            self._table_of_effects(self._hurting),
        ]

    def wrong_labels(self) -> list[Markup]:
        table, lines = self._table, self._suspects
        if not lines or table.held_out_loss is None:
            return []
        without = table.held_out_loss[lines]
        with_it = without + table.own_effect[lines]
        with_it[np.abs(with_it) < 1e-12 * np.abs(without)] = 0  # the sum's rounding
        columns: dict[str, Sequence[Any]] = {
            "row": [self._names[line] for line in lines],
            "label": [as_text(table.label[line]) for line in lines],
            "loss without it": [_short(loss) for loss in without],
            "loss with it": [_short(loss) for loss in with_it],
        }
        pictures = [self._contents.look_at(line).picture for line in lines]
        if any(pictures):
            columns["picture"] = [markup.thumbnail(picture) if picture else "" for picture in pictures]
        if self._is_partial:
            heading = f"The highest losses{self._among}"
            explained = "The other rows were not measured, so these need not be the likeliest wrong labels."
        else:
            heading = "Likely wrong labels"
            explained = "A model that never saw these rows disagrees most with their labels. Some are only unusual."
        return [tag("h2", heading), tag("p", explained), markup.table(columns)]

    def figure(self, plot: Callable[[Axes], Axes]) -> list[Markup]:
        if self._is_by_folds or self._contents.is_mere_chance:
            return []
        figure, png = Figure((5.5, 4.4), layout="constrained"), io.BytesIO()
        ax = plot(figure.subplots())
        figure.savefig(png, format="png", dpi=150, bbox_inches="tight")
        if self._contents.classes is None:
            caption = f"The {ax.get_ylabel()}, against the {ax.get_xlabel()}."
        else:
            caption = (
                "How much a training row of each class, across, moves the loss of a test point of each class, down."
            )
        return [tag("h2", "The map"), tag("p", caption), markup.image(png, caption)]

    def method(self) -> list[Markup]:
        facts = shown_facts(self._facts)
        parts = [tag("h2", "Method"), markup.table({"setting": list(facts), "value": list(facts.values())})]
        if self._constants is not None:
            parts += [tag("p", _CONSTANTS), tag("pre", repr(self._constants))]
        return parts

    @property
    def _is_partial(self) -> bool:
        """Whether some rows or groups were not measured at all."""
        if self._contents.groups is None:
            return not self._contents.has_every_row
        return self._facts.reruns is not None and self._facts.reruns.sample is not None

    @property
    def _among(self) -> str:
        return f", of the {self._measured:,} that were measured" if self._is_partial else ""

    def _how_stable(self) -> str:
        constants, m, test_loss = self._constants, self._facts.m, self._facts.fit.test_loss
        scale = "" if test_loss is None else f", where a typical test loss is {_short(test_loss)}"
        is_unknown = self._is_by_folds if constants is None else math.isnan(constants.M_beta)
        if is_unknown:
            return f"The runs were too few to show how much one {self._unit} moves the loss."
        if constants is None:
            largest = np.abs(self._table.effect).max()
            if not largest:
                return "No group was seen to move the mean test loss."
            return (
                f"Removing one of {self._measured:,} groups moves the mean test loss by up to {_short(largest)}{scale}."
            )
        if not constants.M_beta:
            return "No row was clearly seen to move the loss at any test point. That does not show that none does."
        at_a_point, on_average = _short(constants.M_beta / m), _short(constants.B / m)
        verb, by = ("can move", "by about") if constants.lower_estimates else ("moves", "by up to")
        sentence = f"Removing one of the {m:,} training rows {verb} the loss at a single test point {by} {at_a_point}"
        if constants.B > 0:
            sentence += f", and {by} {on_average} on average over the test points"
        return f"{sentence}{scale}."

    def _how_sure(self) -> str:
        facts, constants, has_margins = self._facts, self._constants, self._table.margin is not None
        if self._is_by_folds:
            return (
                f"The training is random, and the budget went to leaving out many {self._unit}s at a time. That gives "
                "each a held-out loss, but no effect that can be relied on, and no upper limit."
            )
        if (calibration := self._contents.details.calibration) is not None:
            least, most = (max(end, 0) / calibration.slope for end in (calibration.low, calibration.high))
            return (
                "These effects are predicted, and not measured. The prediction was checked on trainings that each "
                f"lacked a tenth of the rows, and is clear of chance (p = {calibration.p_value:.1g}). Its sizes are "
                f"right on average to within {least:.1f} to {most:.1f} times, and a single one can be further off."
            )
        if facts.may_be_random and not has_margins:
            sentence = "These come from a single seed of a training that may be random, so they may be mostly luck."
            return f"{sentence} {self._only_some()}" if self._is_partial else sentence
        if self._is_partial:
            return self._only_some()
        if constants is not None and constants.runs:
            at_a_point = describe_range(*(end / facts.m for end in constants.limits["M_beta"]))
            on_average = describe_range(*(end / facts.m for end in constants.limits["B"]))
            return (
                f"The training is random, and after {constants.runs:,} runs we are {constants.level:.0%} sure of the "
                f"range {at_a_point} at a single test point, and likewise of {on_average} on average."
            )
        if facts.reruns is None:
            return f"These are estimated by the method {facts.method!r}, and what counts as trained is {facts.trained}."
        if has_margins:
            return f"The training is random, so each effect below has its margin, from {facts.reruns.runs or 0:,} runs."
        if self._contents.doubts:
            return "The model was trained again without each, but there is reason to doubt the figures: see below."
        return "These are exact for this data: the model was trained again without each, and chance plays no part."

    def _only_some(self) -> str:
        return f"Only {self._measured:,} {self._unit}s were measured, so others may matter more."

    def _where_to_look(self) -> str:
        is_clear = self._table.is_clear
        hurting = [] if self._is_by_folds else [line for line in self._hurting if is_clear[line]]
        hurt_most = f"the {self._unit}s that hurt most: {self._list(hurting)}"
        if self._is_partial:
            return f"To learn which {self._unit}s to look at first, measure them all."
        if self._suspects:
            first = f"Look first at the rows whose labels are likeliest to be wrong: {self._list(self._leading())}"
            return f"{first}; then at {hurt_most}." if hurting else f"{first}."
        return f"Look first at {hurt_most}." if hurting else f"No {self._unit} is clearly seen to hurt."

    def _leading(self) -> list[int]:
        """The suspects whose loss is near the first one's. A loss that can be negative is counted from its lowest."""
        losses = self._table.held_out_loss
        assert losses is not None
        heights = losses - min(losses.min(), 0)
        return [line for line in self._suspects if heights[line] >= _NEAR_THE_FIRST * heights[self._suspects[0]]]

    def _list(self, lines: list[int]) -> str:
        return ", ".join(self._names[line] for line in lines[:_NAMED])

    def _table_of_effects(self, lines: list[int]) -> Markup:
        if not lines:
            return tag("p", "None.")
        table = self._table
        columns: dict[str, Sequence[Any]] = {self._unit: [self._names[line] for line in lines]}
        if self._contents.classes is not None or self._contents.targets is not None:
            columns["label"] = [as_text(table.label[line]) for line in lines]
        columns["effect"] = [f"{rounded(effect, 2):+,g}" for effect in table.effect[lines]]
        if table.margin is not None:
            columns["margin"] = [f"± {_short(margin)}" for margin in table.margin[lines]]
            columns["clear of noise"] = ["yes" if is_clear else "no" for is_clear in table.is_clear[lines]]
        return markup.table(columns)


def _short(number: float) -> str:
    return f"{rounded(number, 2):,g}"
