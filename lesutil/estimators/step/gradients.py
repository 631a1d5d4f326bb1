"""Per-example gradients: as a layer's inputs and output gradients where a rule exists, and written out elsewhere."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lesutil.base.errors import FAILURES, blame, raise_if_out_of_memory
from lesutil.estimators.step.tracing import Call, Tracer, by_position
from lesutil.inputs.network import ModelFails, Network
from lesutil.inputs.objective import Loss
from lesutil.inputs.rows import Inputs


class Factors(NamedTuple):
    """At tap k, a weight's gradient is the sum over positions t of outer(slopes[t], inputs[reads[k, t]])."""

    inputs: Tensor  # examples x input positions x input channels
    slopes: Tensor  # examples x output positions x output channels: the gradients in the layer's outputs
    reads: Tensor


class Gradients(NamedTuple):
    """The gradients of a batch of examples, each divided by its `scale` so that float32 does not underflow."""

    factored: dict[str, Factors]
    flat: Tensor  # examples x all the other parameters
    scale: Tensor


class RuleDoesNotApply(Exception):
    """A batch took another route through the model than the samples did."""


def calls_with_rule(network: Network, *, linear_only: bool = False) -> list[Call]:
    """The calls whose parameters have no other use, and whose rows are the examples, in order."""
    if network.samples.is_opaque or network.has_reentrant_checkpoint:
        return []
    # No model that sorts its batch leaves a palindrome as it is.
    inputs = Inputs.join([network.samples, network.samples.map(lambda part: part.flip(0))])
    weights = torch.arange(1, len(inputs) + 1, device=network.device, dtype=network.dtype)
    try:
        with torch.enable_grad(), Tracer(network.trainable) as tracer:
            outputs = network(inputs)
        seeds = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).to(outputs)
        plain, unfit = _backward(network.trainable, outputs, seeds, tracer.calls)
        weighted, _ = _backward(
            network.trainable, outputs, (seeds.movedim(0, -1) * weights).movedim(-1, 0), tracer.calls
        )
    except (RuntimeError, ModelFails) as error:  # such as a model that runs its layers again in the backward pass
        raise_if_out_of_memory(error)
        return []
    unfit = unfit.union(*(call.names for call in tracer.calls if linear_only and call.channel_axis == 1))
    for call, before, after in zip(tracer.calls, plain, weighted, strict=True):
        if len(before) != len(inputs) or (before * weights[:, None, None] - after).norm() >= 1e-3 * after.norm():
            unfit |= call.names
    for _ in tracer.calls:  # a call is traced as a whole or not at all, and calls may share parameters
        unfit = unfit.union(*(call.names for call in tracer.calls if call.names & unfit))
    return [call for call in tracer.calls if not call.names & unfit]


def example_gradients(network: Network, plan: Sequence[Call], loss: Loss, inputs: Inputs, labels: Tensor) -> Gradients:
    """`plan` is what `calls_with_rule` found, or nothing."""
    trainable = network.trainable
    watched = {name: trainable[name] for call in plan for name in call.names}
    with torch.set_grad_enabled(bool(plan)), Tracer(watched) as tracer:
        outputs = network(inputs)
    seeds = loss.gradients(outputs, labels)
    scale = seeds.reshape(len(inputs), -1).abs().amax(1).clamp_min(torch.finfo(torch.float64).tiny)
    if loss.converts:  # a small probability has a huge slope, which the model's own softmax cancels
        scale = torch.ones_like(scale)
    seeds = (seeds.movedim(0, -1) / scale).movedim(-1, 0).to(outputs.dtype)
    slopes, unfit = _backward(watched, outputs, seeds, tracer.calls)
    if unfit or [_step(call, len(call.inputs)) for call in tracer.calls] != [_step(call, len(inputs)) for call in plan]:
        raise RuleDoesNotApply
    factored: dict[str, Factors] = {}
    biases: dict[str, Tensor] = {}
    for call, slope in zip(tracer.calls, slopes, strict=True):
        if call.weight is not None:
            factored[call.weight] = _joined(factored.get(call.weight), Factors(call.inputs, slope, call.reads))
        if call.bias is not None:
            biases[call.bias] = biases.get(call.bias, 0) + slope.sum(1)
    others = {name: parameter for name, parameter in trainable.items() if name not in watched}
    flat = [seeds.new_empty(len(inputs), 0), *biases.values(), *_written_out(network, others, inputs, seeds)]
    return Gradients(factored, torch.cat(flat, 1), scale)


def _step(call: Call, rows: int) -> object:
    """What must be the same in every batch. A linear layer may meet any number of positions."""
    return call.names, rows, call.inputs.shape[2], call.channel_axis == 1 and call.inputs.shape[1]


def _backward(
    watched: dict[str, torch.nn.Parameter], outputs: Tensor, seeds: Tensor, calls: Sequence[Call]
) -> tuple[list[Tensor], set[str]]:
    """The gradients in the calls' outputs, and the watched parameters that have other uses."""
    if not calls:
        return [], set()
    targets = [*(call.output for call in calls), *watched.values()]
    found = torch.autograd.grad(outputs, targets, seeds, retain_graph=True, allow_unused=True)
    slopes = [
        by_position(torch.zeros_like(call.output) if slope is None else slope, call.channel_axis).contiguous()
        for call, slope in zip(calls, found, strict=False)
    ]
    return slopes, {name for name, stray in zip(watched, found[len(calls) :], strict=True) if stray is not None}


def _joined(earlier: Factors | None, later: Factors) -> Factors:
    """A weight that is used twice acts as one layer with the positions of both uses."""
    if earlier is None:
        return later
    reads = torch.where(later.reads < 0, -1, later.reads + earlier.inputs.shape[1])
    return Factors(*(torch.cat(pair, 1) for pair in zip(earlier, later._replace(reads=reads), strict=True)))


def _written_out(
    network: Network, parameters: dict[str, torch.nn.Parameter], inputs: Inputs, seeds: Tensor
) -> list[Tensor]:
    """The general path: for each parameter, its gradients as examples x entries."""
    if not parameters:
        return []

    def objective(values: dict[str, Tensor], args: Any, kwargs: Any, seed: Tensor) -> Tensor:
        return (network(Inputs(args, kwargs).map(lambda part: part[None]), values)[0] * seed).sum()

    try:
        if inputs.is_opaque:
            raise RuntimeError
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            values = {name: parameter.detach() for name, parameter in parameters.items()}
            found = list(
                torch.vmap(torch.func.grad(objective), (None, 0, 0, 0))(
                    values, inputs.args, inputs.kwargs, seeds
                ).values()
            )
    except (RuntimeError, ModelFails) as error:  # vmap cannot follow recurrent layers, or code that branches on values
        raise_if_out_of_memory(error)
        rows = [gradient(network, list(parameters.values()), inputs[i : i + 1], seed) for i, seed in enumerate(seeds)]
        found = [torch.stack(column) for column in zip(*rows, strict=True)]
    return [part.reshape(len(inputs), -1) for part in found]


def gradient(network: Network, parameters: Sequence[Tensor], example: Inputs, seed: Tensor) -> list[Tensor]:
    """One example's gradient by plain backpropagation, from `seed`, the gradient of its loss in its outputs."""
    with torch.enable_grad():
        outputs = network(example)
    if not outputs.requires_grad:
        return [torch.zeros_like(parameter) for parameter in parameters]
    if network.has_reentrant_checkpoint:
        return _by_backward(network, parameters, outputs, seed[None])
    return [part.to_dense() for part in torch.autograd.grad(outputs, parameters, seed[None], materialize_grads=True)]


def _by_backward(network: Network, parameters: Sequence[Tensor], outputs: Tensor, seeds: Tensor) -> list[Tensor]:
    """Only a whole `backward` reaches the parameters inside a reentrant checkpoint."""
    network.model.zero_grad()
    try:
        outputs.backward(seeds)
    except FAILURES as error:
        what = "The model fails when its reentrant checkpoint runs again. Switch checkpointing off for this call"
        raise blame(what, error) from error
    return [torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense() for weight in parameters]
