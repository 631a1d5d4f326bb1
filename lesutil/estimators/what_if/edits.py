"""The rows to drop and to relabel: checked as the caller gave them, and imitated on random rows for the control."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.algorithms.change import Change
from lesutil.algorithms.kinds import Prepared
from lesutil.base.errors import InputError, first_few
from lesutil.base.seeds import derived_seed
from lesutil.inputs.arguments import checked_rows


class Asked(NamedTuple):
    """By position, with the new labels still as they were given."""

    drop: list[int]
    relabel: dict[int, Any]

    @staticmethod
    def of(drop: Any, relabel: Any, m: int, index: Any) -> "Asked":
        if isinstance(drop, Integral | str):
            raise InputError(f"drop must be a list of rows, or a mask. For a single row, give drop=[{drop!r}].")
        if hasattr(drop, "columns"):
            raise InputError("drop must be a list of rows, and not a table. Give the table's index.")
        if relabel is not None and not isinstance(relabel, Mapping) and getattr(relabel, "ndim", 0) != 1:
            raise InputError("relabel must give each row's new label, as in {7: 'cat'}, or be a Series of them.")
        dropped = [] if _is_empty(drop) else sorted(set(_positions(drop, "drop", m, index)))
        labels = {} if _is_empty(relabel) else _by_position(relabel, m, index)
        if not dropped and not labels:
            raise InputError("There is nothing to change. Give drop=[rows], or relabel={row: label}.")
        if both := sorted(labels.keys() & dropped):
            raise InputError(f"The row at position {both[0]} is in both drop and relabel. Keep it in one.")
        if len(dropped) == m:
            raise InputError("drop holds every row, so nothing is left to train on.")
        return Asked(dropped, labels)


@dataclass(frozen=True)
class Edits:
    drop: list[int]
    relabel: dict[int, Any]  # as a Change has them: a class's place, or a target
    labels: Tensor  # of every row, before
    classes: Tensor | None  # the same, flat, for a classifier

    @staticmethod
    def of(asked: Asked, given: Prepared) -> "Edits":
        labels, classes = given.data.train.labels, _classes_of(given)
        if asked.relabel and labels.numel() != len(labels):
            raise InputError("relabel needs one label a row: a class or a number. These rows have several.")
        if classes is None:
            new = {row: _checked_target(target, labels.dtype) for row, target in asked.relabel.items()}
        else:
            known = _known_classes(given, classes)
            new = {row: labels.new_tensor(_checked_class(each, known)).item() for row, each in asked.relabel.items()}
        new = {row: label for row, label in new.items() if label != labels[row].item()}
        if not asked.drop and not new:
            raise InputError("relabel gives every row the label that it has, so there is nothing to change.")

        edits = Edits(asked.drop, new, labels, classes)
        if emptied := edits.emptied_by(edits.change):
            names = given.data.class_names
            raise InputError(
                f"The change leaves no row of the class {names[emptied[0]] if names else emptied[0]!r}, so the model "
                "could not learn it. Keep one of its rows."
            )
        return edits

    @property
    def change(self) -> Change:
        return Change(dict.fromkeys(self.drop, 0.0), self.relabel, description="with the change")

    def emptied_by(self, change: Change) -> list[int]:
        """The classes that would have no row left."""
        if self.classes is None:
            return []
        counts = Counter(self.classes.tolist())
        counts.subtract(self.classes[change.rows].tolist())
        counts.update(int(label) for label in change.labels.values())
        return [label for label, count in counts.items() if not count]

    def on_random_rows(self, number: int) -> Change:
        """As many rows dropped. Each new class goes to a row of the same old class, and a target moves as far."""
        order = np.random.default_rng(derived_seed(number, "control")).permutation(len(self.labels)).tolist()
        relabel = dict(zip(self._rows_like(list(self.relabel), order), self.relabel.values(), strict=True))
        if self.classes is None and relabel:
            relabel = self._shifted(list(relabel))
        others = [row for row in order if row not in relabel]

        def dropping(rows: Sequence[int]) -> Change:
            return Change(dict.fromkeys(rows, 0.0), relabel, description="with the same change to random rows")

        uniform = dropping(others[: len(self.drop)])
        return dropping(self._rows_like(self.drop, others)) if self.emptied_by(uniform) else uniform

    def _rows_like(self, rows: Sequence[int], order: Sequence[int]) -> list[int]:
        """For each of these rows, the next in this order that has its class."""
        classes = [0] * len(self.labels) if self.classes is None else self.classes.tolist()
        waiting: dict[int, list[int]] = {}
        for row in reversed(order):
            waiting.setdefault(classes[row], []).append(row)
        return [waiting[classes[row]].pop() for row in rows]

    def _shifted(self, rows: Sequence[int]) -> dict[int, Any]:
        """Within the range of the targets, outside which the training may refuse them."""
        targets = self.labels.flatten().double()
        new = torch.tensor(list(self.relabel.values()), dtype=torch.float64)
        shifted = targets[list(rows)] + new - targets[list(self.relabel)]
        shifted = shifted.clamp(*torch.cat([targets, new]).aminmax())
        return dict(zip(rows, shifted.to(self.labels.dtype).tolist(), strict=True))


def _is_empty(given: Any) -> bool:
    return given is None or (hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0 and len(given) == 0)


def _positions(rows: Any, name: str, m: int, index: Any) -> list[int]:
    try:
        return checked_rows(rows, m, index).tolist()
    except InputError as error:  # which speaks of `rows`
        raise InputError(name + str(error).removeprefix("rows").replace(", or a count", "")) from None


def _by_position(relabel: Any, m: int, index: Any) -> dict[int, Any]:
    if not hasattr(relabel, "items"):
        raise InputError("relabel must say which rows get the labels: give dict(zip(rows, labels)).")
    rows = _positions(getattr(relabel, "index", list(relabel)), "relabel", m, index)
    if len(set(rows)) != len(relabel):
        raise InputError("relabel names a row twice.")
    labels = [label.item() if getattr(label, "ndim", None) == 0 else label for _, label in relabel.items()]
    return dict(zip(rows, labels, strict=True))


def _classes_of(given: Prepared) -> Tensor | None:
    """Under a loss of the caller's own, whole numbers are taken for classes, so that the control invents none."""
    labels = given.data.train.labels
    if given.classes is not None:
        return given.classes.flatten().long()
    if given.loss_kind in ("squared", "absolute") or labels.numel() != len(labels):
        return None
    if labels.is_floating_point() and (given.loss_kind == "custom" or (labels % 1).any()):
        return None
    return labels.flatten().long()


def _known_classes(given: Prepared, classes: Tensor) -> dict[Any, int]:
    """The number of each class that train has, by its name and by its label as it was given."""
    names, known = given.data.class_names, {}
    for number in classes.unique().tolist():
        if given.class_labels is not None:
            known[given.class_labels[number]] = number
        elif not given.data.has_names:
            known[number] = number
        if names is not None:
            known[names[number]] = number
        elif not given.data.has_names:
            known[str(number)] = number  # as a result's tables show it
    return known


def _checked_class(label: Any, known: Mapping[Any, int]) -> int:
    if isinstance(label, str | Real) and label in known:
        return known[label]
    one_each = {number: each for each, number in reversed(list(known.items()))}
    classes = first_few([one_each[number] for number in sorted(one_each)], 10)
    raise InputError(f"relabel holds the label {label!r}, which no row of train has. The labels are {classes}.")


def _checked_target(target: Any, dtype: torch.dtype) -> Any:
    if not isinstance(target, Real) or not math.isfinite(target):
        raise InputError(f"relabel holds {target!r}, and a new target must be a finite number.")
    stored = torch.tensor(float(target), dtype=torch.float64).to(dtype).item()
    if not dtype.is_floating_point and stored != target:
        raise InputError(f"relabel holds {target!r}, which the targets' type cannot hold. Give train's as floats.")
    return stored
