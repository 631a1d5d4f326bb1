"""The route for many examples: factor the Hessian itself."""

from functools import cached_property

import torch
from torch import Tensor

from lesutil.base.progress import track
from lesutil.estimators.last_layer.linalg import add_lower_product, cholesky, mirror, whitened
from lesutil.estimators.last_layer.problem import Problem, outer_rows

_ROWS_AT_ONCE = 4096


class DenseFactor:
    """F = L^-1, where H = L L^T.

    A softmax's gradients sum to zero over classes, so it works in a basis of that subspace: one class fewer, and
    no flat direction when l2 is 0.
    """

    def __init__(self, problem: Problem) -> None:
        self._features = problem.train.features
        _, outputs, d = problem.shape
        identity = torch.eye(outputs, dtype=self._features.dtype, device=self._features.device)
        if problem.is_softmax:
            centring = identity - 1 / outputs
            self._basis = torch.linalg.qr(centring[:, :-1]).Q
        else:
            self._basis = identity
        self.size = self._basis.shape[1] * d
        self._lower = cholesky(_hessian(problem, self._basis), problem.l2)

    def whiten(self, vectors: Tensor) -> Tensor:
        return whitened(self._lower, (self._basis.T @ vectors).flatten(1))

    def whiten_gradients(self, residuals: Tensor, features: Tensor) -> Tensor:
        return whitened(self._lower, outer_rows(residuals @ self._basis, features).flatten(1), in_place=True)

    def unwhiten(self, vectors: Tensor) -> Tensor:
        solved = torch.linalg.solve_triangular(self._lower.T, vectors.T, upper=True).T
        return self._basis @ solved.reshape(len(vectors), self._basis.shape[1], -1)

    def jacobians(self, rows: Tensor) -> Tensor:
        x = self._features[rows]
        count, d = self._basis.shape[1], x.shape[1]
        jacobians = x.new_zeros(count, len(x), self.size)
        for a in range(count):  # F is lower triangular: class a reaches only the entries from a * d on
            torch.mm(x, self._inverse[a * d :, a * d : (a + 1) * d].T, out=jacobians[a, :, a * d :])
        return self._basis @ jacobians.transpose(0, 1)

    @cached_property
    def _inverse(self) -> Tensor:
        return whitened(self._lower, torch.eye(self.size, dtype=self._lower.dtype, device=self._lower.device)).T


def _hessian(problem: Problem, basis: Tensor) -> Tensor:
    """The Hessian's lower blocks in this basis. The block of directions a and b is X^T diag(curvature) X / m."""
    features, w = problem.train.features, problem.curvatures
    (m, d), count = features.shape, basis.shape[1]
    mean = problem.train.logits.softmax(1) @ basis
    if problem.is_softmax:
        pairs = [(a, b) for a in range(count) for b in range(a + 1)]
    else:  # the outputs do not interact
        pairs = [(a, a) for a in range(count)]

    blocks = features.new_zeros(count, d, count, d)
    buffer = features.new_empty(min(m, _ROWS_AT_ONCE), d)  # reused, as fresh pages cost more than the product
    for a, b in track(pairs, "Hessian"):
        if problem.is_softmax:  # a covariance under w, taken about its mean so that nothing cancels
            curvature = (w * (basis[:, a] - mean[:, a, None]) * (basis[:, b] - mean[:, b, None])).sum(1)
        else:
            curvature = w[:, a]
        for x, scale in zip(features.split(_ROWS_AT_ONCE), (curvature / m).split(_ROWS_AT_ONCE), strict=True):
            scaled = torch.mul(x, scale[:, None], out=buffer[: len(x)])
            add_lower_product(blocks[a, :, b], scaled.T, x.T)
        mirror(blocks[a, :, b])
    hessian = blocks.view(count * d, count * d)
    hessian.diagonal().add_(problem.l2)
    return hessian
