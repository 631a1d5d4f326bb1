"""A linear head on fixed features, at some weights: its losses and their derivatives.

Shapes: m training points, d features (with a column of ones for the bias), C outputs. Weights are C x d.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from lesutil.estimators.removal.sizes import Sizes
from lesutil.losses import example_losses


def losses_and_residuals(loss: str, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each example's loss, and its gradient in the logits, which are (..., C, n): classes first vectorises best."""
    if loss == "cross_entropy":
        own = labels.expand(*logits.shape[:-2], 1, -1)
        log_p = logits.log_softmax(-2)
        losses = -log_p.gather(-2, own).squeeze(-2)
        # p - 1 is taken as minus the sum of the other probabilities, which keeps its digits when p is near 1.
        residuals = log_p.exp_().scatter_(-2, own, 0.0)
        return losses, residuals.scatter_(-2, own, -residuals.sum(-2, keepdim=True))
    losses = example_losses(loss, logits.mT, labels)
    if loss == "binary":
        sign = 2 * labels - 1
        return losses, -sign * torch.sigmoid(-sign * logits)
    return losses, 2 * (logits - labels.T)


@dataclass(frozen=True)
class Points:
    features: Tensor  # n x d
    labels: Tensor
    logits: Tensor  # n x C

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Tensor | slice) -> "Points":
        return Points(self.features[rows], self.labels[rows], self.logits[rows])

    def at(self, weights: Tensor) -> "Points":
        return replace(self, logits=self.features @ weights.T)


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

    def sizes(self, is_influence: bool = False) -> Sizes:
        m, outputs, d = self.shape
        return Sizes(m, len(self.test), outputs, d, self.is_softmax, is_influence)

    @property
    def is_softmax(self) -> bool:
        return self.loss == "cross_entropy"

    @cached_property
    def residuals(self) -> Tensor:
        """m x C. Example i's gradient is the outer product of its residual and its features."""
        return losses_and_residuals(self.loss, self.train.logits.T, self.train.labels)[1].T.contiguous()

    @cached_property
    def curvatures(self) -> Tensor:
        """w, m x C. A loss's second derivative in its logits is diag(w), less w w^T for a softmax."""
        logits = self.train.logits
        if self.is_softmax:
            return logits.softmax(1)
        return logits.sigmoid() * (-logits).sigmoid() if self.loss == "binary" else torch.full_like(logits, 2.0)

    def curvature_roots(self, rows: Tensor) -> Tensor:
        """A C x C matrix Q for each row, with Q Q^T its loss's second derivative in its logits."""
        w = self.curvatures[rows]
        roots = torch.diag_embed(w.sqrt())
        return roots - w[:, :, None] * w.sqrt()[:, None, :] if self.is_softmax else roots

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
