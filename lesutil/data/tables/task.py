"""What is to be learnt from a table: its inputs, its labels, and the names by which a user finds its rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
from pandas.api import types

from lesutil.base.errors import InputError, first_few
from lesutil.data.tables import columns
from lesutil.data.tables.files import Sheet, find_column, read_sheet

Kind = Literal["classes", "numbers"]
FEWEST_ROWS, FEWEST_OF_A_CLASS = 50, 5
_MOST_NUMBERED_CLASSES = 10
_TOTAL = r"(?i)(?:grand )?(?:totals?|sum|summe|gesamt\w*):?"


@dataclass(frozen=True)
class Task:
    """All the columns share one index, of names that do not repeat."""

    name: str
    inputs: pd.DataFrame  # of floats, dates and categories
    labels: pd.Series  # text for classes, or floats
    groups: pd.Series | None
    notes: list[str]  # how the file was read, where a user might not expect it
    naming: str  # a sentence on how to find a row by its name

    @property
    def kind(self) -> Kind:
        return "numbers" if types.is_float_dtype(self.labels) else "classes"


def read_task(
    table: str | None,
    target: str | None,
    *,
    id_column: str | None = None,
    group_column: str | None = None,
    kind: Kind | None = None,
    categories: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    decimal: columns.Mark | None = None,
) -> Task:
    """The table in this file, or without one scikit-learn's table on breast cancer."""
    if table is None:
        name, sheet, target = "scikit-learn's breast cancer table", _example(), target or "diagnosis"
    elif target is None:
        raise InputError("Name the column to predict in the parameter target.")
    else:
        path = Path(os.path.expanduser(table))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        name, sheet = path.name, read_sheet(path, target)
    notes = [sheet.note] if sheet.note else []

    target = find_column(target, sheet.cells)
    ids, groups = (find_column(given, sheet.cells) if given else None for given in (id_column, group_column))
    worded, ignored = ({find_column(each, sheet.cells) for each in given or ()} for given in (categories, ignore))
    if target in (ids, groups, *ignored):
        raise InputError(f"The column {target!r} is the target, so it cannot be the ids, the groups or ignored.")
    if kind == "classes":
        worded.add(target)

    cells = pd.DataFrame({column: columns.with_gaps(sheet.cells[column]) for column in sheet.cells})
    cells = _labelled_rows(cells, target, notes)
    used = cells[[column for column in cells if column not in (ids, groups, *ignored)]]
    mark = decimal or _decimal_mark(used.drop(columns=list(worded), errors="ignore"), sheet, notes)
    read = {
        each: columns.as_categories(used[each]) if each in worded else columns.typed(used[each], mark) for each in used
    }

    labels = _labels(read.pop(target), kind, notes)
    inputs = _informative(pd.DataFrame(read, index=cells.index).loc[labels.index], notes)
    names = _row_names(cells[ids] if ids else None, labels.index)
    group_of_row = columns.as_text(cells[groups]).fillna("(none)")[labels.index].set_axis(names) if groups else None
    naming = f"Rows are named by the column {ids!r}." if ids else f"Rows are numbered {sheet.numbering}."
    return Task(name, inputs.set_axis(names), labels.set_axis(names), group_of_row, notes, naming)


def _example() -> Sheet:
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer(as_frame=True)
    return Sheet(data.data.assign(diagnosis=data.target_names[data.target]), numbering="from 0")


def _labelled_rows(cells: pd.DataFrame, target: str, notes: list[str]) -> pd.DataFrame:
    cells = cells.dropna(how="all")
    if len(cells) > 1:
        last, above = cells.iloc[-1].astype("string"), cells.iloc[:-1]
        totals = last[last.str.fullmatch(_TOTAL).fillna(False)]
        if any(not above[column].isin([word]).any() for column, word in totals.items()):
            notes.append(f"Row {cells.index[-1]} holds totals, and is left out.")
            cells = above
    unlabelled = cells.index[cells[target].isna()]
    if len(unlabelled):
        notes.append(f"Rows with no {target!r} are left out: {first_few([f'row {row}' for row in unlabelled])}.")
    _require_rows(len(cells) - len(unlabelled))
    return cells.drop(unlabelled)


def _require_rows(count: int) -> None:
    if count < FEWEST_ROWS:
        raise InputError(f"The table has {count} rows that can be used, and three parts need {FEWEST_ROWS} or more.")


def _decimal_mark(cells: pd.DataFrame, sheet: Sheet, notes: list[str]) -> columns.Mark:
    """For the columns that would fit either."""
    unclear = [column for column in cells if columns.is_ambiguous(cells[column])]
    if not unclear:
        return "point"
    shown = columns.marks_in(cells)
    if len(shown) == 1:
        return shown.pop()
    mark: columns.Mark = "comma" if sheet.has_semicolons else "point"
    notes.append(f"In {first_few(unclear)} the decimal mark is taken to be a {mark}. The parameter decimal sets it.")
    return mark


def _labels(column: pd.Series, kind: Kind | None, notes: list[str]) -> pd.Series:
    """For the rows that are kept."""
    is_number = types.is_float_dtype(column)
    if types.is_datetime64_any_dtype(column) or (kind == "numbers" and not is_number):
        raise InputError(f"The target {column.name!r} must hold {kind or 'classes or numbers'}.")
    column = column.dropna()
    if column.nunique() < 2:
        raise InputError(f"The target {column.name!r} has the same value in every row.")
    numbers_classes = is_number and (column % 1 == 0).all() and column.nunique() <= _MOST_NUMBERED_CLASSES
    if kind == "numbers" or (is_number and not numbers_classes):
        return column

    labels = columns.as_text(column).astype(object)
    sizes = labels.value_counts()
    alike = sizes.index[sizes.index.str.casefold().duplicated(keep=False)]
    if len(alike):
        raise InputError(
            f"Classes of {column.name!r} differ only in case: {first_few(sorted(alike))}. Spell them alike."
        )
    rare = sizes.index[sizes < FEWEST_OF_A_CLASS]
    kept = labels[~labels.isin(rare)]
    if len(kept) < len(labels) / 2 or kept.nunique() < 2:
        raise InputError(
            f"The target {column.name!r} has {len(sizes):,} classes, and too many have under {FEWEST_OF_A_CLASS} rows: "
            f"{first_few(sorted(rare))}."
        )
    if len(rare):
        notes.append(f"Classes with under {FEWEST_OF_A_CLASS} rows are left out: {first_few(sorted(rare))}.")
    _require_rows(len(kept))
    return kept


def _informative(inputs: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Without the columns that are empty, or are a different word in each row."""

    def names_rows(column: pd.Series) -> bool:
        is_category = isinstance(column.dtype, pd.CategoricalDtype)
        return is_category and column.nunique() == len(column) and not column.str.contains(" ").any()

    inputs = inputs.dropna(axis=1, how="all")
    if ids := [column for column in inputs if names_rows(inputs[column])]:
        notes.append(f"Columns that look like ids are not inputs: {first_few(ids)}. id_column names the rows by one.")
    if len(ids) == len(inputs.columns):
        raise InputError("The table has no column left to predict from.")
    return inputs.drop(columns=ids)


def _row_names(ids: pd.Series | None, rows: pd.Index) -> pd.Index:
    """A row's number stands in for a missing id, and is added to one that repeats."""
    numbers = pd.Series([f"row {row}" for row in rows], rows, dtype="string")
    if ids is None:
        return pd.Index(numbers.tolist(), name="row")
    names = columns.as_text(ids)[rows].fillna(numbers)
    return pd.Index(names.mask(names.duplicated(keep=False), names + " (" + numbers + ")").tolist(), name=ids.name)
