"""What happens at each step of a training: its batch, its rate and its random draws. All follow from the seed."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.errors import InputError
from lesutil.base.precision import full_precision
from lesutil.base.seeds import derived_seed, generator, keeping_randomness, reseed
from lesutil.inputs.modes import Float64, Function, fetching_strays
from lesutil.inputs.network import logits_of
from lesutil.inputs.objective import Loss
from lesutil.inputs.rows import Inputs, Rows
from lesutil.training.layers import unfused_dropout
from lesutil.training.recipe import Recipe


def epoch_order(m: int, seed: int, epoch: int) -> Tensor:
    return torch.randperm(m, generator=generator(seed, f"epoch {epoch}"))


class Batch(NamedTuple):
    rows: Tensor  # on the CPU
    rows_on_device: Tensor
    inputs: Inputs


class Step(NamedTuple):
    number: int
    rows: Tensor  # on the CPU
    rows_on_device: Tensor  # sent there with the whole epoch's
    rate: float
    shift: list[int] | None  # of the images, if they are augmented


@dataclass(frozen=True)
class Course:
    """All that the runs of one seed share: the examples on their device, and what happens at each step."""

    inputs: Rows
    targets: Tensor
    loss: Loss
    recipe: Recipe
    seed: int
    widens: bool = False  # the model was written for a narrower type than it is now in
    drops_rows: bool = False  # a removed row is cut from its batch, and not masked
    in_eval_mode: frozenset[str] = frozenset()  # the names of the layers that stay so

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(len(self.inputs) / self.recipe.batch_size)

    @property
    def length(self) -> int:
        return self.recipe.epochs * self.steps_an_epoch

    def first_steps(self) -> Tensor:
        """When each row is first drawn. Until then, the run without it is the run with it."""
        return epoch_order(len(self.inputs), self.seed, 0).argsort() // self.recipe.batch_size

    def rate(self, number: int) -> float:
        epoch, place = divmod(number, self.steps_an_epoch)
        return self.recipe.rate((epoch + place / self.steps_an_epoch) / self.recipe.epochs)

    def shifts(self, epoch: int) -> list[list[int]] | list[None]:
        """For each step of the epoch, the top and left of the crop that `flip_and_shift` takes."""
        if not self.recipe.augment:
            return [None] * self.steps_an_epoch
        draws = generator(self.seed, f"augment {epoch}")
        return [torch.randint(5, (2,), generator=draws).tolist() for _ in range(self.steps_an_epoch)]

    def steps(self, start: int, end: int) -> Iterator[Step]:
        """The steps from `start` to `end`. Each seeds the global generators, so a run can be taken up at any step."""
        count, size = self.steps_an_epoch, self.recipe.batch_size
        first_seed = derived_seed(self.seed, "steps")
        for epoch in range(start // count, math.ceil(end / count)):
            order = epoch_order(len(self.inputs), self.seed, epoch)
            batches = zip(order.split(size), order.to(self.targets.device).split(size), self.shifts(epoch), strict=True)
            for number, (rows, rows_on_device, shift) in enumerate(batches, epoch * count):
                if start <= number < end:
                    reseed(first_seed + number, self.targets.device)
                    yield Step(number, rows, rows_on_device, self.rate(number), shift)

    def batches(self, step: Step) -> Iterator[Batch]:
        """The step's examples, in one batch for each shape."""
        if self.inputs.is_one_batch:
            inputs = self.inputs.groups[0].picked(step.rows_on_device)
            yield Batch(step.rows, step.rows_on_device, flip_and_shift(inputs, step.shift))
            return
        for places, inputs in self.inputs.batches(len(step.rows), step.rows):
            if inputs.is_opaque:  # these are no copy, and a model may write on them
                inputs = inputs.map(torch.clone)
            yield Batch(step.rows[places], step.rows_on_device[places], flip_and_shift(inputs, step.shift))

    @contextmanager
    def running(self) -> Iterator[None]:
        with keeping_randomness(), full_precision(), torch.inference_mode(False), torch.enable_grad():
            yield

    def outputs(self, model: Function, inputs: Inputs) -> Tensor:
        with ExitStack() as modes:
            modes.enter_context(fetching_strays(self.targets.device))
            modes.enter_context(unfused_dropout(self.targets.device))
            if self.widens:
                modes.enter_context(Float64())
            return logits_of(model(*inputs.args, **inputs.kwargs)).reshape(len(inputs), *self.loss.shape)


def flip_and_shift(inputs: Inputs, shift: list[int] | None) -> Inputs:
    """Mirror the first half of a shuffled batch, and shift all of it by up to two pixels."""
    if shift is None:
        return inputs
    top, left = shift

    def moved(images: Tensor) -> Tensor:
        half = len(images) // 2
        padded = functional.pad(torch.cat([images[:half].flip(-1), images[half:]]), (2, 2, 2, 2), mode="reflect")
        return padded[..., top : top + images.shape[-2], left : left + images.shape[-1]]

    if not any(part.ndim == 4 for part in inputs.tensors):
        raise InputError(f"augment is for images of shape channels x height x width, not {inputs.describe()}.")
    return inputs.map(lambda part: moved(part) if part.ndim == 4 else part)
