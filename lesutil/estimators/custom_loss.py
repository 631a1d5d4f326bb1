"""The caller's own loss function, as one value for each example."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from lesutil.errors import InputError, blame, raise_if_out_of_memory
from lesutil.estimators.float64 import Float64
from lesutil.estimators.modes import fetching_strays

LossFunction = Callable[[Tensor, Tensor], Tensor]


class CustomLoss:
    """Calls the function on batches of one, where mean, sum and no reduction agree and nothing broadcasts.

    `argument` names it in errors, and `shape` is that of one example's outputs. Unless `summed`, it must give one
    number.
    """

    def __init__(
        self, function: LossFunction, argument: str, shape: torch.Size, device: torch.device, *, summed: bool
    ) -> None:
        if isinstance(function, nn.Module):
            function = copy.deepcopy(function).to(device).double()
        if isinstance(function, nn.CrossEntropyLoss | nn.NLLLoss) and len(shape) == 1:
            function.reduction = "sum"  # their mean divides by the class weight, which would cancel it for one example
        self._function, self._argument, self._shape, self._summed = function, argument, shape, summed
        self._device = device

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """From float64 outputs (..., n, *shape) and n labels to losses (..., n)."""
        leading = outputs.shape[: outputs.ndim - len(self._shape)]
        examples = [part.flatten(0, len(leading) - 1) for part in (outputs, labels.expand(*leading, *labels.shape[1:]))]
        try:
            try:
                values = torch.vmap(self._single)(*examples)
            except RuntimeError as error:  # vmap cannot follow code that branches on values
                raise_if_out_of_memory(error)
                values = torch.stack([self._single(*example) for example in zip(*examples, strict=True)])
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
            raise blame(f"{self._argument}(outputs, labels) fails on a batch of one example", error) from error
        if values.numel() != leading.numel():
            count = values[0].numel()
            raise InputError(f"{self._argument}(outputs, labels) must give one number an example, not {count}.")
        return values.reshape(leading).double()

    def _single(self, output: Tensor, label: Tensor) -> Tensor:
        with fetching_strays(self._device), Float64():
            value = self._function(output[None], label[None])
            return value.sum() if self._summed else value
