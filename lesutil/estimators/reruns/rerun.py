"""`rerun`: the whole algorithm, with and without each row."""

import math
import time
from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor

from lesutil.algorithms.kinds import Prepared, prepared
from lesutil.bank.bank import Bank
from lesutil.bank.scoring import Scoring, as_logits, gives_probabilities
from lesutil.bank.workers import quiet_replacements
from lesutil.base.device import require_memory
from lesutil.base.errors import InputError, collecting_doubts
from lesutil.base.progress import forecast_runs
from lesutil.estimators.reruns.plan import FEWEST_RUNS, PROBE_RUNS, Budget, Findings, Plan
from lesutil.estimators.reruns.result import result_from
from lesutil.estimators.reruns.tally import TESTS
from lesutil.estimators.reruns.units import Units, units_of
from lesutil.inputs.arguments import checked_count, checked_number
from lesutil.inputs.objective import LossFunction
from lesutil.inputs.setup import CacheLike, measuring
from lesutil.results.leave_one_out import LeaveOneOut

_MOST_SEEDS = 10**6
_RUNS_A_ROW, _FEWEST_BY_DEFAULT = 5, 300


@collecting_doubts()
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
        eval_loss: measure in a bounded loss, as in `leave_one_out`.
        loss_bound: the largest value of `eval_loss`.
        class_names: one for each class.
        device: where a `Training` runs. A function's tensors are moved only if a device is named.
        cache: a folder that keeps each finished run, so that more rows, seeds or budget only add work.

    Warns:
        UnsafeEstimateWarning: if training diverges, two runs with one seed differ, or a row is the only one of its
            class; and with given seeds, if noise or rounding outweighs the values. The result keeps each.
    """
    started, chosen = time.perf_counter(), _checked_seeds(seeds)
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of processes, or -1 for all cores, not {n_jobs!r}.")
    fewest = FEWEST_RUNS if chosen is None else 2 * len(chosen) + 1
    budget = Budget(
        math.inf if max_runs is None else checked_count(max_runs, "max_runs", fewest),
        math.inf if max_seconds is None else checked_number(max_seconds, "max_seconds"),
        started,
    )
    if groups is not None and rows is not None:
        raise InputError("Give groups or rows, not both: with groups, every group is removed in turn.")
    options: dict[str, Any] = {"rows": rows, "class_names": class_names, "device": device, "cache": cache}
    with measuring():
        given = prepared(algorithm, train, test, (loss, eval_loss, loss_bound), options)
        return measure_reruns(given, units_of(given, groups, train), chosen, budget, n_jobs)


def measure_reruns(given: Prepared, units: Units, seeds: list[int] | None, budget: Budget, n_jobs: int | None) -> Any:
    count, tests = len(units.changes), len(given.data.test)
    if seeds is None and math.isinf(budget.runs):
        budget = budget._replace(runs=max(_RUNS_A_ROW * count, _FEWEST_BY_DEFAULT))
    fewest = int(min(budget.runs, count + PROBE_RUNS if seeds is None else (count + 1) * len(seeds) + 1))
    most = int(budget.runs) if seeds is None else fewest
    advice = "Give fewer test points, rows or seeds, or a smaller max_runs."
    require_memory(
        16 * tests * (most + min(count, most)), torch.device("cpu"), f"Holding {most:,} runs' losses", advice
    )
    bank = Bank(given.algorithm, given.data, seeds[0] if seeds else 0)
    try:
        bank.bar.total = fewest
        shape = as_logits(bank.first[1], gives_probabilities(bank, given.loss_kind), given.loss_kind).shape[1:]
        scoring = Scoring(bank, given.setup(shape))
        bank.doubts += units.doubts
        at_once = joblib.effective_n_jobs(n_jobs)
        sizes = {"fewest": fewest, "most": most, "at_once": at_once, "width": given.algorithm.width(one_seed=True)}
        bank.open(n_jobs, partial(forecast_runs, limit=budget.seconds, **sizes))
        plan = Plan(scoring, units.changes, budget)
        with quiet_replacements():
            findings = plan.automatically() if seeds is None else plan.with_seeds(seeds)
    finally:
        bank.close()
    for doubt in (*findings.doubts, *_doubts(scoring, findings)):
        bank.doubt(doubt)
    return result_from(scoring, findings, units)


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


def _doubts(scoring: Scoring, findings: Findings) -> list[str]:
    found, setup = [], scoring.setup
    if not findings.tally.means[:, TESTS].any():
        found.append("No loss changed at all. The algorithm may ignore which rows it is told to keep.")
    if scoring.met_a_zero and setup.measured.bound is None:
        found.append(
            "The estimator gives some classes a probability of 0, whose loss is infinite, and is taken as 36. "
            "Measure in a bounded loss: eval_loss='clipped'."
        )
    outputs = np.concatenate(scoring.bank.first)
    is_open = scoring.bank.algorithm.gives_probabilities is None and not scoring.are_probabilities
    if is_open and setup.loss.kind == "binary" and outputs.min() >= 0 and outputs.max() <= 1:
        found.append(
            "Every output lies from 0 to 1, as probabilities do, but loss='binary' takes it as a logit. "
            "Return probabilities as two columns, one for each class."
        )
    return found
