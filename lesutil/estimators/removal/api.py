"""`leave_one_out`: from the caller's model and examples to a result."""

import os
import warnings
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.cache import Cache
from lesutil.device import resolve_device
from lesutil.errors import UnsafeEstimateWarning, unknown_name
from lesutil.estimators.classes import Classes
from lesutil.estimators.custom_loss import LossFunction
from lesutil.estimators.evaluation import choose_evaluation
from lesutil.estimators.inputs import checked_labels, checked_number, checked_rows, example_batches, measuring
from lesutil.estimators.matrix import HELD_BYTES, Matrix
from lesutil.estimators.removal.diagnostics import cautions, fit_facts, gradient_facts
from lesutil.estimators.removal.head import Head
from lesutil.estimators.removal.linalg import singular_hessian
from lesutil.estimators.removal.measurement import Measurement
from lesutil.estimators.removal.methods import Influence, Method, Refit
from lesutil.estimators.removal.problem import Problem
from lesutil.estimators.removal.refit import TOLERANCE
from lesutil.estimators.removal.result import LeaveOneOut
from lesutil.estimators.removal.sizes import Sizes
from lesutil.float64_speed import forecast
from lesutil.losses import LOSS_NAMES

METHODS = ("influence", "newton", "retrain")


def leave_one_out(
    model: nn.Module,
    train: Any,
    test: Any,
    *,
    l2: float,
    method: str = "influence",
    loss: str = "cross_entropy",
    eval_loss: str | LossFunction | None = None,
    loss_bound: float | None = None,
    rows: Sequence[int] | Tensor | None = None,
    class_names: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    cache: str | os.PathLike[str] | Cache | None = None,
) -> LeaveOneOut:
    """How much each training point changes the loss at each test point, compared with training without it.

    The model's last linear layer is what was trained, and the rest gives fixed features. The objective is the mean
    loss plus `l2 / 2` times the squared norm of weight and bias; removing a point keeps the divisor m.

    Args:
        model: any module that ends in an `nn.Linear`. It is copied, never changed.
        train: an `(inputs, labels)` pair of tensors or arrays, a Dataset or a DataLoader. Rows keep the data set's
            order.
        test: the same, for the points at which the loss is measured.
        l2: the weight of the penalty. It has no default, because it defines the algorithm.
        method: `"influence"` is the paper's estimate, at the weights given. `"newton"` takes one exact Newton step
            for each removed point, and `"retrain"` finds the true minimiser without it; both first finish the fit on
            a copy.
        loss: `"cross_entropy"`, `"binary"` (one logit) or `"squared"`, which is (f - y)² summed over outputs.
        eval_loss: measure in another loss: `"clipped"`, `"ramp"`, or a function of `(outputs, labels)`.
        loss_bound: the largest value of `eval_loss`. `"clipped"` clips there: by default, at twice the logarithm of
            the number of classes.
        rows: measure only these training points, in this order.
        class_names: one for each class, for `plot`.
        device: where the work runs. `"auto"` takes CUDA when it is there.
        cache: a folder in which to keep features, the fit and finished blocks, so that an interrupted call resumes.

    Warns:
        UnsafeEstimateWarning: if the fit is unfinished, or leverage too high, for the method.
    """
    for kind, name, valid in (("method", method, METHODS), ("loss", loss, LOSS_NAMES)):
        if name not in valid:
            raise unknown_name(kind, name, valid)
    l2, device, cache = checked_number(l2, "l2", zero_allowed=True), resolve_device(device), Cache.of(cache)
    with measuring():
        sample, sample_labels = next(example_batches(train, "train", batch_size=2))
        head = Head(model, sample, device, cache)
        outputs, d = head.weights.shape
        evaluation = choose_evaluation(eval_loss, loss_bound, loss, outputs, sample_labels, device)
        class_names = Classes.checked_names(class_names, outputs) if loss != "squared" else None
        m, tests = _check_early(train, "train", loss, outputs), _check_early(test, "test", loss, outputs)
        if m is not None:
            sizes = Sizes(m, tests or 0, outputs, d, loss == "cross_entropy", method == "influence")
            sizes.require(device)
            forecast("leave_one_out", sizes.operations(len(checked_rows(rows, m)), method), device)

        given = Problem(head.points(train, "train", loss), head.points(test, "test", loss), head.weights, loss, l2)
        m = len(given.train)
        chosen = checked_rows(rows, m)
        if l2 == 0 and d > m:
            raise singular_hessian(l2)
        facts = {"method": method, "loss": loss, "l2": l2, "m": m, "features": d, **gradient_facts(given)}
        problem = given.in_span()
        if method == "influence":
            estimator: Method = Influence(problem, evaluation, cache)
        else:
            estimator = Refit(problem, evaluation, cache, TOLERANCE if method == "retrain" else None)
            facts["weights_moved"] = _distance(given, problem, estimator.problem)
        facts |= {"eval_loss": None if eval_loss is None else evaluation.name, "loss_bound": evaluation.bound}
        facts |= fit_facts(estimator.problem, evaluation)
        classes = Classes.of(given.train.labels[chosen.to(device)], given.test.labels, outputs, class_names)
        del given

        measurement = Measurement(estimator, chosen, cache)
        matrix = Matrix((len(chosen), len(problem.test)), measurement.value_blocks)
        if matrix.bytes <= HELD_BYTES or method == "retrain":  # refits cost too much to do twice
            matrix.whole()
        else:
            _ = estimator.factor  # so that a singular Hessian is reported by this call
    for caution in cautions(facts, measurement.leverage_seen):
        warnings.warn(caution, UnsafeEstimateWarning, stacklevel=2)
    return LeaveOneOut(matrix, chosen, classes, facts, measurement)


def _check_early(examples: Any, name: str, loss: str, outputs: int) -> int | None:
    """Check what is cheap to check before the features are computed. Returns the number of examples, if known."""
    if isinstance(examples, tuple | list):
        labels = torch.cat([labels for _, labels in example_batches(examples, name)])
        return len(checked_labels(labels, loss, outputs, name))
    checked_labels(next(example_batches(examples, name, batch_size=2))[1], loss, outputs, name)
    source = getattr(examples, "sampler", examples)
    return len(source) if isinstance(source, Sized) else None


def _distance(given: Problem, projected: Problem, fitted: Problem) -> float:
    """How far the weights moved. Their part outside the span of the training features goes to zero."""
    outside = (given.weights.square().sum() - projected.weights.square().sum()).clamp(min=0)
    return float((outside + (projected.weights - fitted.weights).square().sum()).sqrt())
