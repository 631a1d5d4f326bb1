"""A private copy of the caller's model, checked and ready to be probed."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lesutil.device import block_size
from lesutil.errors import InputError, blame, raise_if_out_of_memory
from lesutil.estimators.float64 import Float64
from lesutil.estimators.step.convolution import MatmulConvolutions
from lesutil.estimators.strays import fetching_strays

_LARGEST_BATCH = 4096


class Network:
    """The model in eval mode, in one dtype on one device. `samples` are a few inputs on which to try it."""

    def __init__(self, model: nn.Module, samples: Tensor, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        self.model = _copy_for_eval(model).to(device).to(dtype)
        self.layout = torch.channels_last
        try:
            self.model.to(memory_format=self.layout)  # type: ignore[call-overload]
            self._try_on(samples)
        except (RuntimeError, InputError) as error:  # a model that calls `view` on its maps needs the usual layout
            raise_if_out_of_memory(error)
            self.layout = torch.contiguous_format
            self.model = _copy_for_eval(model).to(device).to(dtype)
            self._try_on(samples)

    @property
    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    def twin(self) -> "Network":
        """The same network, with weights of its own."""
        twin = copy.copy(self)
        twin.model = _copy_for_eval(self.model)
        return twin

    def __call__(self, inputs: Tensor, parameters: dict[str, Tensor] | None = None) -> Tensor:
        """The outputs, with these parameters in place of the model's own."""
        # Models may squeeze a batch of one.
        return self._forward(inputs, parameters).reshape(len(inputs), *self.output_shape)

    def outputs(self, inputs: Tensor) -> Tensor:
        """The outputs for any number of inputs."""
        return torch.cat([self(batch) for batch in inputs.split(self.batch_size)])

    def _forward(self, inputs: Tensor, parameters: dict[str, Tensor] | None = None) -> Tensor:
        # A copy, as a model may write on its input.
        batch = inputs.to(self.device, self.dtype if inputs.is_floating_point() else None, copy=True)
        with ExitStack() as modes:
            modes.enter_context(fetching_strays(self.device))
            if self.dtype == torch.float64:
                if parameters is None:
                    modes.enter_context(MatmulConvolutions(self.layout))
                modes.enter_context(Float64())
            return (
                self.model(batch) if parameters is None else torch.func.functional_call(self.model, parameters, batch)
            )

    def _try_on(self, samples: Tensor) -> None:
        """Learn the shape of the outputs and the size of a batch, and refuse a model that cannot be measured."""
        try:
            with _Meter() as meter:
                outputs = self._forward(samples)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            given = f"{samples.dtype} inputs of shape {tuple(samples.shape[1:])}"
            raise blame(f"The model fails on a batch of {given}", error) from error
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != samples.shape[:1] or not outputs.is_floating_point():
            raise InputError("The model must return one floating-point tensor, with a row for each example. Wrap it.")
        self.output_shape, self.sample_outputs = outputs.shape[1:], outputs
        self.batch_size = min(block_size(meter.bytes / len(samples), self.device, 128e6), _LARGEST_BATCH)
        try:
            alone = self(samples[:1])
        except (RuntimeError, ValueError) as error:
            raise blame("The model fails on a batch of one example, which a step needs", error) from error
        if (alone - outputs[:1]).norm() > torch.finfo(self.dtype).eps ** 0.5 * outputs.norm():
            raise InputError(
                "In eval mode, the model's output for an example is random or depends on the rest of its batch. "
                "Look for dropout that ignores `self.training`, or batch normalisation without running statistics."
            )


def _copy_for_eval(model: nn.Module) -> nn.Module:
    # deepcopy refuses attributes that are part of a graph, such as those that weight_norm leaves.
    attributes = (value for layer in model.modules() for value in vars(layer).values())
    detached = {id(t): t.detach().clone() for t in attributes if isinstance(t, Tensor) and not t.is_leaf}
    private = copy.deepcopy(model, detached)
    private.eval()  # on its own line, as an overridden `train` may return nothing
    for layer in private.modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these in train mode only
            layer.train().dropout = 0.0
    return private


class _Meter(TorchFunctionMode):
    """Adds up the sizes of the new tensors that a forward pass makes."""

    bytes = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result._base is None and not any(result is given for given in args):
            self.bytes += result.numel() * result.element_size()
        return result
