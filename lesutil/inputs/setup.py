"""What every estimator is given: the caller's rows, model and losses, checked.

Each stage is frozen, and makes the next. `Sources` are opened, with a first window to try a model and the losses on,
so that a mistake is found before the long work. Read, they are `Data`. With the losses, that is a `Setup`.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.base.cache import Cache
from lesutil.base.device import resolve_device
from lesutil.base.errors import InputError, collecting_doubts, doubts_so_far
from lesutil.base.fingerprint import NoFingerprint, fingerprint
from lesutil.base.precision import full_precision
from lesutil.inputs.arguments import Selection, selected_rows
from lesutil.inputs.batches import Labels
from lesutil.inputs.copying import checked_model
from lesutil.inputs.digests import Digests, digest_rows
from lesutil.inputs.examples import Examples
from lesutil.inputs.labels import Classes, checked_names, class_numbers, numbered
from lesutil.inputs.losses import LOSS_NAMES, REGRESSIONS
from lesutil.inputs.network import Network
from lesutil.inputs.objective import Loss, Losses
from lesutil.inputs.repeats import Halves
from lesutil.inputs.rows import Rows

CacheLike = Cache | str | os.PathLike[str] | None


@contextmanager
def measuring() -> Iterator[None]:
    """The same numerical setting for every call, whatever the caller's: no graph, no autocast, no inference mode."""
    with torch.inference_mode(False), torch.no_grad(), full_precision():
        yield


def glimpse(given: object) -> str | None:
    """A short digest, by which two results can be seen to share their first weights."""
    try:
        return None if given is None else fingerprint(given)[:12]
    except NoFingerprint:
        return None


@dataclass(frozen=True)
class Side:
    """The training or the test examples."""

    name: str
    inputs: Rows  # or, for the caller's own algorithm, as they were given
    labels: Tensor  # as given, with names numbered; on the CPU
    device: torch.device
    digests: Digests
    index: Any = None  # of the caller's pandas table

    def __len__(self) -> int:
        return len(self.labels)

    def targets(self, loss: Loss) -> Tensor:
        """The labels as this loss takes them, on the device."""
        return loss.targets(self.labels, self.name).to(self.device)


@dataclass(frozen=True)
class Data:
    """Every example, read, and where the work runs. It needs no model and no loss."""

    train: Side
    test: Side
    rows: Tensor  # the training rows asked for, on the CPU
    uniform_rows: bool  # whether those are all the rows, or a uniform draw
    class_names: tuple[str, ...] | None
    has_names: bool  # whether the labels were given as names
    device: torch.device
    cache: Cache

    def with_losses(self, losses: Losses, network: Network | None = None) -> "Setup":
        _require_a_name_each(self.class_names, self.has_names, losses.loss)
        for side, loss in ((self.train, losses.loss), (self.test, losses.measured)):
            targets = side.targets(loss)
            if loss.kind == "custom" and network is not None:
                # Rows that differ in their labels, if any do.
                kinds = side.labels.reshape(len(side), -1).double().unique(dim=0, return_inverse=True)[1]
                rows = torch.stack([kinds.argmin(), kinds.argmax(), kinds.argmin()])
                outputs = network.sample_outputs
                loss.warn_unless_a_sum(outputs[torch.arange(3) % len(outputs)], targets[rows])
        own = {field.name: getattr(self, field.name) for field in fields(Data)}
        return Setup(**own, losses=losses, model_copy=network)


@dataclass(frozen=True)
class Setup(Data):
    """The `Data`, with the losses and, unless the algorithm is the caller's own, a copy of the model."""

    losses: Losses
    model_copy: Network | None
    doubts: tuple[str, ...] = ()  # that `prepare` raised, for every result that is measured from this

    @property
    def network(self) -> Network:
        assert self.model_copy is not None, "the caller's own algorithm has no network"
        return self.model_copy

    @property
    def loss(self) -> Loss:
        """Of training."""
        return self.losses.loss

    @property
    def measured(self) -> Loss:
        """In which the changes are."""
        return self.losses.measured

    @cached_property
    def classes(self) -> Classes | None:
        """Of every training row and test point, if the labels are classes."""
        count = max(self.loss.shape.numel(), 2)
        train, test = (class_numbers(side.labels, count) for side in (self.train, self.test))
        if train is None or test is None or self.loss.name in REGRESSIONS or len(self.loss.shape) > 1:
            return None
        return Classes(train, test, self.class_names or tuple(map(str, range(count))))

    def fit_facts(self, train_outputs: Tensor, test_outputs: Tensor) -> dict[str, float]:
        """The mean loss and, for a classifier, the share of right answers, from the outputs of the trained model."""
        facts = {}
        for side, outputs in ((self.train, train_outputs), (self.test, test_outputs)):
            targets = self.measured.targets(side.labels, side.name).to(outputs.device)
            facts[f"{side.name}_loss"] = float(self.measured.checked(outputs, targets).mean())
            if self.classes is not None and not self.loss.is_regression:
                right = self.loss.count_right(outputs, getattr(self.classes, side.name))
                facts[f"{side.name}_accuracy"] = right / len(side)
        return facts

    def what_counts(self) -> object:
        sides = [(side.inputs, side.labels) for side in (self.train, self.test)]
        return self.model_copy, sides, self.loss, self.measured, self.device.type


@dataclass(frozen=True)
class Sources:
    """The examples, opened but not yet read."""

    train: Examples
    test: Examples
    rows: Any  # as they were asked for
    class_names: tuple[str, ...] | None
    device: torch.device
    cache: Cache
    may_augment: bool = False

    @staticmethod
    def open(
        train: Any,
        test: Any,
        *,
        rows: Any = None,
        class_names: Iterable[object] | None = None,
        device: str | torch.device = "auto",
        cache: CacheLike = None,
        may_augment: bool = False,
    ) -> "Sources":
        settings = checked_names(class_names), resolve_device(device), Cache.of(cache)
        first = Examples(train, "train", may_augment=may_augment)
        rows = list(rows) if isinstance(rows, Iterator) else rows
        sources = Sources(first, Examples(test, "test", first.columns), rows, *settings, may_augment)
        sources.selection()
        return sources

    def selection(self) -> Selection | None:
        """The rows asked for. None for a stream, whose length is not known until it has been read."""
        return None if self.train.count is None else selected_rows(self.rows, self.train.count, self.train.index)

    def network(self, model: nn.Module, dtype: torch.dtype | None = None) -> Network:
        """With no dtype, the copy is in float32, or in float64 if the model or its inputs are."""
        given = (*checked_model(model).parameters(), *self.train.first.rows.groups[0].tensors)
        dtype = dtype or (torch.float64 if any(part.dtype == torch.float64 for part in given) else torch.float32)
        network = Network(model, self.train.first, dtype, self.device, self.cache)
        network.outputs(self.test.first.rows, torch.arange(min(2, len(self.test.first.rows))))
        return network

    def try_losses(self, losses: Losses) -> None:
        """On the labels that are known without reading."""
        _require_a_name_each(self.class_names, False, losses.loss)
        for source, loss in ((self.train, losses.loss), (self.test, losses.measured)):
            if isinstance(known := source.first.labels if source.labels is None else source.labels, Tensor):
                loss.targets(known, source.name)

    def read(self, network: Network, losses: Losses, through: Callable[[Rows], Rows] = lambda rows: rows) -> Setup:
        """Read every example, once. `through` may turn each window of rows into something smaller to keep."""

        def watched(rows: Rows) -> Rows:
            network.warn_of_unmasked_padding(rows)
            return through(rows)

        self.try_losses(losses)
        return self.read_data(watched, network.class_order).with_losses(losses, network)

    def read_data(
        self,
        through: Callable[[Rows], Rows] = lambda rows: rows,
        class_order: Callable[[Any], list[str] | None] = lambda labels: None,
    ) -> Data:
        sources = self.train, self.test
        inputs, given, halves = zip(*(_read_and_digest(source, through) for source in sources), strict=True)
        has_names = not isinstance(given[0], Tensor)
        known = (class_order(given[0]) or self.train.categories) if has_names else None
        labels, names = numbered(given, self.class_names or known)
        sides = []
        for source, rows, numbers, digested in zip(sources, inputs, labels, halves, strict=True):
            # Only a data set that makes its own items can augment them, or take a script's own transform.
            may_vary = self.may_augment and source.labels is None
            digests = Digests.of(digested, numbers, names if has_names else None, may_vary)
            sides.append(Side(source.name, rows, numbers, self.device, digests, source.index))
        train, test = sides
        selection = selected_rows(self.rows, len(train), train.index)
        return Data(train, test, *selection, names, has_names, self.device, self.cache)


def _read_and_digest(source: Examples, through: Callable[[Rows], Rows]) -> tuple[Rows, Labels, Halves]:
    """The digests are of the rows as they were given, before `through` makes something else of them."""
    pieces = []

    def digested(window: Rows) -> Rows:
        pieces.append(digest_rows(window))
        return through(window)

    rows, labels = source.read(digested)
    return rows, labels, Halves.join(pieces)


@collecting_doubts()
@measuring()
def prepare(
    model: nn.Module,
    train: Any,
    test: Any,
    *,
    loss: Any = "cross_entropy",
    eval_loss: Any = None,
    loss_bound: float | None = None,
    dtype: torch.dtype | None = torch.float64,
    loss_names: tuple[str, ...] = LOSS_NAMES,
    **options: Any,
) -> Setup:
    """A `Setup` with every row held in memory. The options are `rows`, `class_names`, `device` and `cache`."""
    sources = Sources.open(train, test, **options)
    network = sources.network(model, dtype)
    setup = sources.read(
        network, Losses.of(network.output_shape, loss, eval_loss, loss_bound, loss_names, network.ending)
    )
    return replace(setup, doubts=doubts_so_far())


def _require_a_name_each(names: tuple[str, ...] | None, are_labels: bool, loss: Loss) -> None:
    count = max(loss.shape.numel(), 2)
    if are_labels and (len(names or ()) != count or loss.is_regression):
        raise InputError(
            f"The labels are {len(names or ())} different names, and the model has {loss.shape.numel()} outputs. "
            "For a classifier, give class_names in the order of its outputs."
        )
    if names is not None and len(names) != count and len(loss.shape) <= 1 and not loss.is_regression:
        raise InputError(f"class_names has {len(names)} names, but the model has {count} classes.")
