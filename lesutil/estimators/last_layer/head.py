"""A model as its last linear layer and the fixed features that reach it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from lesutil.base.cache import Cache
from lesutil.base.device import require_memory
from lesutil.base.errors import InputError, raise_if_out_of_memory
from lesutil.base.progress import track
from lesutil.inputs.endings import Ending
from lesutil.inputs.modes import Function, Mode, fetching_strays
from lesutil.inputs.network import ModelFails, Network
from lesutil.inputs.rows import Inputs, Rows

_CACHED_ROWS = 512
_LARGE_LOGIT = 30  # so that a clamp or a squashing function after the layer shows
_INSTEAD = "lesutil.sgd_step and lesutil.rerun take any model."
_NOT_THE_OUTPUT = (
    "The model's output is not its last linear layer's. Take off what follows that layer (an offset, a skip "
    "connection, an unmerged adapter, or a softmax or sigmoid that is not torch's own and last), so that the model "
    f"returns logits. {_INSTEAD}"
)
# From logits to the outputs of a model that ends so.
ENDINGS: dict[Ending, Callable[[Tensor], Tensor]] = {
    Ending.PLAIN: lambda logits: logits,
    Ending.LOG: partial(torch.log_softmax, dim=-1),
    Ending.SOFTMAX: partial(torch.softmax, dim=-1),
    Ending.SIGMOID: torch.sigmoid,
}
# The names of the functions by which a model squashes its logits.
_SQUASHING = {Ending.SOFTMAX: ("softmax", "special_softmax"), Ending.SIGMOID: ("sigmoid", "sigmoid_", "special_expit")}


class _LinearCall(NamedTuple):
    inputs: Tensor
    weight: Tensor
    bias: Tensor | None
    output: Tensor


# Given a call of a linear layer, it returns what the model goes on with. None leaves the output as it is.
Replacement = Callable[[_LinearCall], Tensor | None]


class Head:
    """The logits are `features @ weights.T`, and the model's `ending` makes its outputs from them.

    What follows the layer may scale it, or pool it over positions: both are linear, and join the features.
    """

    def __init__(self, network: Network, cache: Cache) -> None:
        self._network, self._cache = network, cache
        self._is_scripted = any(isinstance(layer, torch.jit.ScriptModule) for layer in network.model.modules())
        self._squashing = _SQUASHING.get(network.ending, ())

        last = self._last_call()
        self.name = self._name_of_layer(last.weight)
        self._weight, self._has_bias = last.weight.detach().clone(), last.bias is not None
        trials = 4 * self._weight.numel() + 6 * len(network.samples) * self._weight.shape[-1]
        require_memory(8 * trials, network.device, "Reading the last layer", "Use a smaller one, or the CPU.")
        bias_column = [] if last.bias is None else [last.bias.detach()[:, None]]
        self.weights = torch.cat([self._weight, *bias_column], 1).double()
        if network.output_shape.numel() != len(self.weights):
            raise InputError(_NOT_THE_OUTPUT)

        is_one_layer = type(network.model) is nn.Linear and not network.model._forward_pre_hooks
        self._is_bare = is_one_layer and last.output.ndim == 2
        self._scale = self._fixed_scale(last.output.shape)
        self.ending = self._checked_ending()

    def features(self, rows: Rows) -> Rows:
        """The features of these rows, with the bias's column if there is one."""
        network = self._network
        cache = Cache(None) if self._is_bare else self._cache
        key = cache.key(network, network.device.type)
        parts = []
        for places, inputs in track(rows.batches(_CACHED_ROWS), "features"):
            window = Rows.of(inputs)

            def compute(window: Rows = window) -> Tensor:
                return window.apply(self._features, _CACHED_ROWS if self._is_bare else network.batch_size(window))

            found = cache.get("features", (key, inputs), compute) if key else compute()
            parts.append((places, Inputs((found.to(network.device),))))
        return Rows(parts)

    def _features(self, inputs: Inputs) -> Tensor:
        if self._scale is None:  # let the model pool the features themselves, in the place of the logits
            skipped = ("log_softmax", *self._squashing)
            return self._run(inputs, lambda call: self._with_ones(call.inputs), skipped)
        seen: list[Tensor] = []
        self._run(inputs, lambda call: seen.append(self._with_ones(call.inputs)))
        if len(seen) != 1 or seen[0].numel() != len(inputs) * self.weights.shape[1]:
            raise InputError(f"The model does not run its last linear layer once for every example. {_INSTEAD}")
        return seen[0].reshape(len(inputs), -1) * self._scale

    def _with_ones(self, features: Tensor) -> Tensor:
        return functional.pad(features, (0, int(self._has_bias)), value=1.0)

    def _last_call(self) -> _LinearCall:
        """The call of the linear layer that runs last."""
        calls: list[_LinearCall] = []
        self._watch(self._network.samples, _Watcher(calls.append))
        if not calls:
            raise InputError(f"The model runs no nn.Linear layer, which leave_one_out needs as its last. {_INSTEAD}")
        *earlier, last = calls
        if any(_same(call.weight, last.weight) for call in earlier):
            raise InputError(
                f"The model runs its last linear layer more than once, so it has no fixed features. {_INSTEAD}"
            )
        return last

    def _name_of_layer(self, weight: Tensor) -> str:
        for name, layer in reversed(list(self._network.model.named_modules())):
            is_linear = isinstance(layer, nn.Linear) or getattr(layer, "original_name", "") == "Linear"
            with fetching_strays(self._network.device):  # so a reparametrised weight is made as in the forward pass
                if is_linear and _same(layer.weight, weight):
                    return name
        raise InputError(_NOT_THE_OUTPUT)

    def _fixed_scale(self, shape: torch.Size) -> float | None:
        """The number by which the model multiplies the layer's output, if that is all that it does to it."""
        samples, outputs = self._network.samples, len(self.weights)
        if shape.numel() != len(samples) * outputs:
            return None
        planted = _LARGE_LOGIT * _scattered(torch.arange(2.0, 2 + shape.numel())).to(self._weight).view(-1, outputs)
        output = self._run(samples, lambda call: planted.view(shape).clone(), self._squashing)

        got, given = output.double(), planted.double()
        if outputs > 1:  # log_softmax only shifts each row, so it leaves the differences within one as they are
            got, given = got.diff(), given.diff()
        scale = float((got * given).sum() / given.square().sum())
        if abs(scale - 1) < 100 * torch.finfo(output.dtype).eps:
            scale = 1.0
        fits = _close(output, scale * planted) or _close(output, (scale * planted).log_softmax(1))
        return scale if scale != 0 and fits else None

    def _checked_ending(self) -> Ending:
        """How the outputs follow from the logits. It must hold for other weights than the model's, and large ones."""
        samples = self._network.samples
        try:
            features = self._features(samples).to(self._weight)
        except (ModelFails, RuntimeError) as error:
            raise_if_out_of_memory(error)
            raise InputError(_NOT_THE_OUTPUT) from None
        other = _scattered(torch.arange(self.weights.numel())).view_as(self.weights).to(features)
        if features.shape[1] != other.shape[1]:
            raise InputError(_NOT_THE_OUTPUT)
        other *= _LARGE_LOGIT / (features @ other.T).abs().max().clamp(min=1e-6)

        def matches(ending: Ending, weights: Tensor) -> bool:
            outputs = self._run(samples, lambda call: self._with_ones(call.inputs) @ weights.T)
            return _close(outputs, ENDINGS[ending](features @ weights.T))

        for ending in ENDINGS:
            # Large logits saturate a softmax or a sigmoid, which would then hide an offset.
            if matches(ending, other) and (ending not in _SQUASHING or matches(ending, other / _LARGE_LOGIT)):
                return ending
        raise InputError(_NOT_THE_OUTPUT)

    def _run(self, inputs: Inputs, replacement: Replacement, skipped: Collection[str] = ()) -> Tensor:
        """The model's output, with this in the last layer's place, and without the `skipped` functions after it."""

        def only_the_last(call: _LinearCall) -> Tensor | None:
            if not _same(call.weight, self._weight):
                return None
            watcher.skipped = skipped
            return replacement(call)

        watcher = _Watcher(only_the_last)
        return self._watch(inputs, watcher).reshape(len(inputs), -1)

    def _watch(self, inputs: Inputs, watcher: "_Watcher") -> Tensor:
        if not self._is_scripted:
            with watcher:
                return self._network.forward(inputs)
        # Only the dispatcher sees into a script, and only in inference mode is `linear` whole there.
        with torch.inference_mode(), _InScript(watcher):
            output = self._network.forward(inputs)
        return output.clone()


class _Watcher(Mode):
    """Shows each call of a linear layer to `replacement`, and passes over the functions named in `skipped`."""

    def __init__(self, replacement: Replacement) -> None:
        super().__init__()
        self._replacement = replacement
        self.skipped: Collection[str] = ()

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "").partition(".")[0]
        if name in self.skipped:
            return args[0]
        output = func(*args, **kwargs)
        if name != "linear":
            return output
        given = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        replaced = self._replacement(_LinearCall(given["input"], given["weight"], given.get("bias"), output))
        return output if replaced is None else replaced


class _InScript(TorchDispatchMode):
    def __init__(self, watcher: _Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_dispatch__(self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._watcher.call(func, args, kwargs or {})


def _scattered(numbers: Tensor) -> Tensor:
    """Values from -1 to 1 with no pattern, made without a random generator: 2.4 is near the golden angle."""
    return numbers.mul(2.4).cos()


def _same(some: Tensor, other: Tensor) -> bool:
    return some.shape == other.shape and torch.equal(some, other.to(some))


def _close(some: Tensor, other: Tensor) -> bool:
    return bool((some - other).norm() <= 1e-4 * other.norm())
