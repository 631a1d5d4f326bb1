"""The start of a `Loop`: the script runs on the real Dataset, and only then are the examples read.

A script may set up its Dataset, as timm's does when it assigns a transform. The model must be asked at the rows as it
saw them.
"""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils import data

from lesutil.algorithms.algorithm import Run, naming, noting
from lesutil.algorithms.change import WHOLE
from lesutil.algorithms.loop.contents import private_copy
from lesutil.algorithms.loop.fields import Picked, fields_of, first_items
from lesutil.algorithms.loop.loop import Loop, LoopRuns
from lesutil.algorithms.loop.transforms import in_the_form_of
from lesutil.algorithms.own_code import FirstRun, Predict
from lesutil.algorithms.surroundings import Surroundings
from lesutil.base.device import resolve_device
from lesutil.base.errors import InputError
from lesutil.base.seeds import keeping_randomness
from lesutil.inputs.arguments import selected_rows
from lesutil.inputs.batches import split_batch
from lesutil.inputs.examples import Examples, is_data_set
from lesutil.inputs.loaders import item_of
from lesutil.inputs.setup import Data, Side, Sources

_GETS_NO_LOADER = "fit is given the Dataset of train, and not that DataLoader. Make the DataLoader inside fit."


def open_loop(
    loop: Loop, train: Any, test: Any, seed: int, surroundings: Surroundings, *, has_classes: bool, **options: Any
) -> tuple[LoopRuns, Data]:
    """Make the reference run, and read the examples. The options are those of `Sources.open`."""
    device = None if options["device"] == "auto" else resolve_device(options["device"])
    _check_before_training(train, test, options["rows"])
    if is_data_set(train):
        dataset = _dataset_of(train)
    else:
        label_key = "label" if isinstance(train, Mapping) and "labels" not in train else "labels"
        dataset = ArrayRows(Sources.open(train, train, **options).read_data().train, label_key)

    used = private_copy(dataset).dataset
    advice = noting(_GETS_NO_LOADER) if isinstance(train, data.DataLoader) else nullcontext()
    with advice, surroundings.entered(), naming([Run(WHOLE, seed)]):
        first = FirstRun.of(loop.fit, lambda: loop.fit(used, seed), seed, device)

    if is_data_set(train):
        as_left = used if _has_the_same_rows(used, dataset) else dataset
        train = _with_dataset(train, in_the_form_of(_dataset_of(test), as_left) if _has_plain_items(test) else as_left)
    sides = _without_spare_fields([train, test], first.predict, has_classes)
    read = Sources.open(*sides, may_augment=True, **options).read_data()
    return LoopRuns(loop, dataset, first, read, device), read


class ArrayRows(data.Dataset):
    """Examples that were given as arrays, as the items of a Dataset."""

    def __init__(self, side: Side, label_key: str) -> None:
        self._inputs, self._labels, self._label_key = side.inputs, side.labels, label_key

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, key: Any) -> Any:
        rows = torch.arange(len(self))[key] if isinstance(key, slice) else torch.as_tensor(key)
        if rows.ndim:
            return data.default_collate([self[row] for row in torch.arange(len(self))[rows]])
        (batch,) = self._inputs.singly(rows[None])
        inputs, label = batch.map(lambda part: part[0]), self._labels[rows]
        return inputs.kwargs | {self._label_key: label} if inputs.kwargs else (*inputs.args, label)


def _check_before_training(train: Any, test: Any, rows: Any) -> None:
    """Find the mistakes that the script could not mend by setting up its Datasets."""
    if is_data_set(train):
        dataset = _dataset_of(train)
        if isinstance(dataset, data.IterableDataset):
            raise InputError("Loop needs a map-style Dataset, whose rows have numbers. This one is a stream.")
        if not len(dataset):
            raise InputError("train holds no examples.")
        selected_rows(rows, len(dataset))
    if not is_data_set(test):
        Examples(test, "test")


def _dataset_of(side: Any) -> Any:
    return side.dataset if isinstance(side, data.DataLoader) else side


def _with_dataset(side: Any, dataset: Any) -> Any:
    if not isinstance(side, data.DataLoader):
        return dataset
    loader = copy.copy(side)
    vars(loader)["dataset"] = dataset  # a DataLoader forbids the assignment
    return loader


def _has_the_same_rows(used: Any, original: Any) -> bool:
    """Whether the script left its Dataset's rows in their number and order, as far as their labels show."""
    if len(used) != len(original):
        return False
    if list(map(_label_of, first_items(used))) == list(map(_label_of, first_items(original))):
        return True
    with keeping_randomness():
        now, before = ([_label_of(item_of(each, row)) for row in range(len(each))] for each in (used, original))
    were_shuffled = sorted(now) == sorted(before)  # otherwise the script gave them other labels
    return not were_shuffled


def _label_of(item: Any) -> str:
    try:
        _, label = split_batch(item, "train")
    except InputError:  # only the caller's own collate function understands it
        return ""
    return repr(label.tolist() if hasattr(label, "tolist") else label)


def _without_spare_fields(sides: list[Any], predict: Predict, has_classes: bool) -> list[Any]:
    picked, known = [], {}
    for side in sides:
        items = first_items(_dataset_of(side)) if _has_plain_items(side) else []
        if items:
            form = _form_of(items[0])  # the test points are too few to judge alone, if the training rows are like them
            if form not in known:
                known[form] = fields_of(items, predict, has_classes=has_classes)
            if (fields := known[form]) is not None:
                side = _with_dataset(side, Picked(_dataset_of(side), fields))
        picked.append(side)
    return picked


def _has_plain_items(side: Any) -> bool:
    if isinstance(side, data.DataLoader) and side.collate_fn is not data.default_collate:
        return False
    return is_data_set(side) and not isinstance(_dataset_of(side), data.IterableDataset)


def _form_of(item: Any) -> object:
    if isinstance(item, Mapping):
        return tuple(item)
    return len(item) if isinstance(item, tuple | list) else None
