"""The influence estimate as plain float32 code would compute it, to show what rounding does at a tiny penalty."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.base.device import require_memory
from lesutil.estimators.core import measure
from lesutil.estimators.last_layer.leave_one_out import softmax_problem
from lesutil.estimators.last_layer.methods import OnProblem
from lesutil.estimators.last_layer.problem import Points, Problem, outer_rows
from lesutil.inputs.setup import Setup, measuring
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import Block

_MOST_WEIGHTS = 12_000  # a dense solve of this size takes seconds, and about a gigabyte


class _InFloat32(OnProblem):
    trained = "the last linear layer only"
    block_rows = 4096

    def __init__(self, problem: Problem) -> None:
        m, classes, d = problem.shape
        need = 4 * classes * d * (3 * classes * d + 4 * (m + len(problem.test)))
        require_memory(need, problem.weights.device, "The dense Hessian in float32", "Use fewer examples.")
        features = problem.train.features.float()
        weighted = outer_rows(problem.curvatures.float(), features)
        hessian = torch.block_diag(*(weighted.permute(1, 2, 0) @ features))
        hessian.addmm_(weighted.flatten(1).T, weighted.flatten(1), beta=1 / m, alpha=-1 / m)
        hessian.diagonal().add_(problem.l2)

        def gradients(points: Points) -> Tensor:
            return outer_rows(points.residuals(problem.loss), points.features).flatten(1).float()

        self._left = gradients(problem.train)
        self._solved = torch.linalg.solve_ex(hessian, gradients(problem.test).T).result
        self.problem = problem

    def block(self, rows: Tensor) -> Block:
        return Block(self._left[rows] @ self._solved / -len(self._left))

    def facts(self, setup: Setup) -> dict[str, Any]:
        return {"method": "influence", "precision": "float32", "l2": self.problem.l2}


@measuring()
def influence_in_float32(
    head: nn.Module, train: tuple[Tensor, Tensor], test: Any, l2: float, class_names: Iterable[object] | None = None
) -> LeaveOneOut:
    """By LU on the dense Hessian, in the span of the training features."""
    setup, given = softmax_problem(head, train, test, l2, train[0].device, class_names)
    return measure(setup, _InFloat32(given.in_span()))


def is_quick_in_float32(m: int, features: int, classes: int) -> bool:
    return classes * min(m, features + 1) <= _MOST_WEIGHTS
