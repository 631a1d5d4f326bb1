"""The diagonal ratio of a bare matrix, and its reading."""

from torch import Tensor

from lesutil.estimators.elasticity import Elasticity, measure_elasticity
from lesutil.estimators.labels import Classes
from lesutil.estimators.matrix import Matrix


class Interval:
    def __init__(self, found: Elasticity) -> None:
        self.found, self.estimate, self.low, self.high = found, float(found.ratio), found.ratio.low, found.ratio.high

    def __str__(self) -> str:
        return f"{self.estimate:.2f} ({self.low:.2f} to {self.high:.2f})"


def diagonal_ratio(values: Tensor, train_labels: Tensor, test_labels: Tensor, seed: int) -> Interval:
    names = tuple(map(str, range(int(max(train_labels.max(), test_labels.max())) + 1)))
    return Interval(measure_elasticity(Matrix.of(values), Classes(train_labels.cpu(), test_labels.cpu(), names), seed))


def reading(ratio: Interval) -> str:
    if ratio.found.verdict == "follows resemblance":
        return "locally elastic"
    return f"not shown to be locally elastic (its diagonal is {ratio.found.diagonal})"
