"""Many runs of one training side by side along a batch axis, each with its own seed and weights for the rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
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


class _Step(NamedTuple):
    """Runs of one seed share their rows. With several seeds, rows and inputs have the runs as their first axis."""

    number: int
    rows: Tensor
    inputs: Inputs


class Stack(NamedTuple):
    model: nn.Module  # with the Python state that training left, and the weights that it began with
    state: Weights  # the runs' parameters and buffers

    def models(self) -> Iterator[nn.Module]:
        """The same module again and again, each time as the next run left it."""
        own = {**dict(self.model.named_parameters()), **dict(self.model.named_buffers())}
        for of_one_run in zip(*self.state.values(), strict=True):
            for name, part in zip(self.state, of_one_run, strict=True):
                own[name].detach().copy_(part)
            yield self.model


def train_side_by_side(
    start: State, course: Course, seeds: Sequence[int], shares: Tensor, end: int, by_hand: ByHand | None
) -> Stack:
    """The runs that go on from `start`, which is left as it is. `shares` is runs x rows, as for `advance`.

    The optimisers treat each weight on its own, so one of them serves the whole stack. Runs of one seed share their
    batches and random draws. With several seeds each has its own batches, and a random layer is an error.
    """
    model = in_train_mode(private_copy(start.model), course.in_eval_mode)
    is_shared = len(set(seeds)) == 1
    is_masked = has_batch_norm(model)
    axis = 0 if by_hand is None else by_hand.axis

    def stacked(part: Tensor) -> Tensor:
        """A copy for each run. The runs are the first axis, though in memory they lie along `axis`."""
        return torch.stack([part.detach()] * len(seeds), axis).contiguous().movedim(axis, 0)

    weights = {name: stacked(weight).requires_grad_() for name, weight in start.weights.items()}
    state = weights | {name: stacked(buffer) for name, buffer in _changing_buffers(model).items()}
    optimizer = resumed_optimizer(start, course, weights, stacked)

    def one_run(own: Weights, keep: Tensor, args: tuple[Tensor, ...], kwargs: Weights) -> Tensor:
        with MaskedBatchNorm(keep) if is_masked else nullcontext():
            return course.outputs(lambda *args, **kwargs: call_with(model, own, args, kwargs), Inputs(args, kwargs))

    if is_shared:
        every_run = torch.vmap(one_run, in_dims=(0, 0, None, None), randomness="same")
        steps = _shared_steps(course, start.done, end)
    else:
        every_run = torch.vmap(one_run, in_dims=(0, 0, 0, 0), randomness="error")
        steps = _own_steps(course, seeds, end)

    def set_gradients(step: _Step, counted: Tensor) -> None:
        keep, of_mean = counted > 0, counted / step.rows.shape[-1]
        with torch.no_grad():
            found = None if by_hand is None else by_hand.outputs(model, state, keep, *step.inputs.args)
        if found is None:
            outputs = every_run(state, keep, step.inputs.args, step.inputs.kwargs)
            outputs.backward(_slopes(course, outputs.detach(), step.rows, of_mean))
            return
        outputs, pull_back = found
        slopes = _slopes(course, outputs.detach(), step.rows, of_mean)
        with torch.no_grad():
            for name, gradient in pull_back(slopes).items():
                weights[name].grad = gradient

    shares = shares.to(course.targets.device, next(iter(weights.values())).dtype)
    largest_norm = course.recipe.clip_gradient
    with course.running():
        for step in steps:
            optimizer.zero_grad()
            counted = shares.index_select(1, step.rows) if is_shared else shares.gather(1, step.rows)
            set_gradients(step, counted)
            if largest_norm is not None:
                _clip([weight.grad for weight in weights.values() if weight.grad is not None], largest_norm)
            take_step(optimizer, course, step.number)
    return Stack(model, {name: part.detach() for name, part in state.items()})


def _changing_buffers(model: nn.Module) -> Weights:
    """The buffers of the layers that are in train mode."""
    names = {
        f"{prefix}.{name}".removeprefix(".")
        for prefix, layer in model.named_modules()
        if layer.training
        for name in layer._buffers
    }
    return {name: buffer for name, buffer in model.named_buffers() if name in names}


def _shared_steps(course: Course, start: int, end: int) -> Iterator[_Step]:
    for step in course.steps(start, end):
        (batch,) = course.batches(step)
        yield _Step(step.number, batch.rows_on_device, batch.inputs)


def _own_steps(course: Course, seeds: Sequence[int], end: int) -> Iterator[_Step]:
    """The steps before `end`, at which each run takes the batch of its own seed."""
    count, everything = course.steps_an_epoch, course.inputs.groups[0]
    for epoch in range(math.ceil(end / count)):
        orders = {seed: epoch_order(len(everything), seed, epoch) for seed in set(seeds)}
        shifts = {seed: replace(course, seed=seed).shifts(epoch) for seed in orders} if course.recipe.augment else {}
        order_of_each_run = torch.stack([orders[seed] for seed in seeds]).to(course.targets.device)
        batches = order_of_each_run.split(course.recipe.batch_size, 1)
        steps_left = end - epoch * count
        for place, rows in enumerate(batches[:steps_left]):
            if course.recipe.augment:
                by_seed = dict(zip(seeds, rows, strict=True))
                moved = {seed: flip_and_shift(everything[own], shifts[seed][place]) for seed, own in by_seed.items()}
                joined = Inputs.join([moved[seed] for seed in seeds])
            else:
                joined = everything.map(partial(torch.index_select, dim=0, index=rows.flatten()))
            inputs = joined.map(lambda part: part.unflatten(0, (len(seeds), -1)))
            yield _Step(epoch * count + place, rows, inputs)


def _slopes(course: Course, outputs: Tensor, rows: Tensor, counted: Tensor) -> Tensor:
    """The gradient in the outputs of the losses' sum, with these weights."""
    loss, targets = course.loss, course.targets[rows]
    if loss.kind == "cross_entropy" and course.targets.ndim == 1 and not loss.converts:  # in a third of autograd's time
        weights, classes = counted[:, None], targets.expand_as(counted)[:, None]
        slopes = outputs.mT.softmax(1).mul_(weights)  # runs x classes x batch
        return slopes.scatter_add_(1, classes, -weights).mT
    outputs.requires_grad_()
    are_rows_shared = rows.ndim == 1
    losses = loss(outputs, targets) if are_rows_shared else loss(outputs.flatten(0, 1), targets.flatten(0, 1))
    return torch.autograd.grad(losses, outputs, counted.to(losses.dtype).view_as(losses))[0]


def _clip(gradients: list[Tensor], largest: float) -> None:
    """Clip as `clip_grad_norm_` does, for each run by itself."""
    norms = torch.stack([gradient.reshape(len(gradient), -1).norm(dim=1) for gradient in gradients]).norm(dim=0)
    factors = (largest / (norms + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.movedim(0, -1).mul_(factors)
