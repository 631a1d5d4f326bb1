"""Whether an algorithm's outputs are logits or probabilities, and how they become logits."""

import enum

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lesutil.algorithms.algorithm import Outputs
from lesutil.base.errors import InputError

SMALLEST_PROBABILITY = torch.finfo(torch.float64).eps  # as in scikit-learn's log_loss
_ROUNDED_SUM = 0.05  # by which probabilities may miss a sum of 1
_OFTEN = 0.1  # of the outputs. A sigmoid is hardly ever exactly 0
_LOG_LOSSES = ("cross_entropy", "binary")


class OutputKind(enum.Enum):
    AS_THEY_ARE = enum.auto()  # logits, scores or a regression's values
    OF_EACH_CLASS = enum.auto()  # probabilities that sum to 1
    OF_TWO_CLASSES = enum.auto()  # the same, where the loss wants one logit
    OF_YES = enum.auto()  # each is the probability that its own label is 1

    def as_logits(self, outputs: np.ndarray) -> Tensor:
        given = torch.tensor(outputs, dtype=torch.float64)
        given = given[:, None] if given.ndim == 1 else given
        if self is OutputKind.AS_THEY_ARE:
            return given
        if self is OutputKind.OF_YES:
            return given.logit(SMALLEST_PROBABILITY)
        logs = given.clamp(min=SMALLEST_PROBABILITY).log()
        return logs.diff() if self is OutputKind.OF_TWO_CLASSES else logs


def kind_of_outputs(said: bool | None, reference: Outputs, loss_kind: str, labels: Tensor) -> OutputKind:
    """`said` is whether the algorithm gives probabilities. If it cannot say, the reference run must show it."""
    of_classes = OutputKind.OF_TWO_CLASSES if loss_kind == "binary" else OutputKind.OF_EACH_CLASS
    if said is not None:
        return of_classes if said else OutputKind.AS_THEY_ARE
    outputs = np.concatenate([reference.train, reference.test])
    outputs = outputs.reshape(len(outputs), -1)
    if outputs.min() < 0 or outputs.max() > 1 + _ROUNDED_SUM:
        return OutputKind.AS_THEY_ARE
    if loss_kind in ("binary", "zero_one") and reference.train.size == labels.numel():
        return OutputKind.OF_YES if _fit_better_as_probabilities(reference.train, labels) else OutputKind.AS_THEY_ARE
    if loss_kind not in _LOG_LOSSES or outputs.shape[1] == 1:
        return OutputKind.AS_THEY_ARE
    if np.allclose(outputs.sum(1), 1, atol=_ROUNDED_SUM):
        return of_classes
    if np.ptp(outputs) == 0:  # the logits of a model that has learnt nothing
        return OutputKind.AS_THEY_ARE
    if (outputs == 0).mean() > _OFTEN and outputs.max() != 1:  # weak logits after a ReLU. Votes would also reach 1
        return OutputKind.AS_THEY_ARE
    raise InputError(
        "Every output lies from 0 to 1, as probabilities do, but a row's do not sum to 1, as with a sigmoid for each "
        "class. Return them divided by their sum. If they are logits after all, subtract 1 from them."
    )


def _fit_better_as_probabilities(outputs: np.ndarray, labels: Tensor) -> bool:
    """Weak logits may also lie from 0 to 1. A model was trained to fit its labels, in the reading that was meant."""

    def training_loss(kind: OutputKind) -> float:
        logits = kind.as_logits(outputs).flatten().clamp(-5, 5)  # so that one sure mistake does not decide
        return float(functional.binary_cross_entropy_with_logits(logits, labels.flatten().double()))

    return training_loss(OutputKind.OF_YES) < training_loss(OutputKind.AS_THEY_ARE)
