"""How a `Training`'s model behaves in train mode, which decides how a row can be left out of its batch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lesutil.base.errors import FAILURES, InputError, blame
from lesutil.base.seeds import reseed
from lesutil.inputs.copying import private_copy
from lesutil.inputs.rows import Inputs
from lesutil.training.course import Course
from lesutil.training.layers import MaskedBatchNorm, has_batch_norm, in_train_mode


class TrainMode(NamedTuple):
    normalises: bool  # whether it has a BatchNorm that is trained
    mixes_rows: bool  # whether a masked row still reaches the rest of its batch, or the model's state
    is_random: bool

    @property
    def drops_rows(self) -> bool:
        """Whether a removed row is cut from its batch. BatchNorm's own kernel is quicker than a mask."""
        return self.mixes_rows or (self.normalises and not self.is_random)


def study_in_train_mode(model: nn.Module, course: Course, samples: Inputs) -> TrainMode:
    """Run a few batches whose first row is masked, and see what changes with that row and with the seed."""

    def left_by(rows: list[int], seed: int) -> list[Tensor]:
        """The outputs at all rows but the first, and then the model's state."""
        with course.running(), torch.no_grad():
            private = in_train_mode(private_copy(model), course.in_eval_mode)
            reseed(seed, course.targets.device)
            return [course.outputs(private, samples[torch.tensor(rows)])[1:], *private.buffers(), *private.parameters()]

    normalises = has_batch_norm(in_train_mode(private_copy(model), course.in_eval_mode))
    if normalises and not course.inputs.is_one_batch:
        raise InputError(
            "BatchNorm needs rows of one shape to train on. Pad them, or give rerun your own fit function."
        )
    if samples.is_opaque or len(samples) < 2:
        return TrainMode(normalises, mixes_rows=False, is_random=True)
    kept = [0, -1, 1]
    try:
        with MaskedBatchNorm(torch.tensor([False, True, True, True])):
            plain = left_by([0, *kept], seed=0)
            with_another_masked_row = left_by([-1, *kept], seed=0)
            with_another_seed = left_by([0, *kept], seed=1)
    except FAILURES as error:
        raise blame("The model fails in train mode", error) from error

    size = course.recipe.batch_size
    if normalises and (len(course.inputs) - 1) % size == 0:
        try:
            left_by([0], seed=0)
        except ValueError:
            message = f"BatchNorm needs two rows, and batch_size={size} leaves a batch of one. Change it."
            raise InputError(message) from None
    counts_rows = any(getattr(layer, "scale_grad_by_freq", False) for layer in model.modules())
    mixes_rows = counts_rows or not all(map(torch.equal, plain, with_another_masked_row))
    return TrainMode(normalises, mixes_rows, is_random=not torch.equal(plain[0], with_another_seed[0]))
