"""The true leave-one-out minimisers, for a block of removed points at once.

Each runs L-BFGS from its Newton step, with its own leave-one-out Hessian as the first guess at the curvature. The
problems share their features, so the work of an iteration is a few matrix products for the whole block.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.estimators.last_layer.downdate import Downdate
from lesutil.estimators.last_layer.hessian import steps_at_once
from lesutil.estimators.last_layer.linalg import largest_sizes
from lesutil.estimators.last_layer.problem import losses_and_residuals, outer_rows
from lesutil.estimators.last_layer.sizes import GLANCE

TOLERANCE = 1e-6  # a refit ends when its next step would move the logits by less than this share of their move so far
_NOISE = 1e-12  # of the largest logit
_MEMORY = 8
_MOST_ITERATIONS = 2000
_MOST_HALVINGS = 60
_SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the decrease that the slope promises
_ROUNDING = 1e-14  # of an objective


class _Pair(NamedTuple):
    """What L-BFGS remembers of one iteration: s, y and 1 / (s . y), for each refit."""

    step: Tensor
    change: Tensor  # of the gradient
    scale: Tensor


class _Reached(NamedTuple):
    """What is known of each refit at some step from the full problem's minimiser."""

    objectives: Tensor
    gradients: Tensor
    distances: Tensor  # the largest move of a training logit


def refit_steps(downdate: Downdate, tolerance: float) -> Tensor:
    """The change of the weights for each removed point, k x C x d."""
    direction = downdate.newton_steps.clone(memory_format=torch.contiguous_format)
    if downdate.problem.loss == "squared":
        return direction
    train = downdate.problem.train
    floor = _NOISE * (1 + train.logits.abs().max())
    result, refits = torch.empty_like(direction), _Refits(downdate)
    for _ in range(_MOST_ITERATIONS):
        done = refits.move_less_than(tolerance * refits.distances + floor, direction)
        if done.any():
            result[refits.places[done]] = refits.steps[done] + direction[done]
            if done.all():
                return result
            going = (~done).nonzero()[:, 0]
            refits.keep(going)
            direction = direction[going]
        refits.advance(direction)
        direction = refits.next_direction()
    raise InputError(
        f"Without training row {int(refits.rows[0])}, the fit reaches no minimiser at l2={downdate.problem.l2:g}: "
        "the other rows may be separable. Raise l2."
    )


def _dots(left: Tensor, right: Tensor) -> Tensor:
    return torch.linalg.vecdot(left.flatten(1), right.flatten(1))[:, None, None]


class _Refits:
    """The refits still running. Objectives and gradients are measured from the full problem's minimiser."""

    # The attributes that have an entry for each refit.
    _EACH = ("places", "rows", "steps", "distances", "objectives", "gradients")

    def __init__(self, downdate: Downdate) -> None:
        problem = downdate.problem
        self.problem, self.downdate, self.rows = problem, downdate, downdate.rows
        self.places = torch.arange(len(self.rows), device=self.rows.device)
        self.start = problem.train.logits.T.contiguous()
        self.start_residuals = problem.residuals.T.contiguous()
        self.steps = problem.weights.new_zeros(len(self.rows), *problem.weights.shape)
        self.distances = problem.weights.new_zeros(len(self.rows))
        self._at_once = steps_at_once(problem.train)
        # At the start, a refit differs from the full problem only by its own row's term.
        train = problem.train
        losses = losses_and_residuals(problem.loss, self.start, train.labels).losses
        self.objectives = (losses.sum() - losses[self.rows]) / len(train)
        self.gradients = outer_rows(problem.residuals[self.rows], train.features[self.rows]) / -len(train)
        self.history: list[_Pair] = []

    def keep(self, going: Tensor) -> None:
        """Drop every refit but those at these places."""
        for name in self._EACH:
            setattr(self, name, getattr(self, name)[going])
        self.downdate = self.downdate.only(going)
        self.history = [_Pair(step[going], change[going], scale[going]) for step, change, scale in self.history]

    def move_less_than(self, limits: Tensor, direction: Tensor) -> Tensor:
        """For each refit, whether this step would move no training logit by more than its limit."""
        features = self.problem.train.features
        is_less = largest_sizes(direction @ features[::GLANCE].T) <= limits
        for some in is_less.nonzero()[:, 0].split(self._at_once):
            is_less[some] = largest_sizes(direction[some] @ features.T) <= limits[some]
        return is_less

    def advance(self, direction: Tensor) -> None:
        """Take each step, halved until it lowers its objective."""
        slopes = _dots(self.gradients, direction)[:, 0, 0]
        objectives, gradients, distances = self._evaluate(self.rows, self.steps + direction)
        for _ in range(_MOST_HALVINGS):
            allowed = self.objectives + _SUFFICIENT_DECREASE * slopes + _ROUNDING * (1 + self.objectives.abs())
            long = (objectives > allowed).nonzero()[:, 0]
            if not len(long):
                break
            direction[long] /= 2
            slopes[long] /= 2
            shorter = self._evaluate(self.rows[long], self.steps[long] + direction[long])
            objectives[long], gradients[long], distances[long] = shorter
        self.steps += direction
        change = gradients - self.gradients
        curvature = _dots(direction, change)
        pair = _Pair(direction, change, torch.where(curvature > 0, 1 / curvature, 0))
        self.history = [*self.history, pair][-_MEMORY:]
        self.objectives, self.gradients, self.distances = objectives, gradients, distances

    def next_direction(self) -> Tensor:
        """The next step of each refit, by L-BFGS's two loops."""
        direction = -self.gradients
        shares = []
        for step, change, scale in reversed(self.history):
            shares.append(scale * _dots(step, direction))
            direction.addcmul_(change, shares[-1], value=-1)
        direction = self.downdate.solve(direction)
        for (step, change, scale), share in zip(self.history, reversed(shares), strict=True):
            direction.addcmul_(step, share - scale * _dots(change, direction))
        return direction

    def _evaluate(self, rows: Tensor, steps: Tensor) -> _Reached:
        """With each refit's own row left out."""
        parts = map(self._evaluate_a_few, rows.split(self._at_once), steps.split(self._at_once))
        return _Reached(*(torch.cat(same) for same in zip(*parts, strict=True)))

    def _evaluate_a_few(self, rows: Tensor, steps: Tensor) -> _Reached:
        problem, features = self.problem, self.problem.train.features
        moves = steps @ features.T
        distances = largest_sizes(moves)
        losses, residuals = losses_and_residuals(problem.loss, moves.add_(self.start), problem.train.labels)
        each = torch.arange(len(rows), device=rows.device)
        losses[each, rows] = 0
        residuals[each, :, rows] = 0
        penalty = problem.l2 * _dots(steps, problem.weights + steps / 2)[:, 0, 0]
        changes = residuals.sub_(self.start_residuals).flatten(0, 1)
        slopes = (features.T @ changes.T).T.reshape(steps.shape)  # with few features, twice as fast this way round
        return _Reached(losses.mean(1) + penalty, problem.l2 * steps + slopes / len(features), distances)
