"""What is removed in turn: the rows that were asked for, or whole groups."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.algorithms.algorithm import Change
from lesutil.algorithms.kinds import Prepared
from lesutil.base.errors import InputError, warn_of_doubt
from lesutil.results.names import Names


class Units(NamedTuple):
    changes: list[Change]  # each once
    rows: Tensor  # for each line of the result: its training row, or its group's first
    places: Tensor  # and its change
    groups: list[Any] | None
    doubts: list[str]

    def lines(self, measured: Tensor) -> tuple[Tensor, Tensor]:
        """The lines whose changes are among these sorted ones, and where."""
        lines = torch.isin(self.places, measured).nonzero()[:, 0]
        return lines, torch.searchsorted(measured, self.places[lines])


def units_of(given: Prepared, groups: Any = None, train: Any = None) -> Units:
    if len(given.data.train) < 2:
        raise InputError("train has one row, and nothing is left without it.")
    if groups is not None:
        return _groups(_labels(groups, train, given), given)
    rows = given.data.rows
    distinct, places = rows.unique(return_inverse=True)
    return Units([Change((row,)) for row in distinct.tolist()], rows, places, None, _lone_rows(given))


def _lone_rows(given: Prepared) -> list[str]:
    if given.classes is None:
        return []
    rows, (_, places, counts) = given.data.rows, given.classes.unique(return_inverse=True, return_counts=True)
    if not (alone := rows[counts[places[rows]] == 1].tolist()):
        return []
    others = f" (or {len(alone) - 1} others)" * (len(alone) > 1)
    message = f"Without training row {alone[0]}{others}, a class has no example left."
    if given.drops_classes:
        raise InputError(f"{message} scikit-learn would then drop that class. Leave such rows out of rows=.")
    warn_of_doubt(message := f"{message} Its values are those of losing the whole class.")
    return [message]


def _labels(groups: Any, train: Any, given: Prepared) -> list[Any]:
    m, index = len(given.data.train), given.data.train.index
    if isinstance(groups, str):
        table = train if isinstance(train, Mapping) else train[0] if isinstance(train, tuple | list) else None
        if groups not in (table if isinstance(table, Mapping) else getattr(table, "columns", ())):
            raise InputError(f"groups={groups!r} names no column of the training inputs. Give the labels themselves.")
        groups = table[groups]  # type: ignore[index]
    if hasattr(groups, "iloc") and index is not None and len(groups) == m and not groups.index.equals(index):
        groups = groups.loc[index] if index.is_unique and index.isin(groups.index).all() else groups
    if isinstance(groups, Mapping | set) or not hasattr(groups, "__len__") or getattr(groups, "ndim", 1) != 1:
        raise InputError("groups must be a column, an array or a list, with a label for each training row.")
    labels = Names.of(groups.tolist() if isinstance(groups, Tensor) else groups).labels
    if len(labels) != m:
        raise InputError(f"groups has {len(labels):,} labels, and train has {m:,} rows.")
    for row, label in enumerate(labels):
        # NaN and NaT differ from themselves, and pandas' NA does not say.
        if label is None or not isinstance(label, Hashable) or (label == label) is not True:
            raise InputError(f"The group of training row {row} is missing ({label!r}). Give such rows a label too.")
    return labels


def _groups(labels: list[Any], given: Prepared) -> Units:
    members: dict[Any, list[int]] = {}
    for row, label in enumerate(labels):
        members.setdefault(label, []).append(row)
    if len(members) < 2:
        raise InputError("groups has a single group, and nothing is left without it.")
    names = sorted(members, key=lambda label: (not isinstance(label, int | float), _sortable(label)))
    if given.classes is not None:
        classes = given.classes.numpy()
        sizes = dict(zip(*np.unique(classes, return_counts=True), strict=True))
        for name in names:
            for label, count in zip(*np.unique(classes[members[name]], return_counts=True), strict=True):
                if count == sizes[label]:
                    called = given.data.class_names[int(label)] if given.data.class_names else f"{label:g}"
                    raise InputError(
                        f"The group {name!r} holds the whole class {called!r}, so a run without it could not learn "
                        "that class. Split the group, or leave the class out."
                    )
    changes = [Change(tuple(members[name]), group=repr(name)) for name in names]
    return Units(changes, torch.tensor([members[name][0] for name in names]), torch.arange(len(names)), names, [])


def _sortable(label: Any) -> Any:
    return label if isinstance(label, int | float) else str(label)
