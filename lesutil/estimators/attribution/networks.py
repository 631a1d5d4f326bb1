"""The trained networks, each loaded in turn into one copy of the model, and asked for its prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lesutil.algorithms.watching import Trace, tensors_of
from lesutil.bank.bank import Made
from lesutil.bank.output_kinds import OutputKind
from lesutil.base.cache import NO_CACHE
from lesutil.base.errors import InputError, first_few, warn_of_doubt
from lesutil.estimators.attribution.link import Link
from lesutil.estimators.attribution.prediction import Prediction
from lesutil.estimators.attribution.vectors import Jacobian
from lesutil.gradients.per_example import calls_with_rule
from lesutil.inputs.endings import Ending
from lesutil.inputs.loaders import Window
from lesutil.inputs.network import Network
from lesutil.inputs.setup import Setup

_MOST_WRITTEN_OUT = 2**20  # entries of a parameter for whose layer there is no rule
_ROWS_COMPARED = 64
_ROUNDING = 0.05  # of the outputs' spread: a script may run in half precision


class Counted(NamedTuple):
    parameters: int
    of_all: int
    left_out: list[str]  # that were trained, and are too large


class Networks:
    """`made` are the watched runs, and `kind` says what their outputs are."""

    def __init__(self, model: nn.Module, setup: Setup, made: Sequence[Made], kind: OutputKind) -> None:
        self._setup, self._made, self._kind = setup, made, kind
        self._traces = [Trace.from_arrays(each.outputs.trace) for each in made]
        self._network = network = copy_of(model, setup)
        # By their order, since the copy has no wrappers, and so other names.
        self._tensors = dict(zip(tensors_of(model), tensors_of(network.model).values(), strict=True))
        self._reference = tensors_of(model)
        self.counted = self._count_only_what_moved()

        self._converts = network.ending is not Ending.PLAIN and not setup.loss.is_regression
        self.link = Link(setup, torch.stack([self._logits(each.outputs.test) for each in made]))
        shapes = {each.form for side in (setup.train, setup.test) for each in side.inputs.groups}
        self._jacobian = Jacobian(network, converts=self._converts, has_one_shape=len(shapes) == 1)

    def margin_changes(self, run: int, damping: float) -> Tensor:
        """Rows x test points, by this run's network. They are cached, as the run is."""
        setup, made = self._setup, self._made[run]

        def compute() -> Tensor:
            self._load(run)
            trace = self._traces[run]
            history = torch.stack([self._logits(outputs) for outputs in trace.history])
            is_trained_on = torch.tensor(trace.is_trained_on)
            has_seen = is_trained_on & torch.from_numpy(made.run.change.row_weights(len(setup.train)) > 0)
            curvature = self.link.curvature(history, has_seen.nonzero()[:, 0])
            prediction = Prediction(self._jacobian, setup.train.inputs, curvature, seed=run)
            pushes = self.link.pushes(history) * is_trained_on[:, None]
            return prediction.margin_changes(pushes, setup.test.inputs, self.link.readouts(run), damping)

        sides = [(side.inputs, side.labels) for side in (setup.train, setup.test)]
        depends_on = made.outputs, made.run.name, self.link.readouts(run), self.counted, sides, setup.loss, damping
        return setup.cache.get("attribution", depends_on, compute)

    def _count_only_what_moved(self) -> Counted:
        parameters = dict(self._network.model.named_parameters())
        has_moved = np.any([trace.has_moved for trace in self._traces], axis=0)
        for weight, moved in zip(parameters.values(), has_moved, strict=True):
            weight.requires_grad_(bool(moved))
        if not has_moved.any():
            raise InputError("No parameter of the network that fit returns was trained. Use lesutil.rerun.")
        in_layers = {call.weight for call in calls_with_rule(self._network, is_wide=True)}
        trained = self._network.trainable
        left_out = [name for name in trained if name not in in_layers and trained[name].numel() > _MOST_WRITTEN_OUT]
        if len(left_out) == len(trained):
            raise InputError(f"Only {first_few(left_out)} are trained, and attribute cannot hold their gradients.")
        for name in left_out:
            trained.pop(name).requires_grad_(False)
        if left_out:
            warn_of_doubt(f"These trained parameters are too large to count, and are left out: {', '.join(left_out)}.")
        counted, of_all = (sum(weight.numel() for weight in each.values()) for each in (trained, parameters))
        return Counted(counted, of_all, left_out)

    def _load(self, run: int) -> None:
        weights = self._traces[run].weights
        for name, tensor in self._tensors.items():
            source = torch.tensor(weights[name]) if name in weights else self._reference[name].detach()
            if source.shape != tensor.shape:
                raise InputError(f"The network's {name} has another shape in each run. Use lesutil.rerun.")
            tensor.detach().copy_(source)
        points = torch.arange(min(_ROWS_COMPARED, len(self._setup.test)))
        outputs = self._network.outputs(self._setup.test.inputs, points).cpu().numpy()
        expected = self._made[run].outputs.test
        allowed = _ROUNDING * expected.std() + 1e-4 * np.abs(expected).max()
        if not np.allclose(outputs.ravel(), expected[: len(points)].ravel(), rtol=0, atol=allowed):
            raise InputError(
                "A run's weights, put into a copy of the network, give other outputs than that run did. Keep all that "
                "differs between runs, such as a random projection or a scale, in parameters or registered buffers."
            )

    def _logits(self, outputs: np.ndarray) -> Tensor:
        logits = self._kind.as_logits(outputs).reshape(len(outputs), -1)
        is_raw = self._converts and self._kind is OutputKind.AS_THEY_ARE
        return self._network.ending.logits(logits) if is_raw else logits


def copy_of(model: nn.Module, setup: Setup) -> Network:
    is_double = any(weight.dtype == torch.float64 for weight in model.parameters())
    window = Window(setup.train.inputs, setup.train.labels)
    return Network(model, window, torch.float64 if is_double else torch.float32, setup.device, NO_CACHE)
