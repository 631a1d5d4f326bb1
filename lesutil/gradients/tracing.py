"""Watching the linear and convolutional layers of a forward pass, whichever modules call them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.gradients.lookups import Lookups
from lesutil.inputs.modes import Function, Mode

_CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)


@dataclass(frozen=True)
class Call:
    """One use of a layer. Every such layer multiplies, at each output position, the inputs under its taps."""

    weight: str | None  # the names of its watched parameters
    bias: str | None
    inputs: Tensor  # batch x input positions x channels
    reads: Tensor  # taps x output positions, on the CPU: the input position under each tap, or -1 for padding
    output: Tensor  # in the graph, and safe from what later layers do in place
    passed_on: Tensor  # the copy of it that the model goes on with
    channel_axis: int
    follows_trainable: bool  # whether its input depends on a trainable parameter
    # For a layer of another kind: from the slopes to its weight's gradients, as examples x entries or as lookups.
    own_rule: Callable[[Tensor], Tensor | Lookups] | None = None

    @property
    def is_convolution(self) -> bool:
        return self.channel_axis == 1

    @property
    def names(self) -> set[str]:
        return {name for name in (self.weight, self.bias) if name is not None}


def by_position(values: Tensor, channel_axis: int) -> Tensor:
    """The values as batch x positions x channels."""
    return values.movedim(channel_axis, -1).reshape(len(values), -1, values.shape[channel_axis])


class Tracer(Mode):
    """Records the calls that use these parameters, and cuts the parameters out of those calls' graphs.

    So a watched parameter that still gets a gradient has some use that was not recorded.
    """

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._names = {id(parameter): name for name, parameter in parameters.items()}
        self.calls: list[Call] = []

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if kwargs or not torch.is_grad_enabled() or not _has_rule(func, args):
            return func(*args, **kwargs)
        inputs, weight = args[:2]
        bias = args[2] if len(args) > 2 else None
        settings = args[3:]  # a convolution's stride, padding, dilation and groups
        weight_name, bias_name = self._names.get(id(weight)), self._names.get(id(bias))
        if weight_name is None and bias_name is None:
            return func(*args)
        output = func(inputs, self._cut_out(weight), self._cut_out(bias), *settings)
        passed_on = output.requires_grad_().clone()

        if func in _CONVOLUTIONS:
            channel_axis = 1
            hashable = (setting if isinstance(setting, int | str) else tuple(setting) for setting in settings)
            used, reads = _reads(func, inputs.shape[2:], weight.shape[2:], *hashable)
            seen = by_position(inputs.detach(), channel_axis).index_select(1, used.to(inputs.device))
        else:
            channel_axis = -1
            seen = by_position(inputs.detach(), channel_axis).clone(memory_format=torch.contiguous_format)
            reads = torch.arange(seen.shape[1])[None]  # one tap, which lies on the output's own position
        call = Call(weight_name, bias_name, seen, reads, output, passed_on, channel_axis, inputs.requires_grad)
        self.calls.append(call)
        return passed_on

    def _cut_out(self, parameter: Any) -> Any:
        return parameter.detach() if id(parameter) in self._names else parameter


def _has_rule(func: Function, args: Sequence[Any]) -> bool:
    """Whether this is a linear layer or an ungrouped convolution, on a batch, called as torch's modules call it."""
    if func is functional.linear:
        inputs, weight = args[:2]
        bias = args[2] if len(args) > 2 else None
        bias_is_plain = bias is None or bias.shape == weight.shape[:1]
        return inputs.ndim >= 2 and inputs.numel() > 0 and weight.ndim == 2 and bias_is_plain
    if func in _CONVOLUTIONS and len(args) == 7:
        inputs, weight, *_, groups = args
        return groups == 1 and inputs.ndim == weight.ndim and len(inputs) > 0
    return False


@functools.lru_cache(256)
def _reads(convolve: Callable[..., Tensor], size: torch.Size, kernel: torch.Size, *settings: Any) -> tuple[Tensor, ...]:
    """The pixels that some tap meets, and `Call.reads` as an index into them.

    The convolution shows its own geometry when the pixels are numbered and each tap has a channel.
    """
    numbers = torch.arange(1, size.numel() + 1, dtype=torch.float64).view(1, 1, *size)
    taps = torch.eye(kernel.numel(), dtype=torch.float64).view(-1, 1, *kernel)
    pixels = convolve(numbers, taps, None, *settings)[0].flatten(1).long() - 1
    used = pixels.clamp_min(0).unique()
    return used, torch.where(pixels < 0, -1, torch.searchsorted(used, pixels))
