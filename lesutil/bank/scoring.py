"""From the bank's outputs to losses, and to their changes."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.algorithms.algorithm import Outputs, Run
from lesutil.bank.bank import Bank
from lesutil.inputs.setup import Setup

_NUMBERS_AT_ONCE = 4e6


class Losses(NamedTuple):
    """Of the runs that were made in time, in the order asked."""

    places: Tensor  # among those asked for
    own: Tensor  # the mean change at the removed rows
    held_out: Tensor  # their mean loss in the run without them
    test: Tensor  # runs x test points: the changes


def gives_probabilities(bank: Bank, kind: str) -> bool:
    """Logits are never all from 0 to 1, with a sum near 1 in every row. Probabilities may have been rounded."""
    if (said := bank.algorithm.gives_probabilities) is not None:
        return said
    outputs = np.concatenate(bank.first)
    are_shares = outputs.ndim == 2 and outputs.shape[1] > 1 and outputs.min() >= 0
    return kind in ("cross_entropy", "binary") and are_shares and np.allclose(outputs.sum(1), 1, atol=0.05)


def as_logits(outputs: np.ndarray, are_probabilities: bool, kind: str) -> Tensor:
    given = torch.tensor(outputs, dtype=torch.float64)
    if are_probabilities:
        given = given.masked_fill(given == 0, torch.finfo(torch.float64).eps).log()  # as scikit-learn's log_loss
        given = given.diff() if kind == "binary" else given
    return given[:, None] if given.ndim == 1 else given


class Scoring:
    def __init__(self, bank: Bank, setup: Setup) -> None:
        self.bank, self.setup = bank, setup
        self.are_probabilities = gives_probabilities(bank, setup.loss.kind)
        self.met_a_zero = self.seeds_differ = False
        self.rounding = 0.0  # the root mean square change in a test loss, from running side by side
        self._targets = [setup.measured.targets(side.labels, side.name) for side in (setup.train, setup.test)]
        self._fits: dict[int, dict[str, float]] = {}
        self._at_once = max(10, int(_NUMBERS_AT_ONCE / sum(part.size for part in bank.first)))
        self._plain = self._losses(bank.first[1], 1)
        self.largest_loss = float(self._plain.abs().max())
        self._note_fit(bank.seed, bank.first)

    def removals(self, runs: Sequence[Run], until: float = math.inf) -> Losses:
        """The losses on all the rows, less those in these runs."""
        places = {run: place for place, run in enumerate(runs)}
        found = torch.empty(len(runs), 2 + len(self.setup.test), dtype=torch.float64)
        is_done = torch.zeros(len(runs), dtype=torch.bool)
        for some, outputs, wholes in self._batches(runs, until):
            distinct = {id(whole): (run.seed, whole) for run, whole in zip(some, wholes, strict=True)}
            scored = {key: self._whole_losses(*each) for key, each in distinct.items()}
            rows = [list(run.change.removed) for run in some]
            before = np.array([scored[id(whole)][0][own].mean() for whole, own in zip(wholes, rows, strict=True)])
            after = self._losses(np.concatenate([own for own, _ in outputs]), 0, np.concatenate(rows))
            held_out = torch.segment_reduce(after, "mean", lengths=torch.tensor([*map(len, rows)]))
            test = torch.stack([scored[id(whole)][1] for whole in wholes]) - self._of_many(outputs, 1)
            where = torch.tensor([places[run] for run in some])
            found[where], is_done[where] = torch.column_stack([torch.tensor(before) - held_out, held_out, test]), True
        found = found if is_done.all() else found[is_done]
        return Losses(is_done.nonzero()[:, 0], found[:, 0], found[:, 1], found[:, 2:])

    def subsets(self, runs: Sequence[Run], until: float) -> dict[Run, tuple[Tensor, Tensor]]:
        """Each run's loss at every training row and test point."""
        found: dict[Run, tuple[Tensor, Tensor]] = {}
        for some, outputs, _ in self._batches(runs, until):
            found |= zip(some, zip(self._of_many(outputs, 0), self._of_many(outputs, 1), strict=True), strict=True)
        return found

    def fit(self, seeds: Sequence[int] | None = None) -> dict[str, float]:
        """The means over these seeds, or over all, of the losses and accuracies on all the rows."""
        each = [self._fits[seed] for seed in sorted(seeds or self._fits) if seed in self._fits]
        return {name: math.fsum(facts[name] for facts in each) / len(each) for name in each[0]}

    def _batches(self, runs: Sequence[Run], until: float) -> Iterator[Any]:
        """The bank holds a whole run for each seed that it is asked for, so it is asked for few at a time."""
        changes = [place for place, run in enumerate(runs) if not place or run.seed != runs[place - 1].seed]
        starts = changes[:: max(self._at_once, 256)]
        for start, end in zip(starts, [*starts[1:], len(runs)], strict=False):
            made = self.bank.get(runs[start:end], until)
            while batch := list(islice(made, self._at_once)):
                yield zip(*batch, strict=True)

    def _whole_losses(self, seed: int, whole: Outputs) -> tuple[np.ndarray, Tensor]:
        own, test = self._note_fit(seed, whole)
        if seed != self.bank.seed:
            self.seeds_differ |= self.bank.differs(whole)
        elif self.bank.repeats:
            self.rounding = max(self.rounding, float((test - self._plain).square().mean().sqrt()))
        return own.numpy(), test

    def _note_fit(self, seed: int, whole: Outputs) -> tuple[Tensor, Tensor]:
        setup, logits = self.setup, [self._logits(part) for part in whole]
        own, test = map(setup.measured.checked, logits, self._targets)
        if seed not in self._fits:
            facts = self._fits[seed] = {}
            for name, outputs, losses in zip(("train", "test"), logits, (own, test), strict=True):
                facts[f"{name}_loss"] = float(losses.mean())
                if setup.classes is not None and not setup.loss.is_regression:
                    right = setup.loss.count_right(outputs, getattr(setup.classes, name))
                    facts[f"{name}_accuracy"] = right / len(losses)
            facts["train_variance"] = float(own.var(correction=0))
        return own, test

    def _of_many(self, outputs: Sequence[Outputs], side: int) -> Tensor:
        logits = self._logits(np.concatenate([each[side] for each in outputs]))
        return self.setup.measured.checked(logits.unflatten(0, (len(outputs), -1)), self._targets[side])

    def _losses(self, outputs: np.ndarray, side: int, rows: Any = slice(None)) -> Tensor:
        return self.setup.measured.checked(self._logits(outputs), self._targets[side][rows])

    def _logits(self, outputs: np.ndarray) -> Tensor:
        self.met_a_zero |= self.are_probabilities and not outputs.all()
        logits = as_logits(outputs, self.are_probabilities, self.setup.loss.kind)
        return logits.reshape(len(logits), *self.setup.loss.shape)  # a Training's outputs may be flat
