"""A model as its last linear layer and the fixed features that reach it."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lesutil.cache import Cache
from lesutil.device import require_memory, workspace
from lesutil.errors import InputError, blame
from lesutil.estimators.inputs import checked_labels, example_batches, require_finite
from lesutil.estimators.removal.problem import Points
from lesutil.estimators.strays import fetching_strays
from lesutil.fingerprint import fingerprint
from lesutil.progress import track

_NOT_THE_OUTPUT = (
    "The model's output is not its last linear layer's. Take off what follows that layer (a softmax, a sigmoid, a "
    "scale, a skip connection), so that the model returns logits."
)


class Head:
    """Works on a copy of the model, in eval mode and in at least float32. `sample` is a batch of its inputs."""

    def __init__(self, model: nn.Module, sample: Tensor, device: torch.device, cache: Cache) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
        is_double = any(tensor.dtype == torch.float64 for tensor in (sample, *model.parameters()))
        self._dtype, self._device, self._cache = torch.float64 if is_double else torch.float32, device, cache
        size = 8 * sum(tensor.numel() for tensor in (*model.parameters(), *model.buffers()))
        require_memory(
            3 * size if isinstance(model, nn.Linear) else size, device, "A copy of the model", "Use the CPU."
        )
        self._model = copy.deepcopy(model).eval().to(device).to(self._dtype)
        self._takes_tokens = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules())
        self._layer, features = self._find_layer(sample)
        weight, bias = self._layer.weight.double(), self._layer.bias
        self.weights = weight if bias is None else torch.cat([weight, bias.double()[:, None]], 1)
        require_finite(self.weights, "The last layer's weights")
        # The features of the sample stand for the model's code, which has no fingerprint.
        self._key = cache.folder and fingerprint(self._model, features)

    def points(self, examples: Any, name: str, loss: str) -> Points:
        parts, labels = [], []
        for inputs, given in track(example_batches(examples, name), f"{name} features"):
            parts.append(self._features(inputs).to(self._device))
            labels.append(given)
        features = workspace(sum(map(len, parts)), self.weights.shape[1], device=self._device)
        width = parts[0].shape[1]
        torch.cat(parts, out=features[:, :width])
        features[:, width:] = 1  # the bias's column, if there is one
        require_finite(features, f"The {name} features that reach the last layer")
        checked = checked_labels(torch.cat(labels), loss, len(self.weights), name)
        return Points(features, checked.to(self._device), features @ self.weights.T)

    def _features(self, inputs: Tensor) -> Tensor:
        def compute() -> Tensor:
            seen = []
            with self._layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0].clone())):
                self._forward(inputs)
            return seen[-1].reshape(len(inputs), -1)

        return compute() if self._model is self._layer else self._cache.get("features", (self._key, inputs), compute)

    def _forward(self, inputs: Tensor) -> Any:
        keep_type = self._takes_tokens and not inputs.is_floating_point()
        # A copy, since a model may work in place on its input.
        inputs = inputs.to(self._device, inputs.dtype if keep_type else self._dtype, copy=True)
        try:
            with fetching_strays(self._device):
                output = self._model(inputs)
        except (RuntimeError, TypeError, IndexError) as error:
            raise blame(f"The model fails on inputs of shape {tuple(inputs.shape)}", error) from error
        return getattr(output, "logits", output)

    def _find_layer(self, sample: Tensor) -> tuple[nn.Linear, Tensor]:
        """The linear layer that runs last, after a test that the model hands its output on untouched."""
        calls: list[tuple[nn.Linear, Tensor, Tensor]] = []
        hooks = [
            layer.register_forward_hook(lambda layer, x, y: calls.append((layer, x[0].clone(), y.clone())))
            for layer in self._model.modules()
            if isinstance(layer, nn.Linear)
        ]
        self._forward(sample)
        for hook in hooks:
            hook.remove()
        if not calls:
            raise InputError("The model runs no nn.Linear layer, and leave_one_out needs one as its last layer.")
        layer, features, logits = calls[-1]
        if sum(call[0] is layer for call in calls) > 1:
            raise InputError("The model runs its last linear layer more than once, so its features are not fixed.")
        if logits.numel() != len(sample) * layer.out_features:
            raise InputError(_NOT_THE_OUTPUT)
        planted = torch.linspace(-50, 40, logits.numel()).to(logits).view_as(logits)
        with layer.register_forward_hook(lambda *_: planted.clone()):
            output = self._forward(sample)
        is_linear = torch.allclose(functional.linear(features, layer.weight, layer.bias), logits, equal_nan=True)
        if not (
            is_linear and isinstance(output, Tensor) and torch.equal(output.flatten().to(logits), planted.flatten())
        ):
            raise InputError(_NOT_THE_OUTPUT)
        return layer, features
