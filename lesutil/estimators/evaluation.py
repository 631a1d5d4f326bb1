"""The loss that changes are measured in: the training loss, or a bounded one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lesutil.errors import InputError, unknown_name
from lesutil.estimators.custom_loss import CustomLoss
from lesutil.estimators.inputs import checked_number
from lesutil.losses import example_losses


@dataclass(frozen=True)
class Evaluation:
    name: str  # "training", "clipped", "ramp" or "custom"
    bound: float | None
    function: Callable[[Tensor, Tensor], Tensor]  # as `example_losses`: from (..., n, C) logits to (..., n) losses

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        values = self.function(logits, labels)
        if self.name == "custom":
            low, high = (float(end) for end in values.detach().aminmax())
            if not math.isfinite(low + high):
                raise InputError("eval_loss gave a value that is not finite.")
            if self.bound is not None and (low < 0 or high > self.bound):
                raise InputError(
                    f"eval_loss gave {low if low < 0 else high:g}, outside [0, loss_bound={self.bound:g}]."
                )
        return values

    def gradients(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The gradient of each point's loss in its logits."""
        return torch.func.grad(lambda outputs: self.function(outputs, labels).sum())(logits)

    def checked_gradients(self, logits: Tensor, labels: Tensor) -> Tensor:
        gradients = self.gradients(logits, labels)
        if not gradients.isfinite().all() or (self.name == "custom" and not gradients.any()):
            raise InputError("eval_loss has no usable gradient here, which method='influence' needs. Use 'newton'.")
        return gradients


def choose_evaluation(
    eval_loss: Any, loss_bound: Any, loss: str, outputs: int, given_labels: Tensor, device: torch.device
) -> Evaluation:
    """`given_labels` are some labels as the caller has them, which is how a callable will expect them."""
    bound = None if loss_bound is None else checked_number(loss_bound, "loss_bound")
    if eval_loss is None:
        if bound is not None:
            raise InputError("loss_bound bounds eval_loss, which was not given. Add eval_loss='clipped'.")
        return Evaluation("training", None, partial(example_losses, loss))
    if callable(eval_loss):
        function = CustomLoss(eval_loss, "eval_loss", torch.Size([outputs]), device, summed=False)
        return Evaluation("custom", bound, partial(_with_labels_as_given, function, given_labels))
    if eval_loss == "clipped":
        if bound is None and loss == "squared":
            raise InputError("eval_loss='clipped' needs loss_bound for a regression: the loss at which to clip.")
        top = bound or 2 * math.log(max(outputs, 2))
        return Evaluation("clipped", top, lambda logits, labels: example_losses(loss, logits, labels).clamp(max=top))
    if eval_loss != "ramp":
        raise unknown_name("eval_loss", eval_loss, ("clipped", "ramp"))
    if loss == "squared" or bound not in (None, 1):
        raise InputError("eval_loss='ramp' is for classifiers, and its loss_bound is 1.")
    return Evaluation("ramp", 1.0, _ramp)


def _ramp(logits: Tensor, labels: Tensor) -> Tensor:
    """1 for a wrong answer, falling to 0 at a margin of 1."""
    if logits.shape[-1] == 1:
        return (1 - (2 * labels - 1) * logits[..., 0]).clamp(0, 1)
    own = labels[:, None].expand(*logits.shape[:-1], 1)
    margin = logits.gather(-1, own)[..., 0] - logits.scatter(-1, own, -torch.inf).amax(-1)
    return (1 - margin).clamp(0, 1)


def _with_labels_as_given(function: CustomLoss, given: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    labels = labels.double() if given.is_floating_point() else labels
    return function(logits, labels.reshape(len(labels), *given.shape[1:]))
