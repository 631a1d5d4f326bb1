"""How locally elastic a sensitivity matrix is, in a few numbers."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.seeds import generator

_REPEATS = 1000


class Interval(NamedTuple):
    """An estimate and its 95% bootstrap interval."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.2f} ({self.low:.2f} to {self.high:.2f})"


def resamples(train_labels: Tensor, test_labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """For each side, how often each image counts: once in row 0, then as drawn in resamples within its class."""
    return _weights(train_labels, seed, "resample train"), _weights(test_labels, seed, "resample test")


def _weights(labels: Tensor, seed: int, purpose: str) -> Tensor:
    labels, draws = labels.cpu(), generator(seed, purpose)
    weights = torch.zeros(_REPEATS, len(labels), dtype=torch.float64)
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        drawn = members[torch.randint(len(members), (_REPEATS, len(members)), generator=draws)]
        weights.scatter_add_(1, drawn, torch.ones_like(drawn, dtype=weights.dtype))
    return torch.cat([weights.new_ones(1, len(labels)), weights])


def diagonal_ratio(values: Tensor, train_labels: Tensor, test_labels: Tensor, seed: int) -> Interval:
    """The mean absolute value over pairs of the same class, divided by that over pairs of different classes.

    Pairs share images and are not independent, so the interval resamples images, on both sides.
    """
    size = values.abs().to("cpu", torch.float64)
    same = (train_labels.cpu()[:, None] == test_labels.cpu()).to(size.dtype)
    left, right = resamples(train_labels, test_labels, seed)
    within, between = (((left @ (size * pairs)) * right).sum(1) / pairs.sum() for pairs in (same, 1 - same))
    ratios = within / between
    return Interval(float(ratios[0]), float(ratios[1:].nanquantile(0.025)), float(ratios[1:].nanquantile(0.975)))


def reading(ratio: Interval) -> str:
    """What a ratio's interval allows us to say."""
    if ratio.low > 1:
        return "locally elastic" if ratio.low > 1.5 else "weakly elastic"
    return "not locally elastic" if ratio.high < 1 else "not distinguishable from no elasticity"


def maxima_statistics(class_maxima: Any) -> dict[str, float]:
    """The paper's summaries of the train class x test class matrix of largest absolute values."""
    matrix = np.asarray(class_maxima, dtype=float)
    diagonal = np.eye(len(matrix), dtype=bool)
    statistics = {
        "max": np.nanmax(matrix),
        "largest_row_mean": np.nanmax(np.nanmean(matrix, 1)),
        "largest_column_mean": np.nanmax(np.nanmean(matrix, 0)),
        "diagonal_max": np.nanmax(matrix[diagonal]),
        "diagonal_mean": np.nanmean(matrix[diagonal]),
        "off_diagonal_max": np.nanmax(matrix[~diagonal]),
        "off_diagonal_mean": np.nanmean(matrix[~diagonal]),
    }
    return {name: float(value) for name, value in statistics.items()}
