"""Running the caller's code as it was meant, in another type or on another device than it was written for."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any_only, tree_map_only

Function = Callable[..., Any]

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
# These take a tensor from the CPU on purpose: the other end of a copy, a shape, or the lengths of sequences.
_MIXING = {"to", "copy_", "type_as", "expand_as", "view_as", "reshape_as", "tensor_split", "__set__", "__setitem__"}
_WITH_LENGTHS = {"lstm", "gru", "rnn_tanh", "rnn_relu", "_pack_padded_sequence", "_pad_packed_sequence"}


class Mode(TorchFunctionMode):
    """While it is entered, every torch function goes through `call`."""

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_function__(self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs or {})


class Float64(Mode):
    """Widens what `model.double()` misses: casts, tensors that are not buffers, and tensors made on the way."""

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        func = Tensor.double if func in _CASTS else func
        return _widen(func(*map(_widen, args), **{name: _widen(value) for name, value in kwargs.items()}))


def _widen(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.dtype in _NARROW else value
    if isinstance(value, torch.dtype):
        return torch.float64 if value in _NARROW else value
    return type(value)(map(_widen, value)) if type(value) in (tuple, list) else value


def fetching_strays(device: torch.device) -> AbstractContextManager[Any]:
    """Moves what `model.to(device)` misses: tensors in closures and plain attributes, and those made on the way."""
    return _Fetch(device) if device.type == "cuda" else nullcontext()


def keeping_off(device: torch.device) -> AbstractContextManager[Any]:
    """For a call on the CPU to code that was written for this device: what it holds there is brought over."""
    return _Fetch(torch.device("cpu")) if device.type == "cuda" else nullcontext()


class _Fetch(Mode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        writes = name.endswith("_") and not name.endswith("__") and args and isinstance(args[0], Tensor)
        if name in _MIXING or (writes and args[0].is_cpu) or not tree_any_only(Tensor, _is_cuda, (args, kwargs)):
            return func(*args, **kwargs)

        def fetch(tensor: Tensor) -> Tensor:
            return tensor.cpu() if name in _WITH_LENGTHS and not tensor.is_floating_point() else tensor.to(self._device)

        args, kwargs = tree_map_only(Tensor, fetch, (args, kwargs))
        func = _weight_norm if func is torch._weight_norm else func
        return func(*args, **kwargs)


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """CUDA's own kernel has float32's accuracy even in float64, and its rounding would hide a small change."""
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _is_cuda(tensor: Tensor) -> bool:
    return tensor.is_cuda
