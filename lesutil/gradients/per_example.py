"""Per-example gradients: as a layer's inputs and output gradients where a rule exists, and written out elsewhere."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lesutil.base.errors import FAILURES, blame, raise_if_out_of_memory
from lesutil.gradients.lookups import Lookups
from lesutil.gradients.small_layers import WideTracer
from lesutil.gradients.tracing import Call, Tracer, by_position
from lesutil.inputs.network import ModelFails, Network
from lesutil.inputs.objective import Loss
from lesutil.inputs.rows import Inputs


class Factors(NamedTuple):
    """At tap k, a weight's gradient is the sum over positions t of outer(slopes[t], inputs[reads[k, t]])."""

    inputs: Tensor  # examples x input positions x input channels
    slopes: Tensor  # examples x output positions x output channels: the gradients in the layer's outputs
    reads: Tensor  # as in `Call`

    @property
    def input_positions(self) -> int:
        return self.inputs.shape[1]

    @property
    def input_channels(self) -> int:
        return self.inputs.shape[2]

    @property
    def output_positions(self) -> int:
        return self.slopes.shape[1]

    @property
    def output_channels(self) -> int:
        return self.slopes.shape[2]


class Gradients(NamedTuple):
    """The gradients of a batch of examples, each divided by its `scale` so that float32 does not underflow."""

    factored: dict[str, Factors]
    looked_up: dict[str, Lookups]  # for embeddings, if the plan has them
    flat: Tensor  # examples x all the other parameters
    scale: Tensor


class RuleDoesNotApply(Exception):
    """A batch took another route through the model than the samples did."""


class _Backward(NamedTuple):
    slopes: list[Tensor]  # the gradient in each call's output, as batch x positions x channels
    used_elsewhere: set[str]  # the watched parameters that also got a gradient from outside the calls


def _tracer(parameters: Mapping[str, Tensor], count: int, is_wide: bool) -> Tracer:
    return WideTracer(parameters, count) if is_wide else Tracer(parameters)


def calls_with_rule(network: Network, *, linear_only: bool = False, is_wide: bool = False) -> list[Call]:
    """The calls whose parameters have no other use, and whose rows are the examples, in order.

    `is_wide` adds normalisations and embeddings to the linear and convolutional layers.
    """
    if network.samples.is_opaque or network.has_reentrant_checkpoint:
        return []
    # No model that sorts its batch leaves a palindrome as it is.
    inputs = Inputs.join([network.samples, network.samples.map(lambda part: part.flip(0))])
    # If a layer's rows are the examples, then weighting an example's residual weights that row of the layer's slopes.
    weights = torch.arange(1, len(inputs) + 1, device=network.device, dtype=network.dtype)
    try:
        with torch.enable_grad(), _tracer(network.trainable, len(inputs), is_wide) as tracer:
            outputs = network(inputs)
        residuals = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).to(outputs)
        plain = _backward(network.trainable, outputs, residuals, tracer.calls)
        weighted = _backward(network.trainable, outputs, residuals * _by_row(weights, residuals), tracer.calls)
    except (RuntimeError, ModelFails) as error:  # such as a model that runs its layers again in the backward pass
        raise_if_out_of_memory(error)
        return []

    without_rule = set(plain.used_elsewhere)
    multiplied = {call.weight for call in tracer.calls if call.own_rule is None}
    for call, before, after in zip(tracer.calls, plain.slopes, weighted.slopes, strict=True):
        if call.own_rule is not None and call.weight in multiplied:  # an embedding that is tied to a linear layer
            without_rule |= call.names
        if linear_only and call.is_convolution:
            without_rule |= call.names
        if len(before) != len(inputs) or (before * _by_row(weights, before) - after).norm() >= 1e-3 * after.norm():
            without_rule |= call.names
    # A call is traced as a whole or not at all, and calls may share parameters, so one exclusion can lead to another.
    for _ in tracer.calls:
        for call in tracer.calls:
            if call.names & without_rule:
                without_rule |= call.names
    return [call for call in tracer.calls if not call.names & without_rule]


def example_gradients(network: Network, plan: Sequence[Call], loss: Loss, inputs: Inputs, labels: Tensor) -> Gradients:
    """The gradient of each example's loss. `plan` is what `calls_with_rule` found, or nothing."""
    return pulled_back(network, plan, inputs, lambda outputs: loss.gradients(outputs, labels), scales=not loss.converts)


def pulled_back(
    network: Network, plan: Sequence[Call], inputs: Inputs, residuals_of: Callable[[Tensor], Tensor], *, scales: bool
) -> Gradients:
    """Each example's gradient in the parameters, from its gradient in its outputs.

    `scales` divides each by its largest residual. That is wrong after a softmax, which cancels a huge residual.
    """
    trainable = network.trainable
    watched = {name: trainable[name] for call in plan for name in call.names}
    is_wide = any(call.own_rule for call in plan)
    with torch.set_grad_enabled(bool(plan)), _tracer(watched, len(inputs), is_wide) as tracer:
        outputs = network(inputs)
    residuals = residuals_of(outputs)
    if scales:
        scale = residuals.reshape(len(inputs), -1).abs().amax(1).clamp_min(torch.finfo(torch.float64).tiny)
    else:
        scale = residuals.new_ones(len(inputs))
    residuals = (residuals / _by_row(scale, residuals)).to(outputs.dtype)

    backward = _backward(watched, outputs, residuals, tracer.calls)
    route_taken = [_outline(call, len(call.inputs)) for call in tracer.calls]
    route_planned = [_outline(call, len(inputs)) for call in plan]
    if backward.used_elsewhere or route_taken != route_planned:
        raise RuleDoesNotApply

    factored: dict[str, Factors] = {}
    looked_up: dict[str, Lookups] = {}
    small: dict[str, Tensor] = {}
    for call, slopes in zip(tracer.calls, backward.slopes, strict=True):
        if call.weight is not None and call.own_rule is not None:
            found = call.own_rule(slopes)
            if isinstance(found, Lookups):
                looked_up[call.weight] = looked_up[call.weight].beside(found) if call.weight in looked_up else found
            else:
                small[call.weight] = small.get(call.weight, 0) + found
        elif call.weight is not None:
            factored[call.weight] = _joined(factored.get(call.weight), Factors(call.inputs, slopes, call.reads))
        if call.bias is not None:
            small[call.bias] = small.get(call.bias, 0) + slopes.sum(1)
    others = {name: parameter for name, parameter in trainable.items() if name not in watched}
    no_columns = residuals.new_empty(len(inputs), 0)  # in case every parameter is factored
    flat = torch.cat([no_columns, *small.values(), *written_out(network, others, inputs, residuals)], 1)
    return Gradients(factored, looked_up, flat, scale)


def _by_row(numbers: Tensor, like: Tensor) -> Tensor:
    """One number for each row, in a shape that broadcasts against `like`."""
    return numbers.reshape(-1, *[1] * (like.ndim - 1))


def _outline(call: Call, rows: int) -> object:
    """What must be the same in every batch. A linear layer may meet any number of positions."""
    _, positions, channels = call.inputs.shape
    return call.names, rows, channels, positions if call.is_convolution else None


def _backward(
    watched: dict[str, torch.nn.Parameter], outputs: Tensor, residuals: Tensor, calls: Sequence[Call]
) -> _Backward:
    """One backward pass from `residuals`, the gradient in the outputs."""
    if not calls:
        return _Backward([], set())
    targets = [*(call.output for call in calls), *watched.values()]
    found = torch.autograd.grad(outputs, targets, residuals, retain_graph=True, allow_unused=True)
    of_calls, of_parameters = found[: len(calls)], found[len(calls) :]
    slopes = [
        by_position(torch.zeros_like(call.output) if slope is None else slope, call.channel_axis).contiguous()
        for call, slope in zip(calls, of_calls, strict=True)
    ]
    return _Backward(slopes, {name for name, slope in zip(watched, of_parameters, strict=True) if slope is not None})


def _joined(earlier: Factors | None, later: Factors) -> Factors:
    """A weight that is used twice acts as one layer with the positions of both uses."""
    if earlier is None:
        return later
    later_reads = torch.where(later.reads < 0, -1, later.reads + earlier.input_positions)
    return Factors(
        inputs=torch.cat([earlier.inputs, later.inputs], 1),
        slopes=torch.cat([earlier.slopes, later.slopes], 1),
        reads=torch.cat([earlier.reads, later_reads], 1),
    )


def written_out(
    network: Network, parameters: dict[str, torch.nn.Parameter], inputs: Inputs, residuals: Tensor
) -> list[Tensor]:
    """The general path: for each parameter, its gradients as examples x entries."""
    if not parameters:
        return []
    found = _by_vmap(network, parameters, inputs, residuals)
    if found is None:
        weights = list(parameters.values())
        by_example = [gradient(network, weights, inputs[i : i + 1], residual) for i, residual in enumerate(residuals)]
        found = [torch.stack(of_one_weight) for of_one_weight in zip(*by_example, strict=True)]
    return [part.reshape(len(inputs), -1) for part in found]


def _by_vmap(
    network: Network, parameters: dict[str, torch.nn.Parameter], inputs: Inputs, residuals: Tensor
) -> list[Tensor] | None:
    """Every example's gradients at once. None if vmap cannot follow the model, as with a recurrent layer."""

    def objective(values: dict[str, Tensor], args: Any, kwargs: Any, residual: Tensor) -> Tensor:
        batch_of_one = Inputs(args, kwargs).map(lambda part: part[None])
        return (network(batch_of_one, values)[0] * residual).sum()

    values = {name: parameter.detach() for name, parameter in parameters.items()}
    for_each_example = torch.vmap(torch.func.grad(objective), in_dims=(None, 0, 0, 0))
    try:
        if inputs.is_opaque or network.bypasses_given_parameters:
            return None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            return list(for_each_example(values, inputs.args, inputs.kwargs, residuals).values())
    except (RuntimeError, ModelFails) as error:
        raise_if_out_of_memory(error)
        return None


def gradient(network: Network, parameters: Sequence[Tensor], example: Inputs, residual: Tensor) -> list[Tensor]:
    """One example's gradient by plain backpropagation, from `residual`, its loss's gradient in its outputs."""
    with torch.enable_grad():
        outputs = network(example)
    if not outputs.requires_grad:
        return [torch.zeros_like(parameter) for parameter in parameters]
    if network.has_reentrant_checkpoint:
        return _by_backward(network, parameters, outputs, residual[None])
    slopes = torch.autograd.grad(outputs, parameters, residual[None], materialize_grads=True)
    return [slope.to_dense() for slope in slopes]


def _by_backward(network: Network, parameters: Sequence[Tensor], outputs: Tensor, residuals: Tensor) -> list[Tensor]:
    """Only a whole `backward` reaches the parameters inside a reentrant checkpoint."""
    network.model.zero_grad()
    try:
        outputs.backward(residuals)
    except FAILURES as error:
        what = "The model fails when its reentrant checkpoint runs again. Switch checkpointing off for this call"
        raise blame(what, error) from error
    return [torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense() for weight in parameters]
