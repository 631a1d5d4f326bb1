"""All that a result holds, and that its file keeps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.inputs.identity import Identity
from lesutil.inputs.labels import Classes
from lesutil.results.calibration import Calibration
from lesutil.results.facts import Design, Facts
from lesutil.results.gallery import Gallery, Look
from lesutil.results.limits import Evidence
from lesutil.results.matrix import Matrix
from lesutil.results.names import Names
from lesutil.results.predictions import Predictions


@dataclass(frozen=True, kw_only=True, eq=False)
class ByRow:
    """What is known of each row of the matrix, beside its values. The page on formats describes each."""

    self_values: Tensor | None = None
    train_losses: Tensor | None = None
    held_out_losses: Tensor | None = None
    unclipped_held_out: Tensor | None = None  # if the values are in a bounded loss
    fold_effects: Tensor | None = None  # each row's mean value, which folds give without the values
    own_errors: Tensor | None = None
    effect_errors: Tensor | None = None
    degrees: Tensor | None = None
    removals: Tensor | None = None
    subsets_own: Tensor | None = None
    drawn_own: Tensor | None = None
    drawn_errors: Tensor | None = None
    others: Mapping[str, Tensor] = field(default_factory=dict)  # an estimator's own, which are only kept

    @staticmethod
    def from_arrays(arrays: Mapping[str, Tensor]) -> "ByRow":
        others = dict(arrays)
        known = {name: others.pop(name) for name in _array_names() if name in others}
        return ByRow(**known, others=others)

    def arrays(self) -> dict[str, Tensor]:
        known = {name: getattr(self, name) for name in _array_names()}
        return {**self.others, **{name: array for name, array in known.items() if array is not None}}

    @property
    def held_out(self) -> Tensor | None:
        """Each row's loss in the runs without it."""
        if self.train_losses is not None and self.self_values is not None:
            return self.train_losses - self.self_values
        return self.held_out_losses


def _array_names() -> list[str]:
    return [part.name for part in fields(ByRow) if part.name != "others"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Details:
    """What the limits and the verdicts need, and that is not printed. An older file lacks some."""

    identity: Identity | None = None
    evidence: Mapping[str, Evidence] | None = None  # on "M_beta", "B" and "own", for a random algorithm
    shared_error: tuple[float, float] | None = None  # of the mean own change, from shared runs, with its degrees
    train_variance: float | None = None  # of the training rows' losses
    test_variance: float | None = None  # of the test points' losses
    mean_square: float | None = None  # of the values, less their noise
    start: str | None = None  # a digest of the first weights, if every run has the same
    origin: str | None = None  # a digest of two training rows, in files that have no identity
    calibration: Calibration | None = None  # of predicted values
    is_linear_minimiser: bool = False  # whether the whole model is one linear layer, at its minimiser


class Targets(NamedTuple):
    """A regression's number for each row of the matrix, and for each test point."""

    train: Tensor
    test: Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Contents:
    matrix: Matrix
    rows: Tensor  # the training example of each row of the matrix, or its group's first
    facts: Facts
    errors: Matrix | None = None  # the values' standard errors
    known_by_row: ByRow = ByRow()  # `by_row` adds what comes with the matrix's blocks
    details: Details = Details()
    classes: Classes | None = None
    targets: Targets | None = None
    index: Names | None = None  # the user's name for each row of the matrix
    test_index: Names | None = None
    groups: Names | None = None  # if the matrix's rows are groups
    doubts: tuple[str, ...] = ()  # all that the call warned of
    predictions: Predictions | None = None
    gallery: Gallery = Gallery()  # which no file holds

    @cached_property
    def by_row(self) -> ByRow:
        """It takes a pass over a matrix that has had none, unless the rows' own values are known without."""
        if self.known_by_row.self_values is not None:
            return self.known_by_row
        return ByRow.from_arrays(self.matrix.gather_by_row() | self.known_by_row.arrays())

    @property
    def row_names(self) -> Names:
        """The groups, the user's index, or else the rows' numbers."""
        return self.groups or self.index or Names(self.rows.tolist(), [None])

    @property
    def unit(self) -> str:
        return "row" if self.groups is None else "group"

    @cached_property
    def line_names(self) -> list[str]:
        """The user's name for each line, with its position where another row has that name, or may have it."""
        names = [str(name) for name in self.row_names.labels]
        if self.index is None:
            return names
        counts, has_every_row = Counter(names), self.has_every_row
        return [
            name if name == str(row) or (has_every_row and counts[name] == 1) else f"{name} (position {row})"
            for name, row in zip(names, self.rows.tolist(), strict=True)
        ]

    def places_of(self, lines: Sequence[int]) -> dict[str, Any]:
        """Columns that lead to these lines' rows: their `position` and, if it is known, their `file`."""
        if self.groups is not None:
            return {}
        rows, files = self.rows[list(lines)].numpy(), self.gallery.train.files
        return {"position": rows} if files is None else {"position": rows, "file": [str(files[row]) for row in rows]}

    def look_at(self, line: int) -> Look:
        return self.gallery.train.look(int(self.rows[line])) if self.groups is None else Look()

    @cached_property
    def is_first_line(self) -> Tensor:
        """For each line: False if `rows=` had named its row before."""
        is_first = torch.zeros(len(self.rows), dtype=torch.bool)
        is_first[np.unique(self.rows.numpy(), return_index=True)[1]] = True
        return is_first

    @property
    def is_partial(self) -> bool:
        """Whether some rows or groups were not measured at all."""
        if self.groups is None:
            return len(self.rows.unique()) < self.facts.m
        return self.facts.reruns is not None and self.facts.reruns.sample is not None

    @property
    def has_every_row(self) -> bool:
        return len(self.rows.unique()) == self.facts.m

    @property
    def is_uniform(self) -> bool:
        """Whether the rows are all the training examples, or a uniform draw."""
        return self.has_every_row or self.facts.uniform_rows

    @property
    def has_reliable_values(self) -> Tensor:
        """For each row: False if its values come from a few folds, and so are mostly noise."""
        if self.facts.design is not Design.FOLDS:
            return torch.ones(len(self.rows), dtype=torch.bool)
        if self.by_row.removals is None:
            return torch.zeros(len(self.rows), dtype=torch.bool)
        return self.by_row.removals > 0

    @property
    def has_only_folds(self) -> bool:
        """Whether the rows' own changes are those of a fold at a time, with no draw of single removals beside them."""
        return self.facts.design in (Design.FOLDS, Design.PREDICTED) and self.by_row.drawn_own is None

    @property
    def is_mere_chance(self) -> bool:
        """Whether the values are a prediction that failed its check, so that no row may be named."""
        return self.details.calibration is not None and not self.details.calibration.is_clear

    def require_self_values(self, asked: str) -> Tensor:
        if self.by_row.self_values is None:
            raise InputError(f"This result was made without self_values, so it cannot give {asked}.")
        return self.by_row.self_values

    def with_facts(self, plain: Mapping[str, object]) -> "Contents":
        """With these diagnostics added after the others."""
        order = tuple(dict.fromkeys([*(self.facts.order or ()), *plain]))
        return replace(self, facts=replace(self.facts, others={**self.facts.others, **plain}, order=order))
