"""The losses of some points after each of many steps of the weights, which is most of the work of a Newton step."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.device import workspace
from lesutil.estimators.last_layer.hessian import steps_at_once
from lesutil.estimators.last_layer.problem import Points, softmax_parts
from lesutil.inputs.objective import Loss

_LINEAR_FROM = 40  # softplus(x) and x are the same in float64


def loss_changes(points: Points, steps: Tensor, loss: Loss, *, is_softmax: bool) -> Tensor:
    """Steps x points: the loss before the step, minus the loss after it. `is_softmax` says that it is the usual one."""
    if is_softmax and steps.shape[1] == 2 and points.labels.ndim == 1:
        losses_after = _by_margins(points)
    elif is_softmax:
        losses_after = _by_logits(points, lambda logits: softmax_parts(logits, points.labels).losses)
    else:
        losses_after = _by_logits(points, lambda logits: loss.checked(logits.mT, points.labels))
    before, at_once = losses_after(steps.new_zeros(1, *steps.shape[1:])), steps_at_once(points)
    changes = workspace(len(steps), len(points), device=steps.device)
    for start in range(0, len(steps), at_once):
        some = slice(start, start + at_once)
        torch.sub(before, losses_after(steps[some]), out=changes[some])
    return changes


def _by_logits(points: Points, losses: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """`losses` takes logits that are steps x C x points."""
    logits = points.logits.T.contiguous()

    def losses_after(steps: Tensor) -> Tensor:
        moves = (steps.flatten(0, 1) @ points.features.T).view(len(steps), *logits.shape)
        return losses(moves.add_(logits))

    return losses_after


def _by_margins(points: Points) -> Callable[[Tensor], Tensor]:
    """Of two classes, only the lead of the wrong one counts, which takes a third of the time."""
    signs = 1 - 2 * points.labels
    leads, features = signs * (points.logits[:, 1] - points.logits[:, 0]), signs * points.features.T

    def losses_after(steps: Tensor) -> Tensor:
        return functional.softplus(torch.addmm(leads, steps[:, 1] - steps[:, 0], features), threshold=_LINEAR_FROM)

    return losses_after
