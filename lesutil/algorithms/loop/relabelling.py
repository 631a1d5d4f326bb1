"""A copy of a Dataset in which some rows have new labels: in its items, and in attributes such as `targets`."""

import copy
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
from torch import Tensor
from torch.utils import data

from lesutil.algorithms.algorithm import Refusal
from lesutil.algorithms.loop.contents import private_copy
from lesutil.algorithms.loop.served import is_hugging_face, is_one_row
from lesutil.base.seeds import keeping_randomness
from lesutil.inputs.batches import count_rows, label_key_of
from lesutil.inputs.loaders import item_of

_ITEMS_TRIED = 16

Labels = Mapping[int, Any]  # plain values, by row


def relabelled(dataset: Any, old: Sequence[Any], new: Labels, names: Sequence[str] | None) -> Any:
    """`old` has every row's label. If there are `names`, both hold places among them, and the items may hold either."""
    rows = sorted({*range(min(_ITEMS_TRIED, len(old))), *list(new)[:_ITEMS_TRIED]})
    items = _items(dataset, rows)
    forms = [(dict(enumerate(old)), new)]
    if names is not None:
        forms.append(({row: names[label] for row, label in enumerate(old)}, {row: names[new[row]] for row in new}))
    for before, after in forms:
        for key in _label_keys(items[0]):
            if all(_plain(item[key]) == before[row] for row, item in zip(rows, items, strict=True)):
                return _changed(dataset, key, before, after)
    raise Refusal(
        "The rows cannot be given new labels, since the Dataset's items do not hold the labels that the script trains "
        "on. Set up the Dataset's labels before the call, and not in the script."
    )


def _changed(dataset: Any, key: Any, old: Labels, new: Labels) -> Any:
    if is_hugging_face(dataset):
        return _with_column(dataset, key, new)
    if isinstance(dataset, list | tuple):
        return [_with_label(item, key, new[row]) if row in new else item for row, item in enumerate(dataset)]
    if isinstance(dataset, data.Subset) and type(dataset).__getitem__ is data.Subset.__getitem__:
        inner = [int(row) % len(dataset.dataset) for row in dataset.indices]  # type: ignore[arg-type]
        if len(set(inner)) == len(inner):
            subset = copy.copy(dataset)
            by_inner_row = ({inner[row]: label for row, label in labels.items()} for labels in (old, new))
            subset.dataset = _changed(dataset.dataset, key, *by_inner_row)
            return subset

    changed = copy.copy(dataset) if hasattr(dataset, "__dict__") else data.Subset(dataset, range(len(dataset)))
    for name, value in list(vars(changed).items()):
        vars(changed)[name] = _rewritten(value, len(dataset), old, new)
    if [_plain(item[key]) for item in _items(changed, list(new))] == list(new.values()):
        return changed
    # The labels are computed as the items are read, so the items themselves must change.
    overriding = _new_overriding(type(changed))
    vars(overriding).update(vars(changed), _lesutil_key=key, _lesutil_labels=dict(new))
    return overriding


def _items(dataset: Any, rows: Sequence[int]) -> list[Any]:
    """From a copy, since reading may draw from the Dataset's own generators."""
    private = private_copy(dataset).dataset
    with keeping_randomness():
        return [item_of(private, row) for row in rows]


def _label_keys(item: Any) -> list[Any]:
    """Where an item's label may be, the likeliest place first."""
    if isinstance(item, Mapping):
        return [label_key_of(item, "train")]
    return list(reversed(range(len(item)))) if isinstance(item, tuple | list) else []


def _plain(label: Any) -> Any:
    if isinstance(label, Tensor | np.ndarray | np.generic):
        return label.item() if np.prod(label.shape) == 1 else None
    if isinstance(label, list) and len(label) == 1:
        return _plain(label[0])
    return label if isinstance(label, str | int | float) else None


def _like(old: Any, label: Any) -> Any:
    if isinstance(old, Tensor):
        return old.new_full(old.shape, label)
    if isinstance(old, np.ndarray):
        return np.full_like(old, label)
    return [label] if isinstance(old, list) else type(old)(label)


def _with_label(item: Any, key: Any, label: Any) -> Any:
    changed = list(item) if isinstance(item, tuple) else copy.copy(item)
    changed[key] = _like(item[key], label)
    return getattr(type(item), "_make", tuple)(changed) if isinstance(item, tuple) else changed


def _rewritten(value: Any, m: int, old: Labels, new: Labels) -> Any:
    """An attribute, with the new labels wherever it holds the old ones."""
    if hasattr(value, "columns") and hasattr(value, "iloc"):
        table = value.copy()
        for place in range(value.shape[1]):
            table.isetitem(place, _rewritten(value.iloc[:, place], m, old, new))
        return table
    if type(value) is dict:
        return {name: _rewritten(part, m, old, new) for name, part in value.items()}
    if isinstance(value, Tensor | np.ndarray | list | tuple) or hasattr(value, "iloc"):
        if count_rows(value) == m:
            return _rewritten_entries(value, old, new)
        if type(value) is tuple:  # as a TensorDataset's tensors
            return tuple(_rewritten(part, m, old, new) for part in value)
    return value


def _rewritten_entries(column: Any, old: Labels, new: Labels) -> Any:
    entries = getattr(column, "iloc", column)
    if all(_plain(entries[row]) == label for row, label in old.items()):
        changed = list(column) if isinstance(column, list | tuple) else copy.deepcopy(column)
        for row, label in new.items():
            getattr(changed, "iloc", changed)[row] = _like(entries[row], label)
        return changed
    are_items = isinstance(column, list) and all(isinstance(entry, tuple) and entry for entry in column)
    if are_items and all(_plain(column[row][-1]) == label for row, label in old.items()):  # as an ImageFolder's samples
        return [_with_label(entry, -1, new[row]) if row in new else entry for row, entry in enumerate(column)]
    return column


def _with_column(dataset: Any, key: str, new: Labels) -> Any:
    def label_of(label: Any, row: int) -> dict[str, Any]:
        return {key: new.get(row, label)}

    plain = dataset.with_format(None)
    if key not in plain.column_names:
        raise Refusal(f"The rows cannot be given new labels, since the Dataset has no column {key!r}.")
    changed = plain.map(label_of, with_indices=True, input_columns=key, features=plain.features, keep_in_memory=True)
    form = dict(dataset.format)
    return changed.with_format(**form.pop("format_kwargs"), **form)


def _new_overriding(kind: type) -> Any:
    return object.__new__(_overriding(kind))


@functools.lru_cache(32)
def _overriding(kind: Any) -> type:
    class Relabelled(kind):
        def __getitem__(self, row: Any) -> Any:
            if not is_one_row(row):
                raise Refusal("This Dataset cannot be given new labels, since the script reads several rows at once.")
            item, row = kind.__getitem__(self, row), operator.index(row) % len(self)
            labels = self._lesutil_labels
            return _with_label(item, self._lesutil_key, labels[row]) if row in labels else item

        def __getitems__(self, rows: list[Any]) -> list[Any]:
            return [self[row] for row in rows]

        def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
            return _new_overriding, (kind,), vars(self)

    Relabelled.__name__ = Relabelled.__qualname__ = kind.__name__
    return Relabelled
