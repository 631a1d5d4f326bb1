"""The methods, each as a way to measure a block of training rows against every test point."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lesutil.base.cache import Cache
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.errors import InputError
from lesutil.estimators.core import Estimator, blocks
from lesutil.estimators.last_layer.downdate import Downdate
from lesutil.estimators.last_layer.factor import Factor
from lesutil.estimators.last_layer.hessian import (
    block_rows,
    choose_route,
    couplings,
    curvature_shares,
    factorise,
    leverages,
)
from lesutil.estimators.last_layer.lbfgs import TOLERANCE, refit_steps
from lesutil.estimators.last_layer.minimise import minimise
from lesutil.estimators.last_layer.problem import Problem
from lesutil.estimators.last_layer.stepped import loss_changes
from lesutil.estimators.last_layer.woodbury_products import gradient_products
from lesutil.inputs.losses import example_losses
from lesutil.inputs.objective import Loss
from lesutil.inputs.setup import Setup, measuring
from lesutil.results.cautions import cautions
from lesutil.results.matrix import Block, is_small


@dataclass(frozen=True)
class Evaluation:
    """The loss that changes are measured in, and the training labels as its targets. The test points hold theirs."""

    loss: Loss
    train_targets: Tensor
    is_training_loss: bool


class Changes(NamedTuple):
    """What a step of the weights does, for each of some removed rows."""

    values: Tensor  # rows x test points
    own: Tensor  # the change in the row's own loss
    distances: Tensor  # how far its own logits move
    held_out: Tensor  # its training loss after the step

    @staticmethod
    def join(blocks: "list[Changes]") -> "Changes":
        return Changes(*(torch.cat(parts) for parts in zip(*blocks, strict=True)))


class OnProblem(Estimator):
    """One that works from a problem, which has taken the examples out of the setup."""

    problem: Problem

    def test_outputs(self, setup: Setup) -> Tensor:
        return self.problem.test.logits


class Method(OnProblem):
    """What the methods share: the problem, the Hessian's factor, and the work that a result can still ask for."""

    can_refit = True
    known: dict[str, Any]  # facts from before the problem was projected
    _tolerance: float | None = None

    def __init__(self, problem: Problem, evaluation: Evaluation, cache: Cache, route: str) -> None:
        self.problem, self.evaluation, self._cache, self._route = problem, evaluation, cache, route
        self._device = problem.weights.device

    @cached_property
    def factor(self) -> Factor:
        return factorise(self.problem, self._route)

    def release(self) -> None:
        for name in ("factor", "_whitened_tests"):
            vars(self).pop(name, None)

    def key(self, setup: Setup | None) -> object:
        return code_fingerprint(__name__), type(self).__name__, self._tolerance, self.problem, self.evaluation

    def facts(self, setup: Setup) -> dict[str, Any]:
        if self.is_cheap and not is_small(len(setup.rows), len(setup.test)):
            _ = self.factor  # so that a singular Hessian is reported by the call itself
        return self.known | setup.fit_facts(self.problem.train.logits, self.problem.test.logits)

    def train_losses(self) -> Tensor:
        return self.evaluation.loss(self.problem.train.logits, self.evaluation.train_targets)

    def test_losses(self) -> Tensor:
        return self.evaluation.loss(self.problem.test.logits, self.problem.test.labels)

    def cautions(self, facts: Mapping[str, Any], by_row: Mapping[str, Tensor]) -> list[str]:
        seen = float(by_row["leverages"].max()) if by_row else 0.0
        return cautions(facts, facts.get("largest_leverage", seen))

    def late_facts(self, facts: Mapping[str, Any], rows: Tensor, by_row: Callable[[], Any]) -> dict[str, Any]:
        return {} if "largest_leverage" in facts else {"largest_leverage": self._largest_leverage(rows, by_row)}

    def estimates(self, rows: Tensor) -> Tensor:
        key = self._cache.key(self.key(None), rows)
        cache = self._cache if key else Cache(None)
        return torch.cat([block.values.cpu() for block in blocks(self, rows, cache, key)])

    @measuring()
    def refits(self, rows: Tensor) -> Tensor:
        """A hundred times as exact as method="retrain", so that they can check it too."""
        return Refit(self.problem, self.evaluation, self._cache, TOLERANCE / 100).estimates(rows)

    def _extras(self, leverages: Tensor, held_out: Tensor) -> dict[str, Tensor]:
        if self.evaluation.loss.is_clipped:
            return {"leverages": leverages, "unclipped_held_out": held_out}
        return {"leverages": leverages}

    def _largest_leverage(self, rows: Tensor, by_row: Callable[[], Any]) -> float:
        return float(by_row()["leverages"].max())


class Influence(Method):
    """-g_j . H^-1 g_i / m, at the weights given."""

    is_cheap = True

    def __init__(self, problem: Problem, evaluation: Evaluation, cache: Cache) -> None:
        super().__init__(problem, evaluation, cache, choose_route(problem, is_influence=True))
        test, loss, sizes = problem.test, evaluation.loss, problem.sizes(is_influence=True)
        if evaluation.is_training_loss:
            self._test_residuals = test.residuals(problem.loss)
        else:
            self._test_residuals = _usable_gradients(loss, test.logits, test.labels)
        self._in_one_piece = self._route == "woodbury" and sizes.is_one_piece
        if self._in_one_piece:
            self.block_rows = sizes.m
        else:
            bytes_a_row = 8 * (sizes.outputs * sizes.features + sizes.tests)
            self.block_rows = block_rows(bytes_a_row, self._device, 128e6, sizes.route_bytes()[self._route])

    def block(self, rows: Tensor) -> Block:
        problem, m = self.problem, len(self.problem.train)
        rows = rows.to(self._device)
        residuals = problem.residuals[rows]
        if self._in_one_piece:
            products, own = gradient_products(problem, rows, self._test_residuals)
        else:
            whitened = self.factor.whiten_gradients(residuals, problem.train.features[rows])
            products = whitened @ self._whitened_tests.T
            own = torch.linalg.vecdot(whitened, whitened)
        # A Rayleigh quotient, R.MR / R.A^+R, bounds the leverage from below at no cost.
        spread = (residuals.square() / problem.curvatures[rows]).nansum(1)
        floor = torch.where(spread > 0, own / m / spread, 0)
        held_out = example_losses(problem.loss, problem.train.logits[rows], problem.train.labels[rows]) + own / m
        if not self.evaluation.is_training_loss:
            own = self._own_products_in_the_measured_loss(rows)
        return Block(products.div_(-m), -own / m, self._extras(floor, held_out))

    def _own_products_in_the_measured_loss(self, rows: Tensor) -> Tensor:
        """g'_i . H^-1 g_i, where g'_i is the gradient of the measured loss at row i."""
        problem = self.problem
        measured = self.evaluation.loss.gradients(problem.train.logits[rows], self.evaluation.train_targets[rows])
        parts = couplings(problem, self.factor, rows)
        moves = torch.cat([coupling @ problem.residuals[part, :, None] for part, coupling in parts])
        return len(problem.train) * torch.linalg.vecdot(measured, moves[:, :, 0])

    @measuring()
    def _largest_leverage(self, rows: Tensor, by_row: Callable[[], Any]) -> float:
        """The exact one costs about as much as the values did, so it waits to be asked for."""
        parts = couplings(self.problem, self.factor, rows.to(self._device))
        shares = (curvature_shares(self.problem.curvature_roots(part), coupling) for part, coupling in parts)
        largest = max(float(leverages(some).max()) for some in shares)
        self.release()
        return largest

    @cached_property
    def _whitened_tests(self) -> Tensor:
        features = self.problem.test.features
        whitened = features.new_empty(len(features), self.factor.size)
        size = block_rows(8 * self.factor.size, self._device)
        for block in torch.arange(len(features), device=self._device).split(size):
            whitened[block] = self.factor.whiten_gradients(self._test_residuals[block], features[block])
        return whitened


def _usable_gradients(loss: Loss, logits: Tensor, targets: Tensor) -> Tensor:
    loss.checked(logits, targets)
    gradients = torch.func.grad(lambda outputs: loss(outputs, targets).sum())(logits)
    is_flat = loss.kind in ("custom", "zero_one") and not gradients.any()
    if is_flat or not gradients.isfinite().all():
        raise InputError("eval_loss has no usable gradient here, which method='influence' needs. Use 'newton'.")
    return gradients


class Refit(Method):
    """The loss evaluated at moved weights: after one Newton step or, given a tolerance, at the new minimiser."""

    def __init__(self, problem: Problem, evaluation: Evaluation, cache: Cache, tolerance: float | None) -> None:
        def finish() -> Tensor:
            fitted, self.factor = minimise(problem, route)
            return fitted.weights

        route, sizes, device = choose_route(problem), problem.sizes(), problem.weights.device
        self.block_rows = block_rows(sizes.refit_bytes(route), device, 160e6, sizes.route_bytes()[route])
        weights = cache.get("minimisers", (problem.train, problem.loss, problem.l2), finish)
        super().__init__(problem.at(weights.to(device)), evaluation, cache, route)
        self._tolerance = tolerance
        self.is_cheap = tolerance is None  # refits cost too much to do twice

    def block(self, rows: Tensor) -> Block:
        rows = rows.to(self._device)
        downdate = Downdate(self.problem, self.factor, rows)
        steps = downdate.newton_steps if self._tolerance is None else refit_steps(downdate, self._tolerance)
        changes = self.changes(rows, steps)
        return Block(changes.values, changes.own, self._extras(downdate.leverages, changes.held_out))

    def changes(self, rows: Tensor, steps: Tensor) -> Changes:
        """Evaluate the losses after each row's step."""
        own_moves = self.own_moves(rows, steps)
        own, held_out = self.own_changes(rows, own_moves)
        return Changes(self.test_changes(steps), own, own_moves.norm(dim=1), held_out)

    def own_moves(self, rows: Tensor, steps: Tensor) -> Tensor:
        """What each row's step does to its own logits."""
        return (steps @ self.problem.train.features[rows, :, None])[:, :, 0]

    def own_changes(self, rows: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        """The change in each row's measured loss if its logits move so, and its training loss there."""
        train = self.problem.train
        before, losses, targets = train.logits[rows], self.evaluation.loss.checked, self.evaluation.train_targets[rows]
        held_out = example_losses(self.problem.loss, before + moves, train.labels[rows])
        return losses(before, targets) - losses(before + moves, targets), held_out

    def test_changes(self, steps: Tensor) -> Tensor:
        """Steps x test points: the loss before the step, minus the loss after it."""
        is_softmax = self.evaluation.is_training_loss and self.problem.is_softmax
        return loss_changes(self.problem.test, steps, self.evaluation.loss, is_softmax=is_softmax)
