"""Exact steps of a small model, side by side. One at a time, most of the time would go between the operations."""

import warnings

import torch
from torch import Tensor

from lesutil.base.device import block_size, cache_bytes
from lesutil.base.errors import raise_if_out_of_memory
from lesutil.base.seeds import generator
from lesutil.gradients.per_example import written_out
from lesutil.inputs.network import ModelFails, Network
from lesutil.inputs.rows import Inputs
from lesutil.inputs.setup import Setup

_FEWEST = 8  # steps in a stack, below which it gains nothing
_TRIAL_MOVE = 1e-2  # of every weight


class StackedSteps:
    """Stacks the moved weights of a block's rows along a new axis, and runs them all on every test point."""

    def __init__(self, setup: Setup, lr: float, block_rows: int) -> None:
        self._setup, self._lr, self.block_rows = setup, lr, block_rows
        self._targets = setup.train.targets(setup.loss)
        self._test_targets = setup.test.targets(setup.measured)

    def block(self, rows: Tensor) -> Tensor:
        setup, network = self._setup, self._setup.network
        (train,), (test,) = setup.train.inputs.groups, setup.test.inputs.groups
        examples, weights = train[rows], network.trainable
        residuals = setup.loss.gradients(network(examples), self._targets[rows])
        slopes = written_out(network, weights, examples, residuals)
        stacks = {}
        for (name, weight), slope in zip(weights.items(), slopes, strict=True):
            moved = torch.add(weight, slope.reshape(-1, *weight.shape), alpha=-self._lr)
            stacks[name] = torch.cat([weight[None], moved])  # the model as it is goes first, so that it rounds alike
        losses = setup.measured(_outputs(network, stacks, test), self._test_targets)
        return losses[1:] - losses[0]


def stacked_steps(setup: Setup, lr: float) -> StackedSteps | None:
    """None if one step is work enough, or if a stack would not give the model's own outputs."""
    network = setup.network
    weights = network.trainable.values()
    has_kernels = any(weight.ndim > 2 for weight in network.model.parameters())  # these are quicker singly
    if has_kernels or not (setup.train.inputs.is_one_batch and setup.test.inputs.is_one_batch):
        return None
    forward = network.bytes_a_row * network.growth(setup.test.inputs) ** 2 * len(setup.test)
    bytes_a_step = forward + 3 * sum(weight.nbytes for weight in weights)
    block_rows = block_size(bytes_a_step, setup.device, cache_bytes() / 2)
    if block_rows < _FEWEST or not _stacks_rightly(network, setup.test.inputs.groups[0]):
        return None
    return StackedSteps(setup, lr, block_rows)


def _stacks_rightly(network: Network, inputs: Inputs) -> bool:
    """Try it with every weight moved. vmap cannot follow some models, and others reach a weight by a second name."""
    moved, draws = network.twin(), generator(0, "a trial step")
    for weight in moved.trainable.values():
        weight.add_(torch.randn(weight.shape, generator=draws).to(weight), alpha=_TRIAL_MOVE)
    try:
        (stacked,) = _outputs(network, {name: weight[None] for name, weight in moved.trainable.items()}, inputs)
    except (RuntimeError, ModelFails) as error:
        raise_if_out_of_memory(error)
        return False
    alone = moved(inputs)
    return bool((stacked - alone).norm() <= 1e-13 * alone.norm())


def _outputs(network: Network, stacks: dict[str, Tensor], inputs: Inputs) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        return torch.vmap(lambda weights: network(inputs, weights))(stacks)
