"""The one rule by which a column is paired with the rows of a table: labels, groups and masks alike."""

from typing import Any

from lesutil.base.errors import InputError


def paired(column: Any, index: Any, name: str, table: str = "inputs") -> Any:
    """The column, in the order of the rows that have this pandas index.

    Entries are paired by position, as in scikit-learn, unless the column has the same index in another order. Then they
    are paired by index, if that is all that can be meant. `name` and `table` are what an error calls the two.
    """
    if index is None or not hasattr(column, "iloc") or len(column) != len(index):
        return column
    own = column.index
    if own.nlevels != index.nlevels or own.equals(index) or not (own.isin(index).all() and index.isin(own).all()):
        return column
    problem = f"The {name} and the {table} have the same index in different orders"
    by_position = f"To pair them by position, give {name}.to_numpy()."
    if not (own.is_unique and index.is_unique):
        raise InputError(
            f"{problem}, and its names repeat, so it cannot pair them. {by_position} To pair them by index, give each "
            "row a name of its own; or, if each name has one value, give "
            f"{name}.groupby(level=0).first().loc[{table}.index]."
        )
    by_index = column.iloc[own.get_indexer(index)]
    if (is_default(own) or is_default(index)) and by_index.to_numpy().tolist() != column.to_numpy().tolist():
        raise InputError(
            f"{problem}. One counts from 0 and may only have been reset, so either pairing could be meant. To pair "
            f"them by index, give {name}.loc[{table}.index]. {by_position}"
        )
    return by_index


def is_default(index: Any) -> bool:
    """Whether a pandas index is 0, 1, 2 and so on, as a new or a reset one is."""
    return list(index) == list(range(len(index)))
