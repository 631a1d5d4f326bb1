"""What is removed in turn: the rows that were asked for, or whole groups."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lesutil.algorithms.change import Change
from lesutil.algorithms.kinds import Prepared
from lesutil.base.errors import InputError, warn_of_doubt
from lesutil.inputs.pairing import paired
from lesutil.results.names import Names


class Units(NamedTuple):
    """A result has a line for each row that was asked for, even twice, and each distinct one is a unit."""

    changes: Sequence[Change]  # for each unit
    rows: Tensor  # for each line: its training row, or its group's first
    unit_of_line: Tensor
    groups: list[Any] | None

    def lines_among(self, units: Tensor) -> Tensor:
        return torch.isin(self.unit_of_line, units).nonzero()[:, 0]


class _OfRows(Sequence[Change]):
    """Each row's change is made when it is asked for, since a plan with folds or subsets asks for few."""

    def __init__(self, change_of_row: Callable[[int], Change], rows: list[int]) -> None:
        self._change_of_row, self._rows = change_of_row, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, unit: Any) -> Any:
        return self._change_of_row(self._rows[unit])


def units_of(given: Prepared, change_of_row: Callable[[int], Change], groups: Any, train: Any) -> Units:
    if len(given.data.train) < 2:
        raise InputError("train has one row, and nothing is left without it.")
    if groups is not None:
        assert change_of_row is Change.of_row, "a group can only be removed"
        return _groups(_labels(groups, train, given), given)
    _check_lone_rows(given)
    distinct, unit_of_line = given.data.rows.unique(return_inverse=True)
    return Units(_OfRows(change_of_row, distinct.tolist()), given.data.rows, unit_of_line, None)


def _check_lone_rows(given: Prepared) -> None:
    """Refuse, or doubt, a row that is the only one of its class."""
    if given.classes is None:
        return
    rows = given.data.rows
    _, class_of_row, sizes = given.classes.unique(return_inverse=True, return_counts=True)
    alone = rows[sizes[class_of_row[rows]] == 1].tolist()
    if not alone:
        return
    others = f" (or {len(alone) - 1} others)" if len(alone) > 1 else ""
    message = f"Without training row {alone[0]}{others}, a class has no example left."
    if given.drops_classes:
        raise InputError(f"{message} scikit-learn would then drop that class. Leave such rows out of rows=.")
    warn_of_doubt(f"{message} Its values are those of losing the whole class.")


def _labels(groups: Any, train: Any, given: Prepared) -> list[Any]:
    m, index = len(given.data.train), given.data.train.index
    if isinstance(groups, str):
        groups = _column_of(train, groups)
    groups = paired(groups, index, "groups")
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


def _column_of(train: Any, name: str) -> Any:
    table = train[0] if isinstance(train, tuple | list) else train
    columns = table if isinstance(table, Mapping) else getattr(table, "columns", ())
    if name not in columns:
        raise InputError(f"groups={name!r} names no column of the training inputs. Give the labels themselves.")
    return table[name]


def _groups(labels: list[Any], given: Prepared) -> Units:
    members: dict[Any, list[int]] = {}
    for row, label in enumerate(labels):
        members.setdefault(label, []).append(row)
    if len(members) < 2:
        raise InputError("groups has a single group, and nothing is left without it.")
    names = sorted(members, key=lambda label: (not isinstance(label, int | float), _sortable(label)))
    for name in names:
        _require_every_class_without(name, members[name], given)
    changes = [Change.without(members[name], f"without the group {name!r}") for name in names]
    first_rows = torch.tensor([members[name][0] for name in names])
    return Units(changes, first_rows, torch.arange(len(names)), names)


def _require_every_class_without(name: Any, rows: list[int], given: Prepared) -> None:
    if given.classes is None:
        return
    for label, count in zip(*given.classes[rows].unique(return_counts=True), strict=True):
        if count == (given.classes == label).sum():
            called = given.data.class_names[int(label)] if given.data.class_names else f"{label:g}"
            raise InputError(
                f"The group {name!r} holds the whole class {called!r}, so a run without it could not learn that "
                "class. Split the group, or leave the class out."
            )


def _sortable(label: Any) -> Any:
    return label if isinstance(label, int | float) else str(label)
