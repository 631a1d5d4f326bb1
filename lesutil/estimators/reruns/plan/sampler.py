"""What every stage works with: the units in a random order, seeds by name, and true removals within the budget.

A *unit* is what is removed in turn: a row, or a group. A *pair* is a run without one unit, compared with the run on all
the rows that has the same seed. Removals that share a seed share that run.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch

from lesutil.algorithms.algorithm import Run
from lesutil.algorithms.change import Change
from lesutil.bank.scoring import Scoring
from lesutil.base.errors import warn_the_caller
from lesutil.base.seeds import derived_seed, generator
from lesutil.estimators.reruns.plan.budget import Budget
from lesutil.estimators.reruns.plan.tally import Removals

UNITS_A_SEED = 16  # in a pass over the units, so many share one run on all the rows
_PAIRS_AT_ONCE = 1024  # under a limit of time, so that no room is taken for runs that are never made


class Pair(NamedTuple):
    unit: int
    seed: int


def seed_for(purpose: str, number: int) -> int:
    return derived_seed(number, purpose) % 2**30  # far apart, and within what any library takes


def in_blocks(units: Sequence[int], purpose: str) -> Iterator[Pair]:
    """One pair for each unit, with a new seed after every UNITS_A_SEED."""
    return (Pair(unit, seed_for(purpose, place // UNITS_A_SEED)) for place, unit in enumerate(units))


class Sampler:
    """`changes` has one for each unit."""

    def __init__(self, scoring: Scoring, changes: Sequence[Change], budget: Budget, *, has_groups: bool) -> None:
        self.scoring, self.bank, self.changes, self.budget = scoring, scoring.bank, changes, budget
        self.count, self.has_groups = len(changes), has_groups
        # Any first part of this order is a uniform draw, so a stage may stop anywhere.
        self.order: list[int] = torch.randperm(self.count, generator=generator(0, "units")).tolist()
        self._has_warned = False

    @property
    def rows(self) -> torch.Tensor:
        """Each unit's training row, if the units are not groups."""
        return self.scoring.setup.rows.unique()

    @property
    def runs_of_a_pass(self) -> int:
        """For one pair for every unit."""
        return self.count + math.ceil(self.count / UNITS_A_SEED)

    def runs_left(self, share: float = 1) -> float:
        return share * self.budget.runs - self.bank.spent

    def runs_in_time(self) -> float:
        """About how many more runs the time allows, if they are made one by one."""
        return (self.budget.deadline() - time.perf_counter()) / self.bank.seconds_a_run

    def nothing(self) -> Removals:
        return Removals.empty(len(self.scoring.setup.test))

    def remove(self, pairs: Iterable[Pair], share: float = 1, deadline: float | None = None) -> Removals:
        """Make the first of these pairs, as many as fit into this share of the budget. They may be endless."""
        limit = share * self.budget.runs
        deadline = self.budget.deadline(share) if deadline is None else deadline
        waiting = iter(pairs) if math.isinf(limit) else islice(pairs, int(limit))
        found = []
        while asked := list(islice(waiting, _PAIRS_AT_ONCE if self.budget.is_timed else None)):
            runs = self.bank.affordable([Run(self.changes[unit], seed) for unit, seed in asked], limit)
            changes = self.scoring.changes(runs, deadline)
            units, seeds = torch.tensor(asked)[changes.places].T.contiguous()
            found.append(Removals(units, seeds, changes.held_out, changes.own, changes.test))
            if len(units) < len(asked):
                break
        return Removals.joined(*found) if found else self.nothing()

    def warn_unless_it_covers(self, runs_a_unit: float, other_runs: float = 0, units_done: int = 0) -> None:
        """Say now if the budget will reach only some of the units, since that cannot be mended afterwards."""
        in_time = self.runs_in_time() * self.bank.most_at_once
        covered = max(1, units_done + min(self.runs_left() - other_runs, in_time) / runs_a_unit)
        if covered < self.count and not self._has_warned:
            self._has_warned = True
            units = "groups" if self.has_groups else "rows"
            hint = "" if self.has_groups else " For each row's held-out loss alone, give only_folds=True."
            warn_the_caller(
                f"This budget covers at most about {int(covered):,} of the {self.count:,} {units}, drawn at random, "
                f"and will say nothing of the others. All take about {self.count * runs_a_unit:,.0f} runs.{hint}"
            )
