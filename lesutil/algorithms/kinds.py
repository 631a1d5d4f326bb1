"""From `rerun`'s arguments to an `Algorithm` and its examples, for each kind of algorithm."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lesutil.algorithms import scikit
from lesutil.algorithms.algorithm import Algorithm
from lesutil.algorithms.functions import FunctionRuns
from lesutil.algorithms.loop.loop import Loop
from lesutil.algorithms.loop.opening import open_loop
from lesutil.algorithms.own_code import takes
from lesutil.algorithms.scikit_settings import WRITE_A_FUNCTION
from lesutil.algorithms.surroundings import Surroundings
from lesutil.algorithms.torch_runs import TorchRuns
from lesutil.base.errors import InputError
from lesutil.inputs.as_given import read_as_given
from lesutil.inputs.losses import RERUN_LOSS_NAMES
from lesutil.inputs.objective import Loss, Losses
from lesutil.inputs.setup import Data, Setup, prepare
from lesutil.training.recipe import Training

_BY_CLASS_NUMBER = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss, nn.BCEWithLogitsLoss)


class LossArguments(NamedTuple):
    """As the caller gave them."""

    loss: Any = None
    eval_loss: Any = None
    loss_bound: Any = None

    def for_shape(self, shape: torch.Size) -> Losses:
        return Losses.of(shape, self.loss, self.eval_loss, self.loss_bound, RERUN_LOSS_NAMES)

    def for_any_shape(self) -> Losses:
        """What can be checked before a run has shown the outputs' shape."""
        return self.for_shape(torch.Size([2]))


class Prepared(NamedTuple):
    algorithm: Algorithm
    data: Data
    setup: Callable[[torch.Size], Setup]  # from the shape of an output, which only a first run may show
    loss_kind: str
    classes: Tensor | None  # of the training rows, for a classifier
    drops_classes: bool = False  # whether a run that lacks a class gives no outputs for it
    class_labels: list[Any] | None = None  # as they were given, if the classes have been numbered anew


def prepared(
    algorithm: Any, train: Any, test: Any, losses: LossArguments, seed: int, surroundings: Surroundings, **options: Any
) -> Prepared:
    """Check and read the arguments. `seed` is the reference run's, and the options are those of `prepare`."""
    _require_an_algorithm(algorithm)
    options = {"rows": None, "device": "auto"} | options
    if losses.loss is None:
        losses = losses._replace(loss=_usual_loss(algorithm))
    if isinstance(algorithm, Training):
        return _of_training(algorithm, train, test, losses, options)
    if hasattr(algorithm, "get_params"):
        return _of_estimator(algorithm, train, test, losses, options)

    loss = losses.for_any_shape().loss
    has_classes = not loss.is_regression and loss.kind != "custom"
    runs: Algorithm
    if isinstance(algorithm, Loop):
        runs, data = open_loop(algorithm, train, test, seed, surroundings, has_classes=has_classes, **options)
    else:
        given = read_as_given(train, test, **options)
        data = given.data
        device = None if options["device"] == "auto" else data.device
        runs = FunctionRuns(algorithm, given.train, given.test, data, device)
    labels = data.train.labels
    are_class_numbers = has_classes and labels.ndim == 1 and bool((labels.double() % 1 == 0).all())

    def setup(shape: torch.Size) -> Setup:
        return data.with_losses(losses.for_shape(shape))

    return Prepared(runs, data, setup, loss.kind, labels if are_class_numbers else None)


def _usual_loss(algorithm: Any) -> Any:
    if isinstance(algorithm, Training):
        return algorithm.recipe.loss
    return "squared" if scikit.says_it_regresses(algorithm) else "cross_entropy"


def _of_training(training: Training, train: Any, test: Any, losses: LossArguments, options: dict[str, Any]) -> Prepared:
    setup = prepare(training.model, train, test, dtype=None, loss_names=RERUN_LOSS_NAMES, **losses._asdict(), **options)
    classes = setup.classes.train if setup.classes else None
    return Prepared(TorchRuns(training, setup), setup, lambda shape: setup, setup.loss.kind, classes)


def _of_estimator(estimator: Any, train: Any, test: Any, losses: LossArguments, options: dict[str, Any]) -> Prepared:
    loss, measured = losses.for_any_shape().loss, losses.for_any_shape().measured
    scikit.prediction_method(estimator, loss.kind)  # refuses a loss that it cannot serve, before anything is read
    is_classifier = not loss.is_regression and scikit.is_classifier(estimator)
    given = read_as_given(train, test, any_classes=is_classifier, **options)
    data, classes = given.data, given.classes
    if given.train.is_several:
        raise InputError(f"An estimator takes one table of inputs, and no weights. {WRITE_A_FUNCTION}")
    parts = (given.train.inputs, given.train.given_labels, given.test.inputs)
    x, y, tests = (part.numpy(force=True) if isinstance(part, Tensor) else part for part in parts)

    def as_given(used: Loss) -> Loss:
        if used.kind != "custom" or classes is None or data.has_names or type(used.function) in _BY_CLASS_NUMBER:
            return used
        return replace(used, function=partial(_with_labels, used.function, torch.tensor(classes)))

    def setup(shape: torch.Size) -> Setup:
        found = losses.for_shape(shape)
        return data.with_losses(found._replace(loss=as_given(found.loss), measured=as_given(found.measured)))

    counts_errors = measured.kind == "zero_one"
    runs = scikit.ScikitRuns(estimator, x, y, tests, loss.kind, classes, counts_errors=counts_errors)
    numbers = data.train.labels if is_classifier else None
    return Prepared(runs, data, setup, loss.kind, numbers, drops_classes=True, class_labels=classes)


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
        if not scikit.methods_of(algorithm):
            raise InputError(f"This {type(algorithm).__name__} predicts nothing. End a Pipeline with a model.")
    elif not isinstance(algorithm, Loop | Training) and not takes(algorithm, None, None, None, None):
        raise InputError(
            "algorithm must be a scikit-learn estimator, a lesutil.Training, a function fit(inputs, labels, keep, "
            f"seed), or lesutil.Loop(fit) for a fit(dataset, seed). This {type(algorithm).__name__} is none of these."
        )
