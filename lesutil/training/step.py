"""One run of mini-batch training: an explicit state, and a pure function from one state to a later one."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lesutil.base.device import one_thread
from lesutil.base.errors import InputError
from lesutil.inputs.copying import copy_to_train
from lesutil.inputs.rows import Inputs
from lesutil.training.course import Course
from lesutil.training.layers import MaskedBatchNorm, in_train_mode

_TINY_STEP = 2e6  # multiplications in a forward pass


class State(NamedTuple):
    """All that a run carries from step to step. Nothing changes a state, so many runs can branch off one."""

    model: nn.Module
    moments: Mapping[str, Mapping[str, Any]] = {}  # what the optimiser keeps for each weight, by its name
    done: int = 0  # steps

    @property
    def weights(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}


def advance(state: State, course: Course, end: int, shares: Tensor | None = None) -> State:
    """The state at this step. `shares` has the weight of each row's term, on the CPU. With 0 it leaves no trace."""
    model = in_train_mode(copy_to_train(state.model), course.in_eval_mode)
    weights = State(model).weights
    optimizer = resumed_optimizer(state, course, weights, torch.clone)
    both = None if shares is None else (shares, shares.to(course.targets.device))
    with course.running(), one_thread() if _is_tiny(model, course) else nullcontext():
        for step in course.steps(state.done, end):
            optimizer.zero_grad()
            total = sum(_loss(model, course, *batch, both) for batch in course.batches(step))
            if isinstance(total, Tensor):
                (total / len(step.rows)).backward()
            else:  # the batch has no row left, and the penalty's step remains
                for weight in weights.values():
                    weight.grad = torch.zeros_like(weight)
            if course.recipe.clip_gradient is not None:
                nn.utils.clip_grad_norm_(weights.values(), course.recipe.clip_gradient)
            take_step(optimizer, course, step.number)
    return State(model, {name: optimizer.state[weight] for name, weight in weights.items()}, max(end, state.done))


def resumed_optimizer(
    state: State, course: Course, weights: Mapping[str, Tensor], copied: Callable[[Tensor], Tensor]
) -> torch.optim.Optimizer:
    """For `weights`, which are `copied` from the state's, as its moments then are."""
    optimizer = course.recipe.make_optimizer(weights.values())
    for name, moments in state.moments.items():
        here = {key: part.to(weights[name].device) for key, part in moments.items()}  # a checkpoint's are on the CPU
        optimizer.state[weights[name]] = {
            key: (torch.clone if key == "step" else copied)(part) for key, part in here.items()
        }
    return optimizer


def _is_tiny(model: nn.Module, course: Course) -> bool:
    """Two threads gain nothing on such steps, and wait on each other whenever a core is busy."""
    sizes = [weight.numel() if weight.ndim < 3 else math.inf for weight in model.parameters()]
    is_flat = all(part.ndim <= 2 and part.is_floating_point() for part in course.inputs.groups[0].tensors)
    return is_flat and sum(sizes) * min(course.recipe.batch_size, len(course.inputs)) < _TINY_STEP


def _loss(
    model: nn.Module, course: Course, rows: Tensor, there: Tensor, inputs: Inputs, shares: tuple[Tensor, Tensor] | None
) -> Tensor | int:
    if shares is None or (shares[0][rows] == 1).all():
        return course.loss(course.outputs(model, inputs), course.targets[there]).sum()
    keep = shares[0][rows] > 0
    if not (kept := int(keep.sum())):
        return 0
    if course.drops_rows and kept < len(keep):
        there, inputs = there[keep], inputs[keep]
    counted = shares[1][there]
    with MaskedBatchNorm(counted > 0) if kept == 1 or kept < len(there) else nullcontext():
        losses = course.loss(course.outputs(model, inputs), course.targets[there])
    return (losses * counted.to(losses.dtype)).sum()


def take_step(optimizer: torch.optim.Optimizer, course: Course, number: int) -> None:
    """Once the gradients are in place."""
    group, limit = optimizer.param_groups[0], course.recipe.clip_weights
    group["lr"] = course.rate(number)
    optimizer.step()
    for weight in group["params"] if limit is not None else ():
        weight.detach().clamp_(-limit, limit)  # type: ignore[operator]
    epoch, place = divmod(number + 1, course.steps_an_epoch)
    # A norm that overflows is divergence too, though saturated units may keep the outputs finite.
    if not place and not torch.stack([weight.detach().norm() for weight in group["params"]]).isfinite().all():
        raise InputError(f"Training diverged in epoch {epoch} at a learning rate of {course.recipe.lr:g}. Lower it.")
