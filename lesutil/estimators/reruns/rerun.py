"""`rerun`: the whole algorithm, with and without each row."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor

from lesutil.base.device import require_memory
from lesutil.base.errors import InputError
from lesutil.base.progress import forecast_runs
from lesutil.estimators.core import result_of
from lesutil.estimators.reruns.algorithm import Algorithm
from lesutil.estimators.reruns.bank import Bank
from lesutil.estimators.reruns.kinds import Prepared, prepared
from lesutil.estimators.reruns.plan import FEWEST_RUNS, MOSTLY_NOISE, PROBE_RUNS, Budget, Findings, Plan
from lesutil.estimators.reruns.scoring import Scoring, as_logits, gives_probabilities
from lesutil.estimators.reruns.tally import EFFECT, HELD_OUT, OWN, TESTS
from lesutil.estimators.reruns.units import Units, units_of
from lesutil.estimators.reruns.workers import quiet_replacements
from lesutil.inputs.arguments import checked_count, checked_number
from lesutil.inputs.batches import as_tensor
from lesutil.inputs.objective import LossFunction
from lesutil.inputs.rows import Rows
from lesutil.inputs.setup import CacheLike, glimpse, measuring
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import Matrix

_MOST_SEEDS = 10**6
_RUNS_A_ROW, _FEWEST_BY_DEFAULT = 5, 300
_LARGELY_NOISE, _SOME_NOISE = 2, 20  # of a pair's signal over its noise, as mean squares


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
    return _result(scoring, findings, units)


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


def _randomness(algorithm: Algorithm, findings: Findings) -> str:
    if findings.is_random is None:
        return "not known: the budget ended before a second seed was tried"
    if not findings.is_random:
        return f"seeds {algorithm.if_seedless}"
    if findings.errors is None:
        return f"seeds matter, and this is a single draw. {algorithm.if_noisy}".strip()
    share = "mostly" if findings.signal < MOSTLY_NOISE else "largely" if findings.signal < _LARGELY_NOISE else ""
    said = f"seeds matter, and one pair of runs is {share} noise" if share else "seeds matter"
    return f"{said}. {algorithm.if_noisy}" if algorithm.if_noisy and findings.signal < _SOME_NOISE else said


def _images(inputs: Any) -> Tensor | None:
    """The training inputs, if they are pictures with their channels first."""
    if isinstance(inputs, Rows) and inputs.is_one_batch:
        inputs = inputs.groups[0].tensors[0]
    is_image = isinstance(inputs, Tensor | np.ndarray) and inputs.ndim == 4 and inputs.shape[1] in (1, 3)
    return as_tensor(inputs, "train") if is_image else None


def _result(scoring: Scoring, findings: Findings, units: Units) -> LeaveOneOut:
    bank, setup, tally, errors = scoring.bank, scoring.setup, findings.tally, findings.errors
    lines, places = units.lines(findings.units)
    by_row = {"self_values": tally.means[:, OWN], "held_out_losses": tally.means[:, HELD_OUT], **findings.by_row}
    if errors is not None:
        by_row |= {
            "standard_errors": errors[:, TESTS],
            "own_errors": errors[:, OWN],
            "effect_errors": errors[:, EFFECT],
        }
        by_row["degrees"] = tally.degrees if findings.seeds is None else tally.counts - 1
    fit = scoring.fit(findings.seeds)
    details = {
        "train_variance": fit.pop("train_variance"),
        "mean_square": tally.mean_square(),
        "evidence": findings.evidence,
        "start": glimpse(bank.algorithm.start()),
        "shared_error": findings.shared_error,
    }
    facts = {
        "method": findings.method,
        "trained": bank.algorithm.trained,
        "seeds": "auto" if findings.seeds is None else len(findings.seeds),
        "runs": bank.spent,
        "random": findings.is_random,
        "randomness": _randomness(bank.algorithm, findings),
        **bank.algorithm.facts(),
        **fit,
    }
    if len(findings.units) < len(units.changes):
        facts["sample"] = f"the budget bought a uniform draw of {len(findings.units):,} of the {len(units.changes):,}"
    matrix = Matrix.of(tally.means[places, TESTS], **{name: part[places] for name, part in by_row.items()})
    groups = None if units.groups is None else [units.groups[line] for line in lines.tolist()]
    setup = replace(setup, rows=units.rows[lines], uniform_rows=setup.uniform_rows and groups is None)
    about = {"details": details, "groups": groups, "images": None if groups else _images(setup.train.inputs)}
    return result_of(setup, LeaveOneOut, matrix, facts, kind="rerun", cautions=bank.doubts, **about)
