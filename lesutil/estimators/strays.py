"""Running code that was written on a CPU when the work is on a GPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any_only, tree_map_only

# These take a tensor from the CPU on purpose: the other end of a copy, a shape, or the lengths of sequences.
_MIXING = {"to", "copy_", "type_as", "expand_as", "view_as", "reshape_as", "tensor_split", "__set__", "__setitem__"}
_WITH_LENGTHS = {"lstm", "gru", "rnn_tanh", "rnn_relu", "_pack_padded_sequence", "_pad_packed_sequence", "ctc_loss"}


def fetching_strays(device: torch.device) -> AbstractContextManager[Any]:
    """Moves what `model.to(device)` misses: tensors in closures and plain attributes, and those made on the way."""
    return _Fetch(device) if device.type == "cuda" else nullcontext()


class _Fetch(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        writes = name.endswith("_") and not name.endswith("__") and isinstance(args[0], Tensor)
        if name in _MIXING or (writes and args[0].is_cpu) or not tree_any_only(Tensor, _is_cuda, (args, kwargs)):
            return func(*args, **kwargs)

        def fetch(tensor: Tensor) -> Tensor:
            stays = name in _WITH_LENGTHS and not tensor.is_floating_point()
            return tensor.to(self._device) if tensor.is_cpu and not stays else tensor

        args, kwargs = tree_map_only(Tensor, fetch, (args, kwargs))
        return func(*args, **kwargs)


def _is_cuda(tensor: Tensor) -> bool:
    return tensor.is_cuda
