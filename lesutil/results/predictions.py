"""What the model that was trained on every row says at each test point."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lesutil.inputs.labels import answers
from lesutil.inputs.setup import Setup


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each list has a plain value for each test point."""

    losses: list[float]  # unclipped
    labels: list[Any] | None = None  # a class's name, or a regression's target
    predicted: list[Any] | None = None

    @staticmethod
    def of(setup: Setup, outputs: Tensor) -> "Predictions":
        """From the outputs at the test points, as the losses take them."""
        loss, test, classes = setup.losses.unclipped, setup.test, setup.classes
        losses = loss(outputs, loss.targets(test.labels, "test").to(outputs.device)).tolist()
        flat = outputs.reshape(len(test), -1)
        if classes is not None and not setup.loss.is_regression:
            chosen = answers(setup.loss.ending.logits(flat))
            return Predictions(losses, _named(classes.test, classes.names), _named(chosen, classes.names))
        if test.labels.numel() == flat.numel() == len(test) and setup.loss.kind != "binary":
            return Predictions(losses, test.labels.flatten().to(torch.float64).tolist(), flat[:, 0].tolist())
        return Predictions(losses)

    def worst(self, count: int) -> list[int]:
        """The positions of the test points with the highest loss, highest first."""
        return np.argsort(-np.array(self.losses), kind="stable")[:count].tolist()


def _named(numbers: Tensor, names: tuple[str, ...]) -> list[str]:
    return [names[number] for number in numbers.tolist()]
