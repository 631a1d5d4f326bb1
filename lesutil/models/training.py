"""Mini-batch training that can be interrupted and resumed."""

import copy
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lesutil.cache import NO_CACHE, Cache
from lesutil.errors import InputError
from lesutil.losses import example_losses
from lesutil.precision import full_precision
from lesutil.progress import track
from lesutil.seeds import generator

_SECONDS_BETWEEN_CHECKPOINTS = 20


@dataclass(frozen=True)
class Recipe:
    """How to train. The objective is the mean loss plus `l2 / 2` times the squared norm of the parameters."""

    optimizer: Literal["sgd", "adam"]
    lr: float
    epochs: int
    batch_size: int
    l2: float = 0.0
    loss: str = "cross_entropy"
    momentum: float = 0.0  # for "sgd"
    # "thirds" divides the rate by ten at 1/3 and 2/3 of training; "triangle" warms up for a tenth, then falls to 0.
    schedule: Literal["constant", "thirds", "triangle"] = "constant"
    clip_weights: float | None = None  # keep every parameter in [-clip_weights, clip_weights]
    clip_gradient: float | None = None  # the largest norm of a gradient
    augment: bool = False  # flip and shift the images
    smoothing: float = 0.0  # for "cross_entropy": the share of each label that is spread over all classes

    def make_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        if self.optimizer == "adam":
            return torch.optim.Adam(parameters, self.lr, weight_decay=self.l2, fused=True)
        return torch.optim.SGD(parameters, self.lr, momentum=self.momentum, weight_decay=self.l2)

    def mean_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self.smoothing:
            return functional.cross_entropy(outputs, labels, label_smoothing=self.smoothing)
        return example_losses(self.loss, outputs, labels).mean()

    def rate(self, done: float) -> float:
        """The learning rate once this share of training is done."""
        if self.schedule == "thirds":
            return self.lr * 0.1 ** math.floor(3 * done)
        if self.schedule == "triangle":
            return self.lr * min(0.01 + 10 * done, (1 - done) / 0.9)
        return self.lr


def epoch_batches(
    recipe: Recipe, optimizer: torch.optim.Optimizer, labels: Tensor, seed: int, epoch: int
) -> Iterator[Tensor]:
    """The rows of each batch in one epoch, setting the optimizer's rate for each."""
    order = torch.randperm(len(labels), generator=generator(seed, f"epoch {epoch}")).to(labels.device)
    batches = order.split(recipe.batch_size)
    for step, rows in enumerate(track(batches, f"epoch {epoch + 1}")):
        optimizer.param_groups[0]["lr"] = recipe.rate((epoch + step / len(batches)) / recipe.epochs)
        yield rows


def train(
    model: nn.Module, examples: tuple[Tensor, Tensor], recipe: Recipe, *, seed: int, cache: Cache = NO_CACHE
) -> nn.Module:
    """A trained copy of the model, in eval mode, on the device of the examples."""
    return train_snapshots(model, examples, recipe, [recipe.epochs], seed=seed, cache=cache)[recipe.epochs]


def train_snapshots(
    model: nn.Module,
    examples: tuple[Tensor, Tensor],
    recipe: Recipe,
    epochs: Sequence[int],
    *,
    seed: int,
    cache: Cache = NO_CACHE,
) -> dict[int, nn.Module]:
    """Copies of the model after each of these numbers of epochs. Training stops at the last of them."""
    device = examples[0].device
    key = (model, examples, recipe, sorted(epochs), seed, device.type)
    checkpoint = cache.entry("checkpoints", key, __name__)

    def run() -> dict[int, dict[str, Tensor]]:
        learner = copy.deepcopy(model).to(device).train()
        optimizer = recipe.make_optimizer([p for p in learner.parameters() if p.requires_grad])
        done, states = 0, {0: copy.deepcopy(learner.state_dict())}
        if (saved := checkpoint.read()) is not None:
            done, states = saved["done"], saved["states"]
            learner.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
        saved_at = time.perf_counter()
        for epoch in track(range(done + 1, max(epochs) + 1), "training"):
            _train_epoch(learner, optimizer, examples, recipe, seed, epoch - 1)
            if epoch in epochs:
                states[epoch] = copy.deepcopy(learner.state_dict())
            if time.perf_counter() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                state = {"model": learner.state_dict(), "optimizer": optimizer.state_dict()}
                checkpoint.write({"done": epoch, "states": states, **state})
                saved_at = time.perf_counter()
        return {epoch: states[epoch] for epoch in sorted(epochs)}

    snapshots = {}
    for epoch, state in cache.get("weights", key, run).items():
        snapshots[epoch] = copy.deepcopy(model).to(device).eval()
        snapshots[epoch].load_state_dict(state)
    checkpoint.discard()
    return snapshots


@full_precision()
def _train_epoch(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    examples: tuple[Tensor, Tensor],
    recipe: Recipe,
    seed: int,
    epoch: int,
) -> None:
    inputs, labels = examples
    parameters = optimizer.param_groups[0]["params"]
    draws = generator(seed, f"augment {epoch}")
    for rows in epoch_batches(recipe, optimizer, labels, seed, epoch):
        batch = _flip_and_shift(inputs[rows], draws) if recipe.augment else inputs[rows]
        optimizer.zero_grad()
        recipe.mean_loss(model(batch), labels[rows]).backward()
        if recipe.clip_gradient is not None:
            nn.utils.clip_grad_norm_(parameters, recipe.clip_gradient)
        optimizer.step()
        if recipe.clip_weights is not None:
            for parameter in parameters:
                parameter.detach().clamp_(-recipe.clip_weights, recipe.clip_weights)
    if not torch.stack([parameter.isfinite().all() for parameter in parameters]).all():
        raise InputError(f"Training diverged in epoch {epoch + 1} at a learning rate of {recipe.lr:g}. Lower it.")


def _flip_and_shift(images: Tensor, draws: torch.Generator) -> Tensor:
    """Mirror the first half of a shuffled batch, and shift all of it by up to two pixels."""
    half = len(images) // 2
    padded = functional.pad(torch.cat([images[:half].flip(-1), images[half:]]), (2, 2, 2, 2), mode="reflect")
    top, left = torch.randint(5, (2,), generator=draws).tolist()
    return padded[..., top : top + images.shape[-2], left : left + images.shape[-1]]
