"""From `rerun`'s arguments to an `Algorithm` and its examples, for each kind of algorithm."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lesutil.algorithms import scikit
from lesutil.algorithms.algorithm import Algorithm
from lesutil.algorithms.functions import FunctionRuns, takes
from lesutil.algorithms.loop import Loop, LoopRuns, dataset_of
from lesutil.algorithms.torch_runs import TorchRuns
from lesutil.base.errors import InputError
from lesutil.inputs.as_given import read_as_given
from lesutil.inputs.losses import RERUN_LOSS_NAMES
from lesutil.inputs.objective import Loss, Losses
from lesutil.inputs.setup import Data, Setup, Sources, prepare
from lesutil.training.recipe import Training

_BY_CLASS_NUMBER = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss, nn.BCEWithLogitsLoss)


class Prepared(NamedTuple):
    algorithm: Algorithm
    data: Data
    setup: Callable[[torch.Size], Setup]  # from the shape of an output, which only a first run may show
    loss_kind: str
    classes: Tensor | None  # of the training rows, for a classifier
    drops_classes: bool = False  # whether a run that lacks a class gives no outputs for it


def prepared(algorithm: Any, train: Any, test: Any, losses: tuple[Any, Any, Any], options: dict[str, Any]) -> Prepared:
    """`losses` are `loss`, `eval_loss` and `loss_bound`. The options are those of `prepare`."""
    if isinstance(algorithm, Training):
        loss = algorithm.recipe.loss if losses[0] is None else losses[0]
        named = {"loss": loss, "eval_loss": losses[1], "loss_bound": losses[2], "loss_names": RERUN_LOSS_NAMES}
        return of_training(algorithm, prepare(algorithm.model, train, test, dtype=None, **named, **options))
    _require_an_algorithm(algorithm)

    default = "squared" if scikit.says_it_regresses(algorithm) else "cross_entropy"

    def losses_for(shape: torch.Size) -> Losses:
        return Losses.of(shape, default if losses[0] is None else losses[0], *losses[1:], RERUN_LOSS_NAMES)

    loss = losses_for(torch.Size([2])).loss  # what can be checked before the outputs' shape is known
    if hasattr(algorithm, "get_params"):
        return _of_estimator(algorithm, train, test, loss, losses_for, options)
    runs: Algorithm
    if isinstance(algorithm, Loop):
        dataset_of(train)
        data = Sources.open(train, test, may_augment=True, **options).read_data()
        runs = LoopRuns(algorithm, train, data, None if options["device"] == "auto" else data.device)
    else:
        data, *sides, _ = read_as_given(train, test, **options)
        runs = FunctionRuns(algorithm, sides[0], sides[1], data, None if options["device"] == "auto" else data.device)
    has_classes = not loss.is_regression and loss.kind != "custom" and data.train.labels.ndim == 1
    classes = data.train.labels if has_classes and (data.train.labels.double() % 1 == 0).all() else None
    return Prepared(runs, data, lambda shape: data.with_losses(losses_for(shape)), loss.kind, classes)


def of_training(training: Training, setup: Setup, share: float = 1.0) -> Prepared:
    classes = setup.classes.train if setup.classes else None
    return Prepared(TorchRuns(training, setup, share), setup, lambda shape: setup, setup.loss.kind, classes)


def _of_estimator(
    estimator: Any,
    train: Any,
    test: Any,
    loss: Loss,
    losses_for: Callable[[torch.Size], Losses],
    options: dict[str, Any],
) -> Prepared:
    scikit.prediction_method(estimator, loss.kind)
    is_classifier = not loss.is_regression and scikit.is_classifier(estimator)
    data, first, second, classes = read_as_given(train, test, any_classes=is_classifier, **options)
    if first.is_several:
        raise InputError(f"An estimator takes one table of inputs, and no weights. {scikit.WRITE_A_FUNCTION}")
    parts = (first.inputs, first.given_labels, second.inputs)
    x, y, tests = (part.numpy(force=True) if isinstance(part, Tensor) else part for part in parts)

    def as_given(used: Loss) -> Loss:
        if used.kind != "custom" or classes is None or data.has_names or type(used.function) in _BY_CLASS_NUMBER:
            return used
        return replace(used, function=partial(_with_labels, used.function, torch.tensor(classes)))

    def setup(shape: torch.Size) -> Setup:
        found = losses_for(shape)
        return data.with_losses(found._replace(loss=as_given(found.loss), measured=as_given(found.measured)))

    counts_errors = losses_for(loss.shape).measured.kind == "zero_one"
    runs = scikit.ScikitRuns(estimator, x, y, tests, loss.kind, classes, counts_errors=counts_errors)
    return Prepared(runs, data, setup, loss.kind, data.train.labels if is_classifier else None, drops_classes=True)


def _with_labels(function: Callable[..., Tensor], classes: Tensor, outputs: Tensor, numbers: Tensor) -> Tensor:
    return function(outputs, classes[numbers])


def _require_an_algorithm(algorithm: Any) -> None:
    if isinstance(algorithm, nn.Module):
        raise InputError(
            "A model is no algorithm until its training is given: lesutil.Training(model, lesutil.Recipe(...))."
        )
    if isinstance(algorithm, type):
        raise InputError(f"algorithm is the class {algorithm.__name__}. Give an instance: {algorithm.__name__}().")
    if hasattr(algorithm, "get_params"):
        if not any(hasattr(algorithm, name) for name in ("predict", "predict_proba", "decision_function")):
            raise InputError(f"This {type(algorithm).__name__} predicts nothing. End a Pipeline with a model.")
    elif not isinstance(algorithm, Loop) and not takes(algorithm, None, None, None, None):
        raise InputError(
            "algorithm must be a scikit-learn estimator, a lesutil.Training, a function fit(inputs, labels, keep, "
            f"seed), or lesutil.Loop(fit) for a fit(dataset, seed). This {type(algorithm).__name__} is none of these."
        )
