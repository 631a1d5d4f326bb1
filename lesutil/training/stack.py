"""Many runs of one training side by side along a batch axis, each with its own seed and weights for the rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lesutil.inputs.copying import call_with, private_copy
from lesutil.inputs.rows import Inputs
from lesutil.training.course import Course, epoch_order, flip_and_shift
from lesutil.training.layers import MaskedBatchNorm, has_batch_norm, in_train_mode
from lesutil.training.step import State, resumed_optimizer, take_step

Weights = dict[str, Tensor]


class ByHand(NamedTuple):
    """A model's gradients without `vmap`."""

    # From (model, the runs' state, which rows each keeps, *inputs) to the outputs, and a function from their gradients
    # to the weights'. None leaves that step to `vmap`.
    outputs: Callable[..., tuple[Tensor, Callable[[Tensor], Weights]] | None]
    axis: int  # along which the runs lie in memory


class Stack(NamedTuple):
    model: nn.Module  # with the Python state that training left, and the weights that it began with
    state: Weights  # the runs' parameters and buffers

    def models(self) -> Iterator[nn.Module]:
        """The same module again and again, each time as the next run left it."""
        own = {**dict(self.model.named_parameters()), **dict(self.model.named_buffers())}
        for parts in zip(*self.state.values(), strict=True):
            for name, part in zip(self.state, parts, strict=True):
                own[name].detach().copy_(part)
            yield self.model


def train_side_by_side(
    start: State, course: Course, seeds: Sequence[int], shares: Tensor, end: int, by_hand: ByHand | None
) -> Stack:
    """The runs that go on from `start`, which is left as it is. `shares` is runs x rows, as for `advance`.

    The optimisers treat each weight on its own, so one of them serves the whole stack. Runs of one seed share their
    batches and random draws. With several seeds each has its own batches, and a random layer is an error.
    """
    model, is_shared = in_train_mode(private_copy(start.model), course.in_eval_mode), len(set(seeds)) == 1
    axis, is_masked = by_hand.axis if by_hand else 0, has_batch_norm(model)

    def stacked(part: Tensor) -> Tensor:
        return torch.stack([part.detach()] * len(seeds), axis).contiguous().movedim(axis, 0)

    weights = {name: stacked(weight).requires_grad_() for name, weight in start.weights.items()}
    changing = (f"{name}.{key}" for name, layer in model.named_modules() if layer.training for key in layer._buffers)
    names = {name.removeprefix(".") for name in changing}
    state = weights | {name: stacked(buffer) for name, buffer in model.named_buffers() if name in names}
    optimizer = resumed_optimizer(start, course, weights, stacked)

    def one_run(own: Weights, keep: Tensor, args: tuple[Tensor, ...], kwargs: Weights) -> Tensor:
        with MaskedBatchNorm(keep) if is_masked else nullcontext():
            return course.outputs(lambda *args, **kwargs: call_with(model, own, args, kwargs), Inputs(args, kwargs))

    batch_axis = None if is_shared else 0
    every_run = torch.vmap(one_run, (0, 0, batch_axis, batch_axis), randomness="same" if is_shared else "error")
    shares = shares.to(course.targets.device, next(iter(weights.values())).dtype)
    batches = _shared_batches(course, start.done, end) if is_shared else _own_batches(course, seeds, end)
    with course.running():
        for number, rows, inputs in batches:
            optimizer.zero_grad()
            counted = shares.index_select(1, rows) if is_shared else shares.gather(1, rows)
            with torch.no_grad():
                found = by_hand.outputs(model, state, counted > 0, *inputs.args) if by_hand else None
            outputs = found[0] if found else every_run(state, counted > 0, inputs.args, inputs.kwargs)
            slopes = _slopes(course, outputs.detach(), rows, counted / rows.shape[-1])
            if found:
                with torch.no_grad():
                    for name, gradient in found[1](slopes).items():
                        weights[name].grad = gradient
            else:
                outputs.backward(slopes)
            if (largest := course.recipe.clip_gradient) is not None:
                _clip([weight.grad for weight in weights.values() if weight.grad is not None], largest)
            take_step(optimizer, course, number)
    return Stack(model, {name: part.detach() for name, part in state.items()})


def _shared_batches(course: Course, start: int, end: int) -> Iterator[tuple[int, Tensor, Inputs]]:
    for step in course.steps(start, end):
        ((_, rows, inputs),) = course.batches(step)
        yield step.number, rows, inputs


def _own_batches(course: Course, seeds: Sequence[int], end: int) -> Iterator[tuple[int, Tensor, Inputs]]:
    """The rows are runs x batch, and so are the first two axes of the inputs."""
    count, everything = course.steps_an_epoch, course.inputs.groups[0]
    for epoch in range(-(-end // count)):
        orders = {seed: epoch_order(len(everything), seed, epoch) for seed in set(seeds)}
        shifts = {seed: replace(course, seed=seed).shifts(epoch) for seed in orders} if course.recipe.augment else {}
        batches = (
            torch.stack([orders[seed] for seed in seeds]).to(course.targets.device).split(course.recipe.batch_size, 1)
        )
        for place, rows in enumerate(batches[: end - epoch * count]):
            if shifts:
                each = dict(zip(seeds, rows, strict=True))
                moved = {seed: flip_and_shift(everything[own], shifts[seed][place]) for seed, own in each.items()}
                flat = Inputs.join([moved[seed] for seed in seeds])
            else:
                flat = everything.map(lambda part, rows=rows: part.index_select(0, rows.flatten()))  # type: ignore[misc]
            yield epoch * count + place, rows, flat.map(lambda part: part.unflatten(0, (len(seeds), -1)))


def _slopes(course: Course, outputs: Tensor, rows: Tensor, counted: Tensor) -> Tensor:
    """The gradient in the outputs of the losses' sum, with these weights."""
    loss, targets = course.loss, course.targets[rows]
    if loss.kind == "cross_entropy" and course.targets.ndim == 1 and not loss.converts:  # in a third of autograd's time
        slopes, weights = outputs.mT.softmax(1), counted[:, None]
        return slopes.mul_(weights).scatter_add_(1, targets.expand_as(counted)[:, None], -weights).mT
    outputs.requires_grad_()
    losses = loss(outputs, targets) if rows.ndim == 1 else loss(outputs.flatten(0, 1), targets.flatten(0, 1))
    return torch.autograd.grad(losses, outputs, counted.to(losses.dtype).view_as(losses))[0]


def _clip(gradients: list[Tensor], largest: float) -> None:
    """As `clip_grad_norm_`, for each run by itself."""
    norms = torch.stack([gradient.reshape(len(gradient), -1).norm(dim=1) for gradient in gradients]).norm(dim=0)
    for gradient in gradients:
        gradient.movedim(0, -1).mul_((largest / (norms + 1e-6)).clamp(max=1))
