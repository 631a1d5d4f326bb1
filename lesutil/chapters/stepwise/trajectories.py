"""The three models of Figures 6 and 7, each kept at several epochs of its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from lesutil.base.cache import Cache
from lesutil.base.seeds import seeded
from lesutil.data.images import ImageData, standardise
from lesutil.inputs.arguments import checked_name
from lesutil.models.features import accuracy, extract
from lesutil.models.resnet import FEATURES, Resize, Variant, linear_head, random_body, reset_convolutions
from lesutil.training.train import Recipe, train_snapshots

Kind = Literal["resnet", "linear", "random_features"]


@dataclass(frozen=True)
class Preparation:
    """What is done to the images first. The paper does not say."""

    pixel_range: tuple[float, float] | None = None  # None standardises each channel
    side: int | None = None  # enlarge to this many pixels

    def __call__(self, images: Tensor) -> Tensor:
        if self.pixel_range is None:
            inputs = standardise(images)
        else:
            inputs = self.pixel_range[0] + images / 255 * (self.pixel_range[1] - self.pixel_range[0])
        return inputs if self.side is None else Resize(self.side)(inputs)

    def __str__(self) -> str:
        scale = "standardised" if self.pixel_range is None else "pixels in [{:g}, {:g}]".format(*self.pixel_range)
        return scale if self.side is None else f"{scale}, enlarged to {self.side}"


STANDARDISED = Preparation()


@dataclass(frozen=True)
class Trajectory:
    """What is trained, by epoch, and the examples as it sees them."""

    models: dict[int, nn.Module]
    train: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]

    def accuracies(self) -> list[tuple[float, float]]:
        """Training and test accuracy at each epoch, in per cent."""
        return [(accuracy(model, self.train), accuracy(model, self.test)) for model in self.models.values()]

    def error_products(self, epoch: int) -> Tensor:
        """r_i . r for each pair, where r is the softmax output less the one-hot label."""
        errors = []
        for inputs, labels in (self.train, self.test):
            logits = extract(self.models[epoch], inputs).double()
            errors.append(logits.softmax(1) - functional.one_hot(labels, logits.shape[1]))
        return errors[0] @ errors[1].T


def train_trajectory(
    kind: str,
    images: ImageData,
    recipe: Recipe,
    epochs: Sequence[int],
    *,
    seed: int,
    device: torch.device,
    cache: Cache,
    preparation: Preparation = STANDARDISED,
    variant: Variant = "torchvision",
    small_weights: bool = False,
) -> Trajectory:
    """The ResNet has no batch normalisation and is trained whole. The others train one layer, on fixed features.

    With `small_weights`, the ResNet's convolutions start as a plain `nn.Conv2d` does, not as torchvision's do.
    """
    kind, classes = checked_name(kind, "model", get_args(Kind)), len(images.class_names)
    body: nn.Module | None = None
    model: nn.Module
    if kind == "resnet":
        model = nn.Sequential(random_body(seed, variant, batch_norm=False), linear_head(FEATURES, classes, seed))
        if small_weights:
            with seeded(seed, "small weights"):
                reset_convolutions(model)
    elif kind == "linear":
        body, model = nn.Flatten(), linear_head(preparation(images.train.images[:1]).numel(), classes, seed)
    else:
        body, model = random_body(seed, variant), linear_head(FEATURES, classes, seed)
    return follow(model, body, images, recipe, epochs, seed=seed, device=device, cache=cache, preparation=preparation)


def follow(
    model: nn.Module,
    body: nn.Module | None,
    images: ImageData,
    recipe: Recipe,
    epochs: Sequence[int],
    *,
    seed: int,
    device: torch.device,
    cache: Cache,
    preparation: Preparation = STANDARDISED,
) -> Trajectory:
    """Train the model on the images, or on what a fixed body makes of them."""
    inputs = [preparation(split.images.to(device)) for split in (images.train, images.test)]
    if body is not None:
        inputs = [extract(body, x, cache) for x in inputs]
    train, test = (inputs[0], images.train.labels.to(device)), (inputs[1], images.test.labels.to(device))
    return Trajectory(train_snapshots(model, train, recipe, epochs, seed=seed, cache=cache), train, test)
