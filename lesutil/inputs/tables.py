"""What a table has beyond its numbers: named columns, an index and categories. pandas is never imported for it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from lesutil.base.errors import InputError, first_few
from lesutil.inputs.pairing import is_default, paired
from lesutil.inputs.rows import Inputs


class Columns(NamedTuple):
    """The names of the training tables' columns, by the part's place or key. The test tables follow their order."""

    inputs: dict[int | str, list[Any] | None]
    labels: list[Any] | None


def aligned(inputs: Inputs, labels: Any, columns: Columns | None) -> tuple[Inputs, Any, Columns]:
    """With the rows of every table in the order of the first, and their columns in that of `columns`, if given."""
    parts: dict[int | str, Any] = {**dict(enumerate(inputs.args)), **inputs.kwargs}  # type: ignore[dict-item]
    if columns is None:
        columns = Columns({key: _names(part) for key, part in parts.items()}, _names(labels))
    index = next((part.index for part in parts.values() if hasattr(part, "iloc")), None)
    for key, part in parts.items():
        parts[key] = with_columns(paired(part, index, "other_inputs"), columns.inputs.get(key))
    labels = with_columns(paired(labels, index, "labels"), columns.labels)
    args = tuple(parts[place] for place in range(len(inputs.args)))
    return Inputs(args, {key: parts[key] for key in inputs.kwargs}), labels, columns


def index_of(inputs: Inputs, labels: Any) -> Any:
    """The user's names for the rows: the first pandas index that is not the default, or else any, or None."""
    indices = [part.index for part in (*inputs.args, *inputs.kwargs.values(), labels) if hasattr(part, "iloc")]
    for index in indices:
        if not is_default(index):
            return index
    return indices[0] if indices else None


def categories_of(labels: Any) -> list[str] | None:
    """The classes in their order, if the labels are a categorical column."""
    categories = getattr(getattr(labels, "dtype", None), "categories", None)
    return list(map(str, categories)) if isinstance(categories, Iterable) else None


def text_columns(table: Any) -> list[str]:
    """Those that do not hold numbers."""
    names = _names(table) or []
    return [str(name) for name in names if names.count(name) == 1 and not _holds_numbers(table[name])]


def _holds_numbers(column: Any) -> bool:
    try:
        column.to_numpy().astype(float)
    except (TypeError, ValueError):
        return False
    return True


def _names(table: Any) -> list[Any] | None:
    return list(table.columns) if hasattr(table, "columns") else None


def with_columns(table: Any, columns: list[Any] | None) -> Any:
    if columns is None or (own := _names(table)) is None or own == columns:
        return table
    if odd := [str(column) for column in {*columns} ^ {*own}]:
        raise InputError(f"train and test must have the same columns, and only one has {first_few(sorted(odd))}.")
    return table[columns]
