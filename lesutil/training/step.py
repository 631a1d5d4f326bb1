"""One run of mini-batch training: an explicit state, and a pure function from one state to a later one."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lesutil.base.device import one_thread
from lesutil.base.errors import InputError
from lesutil.inputs.copying import copy_to_train
from lesutil.training.course import Batch, Course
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


class _Shares(NamedTuple):
    """The weight of each row's term. Branches read the copy on the CPU, so that they wait for no GPU."""

    on_cpu: Tensor
    on_device: Tensor


def advance(state: State, course: Course, end: int, shares: Tensor | None = None) -> State:
    """Train on to step `end`. `shares` has the weight of each row's term, on the CPU. With 0 it leaves no trace."""
    model = in_train_mode(copy_to_train(state.model), course.in_eval_mode)
    weights = State(model).weights
    optimizer = resumed_optimizer(state, course, weights, torch.clone)
    row_shares = None if shares is None else _Shares(shares, shares.to(course.targets.device))
    threads = one_thread() if _is_tiny(model, course) else nullcontext()
    with course.running(), threads:
        for step in course.steps(state.done, end):
            optimizer.zero_grad()
            total = sum(_loss(model, course, batch, row_shares) for batch in course.batches(step))
            if isinstance(total, Tensor):
                (total / len(step.rows)).backward()
            else:  # the batch has no row left, and the penalty's step remains
                for weight in weights.values():
                    weight.grad = torch.zeros_like(weight)
            if course.recipe.clip_gradient is not None:
                nn.utils.clip_grad_norm_(weights.values(), course.recipe.clip_gradient)
            take_step(optimizer, course, step.number)
    moments = {name: optimizer.state[weight] for name, weight in weights.items()}
    return State(model, moments, max(end, state.done))


def resumed_optimizer(
    state: State, course: Course, weights: Mapping[str, Tensor], copied: Callable[[Tensor], Tensor]
) -> torch.optim.Optimizer:
    """An optimiser that goes on from `state`. `weights` were `copied` from the state's, and so are its moments."""
    optimizer = course.recipe.make_optimizer(weights.values())
    for name, moments in state.moments.items():
        weight = weights[name]
        for key, moment in moments.items():
            moment = moment.to(weight.device)  # a checkpoint's are on the CPU
            # The count of steps is one number, even for a stack of runs.
            optimizer.state[weight][key] = moment.clone() if key == "step" else copied(moment)
    return optimizer


def _is_tiny(model: nn.Module, course: Course) -> bool:
    """Whether a step is so small that two threads gain nothing, and wait on each other whenever a core is busy."""
    has_kernels = any(weight.ndim > 2 for weight in model.parameters())
    is_flat = all(part.ndim <= 2 and part.is_floating_point() for part in course.inputs.groups[0].tensors)
    weights = sum(weight.numel() for weight in model.parameters())
    rows = min(course.recipe.batch_size, len(course.inputs))
    return is_flat and not has_kernels and weights * rows < _TINY_STEP


def _loss(model: nn.Module, course: Course, batch: Batch, shares: _Shares | None) -> Tensor | int:
    """The weighted sum of the batch's losses, or a plain 0 if none of its rows is left."""
    rows, inputs = batch.rows_on_device, batch.inputs
    if shares is None or (shares.on_cpu[batch.rows] == 1).all():
        return course.loss(course.outputs(model, inputs), course.targets[rows]).sum()
    keep = shares.on_cpu[batch.rows] > 0
    kept = int(keep.sum())
    if kept == 0:
        return 0
    if course.drops_rows and kept < len(keep):
        rows, inputs = rows[keep], inputs[keep]
    counted = shares.on_device[rows]
    needs_mask = kept < len(rows) or kept == 1  # torch's own BatchNorm refuses a single row
    with MaskedBatchNorm(counted > 0) if needs_mask else nullcontext():
        losses = course.loss(course.outputs(model, inputs), course.targets[rows])
    return (losses * counted.to(losses.dtype)).sum()


def take_step(optimizer: torch.optim.Optimizer, course: Course, number: int) -> None:
    """Move the weights along the gradients that they hold. At the end of an epoch, check that they are finite."""
    (group,) = optimizer.param_groups
    group["lr"] = course.rate(number)
    optimizer.step()
    limit = course.recipe.clip_weights
    if limit is not None:
        for weight in group["params"]:
            weight.detach().clamp_(-limit, limit)

    epoch, steps_into_next = divmod(number + 1, course.steps_an_epoch)
    if steps_into_next == 0:
        # A norm that overflows is divergence too, though saturated units may keep the outputs finite.
        norms = torch.stack([weight.detach().norm() for weight in group["params"]])
        if not norms.isfinite().all():
            rate = course.recipe.lr
            raise InputError(f"Training diverged in epoch {epoch} at a learning rate of {rate:g}. Lower it.")
