"""The page's sections, in the order in which they are read."""

import datetime
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesutil.base.errors import InputError
from lesutil.base.files import atomic_path
from lesutil.results.calibration import NOT_CLEAR
from lesutil.results.constants import Constants
from lesutil.results.contents import Contents
from lesutil.results.explanation import Explanation, Row, explain_points
from lesutil.results.facts import Design
from lesutil.results.limits import rounded
from lesutil.results.page import answer, markup, naming, trials
from lesutil.results.page.cards import card, deck
from lesutil.results.page.markup import Markup, heading, link, tag
from lesutil.results.page.trials import Trial
from lesutil.results.suspects import Suspect, rank_suspects
from lesutil.results.table import Table
from lesutil.results.what_if import BETTER
from lesutil.results.words import WHOLE_MODEL, as_text, counted, short, shown_facts

_SUSPECTS, _EFFECTS = 10, 5  # rows in a section
_WORST, _BEHIND_EACH = 3, 3  # test points, and rows for and against each
_NAMED = 3  # rows in a sentence
_CHANGED = 50  # rows that are shown of one trial
_NEAR_THE_FIRST = 0.25  # of the first suspect's loss, which another must reach to be named beside it
_WRONG_LABELS, _WORST_PREDICTIONS = "Likely wrong labels", "The worst predictions"
_ONLY_IF_WRONG = "Change a label only if you find that it is wrong."
_LOSS = "The loss scores how wrong a prediction is: lower is better."
_CONSTANTS = (
    "The stability constants are the number of rows, m, times a change in the loss. M_beta is the largest at one test "
    "point, B the largest mean over test points, and D the mean of a row's change to its own loss."
)


class Extras(NamedTuple):
    """What the caller adds to a result's page."""

    what_if: Any = None
    data_name: str | None = None
    model_name: str | None = None
    data_note: str | None = None


def write_page(
    path: str | os.PathLike[str],
    contents: Contents,
    table: Table,
    extras: Extras,
    *,
    constants: Constants | None,  # None for groups
    plot: Callable[[Axes], Axes],
) -> None:
    page = _Page(contents, table, constants, extras)
    parts = [
        *page.summary(),
        *page.about(),
        *page.trials(),
        *page.wrong_labels(),
        *page.worst_predictions(),
        *page.effects(),
        *page.stability(plot),
        *page.method(),
    ]
    title = "Stability report" if extras.data_name is None else f"Stability report: {extras.data_name}"
    try:
        with atomic_path(Path(path).expanduser()) as partial:
            partial.write_text(markup.document(title, parts), "utf-8", "xmlcharrefreplace")
    except OSError as error:
        raise InputError(f"The report cannot be saved as {path}: {error.strerror}.") from None


class _Page:
    """Each public method gives one section. A line is a place in the table, and a row is a training example."""

    def __init__(self, contents: Contents, table: Table, constants: Constants | None, extras: Extras) -> None:
        self._contents, self._table, self._constants, self._extras = contents, table, constants, extras
        self._facts, self._unit = contents.facts, contents.unit
        self._names, self._test_names = naming.names_of_lines(contents), naming.names_of_test_points(contents)
        self._trials = trials.trials_of(extras.what_if, contents)
        self._suspects = rank_suspects(contents, table, _SUSPECTS)
        # A few true removals beside folds are too few to rank.
        self._has_effects = contents.facts.design is not Design.FOLDS and not contents.is_mere_chance

        may_be_named = table.is_clear & contents.is_first_line.numpy() & self._has_effects
        ranked = [line for line in np.argsort(table.effect, kind="stable").tolist() if may_be_named[line]]
        self._helping = [line for line in ranked[:_EFFECTS] if table.effect[line] < 0]
        self._hurting = [line for line in ranked[::-1][:_EFFECTS] if table.effect[line] > 0]

    def summary(self) -> list[Markup]:
        contents = self._contents
        verdict = NOT_CLEAR if contents.is_mere_chance else answer.verdict(contents, self._table, self._constants)
        sentences = [tag("strong", verdict), *(trial.outcome() for trial in self._trials)]
        return [
            tag("h1", "How much does this model depend on its training data?"),
            tag("div", *(tag("p", sentence) for sentence in sentences), kind="summary"),
            *(tag("p", doubt, kind="doubt") for doubt in contents.doubts if doubt != verdict),
            tag("p", tag("strong", "What to do next")),
            tag("ol", *self._next_steps()),
        ]

    def about(self) -> list[Markup]:
        facts, extras = self._facts, self._extras
        sizes = f"{facts.m:,} training rows and {self._contents.matrix.shape[1]:,} test points"
        lines = {"Data": sizes if extras.data_name is None else f"{extras.data_name}: {sizes}"}
        if extras.model_name is not None:
            lines["Model"] = extras.model_name
        lines["Treated as trained"] = self._trained
        if facts.fit.test_accuracy is not None:
            lines["Right on the test points"] = f"{facts.fit.test_accuracy:.1%}"
        lines["Page written"] = datetime.date.today().isoformat()
        return [
            heading("What was measured"),
            tag("p", *(tag("span", tag("strong", f"{name}: "), text, kind="line") for name, text in lines.items())),
            tag("p", extras.data_note or naming.how_rows_are_named(self._contents)),
            tag("p", "Test points are examples that the model was not trained on. ", _LOSS),
        ]

    def trials(self) -> list[Markup]:
        if not self._trials:
            return []
        parts = [heading(trials.HEADING)]
        if not any(trial.shares_points for trial in self._trials):
            parts.append(tag("p", trials.OTHER_POINTS))
        for trial in self._trials:
            parts += [*trial.section(), *self._changed_rows(trial)]
        return parts

    def wrong_labels(self) -> list[Markup]:
        if not self._suspects:
            return []
        if self._contents.is_partial:
            title = f"The highest losses{self._among}"
            explained = "The other rows were not measured, so these need not be the likeliest wrong labels."
        else:
            title = _WRONG_LABELS
            explained = (
                f"A model that never saw them disagrees most with the labels of these {len(self._suspects)} rows."
            )
        explained += (
            " Even clean data has a top of this list, and a row that is hard or unusual looks just like a wrong one. "
            "So check each against its source."
        )
        if any(suspect.also_helps for suspect in self._suspects):
            explained += " Those that are marked also help the test points, so dropping them may do harm."
        return [heading(title), tag("p", explained), deck(map(self._card_of_suspect, self._suspects))]

    def worst_predictions(self) -> list[Markup]:
        contents = self._contents
        if contents.predictions is None:
            return []
        explained = "These test points have the highest loss. Their own labels may be wrong, too."
        explanations = explain_points(contents, contents.predictions.worst(_WORST), _BEHIND_EACH)
        shared = [note for note in explanations[0].notes if all(note in each.notes for each in explanations)]
        if not contents.is_mere_chance:
            explained = " ".join([explained, *shared])
        points = [tag("div", *self._explained(each, shared), kind="point") for each in explanations]
        return [heading(_WORST_PREDICTIONS), tag("p", explained), *points]

    def effects(self) -> list[Markup]:
        unit = self._unit
        if not self._helping and not self._hurting:
            return []
        explained = f"A {unit}'s effect is the mean test loss with it, minus that without it, so a negative one helps."
        if self._constants is not None:
            explained += (
                " A row helps some test points and hurts others, so this mean is below the next section's sizes."
            )
        if self._table.margin is not None:
            explained += " Only effects that are clear of the noise are shown."
        if self._facts.design is Design.PREDICTED:
            explained += " The effects are predicted."
        parts = [heading(f"The {unit}s that matter most{self._among}"), tag("p", explained)]
        if self._helping:
            parts += [tag("h3", f"The {unit}s that help most"), deck(map(self._card_of_effect, self._helping))]
        if self._hurting:
            chosen = (
                "These were picked on these very test points. Dropping them tends to gain less on new ones, or nothing."
            )
            parts += [tag("h3", f"The {unit}s that hurt most"), tag("p", chosen)]
            parts.append(deck(map(self._card_of_effect, self._hurting)))
        return parts

    def stability(self, plot: Callable[[Axes], Axes]) -> list[Markup]:
        if self._contents.is_mere_chance:
            return []
        known = self._contents, self._table, self._constants
        parts = [heading("How stable, and how sure"), tag("p", answer.how_much(*known), " ", answer.how_sure(*known))]
        if self._constants is not None and self._constants.M_beta > 0:
            parts.append(tag("p", answer.RULE))
        if not self._has_effects:
            return parts
        figure, png = Figure((5.5, 4.4), layout="constrained"), io.BytesIO()
        ax = plot(figure.subplots())
        figure.savefig(png, format="png", dpi=150, bbox_inches="tight")
        caption = (
            "How much a training row of one class (a column) changes the loss at a test point of another (a line)."
        )
        if self._contents.groups is not None:
            caption = "The groups with the largest effects."
        elif self._contents.classes is None:
            caption = f"The {ax.get_ylabel()}, against the {ax.get_xlabel()}."
        return [*parts, tag("p", caption), markup.image(png, caption)]

    def method(self) -> list[Markup]:
        facts = shown_facts(self._facts) | {"trained": self._trained}
        parts = [markup.table({"setting": list(facts), "value": list(facts.values())})]
        if self._constants is not None and not self._contents.is_mere_chance:
            parts += [tag("p", _CONSTANTS), tag("pre", repr(replace(self._constants, trained=self._trained)))]
        return [heading("Method"), tag("details", tag("summary", "Settings and diagnostics"), *parts)]

    @property
    def _trained(self) -> str:
        """A linear layer may be the head of a network that made its inputs, which no result can know."""
        if self._facts.trained == WHOLE_MODEL:
            return "one linear layer. Whatever made its inputs was held fixed"
        return self._facts.trained

    @property
    def _among(self) -> str:
        measured = len(self._contents.rows.unique())
        return f", of the {measured:,} that were measured" if self._contents.is_partial else ""

    def _next_steps(self) -> list[Markup]:
        unit, steps = self._unit, []
        if self._contents.is_mere_chance:
            steps.append(tag("li", "Measure again, with more runs or more test points."))
        elif self._contents.is_partial:
            steps.append(tag("li", f"To learn which {unit}s to look at first, measure them all."))
        elif self._suspects:
            named = self._list([suspect.line for suspect in self._leading_suspects()])
            labels = link("labels are likeliest to be wrong", _WRONG_LABELS)
            steps.append(
                tag("li", "Look first at the suspects, the rows whose ", labels, f": {named}. ", _ONLY_IF_WRONG)
            )
        elif self._hurting:
            steps.append(tag("li", f"Look first at the {unit}s that hurt most: {self._list(self._hurting)}."))
        if self._contents.predictions is not None:
            steps.append(
                tag("li", "See whether ", link("the worst predictions", _WORST_PREDICTIONS), " share a cause.")
            )
        if self._trials:
            tried = link("the changes that were tried", trials.HEADING)
            helped = [trial for trial in self._trials if trial.result.verdict == BETTER and not trial.shares_points]
            if helped:
                best = min(helped, key=lambda trial: trial.result.value)
                steps.append(tag("li", "Of ", tried, f", make the one that helped most: “{best.name}”."))
            else:
                steps.append(tag("li", "None of ", tried, " was shown to help on other test points, so make none yet."))
        else:
            advice = f"Before you drop or relabel {unit}s, try it on other test points, with lesutil.what_if."
            steps.append(tag("li", advice, " Such a change can do harm, and none was tried here."))
        return steps

    def _changed_rows(self, trial: Trial) -> list[Markup]:
        """Folded away. A result of groups, or of only some rows, cannot name them."""
        line_of = {row: line for line, row in enumerate(self._contents.rows.tolist())}
        if not trial.changes or self._contents.groups is not None or not trial.changes.keys() <= line_of.keys():
            return []
        cards = [
            self._card(line_of[row], [] if label is None else [f"new label {as_text(label)}"], is_brief=True)
            for row, label in list(trial.changes.items())[:_CHANGED]
        ]
        some = f"{len(cards)} of the" if len(cards) < len(trial.changes) else "The"
        summary = tag("summary", f"{some} {counted(len(trial.changes), 'row')} of this change")
        return [tag("details", summary, deck(cards, is_brief=True))]

    def _leading_suspects(self) -> list[Suspect]:
        """Those whose loss is near the first one's. A loss that can be negative is counted from its lowest."""
        assert self._table.held_out_loss is not None
        floor = min(self._table.held_out_loss.min(), 0)
        least = floor + _NEAR_THE_FIRST * (self._suspects[0].loss - floor)
        return [suspect for suspect in self._suspects if suspect.loss >= least]

    def _list(self, lines: Sequence[int]) -> str:
        return ", ".join(self._names[line] for line in lines[:_NAMED])

    def _card(self, line: int, remarks: Sequence[Any], *, is_brief: bool = False) -> Markup:
        contents, label = self._contents, self._table.label[line]
        if label is not None and contents.groups is None:
            remarks = [f"label {as_text(label)}", *remarks]
        return card(self._names[line], remarks, contents.look_at(line), is_brief=is_brief)

    def _card_of_suspect(self, suspect: Suspect) -> Markup:
        remarks: list[Any] = [f"loss when left out {short(suspect.loss)}"]
        if suspect.also_helps:
            remarks.append(tag("mark", "it also helps the model"))
        return self._card(suspect.line, remarks)

    def _card_of_effect(self, line: int) -> Markup:
        remarks: list[Any] = [f"effect {_signed(self._table.effect[line])}"]
        if self._table.margin is not None:
            remarks[0] += f" ± {short(self._table.margin[line])}"
        if any(suspect.line == line for suspect in self._suspects) and not self._contents.is_partial:
            remarks.append(tag("mark", "its label is also suspect"))
        return self._card(line, remarks)

    def _explained(self, explanation: Explanation, already_said: Sequence[str]) -> list[Markup]:
        look = self._contents.gallery.test.look(explanation.position)
        parts = [card(self._test_names[explanation.position], [", ".join(explanation.facts())], look)]
        if self._contents.is_mere_chance:
            return parts
        for deed, rows in (("lower", explanation.helping), ("raise", explanation.hurting)):
            if cards := [self._card_behind(row) for row in rows if self._may_be_named(row)]:
                parts += [tag("h4", f"Training {self._unit}s that {deed} its loss most"), deck(cards, is_brief=True)]
        return [*parts, *(tag("p", note, kind="note") for note in explanation.notes if note not in already_said)]

    def _may_be_named(self, row: Row) -> bool:
        return bool(row.is_clear) or self._facts.design is Design.PREDICTED

    def _card_behind(self, row: Row) -> Markup:
        return self._card(row.line, [f"by {short(abs(row.effect))}"], is_brief=True)


def _signed(number: float) -> str:
    return f"{rounded(number, 2):+,g}"
