"""The real step, and the loss evaluated again, in float64."""

import torch
from torch import Tensor

from lesutil.device import block_size, require_memory
from lesutil.estimators.step.gradients import gradient
from lesutil.estimators.step.network import Network
from lesutil.estimators.step.problem import Method, Problem
from lesutil.estimators.step.tracing import Tracer
from lesutil.float64_speed import forecast, forward_operations, is_slow_at_float64

_STEPS_A_BLOCK = 5


def exact_method(problem: Problem) -> Method:
    train = _last_layer(problem.network, problem.train.inputs)
    test = train and _last_layer(problem.network, problem.test.inputs)
    return LastLayerSteps(problem, train, test) if train and test else WholeModelSteps(problem)


class WholeModelSteps:
    """Moves a second copy of the model, and runs it on every test point."""

    block_rows = _STEPS_A_BLOCK

    def __init__(self, problem: Problem) -> None:
        self._problem, self._moved = problem, problem.network.twin()
        self._test_inputs = problem.test.inputs.to(problem.network.device)
        if is_slow_at_float64(device := problem.network.device):
            passes = (len(problem.train.inputs) + 1) * len(self._test_inputs)
            forecast("sgd_step", passes * forward_operations(problem.network, problem.samples), device)
        self._before = self._test_losses()

    def block(self, rows: slice) -> Tensor:
        network, train = self._problem.network, self._problem.train
        start, moved = list(network.trainable.values()), self._moved.trainable.values()
        examples = train.inputs[rows].to(network.device)
        seeds = train.loss.gradients(network.outputs(examples), train.labels[rows])
        changes = []
        for example, seed in zip(examples, seeds, strict=True):
            for old, new, slope in zip(start, moved, gradient(network, start, example, seed), strict=True):
                torch.add(old, slope, alpha=-self._problem.lr, out=new)
            changes.append(self._test_losses() - self._before)
        return torch.stack(changes)

    def _test_losses(self) -> Tensor:
        test = self._problem.test
        return test.loss(self._moved.outputs(self._test_inputs), test.labels)


class LastLayerSteps:
    """When only a final linear layer moves, a step on point i shifts the outputs at x by -lr (x . x_i) dl_i/df."""

    def __init__(self, problem: Problem, train: tuple[Tensor, Tensor], test: tuple[Tensor, Tensor]) -> None:
        self._features, self._test_features, self._outputs = train[0], test[0], test[1]
        self._steps = -problem.lr * problem.train.loss.gradients(train[1], problem.train.labels)
        self._test = problem.test
        self._before = self._test.loss(self._outputs.clone(), self._test.labels)
        self.block_rows = block_size(4 * 8 * self._outputs.numel(), problem.network.device)

    def block(self, rows: slice) -> Tensor:
        shifts = torch.einsum("ij,i...->ij...", self._features[rows] @ self._test_features.T, self._steps[rows])
        return self._test.loss(self._outputs + shifts, self._test.labels) - self._before


def _last_layer(network: Network, inputs: Tensor) -> tuple[Tensor, Tensor] | None:
    """Features and outputs, if the outputs are linear in all that is trainable. A bias is a feature equal to one."""
    trainable, features, all_outputs = network.trainable, list[Tensor](), []
    if len(trainable) > 2:
        return None
    for batch in inputs.split(network.batch_size):
        with torch.enable_grad(), Tracer(trainable) as tracer:
            outputs = network(batch)
        if len(tracer.calls) != 1:
            return None
        call = tracer.calls[0]
        is_final = outputs.is_contiguous() and outputs.data_ptr() == call.passed_on.data_ptr() and not outputs._version
        is_plain = call.output.shape == (len(batch), network.output_shape.numel())
        if not (is_final and is_plain) or call.follows_trainable or call.names != set(trainable):
            return None
        if not features:
            need = 16 * len(inputs) * (call.inputs.shape[2] + 1 + 3 * outputs.shape[1:].numel())
            require_memory(need, network.device, f"Holding the features of {len(inputs):,} points", "Use fewer.")
        ones = outputs.new_full((len(batch), 1), call.bias is not None)
        features.append(torch.cat([call.inputs[:, 0], ones], 1) if call.weight else ones)
        all_outputs.append(outputs.detach())
    return torch.cat(features), torch.cat(all_outputs)
