"""`explain`: the training rows for and against one test point."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from lesutil.results.calibration import NOT_CLEAR
from lesutil.results.contents import Contents
from lesutil.results.facts import Design, Kind
from lesutil.results.gallery import Look
from lesutil.results.names import Names
from lesutil.results.pictures import Tile, draw_bars, draw_tiles, new_axes
from lesutil.results.table import errors_to_pass, row_labels
from lesutil.results.words import WIDTH, as_text, called

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_FILE = 16  # letters of a file's name that fit under its picture


class Row(NamedTuple):
    """A training row or group, and what it does to the test point."""

    line: int  # of the matrix
    name: str
    label: Any
    effect: float
    standard_error: float | None
    is_clear: bool | None  # None where the noise was not measured


@dataclass(frozen=True, kw_only=True, eq=False)
class Explanation:
    """What `explain` gives. An effect is the test point's loss with the row, minus that without it: negative helps.

    Attributes:
        position: of the test point.
        name: its label in the user's index, or else its position.
        label: its class or target. This and the next two are None where they are not known.
        predicted: what the model that was trained on every row says. For a random algorithm, the first run does.
        loss: that model's loss at the point, unclipped.
        notes: what limits the explanation, in sentences.
    """

    position: int
    name: Any
    label: Any
    predicted: Any
    loss: float | None
    notes: tuple[str, ...]
    helping: tuple[Row, ...]
    hurting: tuple[Row, ...]
    _contents: Contents = field(repr=False)

    def to_frame(self) -> "pd.DataFrame":
        """The rows that help most and then those that hurt most, under the user's own index.

        Returns:
            The columns `position`, `label`, `effect`, and `role`, which is "helps" or "hurts". Where they are known,
            also `file`, `standard_error`, and `is_clear`: whether the effect is clear of the noise.
        """
        import pandas as pd

        contents, rows = self._contents, (*self.helping, *self.hurting)
        lines = [row.line for row in rows]
        columns: dict[str, Any] = contents.places_of(lines)
        columns["label"] = [row.label for row in rows]
        columns["effect"] = np.array([row.effect for row in rows])
        columns["role"] = ["helps"] * len(self.helping) + ["hurts"] * len(self.hurting)
        if contents.errors is not None:
            columns["standard_error"] = [row.standard_error for row in rows]
            columns["is_clear"] = [row.is_clear for row in rows]
        return pd.DataFrame(columns, contents.row_names.only(lines).to_index())

    def plot(self) -> Figure:
        """Draw the test image beside the training images for and against it, or else bars. Returns the figure."""
        test = self._contents.gallery.test.look(self.position)
        helping, hurting = ([self._tile(row) for row in rows] for rows in (self.helping, self.hurting))
        footnote = " ".join(self.notes)
        if all(tile.picture is not None for tile in (*helping, *hurting)) and (helping or hurting or test.picture):
            subject = Tile(test.picture, "\n".join([_file_of(test) or called("test point", self.title), *self.facts()]))
            return draw_tiles(subject, {"help most": helping, "hurt most": hurting}, footnote)
        rows = (*self.helping, *reversed(self.hurting))
        return draw_bars(
            new_axes(None),
            [self._described(row) for row in rows],
            [row.effect for row in rows],
            is_noise=[row.is_clear is False for row in rows],
            title=f"{called('test point', self.title)}\n{', '.join(self.facts())}",
            footnote=footnote,
        )

    @property
    def title(self) -> str:
        return str(self.name) if self.name == self.position else f"{self.name} (position {self.position})"

    def facts(self) -> list[str]:
        known = {"label": self.label, "predicted": self.predicted, "loss": self.loss}
        return [f"{name} {as_text(value)}" for name, value in known.items() if value is not None]

    def __repr__(self) -> str:
        lines = [", ".join([called("test point", self.title), *self.facts()])]
        for heading, rows in (("help", self.helping), ("hurt", self.hurting)):
            if rows:
                lines.append(f"the {self._contents.unit}s that {heading} most, with their effect on its loss:")
            lines += [f"  {row.effect:<+10.3g} {self._described(row, with_file=True)}" for row in rows]
        return "\n".join([*lines, *(textwrap.fill(note, WIDTH) for note in self.notes)])

    def _look(self, row: Row) -> Look:
        return self._contents.look_at(row.line)

    def _described(self, row: Row, *, with_file: bool = False) -> str:
        parts = [called(self._contents.unit, row.name)]
        if row.label is not None and self._contents.groups is None:
            parts.append(f"label {as_text(row.label)}")
        if with_file:
            parts += self._contents.places_of([row.line]).get("file", [])
        if row.is_clear is False:
            parts.append("may be noise")
        return ", ".join(parts)

    def _tile(self, row: Row) -> Tile:
        look, (name, *remarks) = self._look(row), self._described(row).split(", ")
        return Tile(look.picture, "\n".join([_file_of(look) or name, *remarks, f"{row.effect:+.2g}"]))


def _file_of(look: Look) -> str:
    """Its end, if it is long."""
    name = PurePath(look.file or "").name
    return name if len(name) <= _LONGEST_FILE else f"…{name[1 - _LONGEST_FILE :]}"


def explain_points(contents: Contents, points: Sequence[int], count: int) -> list[Explanation]:
    """With one pass over the matrix for all of these test points."""
    values = contents.matrix.columns(points)
    errors = None if contents.errors is None else contents.errors.columns(points)
    labels = row_labels(contents)
    return [
        _explained(contents, point, values[:, place], None if errors is None else errors[:, place], labels, count)
        for place, point in enumerate(points)
    ]


def _explained(
    contents: Contents, point: int, values: Tensor, errors: Tensor | None, labels: list[Any], count: int
) -> Explanation:
    may_be_named = contents.has_reliable_values & contents.is_first_line
    if contents.is_mere_chance:
        may_be_named = torch.zeros_like(may_be_named)
    margins = None if errors is None else errors * errors_to_pass(contents, len(values))

    def leading(sizes: Tensor) -> tuple[Row, ...]:
        lines = (may_be_named & (sizes > 0)).nonzero()[:, 0]
        lines = lines[sizes[lines].argsort(descending=True, stable=True)[:count]]
        return tuple(row_at(line) for line in lines.tolist())

    def row_at(line: int) -> Row:
        row = Row(line, contents.line_names[line], labels[line], float(values[line]), None, None)
        if errors is not None and margins is not None:
            return row._replace(standard_error=float(errors[line]), is_clear=bool(values[line].abs() > margins[line]))
        return row if contents.facts.may_be_random else row._replace(is_clear=True)

    helping, hurting = leading(-values), leading(values)
    label, predicted, loss = _label_of(contents, point), None, None
    if (predictions := contents.predictions) is not None:
        loss = predictions.losses[point]
        predicted = None if predictions.predicted is None else predictions.predicted[point]
    return Explanation(
        position=point,
        name=(contents.test_index or Names.numbers(contents.matrix.shape[1])).labels[point],
        label=label,
        predicted=predicted,
        loss=loss,
        notes=tuple(_notes(contents, [*helping, *hurting], int(may_be_named.sum()), loss)),
        helping=helping,
        hurting=hurting,
        _contents=contents,
    )


def _label_of(contents: Contents, point: int) -> Any:
    if contents.predictions is not None and contents.predictions.labels is not None:
        return contents.predictions.labels[point]
    if contents.classes is not None:
        return contents.classes.names[int(contents.classes.test[point])]
    return None if contents.targets is None else float(contents.targets.test[point])


def _notes(contents: Contents, rows: Sequence[Row], measured: int, loss: float | None) -> list[str]:
    facts, unit, notes = contents.facts, contents.unit, []
    if contents.is_mere_chance:
        return [NOT_CLEAR]
    if not measured:
        return [f"The runs were too few to show what any {unit} does to one test point. Give a larger budget."]
    if contents.is_partial or facts.design is Design.FOLDS:
        notes.append(f"Only {measured:,} {unit}s were measured, so others may matter more.")
    if not rows:
        notes.append(f"No {unit} was seen to change this point's loss.")
    elif facts.design is Design.PREDICTED:
        notes.append("The effects are predicted, and a single one can be far off.")
    elif all(row.is_clear is None for row in rows):
        notes.append("The effects are a single draw of a training that may be random, so they may be mostly luck.")
    elif not any(row.is_clear for row in rows):
        notes.append("None of these effects is clear of the noise. More runs would show which are real.")
    if facts.kind == Kind.SGD_STEP:
        notes.append("An effect here is that of one SGD step on the row, and not of removing it.")
    is_bounded = facts.loss_bound is not None and facts.is_bound_proved
    if is_bounded and loss is not None and loss >= (facts.loss_bound or 0):
        notes.append("The effects are in a bounded loss, which hides changes past its bound, where this point may lie.")
    return notes
