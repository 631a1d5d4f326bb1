"""The three methods, each as a way to measure a block of training rows against every test point."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.cache import NO_CACHE, Cache
from lesutil.estimators.evaluation import Evaluation
from lesutil.estimators.removal.fit import minimise
from lesutil.estimators.removal.hessian import Factor, choose_route, couplings, factorise, leverages, row_blocks
from lesutil.estimators.removal.newton import Downdate
from lesutil.estimators.removal.problem import Points, Problem, losses_and_residuals
from lesutil.estimators.removal.products import gradient_products
from lesutil.estimators.removal.refit import refit_steps
from lesutil.fingerprint import fingerprint
from lesutil.progress import track


class Block(NamedTuple):
    values: Tensor  # rows x test
    self_values: Tensor  # each row's effect on its own loss
    leverages: Tensor  # exact, except for influence, where they are lower bounds


class Method:
    """What the methods share: the problem, the Hessian's factor, and blocks that are cached one by one."""

    def __init__(self, problem: Problem, evaluation: Evaluation, cache: Cache, route: str | None = None) -> None:
        self.problem, self.evaluation = problem, evaluation
        self._cache = NO_CACHE if evaluation.name == "custom" else cache  # a callable has no fingerprint
        is_influence = isinstance(self, Influence)
        self._route = route or choose_route(problem, is_influence=is_influence)
        self._peak = problem.sizes(is_influence).route_bytes()[self._route]

    @cached_property
    def factor(self) -> Factor:
        return factorise(self.problem, self._route)

    def release(self) -> None:
        """Let go of the large arrays, which can be made again."""
        for name in ("factor", "_whitened_tests"):
            vars(self).pop(name, None)

    def blocks(self, rows: Tensor) -> Iterator[Block]:
        rows = rows.to(self.problem.weights.device)
        key = self._cache.folder and fingerprint(self.problem, self.evaluation.name, self.evaluation.bound)
        for block in track(self._split(rows), "training points"):
            inputs = (key, self._settings(), block)
            parts = self._cache.get("rows", inputs, lambda block=block: tuple(self._measure(block)))  # type: ignore[misc]
            yield Block(*(part.to(rows.device) for part in parts))  # the cache gives its blocks back on the CPU

    def _settings(self) -> tuple[object, ...]:
        raise NotImplementedError

    def _split(self, rows: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _measure(self, rows: Tensor) -> Block:
        raise NotImplementedError


class Influence(Method):
    """-g_j . H^-1 g_i / m, at the weights given."""

    def __init__(self, problem: Problem, evaluation: Evaluation, cache: Cache) -> None:
        super().__init__(problem, evaluation, cache)
        test = problem.test
        if evaluation.name == "training":
            self._test_residuals = losses_and_residuals(problem.loss, test.logits.T, test.labels)[1].T
        else:
            self._test_residuals = evaluation.checked_gradients(test.logits, test.labels)
        self._in_one_piece = self._route == "woodbury" and problem.sizes(is_influence=True).is_one_piece

    def exact_leverages(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.problem.weights.device)
        return torch.cat([leverages(self.problem, *block) for block in couplings(self.problem, self.factor, rows)])

    def _settings(self) -> tuple[object, ...]:
        return ("influence",)

    def _split(self, rows: Tensor) -> tuple[Tensor, ...]:
        _, outputs, d = self.problem.shape
        if self._in_one_piece:
            return (rows,)
        return row_blocks(rows, 8 * (outputs * d + len(self.problem.test)), 128e6, self._peak)

    def _measure(self, rows: Tensor) -> Block:
        problem, m = self.problem, len(self.problem.train)
        logits, labels, residuals = problem.train.logits[rows], problem.train.labels[rows], problem.residuals[rows]
        if self._in_one_piece:
            products, own = gradient_products(problem, rows, self._test_residuals)
        else:
            whitened = self.factor.whiten_gradients(residuals, problem.train.features[rows])
            products, own = whitened @ self._whitened_tests.T, torch.linalg.vecdot(whitened, whitened)
        # A Rayleigh quotient, R.MR / R.A^+R, bounds the leverage from below at no cost.
        losses = losses_and_residuals(problem.loss, logits.T, labels)[0]
        spread = 2 * losses if problem.loss == "squared" else residuals.abs().amax(1) * losses.exp()
        floor = torch.where(spread > 0, own / m / spread, 0)
        if self.evaluation.name != "training":
            pulls = self.evaluation.gradients(logits, labels)
            blocks = couplings(problem, self.factor, rows)
            pushes = torch.cat([coupling @ problem.residuals[block, :, None] for block, coupling in blocks])
            own = m * torch.linalg.vecdot(pulls, pushes[:, :, 0])
        return Block(products.div_(-m), -own / m, floor)

    @cached_property
    def _whitened_tests(self) -> Tensor:
        features = self.problem.test.features
        whitened = features.new_empty(len(features), self.factor.size)
        for block in row_blocks(torch.arange(len(features), device=features.device), 8 * self.factor.size):
            whitened[block] = self.factor.whiten_gradients(self._test_residuals[block], features[block])
        return whitened


class Refit(Method):
    """The loss evaluated at moved weights: after one Newton step or, given a tolerance, at the new minimiser."""

    def __init__(self, problem: Problem, evaluation: Evaluation, cache: Cache, tolerance: float | None) -> None:
        def finish() -> Tensor:
            fitted, self.factor = minimise(problem, route)
            return fitted.weights

        route = choose_route(problem)
        weights = cache.get("minimisers", (problem.train, problem.loss, problem.l2), finish)
        super().__init__(problem.at(weights.to(problem.weights.device)), evaluation, cache, route)
        self._tolerance = tolerance

    def _settings(self) -> tuple[object, ...]:
        return ("refit", self._tolerance)

    def _split(self, rows: Tensor) -> tuple[Tensor, ...]:
        m, outputs, d = self.problem.shape
        return row_blocks(rows, 32 * outputs * (outputs * d + m + len(self.problem.test)), 160e6, self._peak)

    def _measure(self, rows: Tensor) -> Block:
        downdate = Downdate(self.problem, self.factor, rows)
        steps = downdate.newton_steps() if self._tolerance is None else refit_steps(downdate, self._tolerance)
        test, own = self.problem.test, self.problem.train[rows]
        moves = (steps.flatten(0, 1) @ test.features.T).view(len(rows), -1, len(test))
        own_moves = (steps @ own.features[:, :, None])[:, :, 0]
        return Block(self._changes(test, moves.mT), self._changes(own, own_moves), downdate.leverages)

    def _changes(self, points: Points, moves: Tensor) -> Tensor:
        before = self.evaluation.losses(points.logits, points.labels)
        return before - self.evaluation.losses(moves.add_(points.logits), points.labels)
