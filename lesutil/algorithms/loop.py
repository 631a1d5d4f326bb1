"""`Loop`: a training script measured as it is, on a Dataset in which other rows stand in for the removed ones."""

import operator
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import data

from lesutil.algorithms.algorithm import WHOLE, Change, Outputs, Run, naming
from lesutil.algorithms.functions import OwnCode, Predict, moved_to, takes
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.errors import InputError
from lesutil.base.seeds import derived_seed, keeping_randomness, reseed
from lesutil.inputs.examples import is_data_set
from lesutil.inputs.rows import Inputs, Rows
from lesutil.inputs.setup import Data, Side

_BATCH = 256  # rows at which a model is asked at once


@dataclass(frozen=True)
class Loop:
    """An algorithm for `rerun`: a training script that already exists.

    Args:
        fit: `fit(dataset, seed)` trains on a map-style Dataset, and returns a module or a function of inputs. torch,
            NumPy and `random` have been seeded. The Dataset has full length, and wherever a removed row would be read,
            a kept row is read, drawn afresh each time. So the batches and every other random draw stay as they were.
    """

    fit: Callable[[data.Dataset, int], Any]

    def __post_init__(self) -> None:
        if not takes(self.fit, None, None):
            raise InputError("Loop needs a function fit(dataset, seed), which returns the trained model.")


class StandIns(data.Dataset):
    """The user's rows, with a kept one in the place of each that is removed. It draws from no global generator.

    Rows that are `held_out` never stand in. `seen` is marked for each row that is read.
    """

    def __init__(
        self, rows: Any, removed: tuple[int, ...], seed: int, held_out: Sequence[int] = (), seen: Tensor | None = None
    ) -> None:
        self._rows, self._removed, self._seed, self._seen = rows, frozenset(removed), seed, seen
        self._kept = np.delete(np.arange(len(rows)), [*removed, *held_out])
        self._draws: dict[int | None, random.Random] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or np.ndim(index):
            return data.default_collate([self[row] for row in np.arange(len(self))[index]])
        row = range(len(self))[operator.index(index)]
        if self._seen is not None:
            self._seen.numpy()[row] = True
        item = self._rows[self._stand_in() if row in self._removed else row]
        return _copied(item)

    def __getattr__(self, name: str) -> Any:
        if name in ("classes", "class_to_idx"):
            return getattr(self._rows, name)
        raise AttributeError(f"The Dataset that Loop hands to fit has no {name!r}: read its rows as dataset[i].")

    def _stand_in(self) -> int:
        # A loader's worker gets a new copy of this object at every epoch, and a new seed of its own.
        worker = getattr(data.get_worker_info(), "seed", None)
        if worker not in self._draws:
            self._draws[worker] = random.Random(derived_seed(self._seed, f"stand-ins {worker}"))
        return int(self._kept[self._draws[worker].randrange(len(self._kept))])


def _copied(item: Any) -> Any:
    """A script may change what it reads in place, and a row is often a view of the user's array."""
    if type(item) in (tuple, list):
        return type(item)(map(_copied, item))
    if type(item) is dict:
        return {key: _copied(part) for key, part in item.items()}
    return item.clone() if isinstance(item, Tensor) else item.copy() if isinstance(item, np.ndarray) else item


class _ArrayRows(data.Dataset):
    """Examples that were given as arrays, as the items of a Dataset."""

    def __init__(self, side: Side, label_key: str) -> None:
        self._items = side.inputs.singly(torch.arange(len(side)))
        self._labels, self._label_key = side.labels, label_key

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, row: int) -> Any:
        inputs, label = self._items[row].map(lambda part: part[0]), self._labels[row]
        return inputs.kwargs | {self._label_key: label} if inputs.kwargs else (*inputs.args, label)


def dataset_of(train: Any) -> Any:
    """What a `Loop` reads its rows from: the Dataset, where a DataLoader was given."""
    rows = train.dataset if isinstance(train, data.DataLoader) else train
    if isinstance(rows, data.IterableDataset):
        raise InputError("Loop needs a map-style Dataset, whose rows have numbers. This one is a stream.")
    return rows


class LoopRuns(OwnCode):
    def __init__(self, loop: Loop, train: Any, read: Data, device: torch.device | None) -> None:
        super().__init__(loop.fit, read, device)
        label_key = "label" if isinstance(train, Mapping) and "labels" not in train else "labels"
        self._rows = dataset_of(train) if is_data_set(train) else _ArrayRows(read.train, label_key)
        self._train, self._test = read.train.inputs, read.test.inputs
        self._held_out: list[int] = []
        self._seen: Tensor | None = self._nothing_seen()  # until the first run is over
        if len(self._rows) != len(self._train):
            raise InputError("The DataLoader reads only some rows of its Dataset. Give Loop a Subset of it.")

    def key(self) -> object:
        return code_fingerprint(__name__), self.fit, self._names, self._held_out

    def doubts(self, whole: Outputs) -> list[str]:
        """Also finds the rows that the script holds out: a minority that it reads with neither of two seeds."""
        found, seen = super().doubts(whole), self._seen
        if seen is not None and len(seen) / 2 <= seen.sum() < len(seen):
            self._seen = self._nothing_seen()
            run = Run(WHOLE, derived_seed(0, "rows that are read") % 2**30)
            with keeping_randomness(), naming([run], self), torch.enable_grad():
                reseed(run.seed, self.device)
                self.train(run)
            self._held_out = (~seen).nonzero()[:, 0].tolist() if torch.equal(seen, self._seen) else []
        self._seen = None
        return found

    def _nothing_seen(self) -> Tensor:
        return torch.zeros(len(self._rows), dtype=torch.bool).share_memory_()  # with a loader's workers

    def train(self, run: Run) -> Any:
        return self.fit(StandIns(self._rows, run.change.removed, run.seed, self._held_out, self._seen), run.seed)

    def outputs(self, predict: Predict, change: Change) -> tuple[Tensor, Tensor]:
        def on(batch: Inputs) -> Tensor:
            given = batch if len(batch) > 1 or batch.is_opaque else batch[torch.zeros(2).long()]  # it may squeeze one
            given = given.map(lambda part: moved_to(predict, part.to(self.device or part.device, copy=True)))
            with torch.set_grad_enabled(not isinstance(predict, nn.Module)):
                outputs = self.as_outputs(predict, predict(*given.args, **given.kwargs))
            return outputs[: len(batch)] if len(given) > len(batch) else outputs

        def at(rows: Rows, chosen: list[int] | None) -> Tensor:
            return rows.apply(on, _BATCH, None if chosen is None else torch.tensor(chosen))

        return at(self._train, change.asked), at(self._test, None)
