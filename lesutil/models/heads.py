"""Appendix B's three models for the influence estimates: a linear head on the features of a fixed body."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lesutil.base.cache import Cache
from lesutil.data.images import ImageData
from lesutil.data.weights import STARTING_WEIGHTS
from lesutil.models.features import accuracy, extract
from lesutil.models.fine_tuning import fine_tuned_body
from lesutil.models.pretrained import imagenet_body, imagenet_weights
from lesutil.models.resnet import Variant, linear_head, random_body
from lesutil.training.train import Recipe, train

TITLES = {"pretrained": "pretrained ResNet-18", "random_features": "random features", "linear": "linear model"}


def paper_recipe(name: str, l2: float) -> Recipe:
    """How the paper trains this model's head."""
    return {
        "pretrained": Recipe("adam", 3e-4, 50, 50, l2),
        "random_features": Recipe("adam", 1.0, 500, 20, l2, schedule="thirds"),
        "linear": Recipe("adam", 3e-4, 60, 50, l2),
    }[name]


def fixed_bodies(
    names: Sequence[str], pretrained: nn.Module | None, seed: int, variant: Variant
) -> dict[str, nn.Module]:
    """The body of each named model. The pretrained one is left out if there is none."""
    bodies = {"pretrained": pretrained, "random_features": random_body(seed, variant), "linear": nn.Flatten()}
    return {name: body for name in names if (body := bodies[name]) is not None}


def pretrained_body(
    kind: Literal["imagenet", "fine_tuned"], source: ImageData, epochs: int, device: torch.device, cache: Cache
) -> nn.Module | None:
    """ImageNet's ResNet-18, as it is or fine-tuned on every training image. None if its weights cannot be had."""
    if kind == "imagenet":
        return imagenet_body()
    if (weights := imagenet_weights(STARTING_WEIGHTS)) is None:
        return None
    return fine_tuned_body(weights, source.train.examples(device), epochs=epochs, cache=cache)


def featurise(body: nn.Module, data: ImageData, device: torch.device, cache: Cache) -> list[tuple[Tensor, Tensor]]:
    """(features, labels) of the training images, and of the test images."""
    splits = (split.examples(device) for split in (data.train, data.test))
    return [(extract(body, inputs, cache), labels) for inputs, labels in splits]


@dataclass(frozen=True)
class TrainedHead:
    start: nn.Linear
    head: nn.Module
    train: tuple[Tensor, Tensor]  # features and labels
    test: tuple[Tensor, Tensor]
    recipe: Recipe
    seed: int

    def accuracies(self) -> tuple[float, float]:
        return accuracy(self.head, self.train), accuracy(self.head, self.test)

    def again(self, cache: Cache, **changes: Any) -> "TrainedHead":
        """Trained anew from the same start, with these fields changed."""
        other = replace(self, **changes)
        return replace(other, head=train(other.start, other.train, other.recipe, seed=other.seed, cache=cache))


def train_head(
    body: nn.Module, data: ImageData, recipe: Recipe, seed: int, device: torch.device, cache: Cache
) -> TrainedHead:
    training, test = featurise(body, data, device, cache)
    start = linear_head(training[0].shape[1], len(data.class_names), seed)
    return TrainedHead(start, train(start, training, recipe, seed=seed, cache=cache), training, test, recipe, seed)
