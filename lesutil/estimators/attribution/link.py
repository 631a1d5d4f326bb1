"""How a loss meets the network's outputs: each row's push and curvature, and the one number read at a test point.

That number is the *margin*: log p / (1 - p) of the right class, or the output itself. It is far nearer to linear in the
training rows than the loss is (Park and others, TRAK, 2023).
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.errors import InputError
from lesutil.inputs.labels import class_numbers
from lesutil.inputs.setup import Setup

_DIRECTIONS_A_ROW = 9  # at most, the largest. The likeliest ten classes hold nearly all of a row's curvature


class Directions(NamedTuple):
    """The curvature of row i's loss in its logits is the sum of outer(v, v) over its directions v."""

    rows: Tensor
    vectors: Tensor  # directions x logits

    @property
    def sizes(self) -> Tensor:
        return self.vectors.square().sum(1)

    def of(self, chosen: Tensor) -> "Directions":
        return Directions(self.rows[chosen], self.vectors[chosen])


def require_a_formula(kind: str) -> None:
    if kind not in ("cross_entropy", "binary", "squared"):
        raise InputError(
            "attribute needs the loss that the training lowers: 'cross_entropy', 'binary', 'squared', or one of "
            "torch's modules for them. Give another loss to measure in as eval_loss, or use lesutil.rerun."
        )


class Link:
    """`test_logits` are those of every run: runs x test points x logits. All is in float64, on the CPU."""

    def __init__(self, setup: Setup, test_logits: Tensor) -> None:
        self._loss, self._measured = (replace(loss, converts=False) for loss in (setup.loss, setup.measured))
        self._train_targets = self._loss.targets(setup.train.labels, "train")
        self._test_targets = self._measured.targets(setup.test.labels, "test")
        self._test_logits, self._has_classes = test_logits, self._loss.kind == "cross_entropy"
        if self._has_classes:
            labels = class_numbers(setup.test.labels, test_logits.shape[2])
            if labels is None:
                raise InputError("attribute needs one class for each test point, and not probabilities.")
            self._moves = functional.one_hot(labels, test_logits.shape[2]).double()
        else:
            self._moves = self._unit_residuals(self._loss.targets(setup.test.labels, "test"))
        self.margins = self._margins(test_logits)  # runs x test points

    def pushes(self, history: Tensor) -> Tensor:
        """Rows x logits: the way in which each row pulled on its logits, in the mean over the states of a training."""
        slopes = [self._loss.gradients(self._shaped(logits), self._train_targets) for logits in history]
        return -torch.stack(slopes).mean(0).reshape(history.shape[1:])

    def curvature(self, history: Tensor, rows: Tensor) -> Directions:
        """Of these rows' losses, in the mean over the states."""
        history, targets = history[:, rows], self._train_targets[rows]
        if self._has_classes:
            weights = targets.sum(1) if targets.ndim > 1 else torch.ones(len(rows))
            vectors = _of_a_softmax(history.softmax(2)) * weights.sqrt()[:, None, None]
        else:
            first, second = targets.unbind(1)  # see inputs/losses.py
            diagonal = 2 * second
            if self._loss.kind == "binary":
                diagonal = (first + second) * (history.sigmoid() * (-history).sigmoid()).mean(0)
            vectors = torch.diag_embed(diagonal.sqrt())
        return Directions(rows.repeat_interleave(vectors.shape[1]), vectors.flatten(0, 1))

    def readouts(self, run: int) -> Tensor:
        """Test points x logits: the slope of each margin."""
        if not self._has_classes:
            return self._moves
        return self._moves - self._others(self._test_logits[run]).softmax(1)

    def changes_in_loss(self, changes: Tensor) -> Tensor:
        """From the changes in the margins without each row, to the loss with the row less that without it."""
        total = torch.zeros_like(changes)
        is_plain = self._measured.kind == "cross_entropy" and self._test_targets.ndim == 1
        for logits, margins in zip(self._test_logits, self.margins, strict=True):
            if is_plain:  # the same as below, without a pass over the classes
                before, after = (functional.softplus(-each) for each in (margins, margins + changes))
                total += before.clamp(max=self._measured.bound or torch.inf)
                total -= after.clamp_(max=self._measured.bound or torch.inf)
            else:
                total += self._losses(logits) - self._losses(logits + changes[..., None] * self._moves)
        return total / len(self.margins)

    def _losses(self, logits: Tensor) -> Tensor:
        return self._measured.checked(self._shaped(logits), self._test_targets)

    def _shaped(self, logits: Tensor) -> Tensor:
        return logits.reshape(*logits.shape[:-1], *self._loss.shape)

    def _margins(self, logits: Tensor) -> Tensor:
        along = (logits * self._moves).sum(-1)
        return along - self._others(logits).logsumexp(-1) if self._has_classes else along

    def _others(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(self._moves.bool(), -torch.inf)

    def _unit_residuals(self, targets: Tensor) -> Tensor:
        """Several outputs are read along the line on which the loss changes fastest. A single one is read as it is."""
        logits = self._test_logits.mean(0)
        if logits.shape[1] == 1:
            return torch.ones_like(logits)
        return functional.normalize(self._loss.gradients(self._shaped(logits), targets).flatten(1), dim=1)


def _of_a_softmax(probabilities: Tensor) -> Tensor:
    """From states x rows x classes to rows x directions x classes, for the mean of diag(p) - outer(p, p).

    With the classes in falling order, that matrix is a sum of terms "class k against the less likely ones", which needs
    no eigenvectors. It is taken at the mean probabilities, and scaled to the mean trace.
    """
    mean = probabilities.mean(0).clamp(min=1e-30)
    ranked, order = mean.sort(dim=1, descending=True)
    count = min(_DIRECTIONS_A_ROW, mean.shape[1] - 1)
    tails = ranked.flip(1).cumsum(1).flip(1)  # the chance of each class or a less likely one
    from_here, after = tails[:, :count, None], tails[:, 1 : count + 1, None]
    terms = -(ranked[:, None] / after).triu(1) + torch.eye(count, mean.shape[1])
    terms *= (ranked[:, :count, None] * after / from_here).sqrt()
    traces = (probabilities * (1 - probabilities)).sum(2).mean(0)
    terms *= (traces / terms.square().sum((1, 2))).sqrt()[:, None, None]
    return torch.zeros_like(terms).scatter_(2, order[:, None].expand_as(terms), terms)
