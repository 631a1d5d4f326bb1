"""The real step, and the loss evaluated again, in float64."""

from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.base.device import block_size, require_memory
from lesutil.base.float64_speed import forecast, forward_operations, is_slow_at_float64
from lesutil.estimators.step.stacked import StackedSteps, stacked_steps
from lesutil.gradients.per_example import gradient
from lesutil.gradients.tracing import Call, Tracer
from lesutil.inputs.network import Network
from lesutil.inputs.rows import Rows, in_order
from lesutil.inputs.setup import Setup

_STEPS_A_BLOCK = 5


class _Layer(NamedTuple):
    """What a final linear layer takes and gives, a row for each example. A bias is a feature equal to one."""

    features: Tensor
    outputs: Tensor


def exact_steps(setup: Setup, lr: float) -> "WholeModelSteps | StackedSteps | LastLayerSteps":
    """The closed form if only a final linear layer is trainable, and otherwise real steps: many at once if small."""
    train = _last_layer(setup.network, setup.train.inputs, setup.rows.unique())
    if train is not None:
        test = _last_layer(setup.network, setup.test.inputs, None)
        if test is not None:
            return LastLayerSteps(setup, lr, train, test)
    return stacked_steps(setup, lr) or WholeModelSteps(setup, lr)


class WholeModelSteps:
    """Moves a second copy of the model, and runs it on every test point."""

    block_rows = _STEPS_A_BLOCK

    def __init__(self, setup: Setup, lr: float) -> None:
        self._setup, self._lr = setup, lr
        self._moved = setup.network.twin()
        self._targets = setup.train.targets(setup.loss)
        self._test_targets = setup.test.targets(setup.measured)
        self._test_inputs = setup.test.inputs.map(setup.network.prepared)
        self._batch_size = self._moved.batch_size(self._test_inputs)
        if is_slow_at_float64(setup.device):
            each = forward_operations(setup.network, setup.network.samples)
            forecast("sgd_step", (len(setup.rows) + 1) * len(setup.test) * each, setup.device)
        self._before = self._test_losses()

    def block(self, rows: Tensor) -> Tensor:
        network, inputs = self._setup.network, self._setup.train.inputs
        weights = list(network.trainable.values())
        moved_weights = list(self._moved.trainable.values())
        residuals = self._setup.loss.gradients(network.outputs(inputs, rows), self._targets[rows])
        changes = []
        for example, residual in zip(inputs.singly(rows), residuals, strict=True):
            slopes = gradient(network, weights, example, residual)
            for old, new, slope in zip(weights, moved_weights, slopes, strict=True):
                torch.add(old, slope, alpha=-self._lr, out=new)
            changes.append(self._test_losses() - self._before)
        return torch.stack(changes)

    def _test_losses(self) -> Tensor:
        return self._setup.measured(self._test_inputs.apply(self._moved, self._batch_size), self._test_targets)


class LastLayerSteps:
    """When only a final linear layer moves, a step on point i shifts the outputs at x by -lr (x . x_i) dl_i/df."""

    def __init__(self, setup: Setup, lr: float, train: _Layer, test: _Layer) -> None:
        self._rows = setup.rows.unique()  # sorted, as the rows of `train` are
        self._features, self._test = train.features, test
        self._steps = -lr * setup.loss.gradients(train.outputs, setup.train.targets(setup.loss)[self._rows])
        self._loss, self._targets = setup.measured, setup.test.targets(setup.measured)
        self._before = self._loss(test.outputs.clone(), self._targets)
        self.block_rows = block_size(4 * 8 * test.outputs.numel(), setup.device)

    def block(self, rows: Tensor) -> Tensor:
        places = torch.searchsorted(self._rows, rows)
        overlaps = self._features[places] @ self._test.features.T
        shifts = torch.einsum("ij,i...->ij...", overlaps, self._steps[places])
        return self._loss(self._test.outputs + shifts, self._targets) - self._before


def _last_layer(network: Network, inputs: Rows, rows: Tensor | None) -> _Layer | None:
    """The final linear layer on these rows, or None if anything else is trainable."""
    trainable = network.trainable
    if len(trainable) > 2:  # more than a weight and a bias
        return None
    places: list[Tensor] = []
    features, all_outputs = [], []
    for batch_places, batch in inputs.batches(network.batch_size(inputs), rows):
        with torch.enable_grad(), Tracer(trainable) as tracer:
            outputs = network(batch)
        if len(tracer.calls) != 1:
            return None
        (call,) = tracer.calls
        if not _gives_the_outputs(call, outputs) or call.follows_trainable or call.names != set(trainable):
            return None
        if not places:
            need = 24 * len(inputs) * (call.inputs.shape[2] + 1 + 3 * outputs.shape[1:].numel())
            require_memory(need, network.device, f"Holding the features of {len(inputs):,} points", "Use fewer.")
        bias_column = outputs.new_full((len(batch), 1), 0 if call.bias is None else 1)
        features.append(bias_column if call.weight is None else torch.cat([call.inputs[:, 0], bias_column], 1))
        all_outputs.append(outputs.detach())
        places.append(batch_places)
    return _Layer(in_order(places, torch.cat(features)), in_order(places, torch.cat(all_outputs)))


def _gives_the_outputs(call: Call, outputs: Tensor) -> bool:
    """Whether the model returns this call's own memory, a row for each example, with nothing written over it."""
    is_same_memory = outputs.is_contiguous() and outputs.data_ptr() == call.passed_on.data_ptr()
    is_unwritten = outputs._version == 0
    return is_same_memory and is_unwritten and call.output.shape == (len(outputs), outputs.shape[1:].numel())
