"""The route for many examples: factor the Hessian itself."""

from functools import cached_property
from itertools import combinations

import torch
from torch import Tensor

from lesutil.base.progress import track
from lesutil.estimators.last_layer.factor import Jacobians
from lesutil.estimators.last_layer.jacobians import ClassAngles, Held, Implied
from lesutil.estimators.last_layer.linalg import add_lower_product, cholesky, mirror, whitened
from lesutil.estimators.last_layer.problem import Problem, outer_rows

_ROWS_AT_ONCE = 4096
_FEW_FEATURES = 64  # up to here, a product for each pair of classes is too small to be worth its call


class DenseFactor:
    """F = L^-1, where H = L L^T.

    A softmax's gradients sum to zero over classes, so it works in a basis of that subspace: one class fewer, and
    no flat direction when l2 is 0.
    """

    def __init__(self, problem: Problem) -> None:
        self._features = problem.train.features
        _, outputs, d = problem.shape
        self._basis = torch.eye(outputs, dtype=self._features.dtype, device=self._features.device)
        if problem.is_softmax:
            centred = self._basis[:, :-1] - 1 / outputs
            self._basis = centred + _mixing(outputs) * centred.sum(1, keepdim=True)
        self.size = self._basis.shape[1] * d
        self._lower = cholesky(_hessian(problem), problem.l2)
        self._holds_jacobians = problem.sizes().holds_jacobians("dense")

    def whiten(self, vectors: Tensor) -> Tensor:
        return whitened(self._lower, torch.einsum("ca,kcd->kad", self._basis, vectors).flatten(1))

    def whiten_gradients(self, residuals: Tensor, features: Tensor) -> Tensor:
        return whitened(self._lower, outer_rows(residuals @ self._basis, features).flatten(1), in_place=True)

    def unwhiten(self, vectors: Tensor) -> Tensor:
        solved = torch.linalg.solve_triangular(self._lower.T, vectors.T, upper=True).T
        return torch.einsum("ca,kad->kcd", self._basis, solved.unflatten(1, (self._basis.shape[1], -1)))

    def jacobians(self, rows: Tensor) -> Jacobians:
        x = self._features[rows]
        if not self._holds_jacobians:
            return Implied(self, self._angles, x)
        (outputs, count), d = self._basis.shape, x.shape[1]
        jacobians = x.new_zeros(len(x), outputs, self.size)
        for a in range(count):  # F is lower triangular: class a reaches only the entries from a * d on
            torch.mm(x, self._inverse[a * d :, a * d : (a + 1) * d].T, out=jacobians[:, a, a * d :])
        # The basis is the identity plus the same column in each place, so no full product with it is needed.
        column = self._basis[:, 0].clone()
        column[0] -= 1
        return Held(jacobians.addcmul_(column[:, None], jacobians.sum(1, keepdim=True)))

    @cached_property
    def _angles(self) -> ClassAngles:
        return ClassAngles(self._lower, self._basis)

    @cached_property
    def _inverse(self) -> Tensor:
        return whitened(self._lower, torch.eye(self.size, dtype=self._lower.dtype, device=self._lower.device)).T


def _mixing(classes: int) -> float:
    """Centre all classes' directions but the last. Each plus this multiple of their sum, they are orthonormal."""
    return 1 / (classes**0.5 + 1)


def _hessian(problem: Problem) -> Tensor:
    """The Hessian in the factor's basis. The block of outputs a and b is X^T diag(curvature) X / m."""
    m, _, d = problem.shape
    blocks = _softmax_blocks(problem) if problem.is_softmax else _diagonal_blocks(problem)
    hessian = blocks.view(len(blocks) * d, -1).div_(m)
    hessian.diagonal().add_(problem.l2)
    return hessian


def _diagonal_blocks(problem: Problem) -> Tensor:
    """For outputs that do not interact."""
    _, outputs, d = problem.shape
    grams = _Grams(problem.train.features)
    blocks = problem.train.features.new_zeros(outputs, d, outputs, d)
    for a in track(range(outputs), "Hessian"):
        grams.write(blocks[a, :, a], problem.curvatures[:, a])
    return blocks


def _softmax_blocks(problem: Problem) -> Tensor:
    """A row's curvature is w_a (1 - p_a) in class a, and -w_a p_b between two classes."""
    _, classes, d = problem.shape
    features, w, p = problem.train.features, problem.curvatures, problem.train.logits.softmax(1)
    count, grams = classes - 1, _Grams(features)
    blocks = features.new_zeros(count, d, count, d)
    if d <= _FEW_FEATURES:
        whole = blocks.view(count * d, -1)
        for rows in torch.arange(len(features), device=features.device).split(_ROWS_AT_ONCE // 8):
            left, right = (outer_rows(each[rows, :count], features[rows]).flatten(1) for each in (w, p))
            add_lower_product(whole, left.T, right.T, -1)
        mirror(whole)
    else:
        for a, b in track(list(combinations(range(count), 2)), "Hessian"):
            grams.write(blocks[a, :, b], -w[:, a] * p[:, b])
            blocks[b, :, a] = blocks[a, :, b]

    # Where p is near 1, 1 - p has no digits left. The sum of the other probabilities does.
    top = p.argmax(1, keepdim=True)
    rest = (1 - p).scatter_(1, top, p.scatter(1, top, 0.0).sum(1, keepdim=True))
    for a in range(count):
        grams.write(blocks[a, :, a], w[:, a] * rest[:, a])

    # Into the basis. Centring changes nothing, since a softmax ignores a shift of all its logits.
    for axis in (0, 2):
        blocks.add_(blocks.sum(axis, keepdim=True), alpha=_mixing(classes))
    return blocks


class _Grams:
    """Computes X^T diag(weights) X for the same features X, and many weights."""

    def __init__(self, features: Tensor) -> None:
        self._parts = features.split(_ROWS_AT_ONCE)
        self._buffer = torch.empty_like(self._parts[0])  # reused, as fresh pages cost more than the product

    def write(self, out: Tensor, weights: Tensor) -> None:
        out.zero_()
        for x, scale in zip(self._parts, weights.split(_ROWS_AT_ONCE), strict=True):
            scaled = torch.mul(x, scale[:, None], out=self._buffer[: len(x)])
            add_lower_product(out, scaled.T, x.T)
        mirror(out)
