"""The default method: a Newton step for each row, carried on to a refit where a sample shows that it falls short."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from lesutil.base.cache import Cache
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.estimators.last_layer.downdate import Downdate
from lesutil.estimators.last_layer.lbfgs import TOLERANCE, refit_steps
from lesutil.estimators.last_layer.linalg import largest_sizes
from lesutil.estimators.last_layer.methods import Changes, Evaluation, Refit
from lesutil.estimators.last_layer.problem import Problem
from lesutil.results.constants import relative_error
from lesutil.results.matrix import Block

_ALLOWED = 0.03  # of a row's values. The promise is 5%
_SAMPLE = 12
_ROUGH, _FINE = 1e-2, 1e-4  # tolerances of a refit: for the rows, and for the sample that they are checked on
_NEAR_THE_LARGEST = 0.6  # a row with this share of the sample's largest value may set M_β, and so is refitted
_FARTHEST_IF_THE_LOSS_JUMPS = 0.01  # of a row's own logits
_TINY = 1e-300  # keeps a divisor from 0


class Auto(Refit):
    """A Newton step errs in proportion to how far it moves the logits. The sample gives the factor."""

    def __init__(self, problem: Problem, evaluation: Evaluation, cache: Cache) -> None:
        super().__init__(problem, evaluation, cache, None)
        self._farthest = self._largest = torch.inf  # a row past either is refitted
        self._refit_tolerance = _ROUGH
        self._checked = "a Newton step is exact for the squared loss"
        if problem.loss != "squared":
            self._calibrate()

    def key(self, setup: Any) -> object:
        return code_fingerprint(__name__), super().key(setup)

    def block(self, rows: Tensor) -> Block:
        rows = rows.to(self._device)
        downdate = Downdate(self.problem, self.factor, rows)
        steps = downdate.newton_steps.clone()
        own_moves = self.own_moves(rows, steps)

        def refit(is_chosen: Tensor) -> None:
            if is_chosen.any():
                some = downdate.only(is_chosen.nonzero()[:, 0])
                steps[is_chosen] = refit_steps(some, self._refit_tolerance)
                own_moves[is_chosen] = self.own_moves(some.rows, steps[is_chosen])

        is_far = own_moves.norm(dim=1) > self._farthest
        refit(is_far)
        values = self.test_changes(steps)
        is_large = ~is_far & (largest_sizes(values) > self._largest)
        refit(is_large)
        values[is_large] = self.test_changes(steps[is_large])
        own, held_out = self.own_changes(rows, own_moves)
        return Block(values, own, self._extras(downdate.leverages, held_out) | {"is_refitted": is_far | is_large})

    def cautions(self, facts: Mapping[str, Any], by_row: Mapping[str, Tensor]) -> list[str]:
        return []

    def late_facts(self, facts: Mapping[str, Any], rows: Tensor, by_row: Callable[[], Any]) -> dict[str, Any]:
        if "route" in facts:
            return {}
        refitted = int(by_row()["is_refitted"].sum())
        route = f"refits for {refitted:,} rows, and a Newton step for {len(rows) - refitted:,}"
        return super().late_facts(facts, rows, by_row) | {"route": route, "checked": self._checked}

    def _calibrate(self) -> None:
        """Choose which rows to refit, by comparing Newton steps with true refits on a sample. Then check the choice."""
        sample = self._sample()
        newton, true = self._both_ways(sample)
        errors = _relative_errors(newton, true)
        error_by_distance = float((errors / newton.distances.clamp(min=_TINY)).max())
        self._farthest = _ALLOWED / max(error_by_distance, _TINY)
        if errors.max() > _ALLOWED / 3:
            self._largest = _NEAR_THE_LARGEST * float(true.values.abs().max())
        if self.evaluation.loss.kind in ("zero_one", "custom"):  # it may jump, where no sample would see it
            self._farthest = min(self._farthest, _FARTHEST_IF_THE_LOSS_JUMPS)
            self._refit_tolerance = _FINE

        error = self._error_on(sample, true.values)
        if error > _ALLOWED:  # refit every row, in full
            self._farthest, self._refit_tolerance = 0.0, TOLERANCE
            error = self._error_on(sample, true.values)
        self._checked = f"{100 * error:.2g}% from true refits, on {len(sample)} sampled rows"

    def _sample(self) -> Tensor:
        """Rows from the largest gradient down to the median, whose ranks are spread evenly in their logarithm."""
        problem, m = self.problem, len(self.problem.train)
        gradient_norms = problem.residuals.norm(dim=1) * problem.train.features.norm(dim=1)
        count = min(_SAMPLE, 2 + m // 8)
        ranks = torch.logspace(0, 1, count, base=m / 2).round().long().unique() - 1
        return gradient_norms.argsort(descending=True, stable=True)[ranks.clamp(min=0).to(self._device)]

    def _both_ways(self, sample: Tensor) -> tuple[Changes, Changes]:
        """The sample's changes by a Newton step, and by true refits."""
        newton, true = [], []
        for rows in sample.split(self.block_rows):
            downdate = Downdate(self.problem, self.factor, rows)
            newton.append(self.changes(rows, downdate.newton_steps))
            true.append(self.changes(rows, refit_steps(downdate, _FINE)))
        return Changes.join(newton), Changes.join(true)

    def _error_on(self, sample: Tensor, true_values: Tensor) -> float:
        values = torch.cat([self.block(rows).values for rows in sample.split(self.block_rows)])
        return relative_error(values, true_values)


def _relative_errors(newton: Changes, true: Changes) -> Tensor:
    """For each row, the larger of its error at the test points and of that in its own loss."""
    sizes = true.values.norm(dim=1)
    floor = 1e-6 * sizes.max() + _TINY  # rows that change nothing hold only rounding
    at_tests = (newton.values - true.values).norm(dim=1) / (sizes + floor)
    at_own = (newton.own - true.own).abs() / (true.own.abs() + floor)
    return at_tests.maximum(at_own)
