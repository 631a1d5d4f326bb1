"""Which parts of a Dataset's item the trained model takes, and which is the label.

A script may ignore the rest, such as a row's number, its file or its text. So must we, when we ask the model.
"""

import inspect
import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.utils import data

from lesutil.algorithms.own_code import Predict, takes
from lesutil.base.errors import InputError
from lesutil.base.seeds import keeping_randomness
from lesutil.inputs.batches import label_key_of
from lesutil.inputs.loaders import item_of

_ITEMS_TRIED = 64


class Fields(NamedTuple):
    """Keys of a mapping, or places in a tuple."""

    inputs: list[Any]
    label: Any
    are_named: bool  # whether the model takes its inputs by name

    def pick(self, item: Any) -> Any:
        if self.are_named:
            return {key: item[key] for key in (*self.inputs, self.label)}
        return tuple(item[key] for key in (*self.inputs, self.label))


class Picked(data.Dataset):
    """A Dataset whose items have only these fields."""

    def __init__(self, dataset: Any, fields: Fields) -> None:
        self._dataset, self._fields = dataset, fields

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, row: int) -> Any:
        return self._fields.pick(item_of(self._dataset, row))


def first_items(dataset: Any) -> list[Any]:
    with keeping_randomness():
        return [item_of(dataset, row) for row in range(min(_ITEMS_TRIED, len(dataset)))]


def fields_of(items: Sequence[Any], predict: Predict, *, has_classes: bool) -> Fields | None:
    """Find the fields from some items and from the model's signature. None if the items are plain pairs."""
    function = _forward_of(predict)
    if isinstance(items[0], Mapping):
        return _of_mappings(items, function)
    if isinstance(items[0], tuple | list) and len(items[0]) > 2:
        return _of_tuples(items, function, has_classes)
    return None


def _of_mappings(items: Sequence[Mapping[str, Any]], function: Any) -> Fields:
    label = label_key_of(items[0], "train")
    parameters = _parameters_of(function)
    names = {parameter.name for parameter in parameters}
    keys = [key for key in items[0] if key != label]
    usable = [key for key in keys if key in names or _may_be_an_input([item[key] for item in items])]
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return Fields(usable, label, are_named=True)
    if named := [key for key in keys if key in names]:
        return Fields(named, label, are_named=True)
    return Fields(usable, label, are_named=len(usable) != 1)


def _of_tuples(items: Sequence[Sequence[Any]], function: Any, has_classes: bool) -> Fields:
    """The inputs come first and the label last, once rows' numbers and names are set aside."""
    columns = [[item[place] for item in items] for place in range(len(items[0]))]
    fewest = _fewest_inputs(function, at_most=len(columns) - 1)

    places = list(range(len(columns)))
    for place in reversed(range(len(columns))):
        has_spare_parts = len(places) > fewest + 1
        if has_spare_parts and _name_their_rows(columns[place]):
            places.remove(place)
    *inputs, last = places
    has_no_signature = not _parameters_of(function)
    if has_no_signature or takes(function, *inputs):
        return Fields(inputs, last, are_named=False)

    # Too many parts are left, such as a row's weight. The label is the only one that could be a class.
    inputs, others = places[:fewest], places[fewest:]
    classes = [place for place in others if _may_be_a_class(columns[place][0])]
    if has_classes and len(classes) == 1:
        return Fields(inputs, classes[0], are_named=False)
    raise InputError(
        f"An item of train has {len(columns)} parts. The last part is read as the label, and the others as the model's "
        f"inputs, but the model takes {fewest}. Make each item a mapping whose label has the key 'label'."
    )


def _fewest_inputs(function: Any, at_most: int) -> int:
    for count in range(1, at_most):
        if takes(function, *range(count)):
            return count
    return at_most


def _may_be_a_class(value: Any) -> bool:
    return _is_whole(value) or isinstance(value, str)


def _forward_of(predict: Predict) -> Any:
    while isinstance(predict, nn.DataParallel) or hasattr(predict, "_orig_mod"):
        predict = predict.module if isinstance(predict, nn.DataParallel) else predict._orig_mod
    return predict.forward if isinstance(predict, nn.Module) else predict


def _parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a scripted module has no signature
        return []


def _may_be_an_input(column: list[Any]) -> bool:
    holds_numbers = isinstance(column[0], Tensor) or np.asarray(column[0]).dtype.kind in "biuf"
    return holds_numbers and not _name_their_rows(column)


def _name_their_rows(column: list[Any]) -> bool:
    """Whether these are numbers or names, each of its own row."""
    values = [value.item() if isinstance(value, Tensor) and _is_whole(value) else value for value in column]
    are_names = all(isinstance(value, Integral | str | os.PathLike) for value in values)
    return are_names and len(set(values)) == len(values)


def _is_whole(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.ndim == 0 and not value.is_floating_point()
    return isinstance(value, Integral)
