"""A named loss or the caller's own, as one value for each example."""

from contextlib import suppress

import torch
from torch import Tensor

from lesutil.errors import InputError, unknown_name
from lesutil.estimators.custom_loss import CustomLoss, LossFunction
from lesutil.estimators.inputs import checked_labels, require_finite
from lesutil.losses import LOSS_NAMES, example_losses


class ExampleLoss:
    """Called with float64 outputs (..., n, *shape) and n labels, it gives losses (..., n)."""

    def __init__(self, loss: str | LossFunction, argument: str, shape: torch.Size, device: torch.device) -> None:
        if not callable(loss) and loss not in LOSS_NAMES:
            raise unknown_name(argument, loss, LOSS_NAMES)
        if loss in ("cross_entropy", "binary") and len(shape) > 1:
            raise InputError(
                f"{argument}={loss!r} needs one row of logits an example, and the model gives shape {tuple(shape)}. "
                "Pass a function of (outputs, labels) instead."
            )
        self._loss = loss if isinstance(loss, str) else CustomLoss(loss, argument, shape, device, summed=True)
        self._argument, self._shape = argument, shape
        self.is_named = isinstance(loss, str)
        self.name = loss if isinstance(loss, str) else str(getattr(loss, "__name__", type(loss).__name__))

    def checked_labels(self, labels: Tensor, name: str) -> Tensor:
        if isinstance(self._loss, str):
            return checked_labels(labels, self._loss, self._shape.numel(), name)
        require_finite(labels, f"{name} labels")
        return labels.double() if labels.is_floating_point() else labels

    def class_numbers(self, labels: Tensor) -> Tensor | None:
        """The labels as class numbers, if that is what they are."""
        outputs = self._shape.numel()
        if self._loss != "squared" and len(self._shape) <= 1:
            with suppress(InputError):
                return checked_labels(labels, "binary" if outputs == 1 else "cross_entropy", outputs, "")
        return None

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if not isinstance(self._loss, str):
            return self._loss(outputs, labels)
        leading = outputs.shape[: outputs.ndim - len(self._shape)]
        return example_losses(self._loss, outputs.reshape(*leading, -1), labels)

    def gradients(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The gradient of each example's loss in its own outputs."""
        with torch.enable_grad():
            leaves = outputs.detach().double().requires_grad_()
            total = self(leaves.clone(), labels).sum()
            if not total.requires_grad:
                raise InputError(f"{self._argument} has no gradient. Compute it from the outputs with torch functions.")
            return torch.autograd.grad(total, leaves)[0]
