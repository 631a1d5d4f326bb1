"""Watching a torch training from outside: a few evenly spaced states, from a script that knows nothing of us.

A network that fits its data has forgotten by the end how hard each row pushed it. Its earlier states still show that.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from lesutil.base.fingerprint import fingerprint

MOST_STATES = 8  # when there are so many, every other one is dropped. So from half as many are kept

State = dict[str, Tensor]  # by name: the buffers, and the parameters that require a gradient


class Trace(NamedTuple):
    """What a watched run leaves, beside its outputs."""

    weights: Mapping[str, np.ndarray]  # by name, the final parameters and buffers that the reference network lacks
    history: np.ndarray  # states x training rows x outputs
    has_moved: np.ndarray  # for each parameter in order, whether training changed it
    is_trained_on: np.ndarray  # for each row, if it was not removed

    def arrays(self) -> dict[str, np.ndarray]:
        others = {name: array for name, array in self._asdict().items() if name != "weights"}
        return others | {f"weights {name}": array for name, array in self.weights.items()}

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Trace":
        weights = {key.removeprefix("weights "): array for key, array in arrays.items() if key.startswith("weights ")}
        return Trace(weights, arrays["history"], arrays["has_moved"], arrays["is_trained_on"])


def tensors_of(network: nn.Module) -> dict[str, Tensor]:
    return {**dict(network.named_parameters()), **dict(network.named_buffers())}


def frozen_digests(network: nn.Module) -> dict[str, str]:
    """By these a run knows which weights it need not send back, such as a large pretrained body."""
    return {name: _digest(weight) for name, weight in network.named_parameters() if not weight.requires_grad}


class Watcher(ExitStack):
    """While it is entered, it takes states of the modules that are called before the first step of any optimiser."""

    def __init__(self) -> None:
        super().__init__()
        self._modules: list[nn.Module] = []  # none within another
        self._inner: set[nn.Module] = set()
        self._first: list[State] = []  # for each module, when it was first called
        self._states: list[list[State]] = []
        self._steps, self._every = 0, 1

    def __enter__(self) -> "Watcher":
        self._on_call = self.enter_context(register_module_forward_pre_hook(self._note_a_call))
        self.enter_context(register_optimizer_step_post_hook(self._note_a_step))
        return self

    def trace(self, network: nn.Module, frozen: Mapping[str, str], train_outputs: Callable[[], np.ndarray]) -> Trace:
        """Put the trained network into each state in turn, and ask it at the training rows."""
        own = tensors_of(network)
        final = {name: tensor.detach().clone() for name, tensor in own.items()}
        first, *states = (self._in_the_names_of(network, each) for each in (self._first, *self._states))
        history = []
        for state in states:
            _load(own, state)
            history.append(train_outputs())
        _load(own, final)

        moved = {name for name in first if states and not torch.equal(first[name], states[-1][name])}
        parameters = dict(network.named_parameters())
        if not moved & parameters.keys():  # it took no step of an optimiser, so only its final state is known
            history, moved = [train_outputs()], {name for name, weight in parameters.items() if weight.requires_grad}
        sent = [name for name in final if name not in frozen or _digest(final[name]) != frozen[name]]
        return Trace(
            weights={name: _as_array(final[name]) for name in sent},
            history=np.stack(history),
            has_moved=np.array([name in moved for name in parameters]),
            is_trained_on=np.ones(len(history[0]), dtype=bool),
        )

    def _note_a_call(self, module: nn.Module, _: Any) -> None:
        if module in self._inner or next(module.parameters(), None) is None:
            return
        self._inner.update(module.modules())
        self._modules.append(module)
        self._first.append(_state_of(module))

    def _note_a_step(self, *_: Any) -> None:
        self._on_call.remove()  # a global hook slows every layer
        self._steps += 1
        if self._steps % self._every == 0:
            self._states.append([_state_of(module) for module in self._modules])
        if len(self._states) == MOST_STATES:
            del self._states[::2]
            self._every *= 2

    def _in_the_names_of(self, network: nn.Module, states: list[State]) -> State:
        """The returned network may hold the watched modules, or be a copy, as one loaded from a checkpoint is."""
        named: State = {}
        for module, state in zip(self._modules, states, strict=True):
            same = [name for name, part in network.named_modules() if part is module]
            alike = (name for name, part in network.named_modules() if _are_alike(part, module))
            if (prefix := next(iter(same or alike), None)) is not None:
                named |= {f"{prefix}.{name}".removeprefix("."): tensor for name, tensor in state.items()}
        return named


def _state_of(module: nn.Module) -> State:
    parameters = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    tensors = {**parameters, **dict(module.named_buffers())}
    made = {name: tensor for name, tensor in tensors.items() if not nn.parameter.is_lazy(tensor)}
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in made.items()}


def _are_alike(one: nn.Module, other: nn.Module) -> bool:
    def shapes(module: nn.Module) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in tensors_of(module).items()}

    return type(one).__name__ == type(other).__name__ and shapes(one) == shapes(other)


def _load(tensors: Mapping[str, Tensor], state: Mapping[str, Tensor]) -> None:
    for name in state.keys() & tensors.keys():
        tensors[name].detach().copy_(state[name])


def _digest(tensor: Tensor) -> str:
    return fingerprint(tensor.detach())


def _as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
