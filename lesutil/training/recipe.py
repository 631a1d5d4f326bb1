"""How a torch model is trained."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.base.errors import InputError
from lesutil.inputs.arguments import checked_count, checked_name, checked_number
from lesutil.inputs.copying import checked_model
from lesutil.inputs.endings import Ending
from lesutil.inputs.losses import LOSS_NAMES
from lesutil.inputs.objective import Loss

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
# From the share of training that is done to the share of the learning rate that is used.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1,
    "thirds": lambda done: 0.1 ** math.floor(3 * done),
    "triangle": lambda done: min(0.01 + 10 * done, (1 - done) / 0.9),
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


@dataclass(frozen=True)
class Recipe:
    """How to train. The objective is the mean loss plus `l2 / 2` times the squared norm of the parameters.

    Args:
        optimizer: `"sgd"`, `"adam"` or `"adamw"`. For the last, `l2` is the decoupled weight decay.
        lr: the learning rate.
        epochs: passes over the training set, each in a new order. The last batch of each may be smaller.
        batch_size: examples in each step.
        l2: the weight of the penalty.
        loss: `"cross_entropy"`, `"binary"`, `"squared"`, a loss module, or a function of `(outputs, labels)`.
        momentum: for `"sgd"`.
        schedule: `"constant"`; `"thirds"`, which divides the rate by ten after each third of training; `"triangle"`,
            which rises for a tenth and then falls to 0; or `"cosine"`. The rate is set at every step.
        clip_weights: keep every parameter within this distance of 0.
        clip_gradient: the largest norm of a gradient.
        augment: mirror half of each batch of images, and shift it by up to two pixels.
        smoothing: for `"cross_entropy"`, the share of each label that is spread over all classes.
    """

    optimizer: str
    lr: float
    epochs: int
    batch_size: int
    l2: float = 0.0
    loss: Any = "cross_entropy"
    momentum: float = 0.0
    schedule: str = "constant"
    clip_weights: float | None = None
    clip_gradient: float | None = None
    augment: bool = False
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        checked_name(self.optimizer, "optimizer", _OPTIMIZERS)
        checked_name(self.schedule, "schedule", _SCHEDULES)
        if not callable(self.loss):
            checked_name(self.loss, "loss", LOSS_NAMES)
        checked_count(self.epochs, "epochs", 0)
        checked_count(self.batch_size, "batch_size")
        for name in ("lr", "l2", "momentum", "smoothing"):
            checked_number(getattr(self, name), name, zero_allowed=True)
        for name in ("clip_weights", "clip_gradient"):
            if getattr(self, name) is not None:
                checked_number(getattr(self, name), name)
        if self.augment not in (True, False):
            raise InputError(f"augment must be True or False, not {self.augment!r}.")
        if self.smoothing > 1 or (self.smoothing and self.loss != "cross_entropy"):
            raise InputError("smoothing is a share from 0 to 1, for loss='cross_entropy' alone.")
        if self.momentum and self.optimizer != "sgd":
            warnings.warn(f"momentum is for 'sgd', and {self.optimizer!r} does not use it.", stacklevel=3)

    def make_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        options = {"momentum": self.momentum} if self.optimizer == "sgd" else {"fused": True}
        return _OPTIMIZERS[self.optimizer](parameters, self.lr, weight_decay=self.l2, **options)

    def make_loss(self, shape: torch.Size, ending: Ending = Ending.PLAIN) -> Loss:
        """The training loss, for a model that ends so, and whose outputs have this shape an example."""
        loss = Loss.of(self.loss, "loss", shape, ending=ending)
        if loss.kind == "zero_one":
            raise InputError("The share of errors has no gradient to train on. Give it to rerun as eval_loss.")
        if self.smoothing:
            return replace(loss, function=nn.CrossEntropyLoss(label_smoothing=self.smoothing))
        return loss

    def training_time(self, m: int) -> float:
        """T, the sum of the learning rates over all the steps of a training on m rows."""
        steps = self.epochs * math.ceil(m / self.batch_size)
        return math.fsum(self.rate(step / steps) for step in range(steps))

    def rate(self, done: float) -> float:
        """The learning rate once this share of training is done."""
        return self.lr * _SCHEDULES[self.schedule](done)


@dataclass(frozen=True)
class Training:
    """An algorithm for `rerun`: train a copy of `model` by `recipe`, starting from the weights that it has now.

    The run without a row has the same batches, dropout masks and augmentation. The row's term leaves its batch, whose
    divisor stays, and BatchNorm's statistics leave the row out. Training is in float64 if the model or the inputs are.

    Args:
        model: any module. It is never changed. Its frozen parameters stay frozen, and a frozen layer that is in
            eval mode stays so.
        recipe: a `Recipe`.
    """

    model: nn.Module
    recipe: Recipe

    def __post_init__(self) -> None:
        if not any(weight.requires_grad for weight in checked_model(self.model).parameters()):
            raise InputError("The model has no trainable parameter. Use requires_grad_().")
        if not isinstance(self.recipe, Recipe):
            raise InputError(f"recipe must be a lesutil.Recipe, not a {type(self.recipe).__name__}.")
