"""Finishing the fit: damped Newton steps to the exact minimiser."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.base.progress import track
from lesutil.estimators.last_layer.factor import Factor
from lesutil.estimators.last_layer.hessian import factorise
from lesutil.estimators.last_layer.problem import Problem
from lesutil.inputs.losses import example_losses

_MOST_STEPS = 200
_TOLERANCE = 1e-11  # on a step's largest change of a logit, relative to the largest logit
_QUADRATIC = 1e-6  # below this, Newton's steps shrink fast, so one that does not is rounding noise
_SAFE_MOVE = 0.1  # of a logit. A longer step gets a line search
_SHRINKINGS = [1, 0.3, 0.1, 0.01, 0]
_STEP_LENGTHS = [2 ** (-power / 2) for power in range(-4, 60)]


def minimise(problem: Problem, route: str | None = None) -> tuple[Problem, Factor]:
    """The problem at its minimiser, and the Hessian's factor there."""
    weights = problem.weights - problem.weights.mean(0) if problem.is_softmax else problem.weights
    problem = problem.at(weights)
    # Large, badly wrong weights saturate the loss, and Newton's method crawls there: shrink them if that helps.
    shrinking = _best_multiple(problem.at(0 * weights), weights, _SHRINKINGS)
    problem = problem.at(weights * shrinking)
    previous = torch.inf
    for _ in track(range(_MOST_STEPS), "finishing the fit"):
        factor = factorise(problem, route)
        step = -factor.unwhiten(factor.whiten(problem.gradient()[None]))[0]
        if problem.is_softmax:
            step -= step.mean(0)
        move = float((problem.train.features @ step.T).abs().max())
        largest_logit = float(problem.train.logits.abs().max())
        # A regression's outputs may be in any unit. Logits have a natural scale of 1.
        size = move / max(largest_logit, 1e-300 if problem.loss == "squared" else 1)
        is_rounding = previous / 2 < size < _QUADRATIC
        if size <= _TOLERANCE or is_rounding:
            return problem, factor
        del factor  # before the next one is made
        if move > _SAFE_MOVE and problem.loss != "squared":
            step *= _best_multiple(problem, step, _STEP_LENGTHS)
        problem, previous = problem.at(problem.weights + step), size
    raise InputError(f"The fit reaches no minimiser at l2={problem.l2:g}: the classes may be separable. Raise l2.")


def _best_multiple(problem: Problem, step: Tensor, multiples: Sequence[float]) -> float:
    """The multiple of the step, out of these falling ones, with the lowest objective; it is convex along the way."""
    train, moves = problem.train, problem.train.features @ step.T
    best, lowest = multiples[0], torch.inf
    for multiple in multiples:
        loss = example_losses(problem.loss, train.logits + multiple * moves, train.labels).mean()
        objective = float(loss + problem.l2 / 2 * (problem.weights + multiple * step).square().sum())
        if objective > lowest:
            break
        best, lowest = multiple, objective
    return best
