"""`attribute`: what `rerun` would measure, predicted from ten trainings.

1. Train without each tenth of the rows, and watch each training (algorithms/watching.py).
2. Each network predicts how removing a row moves each test margin (prediction.py, with link.py).
3. Their mean is checked and scaled on the tenths that the runs really lacked (ensemble.py, with calibration.py).
4. The changes in the margins become changes in the loss (link.py).
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from lesutil.algorithms.algorithm import Run
from lesutil.algorithms.change import Change
from lesutil.algorithms.kinds import LossArguments, prepared
from lesutil.algorithms.loop.loop import Loop
from lesutil.algorithms.surroundings import Surroundings
from lesutil.algorithms.watching import MOST_STATES
from lesutil.bank.bank import Bank, runs_for_checks
from lesutil.bank.scoring import Scoring
from lesutil.bank.workers import checked_jobs
from lesutil.base.device import require_memory
from lesutil.base.errors import InputError, collecting_doubts, warn_of_doubt
from lesutil.base.seeds import generator
from lesutil.estimators.attribution.calibration import FOLDS
from lesutil.estimators.attribution.ensemble import predict
from lesutil.estimators.attribution.link import require_a_formula
from lesutil.estimators.attribution.networks import Networks, copy_of
from lesutil.estimators.attribution.result import result_from
from lesutil.estimators.core import warn_of_overlap
from lesutil.inputs.arguments import checked_count
from lesutil.inputs.objective import LossFunction
from lesutil.inputs.setup import CacheLike, Data, measuring
from lesutil.results.attribution import Attribution
from lesutil.results.calibration import NOT_CLEAR
from lesutil.results.result import showing_its_examples
from lesutil.training.recipe import Training

_MOST_RUNS = 1000
_BYTES_A_VALUE = 8 + 4 * 4  # the result's, and in float32 two totals, one network's and a copy


@collecting_doubts()
def attribute(
    algorithm: Loop | Training,
    train: Any,
    test: Any,
    loss: str | LossFunction | None = None,
    rows: Any = None,
    *,
    runs: int = 10,
    n_jobs: int | None = 1,
    eval_loss: str | LossFunction | None = None,
    loss_bound: float | None = None,
    class_names: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    cache: CacheLike = None,
) -> Attribution:
    """Predict how each training row changes the loss at each test point, from a few trainings of a network.

    Each training lacks a tenth of the rows. The prediction is checked and scaled on those same runs, and the result's
    `calibration` says how well it did. The held-out losses are not predicted: they come from the runs.

    Args:
        algorithm: a `Loop` whose `fit` returns a module, or a `Training`.
        train: examples, in any form that `rerun` takes.
        test: the same, for the points at which the loss is measured.
        loss: the one that the training lowers: `"cross_entropy"`, `"binary"`, `"squared"`, or torch's module for one
            of them. The default is a `Training`'s own, and otherwise `"cross_entropy"`.
        rows: report only these, as in `rerun`. That saves no time.
        runs: trainings, a multiple of ten. Two more are made, on all the rows, to check that runs repeat.
        n_jobs: how many processes share the trainings, as in `rerun`.
        eval_loss: measure in another loss, as in `rerun`.
        loss_bound: the largest value of `eval_loss`.
        class_names: one for each class.
        device: where the gradients are taken, and where a `Training` runs.
        cache: a folder that keeps each run and each network's prediction, so that a stopped call resumes.

    Warns:
        UnsafeEstimateWarning: if the prediction is not clear of chance, or a trained parameter does not count.
    """
    if not isinstance(algorithm, Loop | Training):
        raise InputError(
            f"attribute needs a network's gradients, so it takes a lesutil.Loop or a lesutil.Training, and not a "
            f"{type(algorithm).__name__}. For an estimator or a function, use lesutil.rerun(algorithm, train, test)."
        )
    if checked_count(runs, "runs", FOLDS) % FOLDS or runs > _MOST_RUNS:
        raise InputError(f"runs must be a multiple of {FOLDS}, up to {_MOST_RUNS:,}, not {runs}.")
    n_jobs, surroundings = checked_jobs(n_jobs), Surroundings.current()
    losses = LossArguments(loss, eval_loss, loss_bound)
    if loss is not None:
        require_a_formula(losses.for_any_shape().loss.kind)
    if _length_of(train) and _length_of(test):  # before a Loop's first training
        _require_room(_length_of(train), _length_of(test))
    options = {"rows": rows, "class_names": class_names, "device": device, "cache": cache}

    with measuring():
        given = prepared(algorithm, train, test, losses, 0, surroundings, **options)
        warn_of_overlap(given.data)
        model = given.algorithm.network_to_watch()
        bank = Bank(given.algorithm, surroundings, given.data, 0, n_jobs)
        scoring = Scoring(bank, given.setup, given.loss_kind, given.data.train.labels)
        setup = scoring.setup
        require_a_formula(setup.loss.kind)
        _require_room_for_runs(setup, runs, model, outputs=setup.loss.shape.numel())
        copy_of(model, setup)  # refuses a model that cannot be copied, before the long work

        folds = torch.stack([_folds_of_round(number, len(setup.train)) for number in range(runs // FOLDS)])
        planned, count = _runs_without(folds), runs + 1 + runs_for_checks(given.algorithm)
        with bank.open(count, count, are_watched=True):
            by_run = {made.run: made for made in bank.get(planned)}
        made = [by_run[run] for run in planned]

        networks = Networks(model, setup, made, scoring.kind)
        predicted = predict(networks.margin_changes, folds, networks.link.margins)
        if not predicted.calibration.is_clear:
            warn_of_doubt(NOT_CLEAR)
        return showing_its_examples(result_from(scoring, networks, made, folds, predicted), train, test)


def _folds_of_round(number: int, m: int) -> Tensor:
    return torch.randperm(m, generator=generator(number, "tenths")) % FOLDS


def _runs_without(folds: Sequence[Tensor] | Tensor) -> list[Run]:
    """Each has a seed of its own, so that the networks err independently."""
    members = [(each == fold).nonzero()[:, 0].tolist() for each in folds for fold in range(FOLDS)]
    changes = [Change.without(rows, "without a tenth of the rows", scale=FOLDS / (FOLDS - 1)) for rows in members]
    return [Run(change, 1 + number, is_subset=True, is_watched=True) for number, change in enumerate(changes)]


def _length_of(side: Any) -> int:
    """Of a Dataset or a pair. 0 if it cannot be told without reading."""
    rows = side[-1] if isinstance(side, tuple) and side else getattr(side, "dataset", side)
    rows = side if isinstance(side, torch.utils.data.Subset) else rows
    return len(rows) if hasattr(rows, "__len__") and not isinstance(rows, dict) else 0


def _require_room(m: int, tests: int, more: float = 0) -> None:
    work = f"Predicting {m:,} x {tests:,} values"
    require_memory(_BYTES_A_VALUE * m * tests + more, torch.device("cpu"), work, "Give fewer test points, or runs.")


def _require_room_for_runs(data: Data, runs: int, model: torch.nn.Module, outputs: int) -> None:
    m = len(data.train)
    if m < 2 * FOLDS:
        raise InputError(f"attribute needs at least {2 * FOLDS} training rows, and train has {m}. Use lesutil.rerun.")
    weights = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    _require_room(m, len(data.test), more=4 * runs * (weights + MOST_STATES * m * outputs) + 8 * 40 * m * outputs)
