"""What a table has beyond its numbers: named columns, an index and categories. pandas is never imported for it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from lesutil.base.errors import InputError, first_few, warn_of_doubt
from lesutil.inputs.rows import Inputs


class Columns(NamedTuple):
    """The names of the training tables' columns, by the part's place or key. The test tables follow their order."""

    inputs: dict[int | str, list[Any] | None]
    labels: list[Any] | None


def aligned(inputs: Inputs, labels: Any, columns: Columns | None) -> tuple[Inputs, Any, Columns]:
    """With the columns of each table in the order of `columns`, or else as they are."""
    parts: dict[int | str, Any] = {**dict(enumerate(inputs.args)), **inputs.kwargs}  # type: ignore[dict-item]
    columns = columns or Columns({key: _names(part) for key, part in parts.items()}, _names(labels))
    parts = {key: with_columns(part, columns.inputs.get(key)) for key, part in parts.items()}
    args = tuple(parts[place] for place in range(len(inputs.args)))
    return Inputs(args, {key: parts[key] for key in inputs.kwargs}), with_columns(labels, columns.labels), columns


def index_of(inputs: Inputs, labels: Any, name: str) -> Any:
    """The index of the first part that is a pandas table or column, or None."""
    indices = [part.index for part in (*inputs.args, *inputs.kwargs.values(), labels) if hasattr(part, "iloc")]
    # Rows are paired by position, as in scikit-learn. An index of 0, 1, 2 and so on may only have been reset.
    own = [index for index in indices if list(index) != list(range(len(index)))]
    for other in own[1:]:
        if not other.equals(own[0]) and len(other) == len(own[0]) and other.isin(own[0]).all():
            raise InputError(
                f"The inputs and labels of {name} have the same index in different orders, so their rows do not "
                "match. Put them in one order, as in labels.loc[inputs.index]."
            )
    if own and len(own) < len(indices) and own[0].is_unique and own[0].isin(range(len(own[0]))).all():
        warn_of_doubt(
            f"The inputs and labels of {name} have the same index in different orders, and are paired by position. "
            "To pair them by index, give labels.loc[inputs.index]. If one index was only reset, reset both."
        )
    return next(iter(own or indices), None)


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
