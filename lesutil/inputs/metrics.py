"""scikit-learn's metrics as losses. They take the labels first and work on arrays, so none can be called as it is."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lesutil.base.errors import InputError

# The metrics that are the mean of a loss that has a name here.
_NAMED = {
    "mean_absolute_error": "absolute",
    "mean_squared_error": "squared",
    "log_loss": "cross_entropy",
    "hinge_loss": "hinge",
    "zero_one_loss": "zero_one",
}
_LABELS = {"y_true", "true", "truth", "actual", "observed", "label", "labels", "target", "targets"}
_OUTPUTS = {"y_pred", "y_hat", "y_score", "y_prob", "y_proba", "pred", "preds", "predicted", "prediction"}
_OUTPUTS |= {"predictions", "output", "outputs", "logits"}


def _pinball(predictions: Tensor, labels: Tensor, *, alpha: float = 0.5) -> Tensor:
    errors = labels - predictions
    return torch.maximum(alpha * errors, (alpha - 1) * errors)


def _absolute_percentage(predictions: Tensor, labels: Tensor) -> Tensor:
    return (predictions - labels).abs() / labels.abs().clamp(min=torch.finfo(torch.float64).eps)


def _squared_log(predictions: Tensor, labels: Tensor) -> Tensor:
    return (predictions.log1p() - labels.log1p()).square()


def _poisson_deviance(predictions: Tensor, labels: Tensor) -> Tensor:
    return 2 * (labels.xlogy(labels) - labels * predictions.log() - labels + predictions)


def _gamma_deviance(predictions: Tensor, labels: Tensor) -> Tensor:
    return 2 * ((predictions / labels).log() + labels / predictions - 1)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "mean_pinball_loss": _pinball,
    "mean_absolute_percentage_error": _absolute_percentage,
    "mean_squared_log_error": _squared_log,
    "mean_poisson_deviance": _poisson_deviance,
    "mean_gamma_deviance": _gamma_deviance,
}


def metric_name(function: Any) -> str | None:
    """The function's name, if it is scikit-learn's."""
    inner = function.func if isinstance(function, partial) else function
    if not str(getattr(inner, "__module__", "")).startswith("sklearn."):
        return None
    return str(getattr(inner, "__name__", inner))


def translated_metric(metric: Any, argument: str) -> str | Callable[[Tensor, Tensor], Tensor]:
    """The name of the loss whose mean this metric is, or else that loss as a function of (outputs, labels)."""
    name = metric_name(metric)
    options = metric.keywords if isinstance(metric, partial) else {}
    if name in _NAMED and not options:
        return _NAMED[name]
    if name in _FORMULAS and options.keys() <= inspect.signature(_FORMULAS[name]).parameters.keys():
        return partial(_mean_over_outputs, partial(_FORMULAS[name], **options))
    with_options = f" with {', '.join(options)}" if options else ""
    raise InputError(
        f"{argument} is scikit-learn's metric {name}{with_options}, which takes the labels first and scores a whole "
        f"set. Give a name such as 'squared' or 'zero_one', a function of (outputs, labels) for each example, or one "
        f"of these metrics: {', '.join([*_NAMED, *_FORMULAS])}."
    )


def _mean_over_outputs(formula: Callable[[Tensor, Tensor], Tensor], outputs: Tensor, labels: Tensor) -> Tensor:
    outputs = outputs.reshape(len(outputs), -1)
    return formula(outputs, labels.reshape(outputs.shape).to(outputs.dtype)).mean(1)


def require_outputs_first(function: Any, argument: str) -> None:
    """Refuse a function whose parameters' names say that it takes the labels first."""
    try:
        first, second, *_ = inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # it has no signature, or one such as (*args)
        return
    if first.lower() in _LABELS or second.lower() in _OUTPUTS:
        raise InputError(
            f"{argument} takes ({first}, {second}), so the labels first, as scikit-learn's metrics do. A loss here "
            f"takes the other order. Pass `lambda outputs, labels: your_function(labels, outputs)`."
        )
