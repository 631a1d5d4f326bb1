"""The body of the paper's footnote 4 as we infer it: a ResNet-18 that is trained from scratch on every image."""

from torch import Tensor, nn

from lesutil.base.cache import Cache
from lesutil.models.resnet import FEATURES, Variant, linear_head, random_body
from lesutil.training.train import Recipe, train

BATCH_SIZE = 128


def body_from_scratch(variant: Variant, examples: tuple[Tensor, Tensor], *, epochs: int, cache: Cache) -> nn.Module:
    """Train by SGD with flips and small shifts. There is one such body, whatever a run's seed."""
    classes = int(examples[1].max()) + 1
    model = nn.Sequential(random_body(0, variant), linear_head(FEATURES, classes, seed=0))
    recipe = Recipe("sgd", 0.1, epochs, BATCH_SIZE, l2=5e-4, momentum=0.9, schedule="triangle", augment=True)
    return train(model, examples, recipe, seed=0, cache=cache).get_submodule("0")
