"""What the page calls a row or a test point, so that a reader can find it without the program that measured it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lesutil.results.contents import Contents
from lesutil.results.words import called


def names_of_lines(contents: Contents) -> list[str]:
    """The table's index, or else the file, or else the position."""
    files = contents.gallery.train.files
    if contents.groups is None and contents.index is None and files is not None:
        names = _told_apart(files)
        return [names[row] for row in contents.rows.tolist()]
    return [called(contents.unit, name) for name in contents.line_names]


def names_of_test_points(contents: Contents) -> list[str]:
    files = contents.gallery.test.files
    if contents.test_index is None and files is not None:
        return _told_apart(files)
    labels = range(contents.matrix.shape[1]) if contents.test_index is None else contents.test_index.labels
    return [called("test point", name) for name in _told_apart(labels)]


def how_rows_are_named(contents: Contents) -> str:
    index = contents.index
    if contents.groups is not None:
        return "Whole groups of rows were removed in turn."
    if index is None and contents.gallery.train.files is not None:
        return "A row is one file, and is named by its path."
    if index is None or index.labels == contents.rows.tolist():
        return "A row's number is its position in the data as it was given, counted from 0."
    levels = ", ".join(str(level) for level in index.levels if level is not None)
    named = f" ({levels})" if levels else ""
    return f"Rows are named by the table's index{named}. A position is counted from 0."


def _told_apart(labels: Sequence[Any]) -> list[str]:
    names = list(map(str, labels))
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} (position {place})" for place, name in enumerate(names)]
