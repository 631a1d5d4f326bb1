"""Running the caller's code in float64, even where it names a narrower type itself."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)


class Float64(TorchFunctionMode):
    """Widens what `model.double()` misses: casts, tensors that are not buffers, and tensors made on the way."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _CASTS:
            func = Tensor.double
        named = {name: _widen(value) for name, value in (kwargs or {}).items()}
        return _widen(func(*map(_widen, args), **named))


def _widen(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.dtype in _NARROW else value
    if isinstance(value, torch.dtype):
        return torch.float64 if value in _NARROW else value
    return type(value)(map(_widen, value)) if type(value) in (tuple, list) else value
