"""Examples as a model takes them: one batch's arguments, and all of a data set's rows."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map_only


@dataclass(frozen=True)
class Inputs:
    """The arguments of `model(*args, **kwargs)`, each a tensor with a row for every example.

    An opaque batch is a single example in a form that only the model understands, such as a packed sequence.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    is_opaque: bool = False

    def __len__(self) -> int:
        return 1 if self.is_opaque else len(self.tensors[0])

    def __getitem__(self, rows: Tensor | slice) -> "Inputs":
        if self.is_opaque:
            return self
        return self.map(lambda part: part[rows.to(part.device) if isinstance(rows, Tensor) else rows])

    def picked(self, rows: Tensor) -> "Inputs":
        """As `self[rows]` for numbers that are not negative, and several times as quick."""

        def pick(part: Tensor) -> Tensor:
            numbers = rows.to(part.device)
            return part.index_select(0, numbers) if part.is_contiguous() else part[numbers]  # that keeps its layout

        return self if self.is_opaque else self.map(pick)

    @property
    def tensors(self) -> list[Tensor]:
        parts = tree_leaves((self.args, self.kwargs)) if self.is_opaque else (*self.args, *self.kwargs.values())
        return [part for part in parts if isinstance(part, Tensor)]

    @property
    def form(self) -> object:
        """Equal for batches that can be joined."""
        return id(self) if self.is_opaque else (*self.kwargs, *((t.shape[1:], t.dtype) for t in self.tensors))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        if self.is_opaque:
            return replace(self, args=_map_within(self.args, change), kwargs=_map_within(self.kwargs, change))
        return Inputs(tuple(map(change, self.args)), {name: change(part) for name, part in self.kwargs.items()})

    def describe(self) -> str:
        shapes = [f"{t.dtype} of shape {tuple(t.shape[not self.is_opaque :])}" for t in self.tensors]
        return f"inputs of {' and '.join(shapes)}".replace("torch.", "") if shapes else "inputs"

    @staticmethod
    def join(batches: Sequence["Inputs"]) -> "Inputs":
        if len(batches) == 1:
            return batches[0]
        columns = map(torch.cat, zip(*(batch.tensors for batch in batches), strict=True))
        return batches[0].map(lambda _: next(columns))


def _map_within(tree: Any, change: Callable[[Tensor], Tensor]) -> Any:
    def changed(part: Tensor | PackedSequence) -> Tensor | PackedSequence:
        if isinstance(part, Tensor):
            return change(part)
        data, batch_sizes, *orders = tree_map_only(Tensor, change, tuple(part))
        return PackedSequence(data, batch_sizes.cpu(), *orders)  # torch takes these on no other device

    return tree_map_only((Tensor, PackedSequence), changed, tree, lambda part: isinstance(part, PackedSequence))


class Rows:
    """Numbered examples. Those of one shape are kept together, so that none is ever padded to fit another."""

    def __init__(self, pieces: Iterable[tuple[Tensor, Inputs]]) -> None:
        """Each piece is a batch with the numbers of its rows. Together these run from 0 without a gap."""
        by_form: dict[object, list[tuple[Tensor, Inputs]]] = {}
        for numbers, inputs in pieces:
            by_form.setdefault(inputs.form, []).append((numbers, inputs))
        self.groups = [Inputs.join([inputs for _, inputs in same]) for same in by_form.values()]
        self._members = [torch.cat([numbers for numbers, _ in same]) for same in by_form.values()]
        self._group, self._place = torch.empty(2, sum(map(len, self._members)), dtype=torch.int64)
        for group, numbers in enumerate(self._members):
            self._group[numbers], self._place[numbers] = group, torch.arange(len(numbers))

    @staticmethod
    def of(*batches: Inputs) -> "Rows":
        return Rows(zip(torch.arange(sum(map(len, batches))).split([*map(len, batches)]), batches, strict=True))

    def __len__(self) -> int:
        return len(self._group)

    @property
    def is_one_batch(self) -> bool:
        """Whether `groups[0]` has every row, in order."""
        return len(self.groups) == 1 and not self.groups[0].is_opaque

    def singly(self, rows: Tensor) -> list[Inputs]:
        """Each of these rows as a batch of one."""
        found = torch.stack([self._group[rows], self._place[rows]], 1).tolist()
        return [self.groups[group][place : place + 1] for group, place in found]

    def pieces(self) -> Iterator[tuple[Tensor, Inputs]]:
        return zip(self._members, self.groups, strict=True)

    def batches(self, size: int, rows: Tensor | None = None) -> Iterator[tuple[Tensor, Inputs]]:
        """These rows or all, in batches of one shape, each with its places among those asked for."""
        group, place = (self._group, self._place) if rows is None else (self._group[rows], self._place[rows])
        if self.is_one_batch and len(place) <= size:
            yield torch.arange(len(place)), self.groups[0].picked(place)
            return
        numbers, counts = group.unique(return_counts=True)
        for number, same in zip(numbers.tolist(), group.argsort(stable=True).split(counts.tolist()), strict=True):
            for places in same.split(1 if self.groups[number].is_opaque else size):
                yield places, self.groups[number].picked(place[places])

    def apply(self, compute: Callable[[Inputs], Tensor], size: int, rows: Tensor | None = None) -> Tensor:
        """`compute` on every batch, with the results in the order of the rows."""
        places, results = zip(*((at, compute(inputs)) for at, inputs in self.batches(size, rows)), strict=True)
        return in_order(places, torch.cat(results)) if len(self.groups) > 1 else torch.cat(results)

    def map(self, change: Callable[[Inputs], Inputs]) -> "Rows":
        changed = copy.copy(self)
        changed.groups = list(map(change, self.groups))
        return changed

    @property
    def numel(self) -> int:
        return sum(part.numel() for group in self.groups for part in group.tensors)


def in_order(places: Sequence[Tensor], values: Tensor) -> Tensor:
    """Values that came batch by batch, each at its place."""
    return values[torch.cat(list(places)).argsort().to(values.device)]
