"""From the bank's outputs to losses, and to their changes."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.algorithms.algorithm import Outputs, Run
from lesutil.bank.bank import Bank, Made
from lesutil.bank.output_kinds import SMALLEST_PROBABILITY, OutputKind, kind_of_outputs
from lesutil.inputs.labels import answers
from lesutil.inputs.setup import Setup
from lesutil.results.predictions import Predictions

_NUMBERS_AT_ONCE = 4e6  # of the runs' outputs that are scored together
_SEEDS_AT_ONCE = 256  # at least. The bank holds a run on all the rows for each seed that it is asked for


class Losses(NamedTuple):
    """Of one run, or with a first axis for several."""

    train: Tensor
    test: Tensor


class Changes(NamedTuple):
    """A line for each run that was made in time, in the order asked: the losses on all the rows, less the run's."""

    places: Tensor  # among the runs that were asked for
    own: Tensor  # the mean change at the changed rows
    held_out: Tensor  # those rows' mean loss in the run
    test: Tensor  # runs x test points


class Scoring:
    """`setup_for` gives the setup from the shape of an example's logits, which the reference run shows."""

    def __init__(self, bank: Bank, setup_for: Callable[[torch.Size], Setup], loss_kind: str, labels: Tensor) -> None:
        self.bank, reference = bank, bank.sentinels.reference
        self.kind = kind_of_outputs(bank.algorithm.gives_probabilities, reference, loss_kind, labels)
        self.setup = setup = setup_for(self.kind.as_logits(reference.test).shape[1:])
        self.met_a_zero = False  # whether a loss was as large as the smallest probability allows
        self.saw_a_change = False  # in any test loss
        self.seeds_differ = False  # whether the runs on all the rows do
        self.rounding = 0.0  # the root mean square change in a test loss, from running side by side
        self._train_targets = setup.measured.targets(setup.train.labels, "train")
        self._test_targets = setup.measured.targets(setup.test.labels, "test")
        self._unclipped_targets = setup.losses.unclipped.targets(setup.train.labels, "train")
        self._held_out_sums, self._held_out_counts = torch.zeros(2, len(setup.train), dtype=torch.float64)
        self._fits: dict[int, dict[str, float]] = {}  # by seed
        self._runs_at_once = max(10, int(_NUMBERS_AT_ONCE / (reference.train.size + reference.test.size)))
        self._reference_losses = self._note_fit(bank.seed, reference).test
        self.largest_loss = float(self._reference_losses.abs().max())

    def changes(self, runs: Sequence[Run], deadline: float = math.inf) -> Changes:
        """Compare each of these runs with the run on all the rows that has its seed."""
        places = {run: place for place, run in enumerate(runs)}
        own, held_out = torch.empty(2, len(runs), dtype=torch.float64)
        test = torch.empty(len(runs), len(self.setup.test), dtype=torch.float64)
        is_done = torch.zeros(len(runs), dtype=torch.bool)
        for batch in self._batches(runs, deadline):
            where = torch.tensor([places[made.run] for made in batch])
            own[where], held_out[where], test[where] = self._changes_in(batch)
            is_done[where] = True
        done = is_done.nonzero()[:, 0]
        return Changes(done, own[done], held_out[done], test if is_done.all() else test[done])

    def subsets(self, runs: Sequence[Run], deadline: float) -> dict[Run, Losses]:
        """Each run's loss at every training row and test point."""
        found = {}
        for batch in self._batches(runs, deadline):
            train = self._losses(np.stack([made.outputs.train for made in batch]), self._train_targets, stacked=True)
            test = self._losses(np.stack([made.outputs.test for made in batch]), self._test_targets, stacked=True)
            self.saw_a_change |= bool((test != test[0]).any())
            for place, made in enumerate(batch):
                found[made.run] = Losses(train[place], test[place])
        return found

    def train_losses(self, outputs: Outputs) -> Tensor:
        """Of a run that gave its outputs at every training row."""
        return self._losses(outputs.train, self._train_targets)

    def test_losses(self, outputs: Outputs) -> Tensor:
        return self._losses(outputs.test, self._test_targets)

    @property
    def has_classes(self) -> bool:
        return self.setup.classes is not None and not self.setup.loss.is_regression

    def is_right(self, outputs: Outputs) -> Tensor:
        """For each test point, whether a classifier's answer is its label."""
        assert self.setup.classes is not None
        logits = self.setup.loss.ending.logits(self._logits(outputs.test).reshape(len(outputs.test), -1))
        return answers(logits) == self.setup.classes.test

    def note_held_out(self, batch: Sequence[Made]) -> None:
        """Keep the unclipped loss of the rows that these runs lacked, since a bounded loss ties many of them."""
        if not self.setup.measured.is_clipped:
            return
        outputs = [
            made.outputs.train[made.run.change.rows] if made.run.is_subset else made.outputs.train for made in batch
        ]
        rows = torch.tensor([row for made in batch for row in made.run.change.rows], dtype=torch.int64)
        losses = self.setup.losses.unclipped(self._logits(np.concatenate(outputs)), self._unclipped_targets[rows])
        self._held_out_sums.index_add_(0, rows, losses.double())
        self._held_out_counts.index_add_(0, rows, torch.ones_like(losses, dtype=torch.float64))

    def unclipped_held_out(self, rows: Tensor) -> Tensor | None:
        """The means of those. None if the measured loss is not clipped."""
        return (self._held_out_sums / self._held_out_counts)[rows] if self.setup.measured.is_clipped else None

    def predictions(self) -> Predictions:
        """Of the reference run."""
        return Predictions.of(self.setup, self._logits(self.bank.sentinels.reference.test))

    def fit(self, seeds: Sequence[int] | None = None) -> dict[str, float]:
        """The means over these seeds, or over all, of the losses and accuracies on all the rows."""
        each = [self._fits[seed] for seed in sorted(seeds or self._fits) if seed in self._fits]
        return {name: math.fsum(facts[name] for facts in each) / len(each) for name in each[0]}

    def _batches(self, runs: Sequence[Run], deadline: float) -> Iterator[list[Made]]:
        """Ask the bank for the runs of a limited number of seeds at a time, and yield them in batches to score."""
        seed_starts = [place for place, run in enumerate(runs) if place == 0 or run.seed != runs[place - 1].seed]
        starts = seed_starts[:: max(self._runs_at_once, _SEEDS_AT_ONCE)]
        for start, end in zip(starts, [*starts[1:], len(runs)], strict=False):
            made = self.bank.get(runs[start:end], deadline)
            while batch := list(islice(made, self._runs_at_once)):
                self.note_held_out(batch)
                yield batch

    def _changes_in(self, batch: Sequence[Made]) -> tuple[Tensor, Tensor, Tensor]:
        distinct = {id(made.whole): made for made in batch}  # many runs share one run on all the rows
        scored = {key: self._whole_losses(made) for key, made in distinct.items()}
        wholes = [scored[id(made.whole)] for made in batch]
        rows = [made.run.change.rows for made in batch]

        own_before = [whole.train.numpy()[own].mean() for whole, own in zip(wholes, rows, strict=True)]
        own_outputs = np.concatenate([made.outputs.train for made in batch])
        own_losses = self._losses(own_outputs, self._train_targets[np.concatenate(rows)])
        held_out = torch.segment_reduce(own_losses, "mean", lengths=torch.tensor([len(own) for own in rows]))

        test_before = torch.stack([whole.test for whole in wholes])
        test_after = self._losses(np.stack([made.outputs.test for made in batch]), self._test_targets, stacked=True)
        self.saw_a_change |= not torch.equal(test_before, test_after)
        return torch.tensor(own_before) - held_out, held_out, test_before - test_after

    def _whole_losses(self, made: Made) -> Losses:
        assert made.whole is not None
        losses, sentinels = self._note_fit(made.run.seed, made.whole), self.bank.sentinels
        if made.run.seed != self.bank.seed:
            self.seeds_differ |= sentinels.differs(made.whole)
        elif sentinels.repeats:
            self.rounding = max(self.rounding, float((losses.test - self._reference_losses).square().mean().sqrt()))
        return losses

    def _note_fit(self, seed: int, whole: Outputs) -> Losses:
        losses = Losses(self._losses(whole.train, self._train_targets), self._losses(whole.test, self._test_targets))
        if seed in self._fits:
            return losses
        facts = self._fits[seed] = {}
        classes = None if self.setup.loss.is_regression else self.setup.classes
        for side, outputs, each in zip(Losses._fields, (whole.train, whole.test), losses, strict=True):
            facts[f"{side}_loss"] = float(each.mean())
            if classes is not None:
                right = self.setup.loss.count_right(self._logits(outputs), getattr(classes, side))
                facts[f"{side}_accuracy"] = right / len(each)
        facts["train_variance"] = float(losses.train.var(correction=0))
        return losses

    def _losses(self, outputs: np.ndarray, targets: Tensor, *, stacked: bool = False) -> Tensor:
        """`stacked` outputs have a first axis for the runs."""
        if stacked:
            logits = self._logits(np.concatenate(outputs)).unflatten(0, (len(outputs), -1))
        else:
            logits = self._logits(outputs)
        losses = self.setup.measured.checked(logits, targets)
        if self.kind is not OutputKind.AS_THEY_ARE and self.setup.measured.kind != "custom":
            self.met_a_zero |= float(losses.max()) > -0.999 * math.log(SMALLEST_PROBABILITY)
        return losses

    def _logits(self, outputs: np.ndarray) -> Tensor:
        return self.kind.as_logits(outputs).reshape(len(outputs), *self.setup.loss.shape)  # a model's may be flat
