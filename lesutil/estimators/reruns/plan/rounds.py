"""Rounds of folds. A round puts each row into one of ten folds, and trains once without each fold, with one seed.

A row's value is the mean loss of the nine runs with it, less that of the one without. That is Feldman and Zhang's
estimate (2020). Rounds are independent, and give the standard errors.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.algorithms.algorithm import NotMadeAlike, Run
from lesutil.algorithms.change import Change
from lesutil.base.device import workspace
from lesutil.base.errors import raise_if_out_of_memory
from lesutil.base.seeds import generator
from lesutil.estimators.reruns.plan.sampler import Sampler, seed_for
from lesutil.estimators.reruns.plan.tally import EVERY_COLUMN, HELD_OUT, NUMBERS_AT_ONCE, OWN, TESTS, Pool, Tally

FOLDS = 10
KEPT_SHARE = 0.9  # of the rows, in each run
_ROUNDS_AT_ONCE = 25  # the most that the bank is asked for together
_ROWS_AT_ONCE = 4e5  # the most for those rounds times the training rows


def folds_of_round(number: int, m: int, classes: Tensor | None) -> Tensor:
    """Each row's fold. Rows are drawn independently, or a row's value would depend on its fellows'."""
    draws = generator(number, "subsets")
    folds = torch.randint(FOLDS, (m,), generator=draws)
    while classes is not None:  # a class that lies in one fold is drawn again, or a run would lack it
        sizes = (classes * FOLDS + folds).bincount(minlength=(int(classes.max()) + 1) * FOLDS).view(-1, FOLDS)
        is_in_one_fold = (sizes.amax(1) == sizes.sum(1)) & (sizes.sum(1) > 1)
        lost = is_in_one_fold[classes]
        if not lost.any():
            break
        folds[lost] = torch.randint(FOLDS, (int(lost.sum()),), generator=draws)
    return folds


def runs_of_round(folds: Tensor, seed: int) -> list[Run]:
    """A subset's rows count for more, so that the loss weighs as much against a penalty."""
    members = [(folds == fold).nonzero()[:, 0].tolist() for fold in range(FOLDS)]
    changes = [Change.without(rows, "on a random subset of the rows", scale=1 / KEPT_SHARE) for rows in members]
    return [Run(change, seed, is_subset=True) for change in changes]


class Rounds:
    """What the rounds so far say of these training rows, which are the units.

    The rows of a fold share their values, so only the folds' are held. A unit's line is made when it is asked for.
    """

    def __init__(self, rows: Tensor) -> None:
        self._rows = rows
        self._folds: list[Tensor] = []  # for each round: each unit's fold
        self._own: list[Tensor] = []  # units x 2: the held-out loss, and the change in the own loss
        self._values: list[Tensor] = []  # folds x test points

    def __len__(self) -> int:
        return len(self._folds)

    @property
    def variances(self) -> Tensor:
        """Of one round's value at each test point. Nearly all of it is noise."""
        return torch.cat(self._values).square().mean(0)

    @property
    def own_changes(self) -> Tensor:
        _, changes = torch.stack(self._own).mean(0).T
        return changes

    def add(self, folds: Tensor, train_losses: Tensor, test_losses: Tensor) -> None:
        """Add a round, from its runs' losses at every training row and test point."""
        held_out = train_losses[folds[self._rows], self._rows]
        own_changes = (train_losses.mean(0)[self._rows] - held_out) / KEPT_SHARE
        self._folds.append(folds[self._rows].to(torch.uint8))
        self._own.append(torch.stack([held_out, own_changes], 1))
        self._values.append((test_losses.mean(0) - test_losses) / KEPT_SHARE)

    def means(self, units: Tensor, columns: slice = EVERY_COLUMN) -> Tensor:
        """The tally's means alone. Units that have always shared a fold differ only in their own losses."""
        _, kinds = self._runs_without(units).unique(dim=0, return_inverse=True)
        one_of_each = units.new_zeros(int(kinds.max()) + 1).scatter_reduce_(0, kinds, units, "amax")
        means = self._lines(one_of_each)[0][:, columns].index_select(0, kinds)
        means[:, [HELD_OUT, OWN]] = torch.stack([each[units] for each in self._own]).mean(0)
        return means

    def tally(self, units: Tensor) -> Tally:
        means, singles = self._lines(units)
        squares = _summed(torch.cat(self._values).square_(), self._runs_without(units))
        squares.addcmul_(means, means, value=-len(self)).clamp_(min=0)
        squares[:, : TESTS.start] = len(self) * singles.var(1, correction=0)
        return Tally(units, torch.full((len(units),), float(len(self)), dtype=torch.float64), means, squares)

    def tallies(self) -> Iterator[Tally]:
        """Those of all the units, a block at a time."""
        widest = max(FOLDS * len(self), TESTS.start + self._values[0].shape[1])
        return map(self.tally, torch.arange(len(self._rows)).split(max(1, NUMBERS_AT_ONCE // widest)))

    def pool(self) -> Pool:
        squares, degrees = zip(*(tally.pool for tally in self.tallies()), strict=True)
        return Pool(torch.stack(squares).sum(0), sum(degrees))

    def _runs_without(self, units: Tensor) -> Tensor:
        """Units x rounds: the place, among all the runs, of the one that lacks the unit."""
        return torch.stack([folds[units] for folds in self._folds], 1).long() + FOLDS * torch.arange(len(self))

    def _lines(self, units: Tensor) -> tuple[Tensor, Tensor]:
        """Each unit's mean line, and the draws of its first columns: units x rounds x columns."""
        by_run, runs = torch.cat(self._values), self._runs_without(units)
        means = _summed(by_run / len(self), runs)
        signs = torch.sign(means[:, TESTS], out=workspace(len(units), by_run.shape[1], device=means.device))
        effects, sizes = by_run.mean(1)[runs], (signs @ by_run.T).gather(1, runs) / by_run.shape[1]
        own = torch.stack([each[units] for each in self._own], 1)
        singles = torch.cat([own, torch.stack([effects, sizes], 2)], 2)
        means[:, : TESTS.start] = singles.mean(1)
        return means, singles


def _summed(by_run: Tensor, runs: Tensor) -> Tensor:
    """A line for each unit, with the sum of its runs' numbers at each test point, and 0 in the first columns."""
    lacks = by_run.new_zeros(len(runs), len(by_run)).scatter_(1, runs, 1.0)
    padded = functional.pad(by_run, (TESTS.start, 0))
    return torch.mm(lacks, padded, out=workspace(len(runs), padded.shape[1], device=by_run.device))


def add_rounds(sampler: Sampler, rounds: Rounds, share: float, until_there_are: float = float("inf")) -> bool:
    """Add as many as fit into this share of the budget. Returns False if there is none, or if a run failed.

    A subset may fail where no single removal does, as when it loses a category. A round always removes its folds,
    whatever `sampler.changes` do to their rows.
    """
    setup = sampler.scoring.setup
    m, classes = len(setup.train), setup.classes.train if setup.classes else None
    end = int(min(until_there_are, len(rounds) + sampler.runs_left(share) // FOLDS))
    at_once = max(1, min(_ROUNDS_AT_ONCE, int(_ROWS_AT_ONCE / m)))
    while len(rounds) < end and sampler.budget.has_time(share):
        numbers = range(len(rounds), min(end, len(rounds) + at_once))
        folds = {number: folds_of_round(number, m, classes) for number in numbers}
        runs = {number: runs_of_round(folds[number], seed_for("subsets", number)) for number in numbers}
        try:
            every_run = [run for number in numbers for run in runs[number]]
            losses = sampler.scoring.subsets(every_run, sampler.budget.deadline(share))
        except NotMadeAlike:
            raise
        except Exception as error:
            raise_if_out_of_memory(error)
            sampler.bank.count_a_failure()
            return False
        for number in numbers:
            if not all(run in losses for run in runs[number]):  # the time ran out
                return len(rounds) > 0
            train_losses = torch.stack([losses[run].train for run in runs[number]])
            test_losses = torch.stack([losses[run].test for run in runs[number]])
            rounds.add(folds[number], train_losses, test_losses)
    return len(rounds) > 0
