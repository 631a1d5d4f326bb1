"""The caller's examples, in the forms that people have them, read once as checked rows."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

from lesutil.base.errors import InputError
from lesutil.base.progress import track
from lesutil.inputs.arguments import require_finite
from lesutil.inputs.batches import (
    Labels,
    as_labels,
    as_tensor,
    checked_batch,
    count_rows,
    join_labels,
    require_lengths,
    split_batch,
)
from lesutil.inputs.loaders import WINDOW, Window, read_loader
from lesutil.inputs.rows import Inputs, Rows
from lesutil.inputs.tables import Columns, aligned, categories_of, index_of

_DENSE_NUMBERS = 2**24  # of a sparse matrix that are made dense at once


class Examples:
    """`first` is a window to try a model on. `read` goes through all of them, and can be called once.

    Test examples are given the `columns` of the training table, which put their own in the same order.
    """

    def __init__(self, given: Any, name: str, columns: Columns | None = None, *, may_augment: bool = False) -> None:
        self.name, self.columns = name, columns
        self.categories: list[str] | None = None
        self.index: Any = None
        self.labels: Labels | None = None  # all of them, if they can be had without reading the inputs
        if type(given) is TensorDataset:
            given = given.tensors
        if is_data_set(given):
            windows, self.count = read_loader(given, name, may_augment=may_augment)
        else:
            windows, self.count = self._from_arrays(given)
        first = next(windows, None)
        if first is None:
            raise InputError(f"{name} holds no examples.")
        self.first, self._rest = self._checked(first, 0), windows

    def read(self, through: Callable[[Rows], Rows] = lambda rows: rows) -> tuple[Rows, Labels]:
        """Every row and label. Only what `through` makes of each window is kept."""
        pieces, labels, done = [], [], 0
        for window in track(chain([self.first], self._rest), f"{self.name} examples"):
            rows = through((self._checked(window, done) if done else window).rows)
            pieces += [(numbers + done, inputs) for numbers, inputs in rows.pieces()]
            labels.append(window.labels)
            done += len(rows)
        return Rows(pieces), join_labels(labels, self.name)

    def _checked(self, window: Window, done: int) -> Window:
        for numbers, inputs in window.rows.pieces():
            for part in inputs.tensors:
                require_finite(part[None] if inputs.is_opaque else part, f"{self.name} inputs", numbers + done)
        return window

    def _from_arrays(self, given: Any) -> tuple[Iterator[Window], int]:
        inputs, labels = split_batch(given, self.name, is_whole=True)
        inputs, labels, self.columns = aligned(inputs, labels, self.columns)
        self.categories, self.index = categories_of(labels), index_of(inputs, labels)
        parts, self.labels = [*inputs.args, *inputs.kwargs.values()], as_labels(labels, self.name)
        require_lengths(parts, self.labels, self.name)
        count = len(self.labels)

        def rebuilt(pieces: list[Any]) -> Inputs:
            args, named = pieces[: len(inputs.args)], pieces[len(inputs.args) :]
            return Inputs(tuple(args), dict(zip(inputs.kwargs, named, strict=True)))

        if any(isinstance(part, list | tuple) and len({*map(count_rows, part)}) > 1 for part in parts):
            rows = [
                rebuilt([as_tensor(part[row], f"{self.name} inputs")[None] for part in parts]) for row in range(count)
            ]
            return iter([Window(Rows.of(*rows), self.labels)]), count
        widths = [part.shape[1] for part in parts if _is_sparse(part)]
        parts = [_rows_first(part) for part in parts]
        size = max(WINDOW, _DENSE_NUMBERS // sum(widths)) if widths else max(count, 1)
        batches = (
            checked_batch(
                rebuilt([_slice(part, start, size) for part in parts]), self.labels[start : start + size], self.name
            )
            for start in range(0, count, size)
        )
        return (Window(Rows.of(inputs), labels) for inputs, labels in batches), count


def is_data_set(given: Any) -> bool:
    if isinstance(given, list):  # of examples, each with a single label; two of them would read as a pair
        last = given[0][-1] if given and isinstance(given[0], tuple) and given[0] else ()
        return bool(given) and (isinstance(given[0], Mapping) or (len(given) > 2 and count_rows(last) is None))
    kind = type(given)
    if isinstance(given, DataLoader | Dataset) or hasattr(kind, "__getitems__"):  # as Hugging Face's has
        return True
    # A DataLoader takes anything with a length and items. Pairs, mappings, arrays and tables are read otherwise.
    is_other_form = isinstance(given, tuple | Mapping | str | bytes | range) or hasattr(given, "shape")
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__") and not is_other_form


def _is_sparse(part: Any) -> bool:
    return hasattr(part, "tocsr") or (isinstance(part, torch.Tensor) and part.layout != torch.strided)


def _rows_first(part: Any) -> Any:
    return (part.tocsr() if hasattr(part, "tocsr") else part.to_sparse_coo()) if _is_sparse(part) else part


def _slice(part: Any, start: int, size: int) -> Any:
    if start == 0 and size >= (count_rows(part) or 0):
        return part
    if isinstance(part, torch.Tensor) and part.is_sparse:
        return part.index_select(0, torch.arange(start, min(start + size, len(part)), device=part.device))
    return part[start : start + size]
