"""The influence estimate as plain float32 code would compute it, to show what rounding does at a tiny penalty."""

import torch

from lesutil.cache import NO_CACHE
from lesutil.device import require_memory
from lesutil.estimators.classes import Classes
from lesutil.estimators.inputs import measuring
from lesutil.estimators.matrix import Matrix
from lesutil.estimators.removal.head import Head
from lesutil.estimators.removal.problem import Problem, losses_and_residuals, outer_rows
from lesutil.estimators.sensitivity import Sensitivity
from lesutil.models.heads import TrainedHead

_MOST_WEIGHTS = 12_000  # a dense solve of this size takes seconds, and about a gigabyte


def float32_influence(trained: TrainedHead, l2: float) -> Sensitivity | None:
    """By LU on the dense Hessian, in the span of the training features. None if that is too large."""
    with measuring():
        head = Head(trained.head, trained.train[0][:2], trained.train[0].device, NO_CACHE)
        train, test = (head.points(examples, "", "cross_entropy") for examples in (trained.train, trained.test))
        problem = Problem(train, test, head.weights, "cross_entropy", l2).in_span()
        m, classes, d = problem.shape
        if classes * d > _MOST_WEIGHTS:
            return None
        need = 4 * classes * d * (3 * classes * d + 4 * (m + len(test)))
        require_memory(need, head.weights.device, "The dense Hessian in float32", "Set variations to false.")
        features = problem.train.features.float()
        weighted = outer_rows(problem.curvatures.float(), features)
        hessian = torch.block_diag(*(weighted.permute(1, 2, 0) @ features))
        hessian.addmm_(weighted.flatten(1).T, weighted.flatten(1), beta=1 / m, alpha=-1 / m).diagonal().add_(l2)
        left, right = (
            outer_rows(losses_and_residuals(problem.loss, side.logits.T, side.labels)[1].T, side.features)
            for side in (problem.train, problem.test)
        )
        solved = torch.linalg.solve_ex(hessian, right.flatten(1).float().T).result
        values = left.flatten(1).float() @ solved / -m
    facts = {"method": "influence", "precision": "float32", "l2": l2}
    return Sensitivity(Matrix.of(values), torch.arange(m), Classes.of(train.labels, test.labels, classes, None), facts)
