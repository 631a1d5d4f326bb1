"""The whole influence matrix on the Woodbury route, one class at a time, with no factor of size C d.

The names follow the book's chapter on computing: U_c = Q_c Z_c on the training side, T_c = R'_c Z'_c on the test side.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.base.device import workspace
from lesutil.base.progress import track
from lesutil.estimators.last_layer.linalg import add_lower_product, cholesky, mirror, whitened
from lesutil.estimators.last_layer.problem import Problem
from lesutil.estimators.last_layer.woodbury import class_factor

_SMALLEST_PROBABILITY = 1e-100  # too small to move the Hessian, and safe to divide by and to square


class _Sum(NamedTuple):
    """A sum over classes, with the term of each row's own class kept apart from the others."""

    others: Tensor
    own: Tensor

    def combined(self, ratios: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """others + own, and these rows of others + ratios * own. They take the place of the two parts."""
        others, own = self
        weighted = torch.addcmul(others, own, ratios, out=workspace(*own.shape, device=own.device))
        others.add_(own)
        return others, torch.index_select(weighted, 0, rows, out=own if len(rows) == len(own) else None)


def gradient_products(problem: Problem, rows: Tensor, test_residuals: Tensor) -> tuple[Tensor, Tensor]:
    """g_i . H^-1 g_j for these training rows i and every test point j, and g_i . H^-1 g_i."""
    order = problem.train.labels.argsort(stable=True)
    problem = replace(problem, train=problem.train[order])
    rows = order.argsort()[rows]  # their places in that order
    labels, m = problem.train.labels[:, None], len(problem.train)
    own_probabilities = problem.curvatures.gather(1, labels).clamp(min=_SMALLEST_PROBABILITY)
    probabilities = problem.curvatures.scatter(1, labels, own_probabilities)
    # A residual over its probability is 1 in every class but the row's own, where it is this.
    ratios = problem.residuals.gather(1, labels) / own_probabilities
    train, test = _sums_over_classes(problem, probabilities, test_residuals)

    direct_self = (train.others.diagonal() + ratios[:, 0].square() * train.own.diagonal())[rows]
    schur, left = train.combined(ratios, rows)
    right, direct = test.combined(ratios, rows)
    schur.neg_().diagonal().add_(1)
    lower = cholesky(schur, problem.l2)
    left = whitened(lower, left, in_place=True)
    right = whitened(lower, right.T, in_place=True)
    products = direct.addmm_(left, right.T, beta=m**0.5, alpha=m**0.5)
    own_products = m * (direct_self + left.norm(dim=1).square())
    return products, own_products


def _sums_over_classes(problem: Problem, probabilities: Tensor, test_residuals: Tensor) -> tuple[_Sum, _Sum]:
    """The sums of U_c U_c^T and of U_c T_c^T, for training rows that are sorted by class."""
    features, tests = problem.train.features, problem.test.features
    m, classes, d = problem.shape
    n, device = len(tests), features.device
    train = _Sum(others=workspace(m, m, device=device).zero_(), own=workspace(m, m, device=device))
    test = _Sum(others=workspace(m, n, device=device).zero_(), own=workspace(m, n, device=device))
    # Reused for every class: fresh pages would cost as much as the arithmetic on them.
    both, block = workspace(m + n + d, d, device=device).split([m + n, d])
    u, t = both[:m], both[m:]
    class_ends = problem.train.labels.bincount(minlength=classes).cumsum(0).tolist()
    spans = list(pairwise([0, *class_ends]))
    for c, (start, end) in enumerate(track(spans, "class blocks")):
        torch.mul(features, probabilities[:, c, None] / m**0.5, out=u)
        torch.mul(tests, test_residuals[:, c, None], out=t)
        whitened(class_factor(problem, u, block), both, in_place=True)
        torch.mm(u[start:end], t.T, out=test.own[start:end])
        test.others[:start].addmm_(u[:start], t.T)
        test.others[end:].addmm_(u[end:], t.T)
        torch.mm(u[start:end], u.T, out=train.own[start:end])
        u[start:end] = 0
        add_lower_product(train.others, u, u)
    mirror(train.others)
    # Zeroing a class's rows kept that product symmetric, but it also dropped the class's columns from the other rows.
    for start, end in spans:
        train.others[:start, start:end] += train.own[start:end, :start].T
        train.others[end:, start:end] += train.own[start:end, end:].T
    return train, test
