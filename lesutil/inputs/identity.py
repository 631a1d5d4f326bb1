"""What a result is about: its training rows, its test points and its loss."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lesutil.base.errors import raise_if_out_of_memory
from lesutil.base.seeds import keeping_randomness
from lesutil.inputs.digests import Digests, digest_parts
from lesutil.inputs.modes import keeping_off
from lesutil.inputs.objective import Loss

_PROBES = 64
_SIZES = np.logspace(-2, 3, _PROBES)  # of the outputs, so that where a loss bends or is clipped shows


@dataclass(frozen=True, eq=False)
class Identity:
    train: Digests  # of all m rows, whichever were measured
    test: Digests
    loss: tuple[float | None, ...]  # its values on fixed probes; None where it has none

    def has_the_loss_of(self, other: "Identity") -> bool:
        """Whether two results with the same test points are in one loss, be it a name, a module or a function."""
        mine, theirs = np.array(self.loss, dtype=float), np.array(other.loss, dtype=float)
        return bool(np.allclose(mine, theirs, rtol=1e-4, atol=1e-6, equal_nan=True))

    def to_json(self) -> dict[str, Any]:
        return {"train": self.train.to_json(), "test": self.test.to_json(), "loss": self.loss}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Identity":
        return Identity(Digests.from_json(stored["train"]), Digests.from_json(stored["test"]), tuple(stored["loss"]))


def probe_loss(loss: Loss, labels: Tensor, device: torch.device) -> tuple[float | None, ...]:
    """The loss at fixed outputs, for some of the test labels. They are chosen by value, not by order.

    It is taken on the CPU. There a loss that refuses an output raises an error, but it would disable a GPU.
    """
    _, distinct = np.unique(digest_parts([labels]).whole, return_index=True)
    chosen = labels[torch.from_numpy(np.resize(distinct, _PROBES))]
    if chosen.is_floating_point():
        chosen = chosen.float().double()
    targets = loss.targets(chosen, "test")
    flat, count = chosen.reshape(_PROBES, -1).double(), loss.shape.numel()
    are_logits = flat.shape[1] == 1 and count > 1
    free = count - 1 if are_logits else count
    noise = torch.from_numpy(np.sin(np.arange(1.0, 1 + _PROBES * free) ** 2).reshape(_PROBES, free))
    scores = noise * torch.from_numpy(_SIZES)[:, None]
    near_the_labels = scores + flat if flat.shape == scores.shape else scores
    values = []
    for outputs in (scores, near_the_labels, noise.sigmoid()):  # the last, for a loss that takes only probabilities
        if are_logits:  # so that one logit and two, or logits and their log-softmax, give a cross-entropy alike
            outputs = torch.column_stack([outputs.new_zeros(_PROBES), outputs]).log_softmax(1)
        with keeping_off(device):
            values += _values(loss, outputs.reshape(_PROBES, *loss.shape), targets)
    return tuple(value if math.isfinite(value) else None for value in values)


def _values(loss: Loss, outputs: Tensor, targets: Tensor) -> list[float]:
    """The caller's own loss may refuse outputs that its model never gives, and that must not end the call."""
    try:
        with keeping_randomness(), warnings.catch_warnings(action="ignore"):
            return loss(outputs.clone(), targets.clone()).tolist()
    except Exception as error:
        raise_if_out_of_memory(error)
        return [math.nan] * _PROBES
