"""`rerun`: the whole algorithm, with and without each row."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lesutil.algorithms.change import Change
from lesutil.algorithms.kinds import LossArguments, prepared
from lesutil.algorithms.surroundings import Surroundings
from lesutil.bank.bank import Bank, runs_for_checks
from lesutil.bank.scoring import Scoring
from lesutil.bank.workers import checked_jobs
from lesutil.base.device import require_memory
from lesutil.base.errors import InputError, collecting_doubts, warn_of_doubt
from lesutil.estimators.core import warn_of_overlap
from lesutil.estimators.reruns.plan import tenths
from lesutil.estimators.reruns.plan.budget import FEWEST_BY_DEFAULT, RUNS_A_UNIT, Budget
from lesutil.estimators.reruns.plan.findings import Findings
from lesutil.estimators.reruns.plan.given_seeds import with_given_seeds
from lesutil.estimators.reruns.plan.probe import FEWEST_RUNS, SPARE_RUNS
from lesutil.estimators.reruns.plan.rounds import FOLDS
from lesutil.estimators.reruns.plan.sampler import Sampler
from lesutil.estimators.reruns.plan.stages import with_planned_seeds
from lesutil.estimators.reruns.result import result_from
from lesutil.estimators.reruns.units import units_of
from lesutil.inputs.arguments import checked_count, checked_number
from lesutil.inputs.objective import LossFunction
from lesutil.inputs.setup import CacheLike, measuring
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.result import showing_its_examples

_MOST_SEEDS = 10**6


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to measure, checked as far as it can be without the data."""

    losses: LossArguments = LossArguments()
    seeds: list[int] | None = None  # None leaves them to the plan
    budget: Budget = Budget()
    n_jobs: int | None = 1
    groups: Any = None
    only_folds: bool = False
    change_of_row: Callable[[int], Change] = Change.of_row


def rerun(
    algorithm: Any,
    train: Any,
    test: Any,
    loss: str | LossFunction | None = None,
    rows: Any = None,
    seeds: int | Sequence[int] | str = "auto",
    n_jobs: int | None = 1,
    *,
    max_runs: int | None = None,
    max_seconds: float | None = None,
    groups: Any = None,
    only_folds: bool = False,
    eval_loss: str | LossFunction | None = None,
    loss_bound: float | None = None,
    class_names: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    cache: CacheLike = None,
) -> LeaveOneOut:
    """Run the whole algorithm with and without each training point, and see how the loss at each test point changes.

    This is the change that the theorems are about. For a random algorithm it is the change in the expected loss, and
    the result has `standard_errors`, and limits on its constants.

    Args:
        algorithm: a scikit-learn estimator or Pipeline; a `Training`; a `Loop`; or a function
            `fit(inputs, labels, keep, seed)` that trains on the rows where the boolean tensor `keep` is true, and
            returns a module or a function from inputs to outputs: for a classifier, logits or probabilities.
        train: examples, in any form that `leave_one_out` takes. An estimator or a function gets them as they are.
        test: the same, for the points at which the loss is measured.
        loss: `"cross_entropy"`, `"binary"`, `"squared"`, `"absolute"`, `"hinge"`, `"zero_one"`, a loss module, or a
            function of `(outputs, labels)`. From an estimator with `predict_proba`, a function gets the logarithms of
            the probabilities, and the labels as they were given. The default is a `Training`'s own `Recipe.loss`,
            `"squared"` for a regressor, and otherwise `"cross_entropy"`. It does not change the training.
        rows: measure only these: row numbers, a boolean mask, labels of a table's index, or a count to draw uniformly.
            Whole numbers are positions, unless they come as a pandas Index.
        seeds: `"auto"` finds whether seeds matter, and plans the runs. A count, from seed 0, or a list of seeds takes
            the plain mean of that many pairs for each row.
        n_jobs: how many processes share the runs, as in joblib. Under `joblib.parallel_config(backend="dask")`, -1
            spreads them over a cluster.
        max_runs: the most trainings. With `seeds="auto"` the default is five a row, and at least 300.
        max_seconds: no run begins after this time, once one row has been measured.
        groups: a label for each training row, or the name of a column. Whole groups are then removed in turn.
        only_folds: train once without each tenth of the rows, and twice with all. That gives every row a held-out
            loss, for any algorithm, and no effect on a test point that can be relied on.
        eval_loss: measure in a bounded loss, as in `leave_one_out`.
        loss_bound: the largest value of `eval_loss`.
        class_names: one for each class.
        device: where a `Training` runs. A function's tensors are moved only if a device is named.
        cache: a folder that keeps each finished run, so that more rows, seeds or budget only add work.

    Warns:
        UnsafeEstimateWarning: if training diverges, two runs with one seed differ, or a row is the only one of its
            class; and with given seeds, if noise or rounding outweighs the values. The result keeps each.
    """
    chosen = _checked_seeds(seeds)
    fewest = FEWEST_RUNS if chosen is None else 2 * len(chosen) + 1  # one row's pairs, and the last sentinel
    budget = Budget(
        runs=math.inf if max_runs is None else checked_count(max_runs, "max_runs", fewest),
        seconds=math.inf if max_seconds is None else checked_number(max_seconds, "max_seconds"),
    )
    if groups is not None and rows is not None:
        raise InputError("Give groups or rows, not both: with groups, every group is removed in turn.")
    if only_folds and any(given is not None for given in (chosen, max_runs, max_seconds, groups)):
        raise InputError("only_folds plans its own runs, so it takes no seeds, max_runs, max_seconds or groups.")
    losses = LossArguments(loss, eval_loss, loss_bound)
    request = Request(
        losses=losses, seeds=chosen, budget=budget, n_jobs=checked_jobs(n_jobs), groups=groups, only_folds=only_folds
    )
    return measure_reruns(
        algorithm, train, test, request, rows=rows, class_names=class_names, device=device, cache=cache
    )


@collecting_doubts()
def measure_reruns(algorithm: Any, train: Any, test: Any, request: Request, **options: Any) -> Any:
    """As `rerun`, for any change to a row. The options are `rows`, `class_names`, `device` and `cache`."""
    surroundings, seed = Surroundings.current(), request.seeds[0] if request.seeds else 0
    with measuring():
        given = prepared(algorithm, train, test, request.losses, seed, surroundings, **options)
        units = units_of(given, request.change_of_row, request.groups, train)
        warn_of_overlap(given.data)
        count, budget = len(units.changes), request.budget
        if request.seeds is None and math.isinf(budget.runs):
            budget = replace(budget, runs=max(RUNS_A_UNIT * count, FEWEST_BY_DEFAULT))
        fewest, most = _range_of_runs(count, request.seeds, budget, runs_for_checks(given.algorithm))
        if request.only_folds:
            fewest = most = FOLDS + 1 + runs_for_checks(given.algorithm)
        if not budget.is_timed:
            _require_memory_for(most, count, len(given.data.test))

        bank = Bank(given.algorithm, surroundings, given.data, seed, request.n_jobs)
        scoring = Scoring(bank, given.setup, given.loss_kind, given.data.train.labels)
        sampler = Sampler(scoring, units.changes, budget, has_groups=units.groups is not None)
        if budget.is_timed:
            _require_memory_for(int(min(most, sampler.runs_in_time())), count, len(given.data.test))
        with bank.open(fewest, most, budget.seconds):
            findings = _findings(sampler, request)
        _raise_doubts(scoring)
        return showing_its_examples(result_from(scoring, findings, units), train, test)


def _findings(sampler: Sampler, request: Request) -> Findings:
    if request.only_folds:
        return tenths.only_folds(sampler)
    if request.seeds:
        return with_given_seeds(sampler, request.seeds)
    return with_planned_seeds(sampler)


def _checked_seeds(seeds: Any) -> list[int] | None:
    """None for "auto"."""
    if isinstance(seeds, str) and seeds == "auto":
        return None
    seeds = seeds.tolist() if isinstance(seeds, Tensor | np.ndarray) else seeds
    if isinstance(seeds, Integral):
        seeds = range(checked_count(seeds, "seeds"))
    if not isinstance(seeds, list | tuple | range) or not 0 < len(seeds[: _MOST_SEEDS + 1]) <= _MOST_SEEDS:
        raise InputError(f"seeds must be 'auto', a count up to {_MOST_SEEDS:,}, or a list of different seeds.")
    chosen = [checked_count(seed, "A seed", 0) for seed in seeds]
    if len(set(chosen)) < len(chosen) or max(chosen) >= 2**32:
        raise InputError("seeds must be a list of different seeds, each below 2**32.")
    return chosen


def _range_of_runs(units: int, seeds: list[int] | None, budget: Budget, checks: int) -> tuple[int, int]:
    """The fewest runs that the call will make, and the most."""
    if seeds is None:
        return int(min(budget.runs, units + 1 + SPARE_RUNS + checks)), int(budget.runs)
    runs = int(min(budget.runs, (units + 1) * len(seeds) + checks))
    return runs, runs


def _require_memory_for(runs: int, units: int, tests: int) -> None:
    """A run's losses are held twice at times, and so are a measured unit's: as means, and as their errors."""
    needed = 2 * torch.float64.itemsize * tests * (runs + min(units, runs))
    advice = "Give fewer test points, rows or seeds, or a smaller max_runs."
    require_memory(needed, torch.device("cpu"), f"Holding {runs:,} runs' losses", advice)


def _raise_doubts(scoring: Scoring) -> None:
    if not scoring.saw_a_change:
        warn_of_doubt(
            "No loss changed at all. The algorithm may ignore which rows it is told to keep, use these rows only to "
            "validate, or return a model that an earlier run saved."
        )
    if scoring.met_a_zero and scoring.setup.measured.bound is None:
        warn_of_doubt(
            "The estimator gives some classes a probability of 0, or nearly, whose loss is taken as 36. "
            "Measure in a bounded loss: eval_loss='clipped'."
        )
