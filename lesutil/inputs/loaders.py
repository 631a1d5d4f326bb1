"""Reading a Dataset or a DataLoader: every row once, in the data set's order, and untouched by its neighbours."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, count, groupby
from typing import Any, NamedTuple

import torch
from torch.utils import data

from lesutil.base.errors import InputError, blame, warn_of_doubt
from lesutil.base.seeds import keeping_randomness, next_draws, reseed
from lesutil.inputs.batches import Labels, as_labels, as_tensor, checked_batch, count_rows, join_labels, split_batch
from lesutil.inputs.rows import Inputs, Rows

WINDOW = 128  # rows that are read at once
_CPU = torch.device("cpu")
_FIRST_WINDOW = 8  # enough to try the model on, so that a mistake is found before much is read


class Window(NamedTuple):
    rows: Rows
    labels: Labels
    # Some of these rows as the caller's own collate function batches them, where it has one.
    together: tuple[torch.Tensor, Inputs] | None = None


def read_loader(source: Any, name: str, *, may_augment: bool = False) -> tuple[Iterator[Window], int | None]:
    """The windows of a DataLoader or a data set, and the number of rows if it is known."""
    windows, length = _windows(source, name)
    return _seeded(windows, name, may_augment), length


def item_of(dataset: Any, row: Any) -> Any:
    """One row of a map-style data set, which may only know how to give several."""
    if getattr(type(dataset), "__getitem__", None) in (None, data.Dataset.__getitem__):
        return dataset.__getitems__([row])[0]
    return dataset[row]


def _seeded(windows: Iterator[Window], name: str, may_augment: bool) -> Iterator[Window]:
    """So that a data set which augments its rows gives the same ones in every call."""
    with keeping_randomness():
        reseed(0, _CPU)
        untouched = next_draws()
    for seed in count():
        with keeping_randomness():
            reseed(seed, _CPU)
            window = next(windows, None)
            is_random = not seed and not may_augment and next_draws() != untouched
        if is_random:
            warn_of_doubt(
                f"The data set {name} draws random numbers as it is read, as augmentation does. Each row is read once, "
                "so one fixed draw is measured. Turn that off, or rerun the whole training with lesutil.Loop."
            )
        if window is None:
            return
        yield window


def _windows(source: Any, name: str) -> tuple[Iterator[Window], int | None]:
    loader = source if isinstance(source, data.DataLoader) else data.DataLoader(source, generator=torch.Generator())
    is_batched = loader.batch_sampler is None  # batch_size=None: the data set gives whole batches
    own = None if loader.collate_fn is data.default_collate else loader.collate_fn
    together = loader.batch_size or getattr(loader.batch_sampler, "batch_size", _FIRST_WINDOW)
    options: dict[str, Any] = {
        "collate_fn": _Collator(name, own, together, is_batched),
        "generator": torch.Generator(),  # a loader otherwise draws from the global one
    }
    workers = {key: getattr(loader, key) for key in ("num_workers", "worker_init_fn", "multiprocessing_context")}
    if isinstance(loader.dataset, data.IterableDataset):
        return _stream(loader.dataset, options | {"batch_size": 1 if is_batched else WINDOW}, workers), None
    order = _order(loader, name)
    first = 1 if is_batched else max(_FIRST_WINDOW, together if own else 0)
    size = 1 if is_batched else WINDOW
    windows = [order[:first], *(order[start : start + size] for start in range(first, len(order), size))]
    reader = data.DataLoader(loader.dataset, batch_sampler=[*map(list, filter(len, windows))], **options, **workers)
    return iter(reader), None if is_batched else len(order)


def _stream(stream: Any, options: dict[str, Any], workers: dict[str, Any]) -> Iterator[Window]:
    """In this process, since workers would interleave their shares, or each give the whole stream."""
    try:
        windows = iter(data.DataLoader(stream, **options))
        first = next(windows)
    except StopIteration:
        return
    except (AttributeError, TypeError):  # it may rely on being in a worker, and a single one has all the rows
        if not workers["num_workers"]:
            raise
        workers["num_workers"] = 1
        yield from data.DataLoader(stream, **options, **workers)
        return
    yield from chain([first], windows)


def _order(loader: data.DataLoader, name: str) -> Sequence[int]:
    """The rows that the loader's sampler selects, without its shuffling, and with the last batch."""
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = sampler.sampler if type(sampler) is data.BatchSampler else sampler
    everything = range(len(loader.dataset))  # type: ignore[arg-type]
    if type(sampler) is data.SequentialSampler:
        return range(len(sampler))
    if not isinstance(sampler, data.WeightedRandomSampler) and not getattr(sampler, "replacement", False):
        with torch.random.fork_rng(devices=[]):
            drawn = sampler.indices if isinstance(sampler, data.SubsetRandomSampler) else list(copy.copy(sampler))
        is_batches = sampler is loader.batch_sampler
        if is_batches or all(count_rows(index) is None for index in drawn):
            rows = sorted(map(int, chain(*drawn) if is_batches else drawn))
            if isinstance(sampler, data.SubsetRandomSampler) and len(set(rows)) == len(rows) or rows == [*everything]:
                return rows
    raise InputError(
        f"{name} has a sampler, {type(sampler).__name__}, that weights, repeats or leaves out rows, and each row must "
        "count once. Pass its Dataset, or a Subset of it."
    )


class _Collator:
    """Collates each row by itself, so that no sorting can move it and no padding can reach it."""

    def __init__(self, name: str, own: Callable[[Any], Any] | None, together: int, is_batched: bool) -> None:
        self._name, self._own, self._together, self._is_batched = name, own, together, is_batched
        self._has_rows: bool | None = None

    def __call__(self, items: list[Any]) -> Window:
        if self._is_batched:
            return self._window([checked_batch(*self._collated(item), self._name) for item in items])
        if any(item is None for item in items):
            raise InputError(f"{self._name} has a row that is None. Leave such rows out with a Subset.")
        if self._own is None:
            return self._window([*self._stacked(items)])
        is_first = self._has_rows is None
        if is_first:
            self._has_rows = all(self._gives_rows(items[0], size) for size in (2, 3))
        batches = [self._alone(item) for item in items]
        window = self._window(batches)
        return window._replace(together=self._sample(items, batches)) if is_first else window

    def _window(self, batches: list[tuple[Inputs, Labels]]) -> Window:
        inputs, labels = zip(*batches, strict=True)
        return Window(Rows.of(*inputs), join_labels(list(labels), self._name))

    def _stacked(self, items: list[Any]) -> Iterator[tuple[Inputs, Labels]]:
        """As torch collates by default, but with a list of numbers as one input, and with rows of any length."""
        rows = [(_row_as_tensors(inputs, self._name), label) for inputs, label in map(self._split_item, items)]
        for _, same in groupby(rows, lambda row: row[0].form):
            inputs, labels = zip(*same, strict=True)
            yield Inputs.join(inputs), as_labels(labels, self._name)

    def _split_item(self, item: Any) -> tuple[Inputs, Any]:
        is_pair = isinstance(item, tuple | list) and len(item) == 2
        if is_pair and isinstance(item[0], list) and not any(getattr(part, "shape", ()) for part in item[0]):
            return Inputs((item[0],)), item[1]
        return split_batch(item, self._name)

    def _collated(self, items: Any) -> tuple[Inputs, Any]:
        assert self._own is not None
        try:
            # Copies, since a collate function may sort its list or take the labels out of its items.
            batch = self._own(items if self._is_batched else [_shallow(item) for item in items])
        except Exception as error:
            raise blame(f"The collate_fn of {self._name} fails on a row by itself", error) from error
        return split_batch(batch, self._name)

    def _gives_rows(self, item: Any, count: int) -> bool:
        inputs, labels = self._collated([item] * count)
        if count_rows(labels) != count:
            raise InputError(f"The collate_fn of {self._name} must give one label for each row that it is given.")
        return all(hasattr(p, "shape") and count_rows(p) == count for p in (*inputs.args, *inputs.kwargs.values()))

    def _alone(self, item: Any) -> tuple[Inputs, Labels]:
        inputs, labels = self._collated([item, item])  # twice, since many a function squeezes a batch of one
        if self._has_rows:
            inputs, labels = checked_batch(inputs, labels, self._name)
            return inputs[:1].map(torch.clone), labels[:1]
        return _opaque(self._collated([item])[0]), as_labels(labels, self._name)[:1]

    def _sample(self, items: list[Any], alone: list[tuple[Inputs, Labels]]) -> tuple[torch.Tensor, Inputs] | None:
        """One of the loader's own batches: the first whose rows differ in shape, if there is one."""
        choices = torch.arange(len(items)).split(self._together)
        rows = next((c for c in choices if len({alone[row][0].form for row in c.tolist()}) > 1), choices[0])
        return (rows, _opaque(self._collated([items[row] for row in rows])[0])) if len(rows) > 1 else None


def _opaque(inputs: Inputs) -> Inputs:
    return Inputs(inputs.args, inputs.kwargs, is_opaque=True)


def _shallow(item: Any) -> Any:
    return copy.copy(item) if isinstance(item, Mapping | list) else item


def _row_as_tensors(inputs: Inputs, name: str) -> Inputs:
    args = tuple(as_tensor(part, f"{name} inputs")[None] for part in inputs.args)
    return Inputs(args, {key: as_tensor(part, f"{name}[{key!r}]")[None] for key, part in inputs.kwargs.items()})
