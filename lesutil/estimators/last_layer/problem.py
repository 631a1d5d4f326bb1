"""A linear head on fixed features, at some weights: its losses and their derivatives.

Shapes: m training points, d features (with a column of ones for the bias), C outputs. Weights are C x d.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.estimators.last_layer.sizes import Sizes
from lesutil.inputs.losses import example_losses

_LOG2_E = math.log2(math.e)


class Scored(NamedTuple):
    losses: Tensor  # of each example
    residuals: Tensor  # each loss's gradient in its logits


class SoftmaxParts(NamedTuple):
    losses: Tensor
    powers: Tensor  # the exponentials of the logits, over each example's largest
    totals: Tensor  # their sums over the classes


def softmax_parts(logits: Tensor, targets: Tensor) -> SoftmaxParts:
    """By hand, since log_softmax is slow on logits (..., C, n), and the residuals would repeat its exponentials."""
    shifted = logits - logits.amax(-2, keepdim=True)
    if targets.ndim == 1:
        n = len(targets)  # a gather along the last axis is three times as fast
        places = targets * n + torch.arange(n, device=targets.device)
        picked = shifted.flatten(-2).gather(-1, places.expand(*logits.shape[:-2], n)).unsqueeze(-2)
    else:
        picked = (targets.T * shifted).sum(-2, keepdim=True)
    powers = shifted.mul_(_LOG2_E).exp2_()  # on an AMD processor, three times as fast as exp
    totals = powers.sum(-2, keepdim=True)
    logarithms = totals.log() if targets.ndim == 1 else targets.sum(1) * totals.log()
    return SoftmaxParts(logarithms.sub_(picked).squeeze(-2), powers, totals)


def losses_and_residuals(loss: str, logits: Tensor, targets: Tensor) -> Scored:
    """Each example's loss and residual. Logits and residuals are (..., C, n): classes first vectorises best."""
    if loss == "binary":
        positive, negative = targets.permute(1, 2, 0)  # the weights of -log p and of -log (1 - p)
        residuals = negative * logits.sigmoid() - positive * (-logits).sigmoid()
        return Scored(example_losses(loss, logits.mT, targets), residuals)
    if loss == "squared":
        labels, weights = targets.permute(1, 2, 0)
        return Scored(example_losses(loss, logits.mT, targets), 2 * weights * (logits - labels))

    losses, powers, totals = softmax_parts(logits, targets)
    labels, weights = (targets, 1) if targets.ndim == 1 else (targets.argmax(1), targets.sum(1))
    residuals = powers.mul_(weights / totals)
    own = labels.expand(*logits.shape[:-2], 1, -1)
    if targets.ndim > 1:
        residuals -= targets.T
    # p - 1 is taken as minus the sum of the other probabilities, which keeps its digits when p is near 1.
    residuals.scatter_(-2, own, 0.0)
    residuals.scatter_(-2, own, -residuals.sum(-2, keepdim=True))
    return Scored(losses, residuals)


@dataclass(frozen=True)
class Points:
    features: Tensor  # n x d
    labels: Tensor  # as the targets of a loss
    logits: Tensor  # n x C

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Tensor | slice) -> "Points":
        return Points(self.features[rows], self.labels[rows], self.logits[rows])

    def at(self, weights: Tensor) -> "Points":
        return replace(self, logits=self.features @ weights.T)

    def residuals(self, loss: str) -> Tensor:
        """Each point's gradient in its logits, n x C."""
        return losses_and_residuals(loss, self.logits.T, self.labels).residuals.T


@dataclass(frozen=True)
class Problem:
    """The objective is the mean training loss plus l2 / 2 times the squared norm of the weights."""

    train: Points
    test: Points
    weights: Tensor
    loss: str
    l2: float

    @property
    def shape(self) -> tuple[int, int, int]:
        """m, C, d."""
        return len(self.train), len(self.weights), self.weights.shape[1]

    def what_counts(self) -> object:
        return self.train, self.test, self.weights, self.loss, self.l2

    def sizes(self, is_influence: bool = False) -> Sizes:
        m, outputs, d = self.shape
        is_plain = self.train.labels.ndim == 1
        return Sizes(m, len(self.test), outputs, d, self.is_softmax, is_influence, is_plain)

    @property
    def is_softmax(self) -> bool:
        return self.loss == "cross_entropy"

    @cached_property
    def residuals(self) -> Tensor:
        """m x C. Example i's gradient is the outer product of its residual and its features."""
        return self.train.residuals(self.loss).contiguous()

    @cached_property
    def curvatures(self) -> Tensor:
        """w, m x C. A loss's second derivative in its logits is diag(w), less w p^T for a softmax."""
        logits, targets = self.train.logits, self.train.labels
        if self.loss == "binary":
            return targets.sum(1) * logits.sigmoid() * (-logits).sigmoid()
        if self.loss == "squared":
            _, weights = targets.unbind(1)
            return 2 * weights
        if targets.ndim == 1:
            return logits.softmax(1)
        return logits.softmax(1) * targets.sum(1, keepdim=True)

    def curvature_roots(self, rows: Tensor) -> Tensor:
        """A C x C matrix Q for each row, with Q Q^T its loss's second derivative in its logits."""
        roots = self.curvatures[rows].sqrt()
        if not self.is_softmax:
            return torch.diag_embed(roots)
        probabilities = self.train.logits[rows].softmax(1)
        return torch.diag_embed(roots) - probabilities[:, :, None] * roots[:, None, :]

    def gradient(self) -> Tensor:
        return self.residuals.T @ self.train.features / len(self.train) + self.l2 * self.weights

    def at(self, weights: Tensor) -> "Problem":
        return replace(self, train=self.train.at(weights), test=self.test.at(weights), weights=weights)

    def in_span(self) -> "Problem":
        """The same problem with at most m features, in an orthonormal basis of the training rows.

        Gradients and the minimiser lie in that span. The weights given need not, so the logits are kept as they are.
        """
        m, _, d = self.shape
        if d <= m:
            return self
        basis, triangle = torch.linalg.qr(self.train.features.T)
        train = replace(self.train, features=triangle.T.contiguous())
        test = replace(self.test, features=self.test.features @ basis)
        return replace(self, train=train, test=test, weights=self.weights @ basis)


def outer_rows(residuals: Tensor, features: Tensor) -> Tensor:
    """Per-example gradients, n x C x d."""
    return residuals[:, :, None] * features[:, None, :]
