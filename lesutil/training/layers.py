"""The layers that behave otherwise in training: BatchNorm, dropout, and those that the user froze."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._python_dispatch import TorchDispatchMode

from lesutil.inputs.modes import Function, Mode

# A mode sees each of these as one call, and not the dropout within it.
_DROPS_INSIDE = (functional.multi_head_attention_forward, functional.scaled_dot_product_attention, torch.dropout)


def staying_in_eval_mode(model: nn.Module) -> frozenset[str]:
    """The layers that the user put in eval mode on purpose: frozen ones, and those singled out from their parent."""
    found: set[str] = set()
    for prefix, parent in model.named_modules():
        for name, layer in parent.named_children():
            if layer.training:
                continue
            weights = list(layer.parameters())
            if weights:
                is_frozen = not any(weight.requires_grad for weight in weights)
            else:  # such as dropout, which is singled out, or lies inside a frozen layer
                is_frozen = parent.training or prefix in found
            is_singled_out = parent.training and isinstance(layer, _BatchNorm)
            if is_frozen or is_singled_out:
                found.add(f"{prefix}.{name}".removeprefix("."))
    return frozenset(found)


def in_train_mode(model: nn.Module, but: Collection[str]) -> nn.Module:
    """Put the model in train mode, but for the layers with these names, and return it."""
    model.train()
    for name in but:
        layer = model.get_submodule(name)
        if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these in train mode only
            layer.dropout = 0.0
        else:
            layer.training = False
    return model


def has_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(layer, _BatchNorm) and layer.training for layer in model.modules())


class MaskedBatchNorm(Mode):
    """Takes the statistics from the rows to keep. The batch holds its shape, and so its dropout masks.

    It never reads the mask's values, so it waits for no GPU, and `vmap` can give each run a mask of its own.
    """

    def __init__(self, keep: Tensor) -> None:
        super().__init__()
        self._keep, self.was_used = keep, False

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func is not functional.batch_norm or not kwargs["training"]:
            return func(*args, **kwargs)
        batch, running_mean, running_variance = args[:3]
        # A model may fold several positions of each example into the batch's axis.
        lines_a_row, left_over = divmod(len(batch), len(self._keep))
        if left_over:
            return func(*args, **kwargs)
        self.was_used = True

        maps = batch.reshape(len(batch), batch.shape[1], -1)
        keep = self._keep.to(batch)[:, None].expand(-1, lines_a_row).reshape(-1, 1)
        count = keep.sum() * maps.shape[2]
        mean = (keep * maps.sum(2)).sum(0) / count.clamp(min=1)
        variance = (keep * (maps - mean[:, None]).square().sum(2)).sum(0) / count.clamp(min=1)

        if running_mean is not None:
            has_spread = count > 1  # else only the running statistics can serve, and they do not move
            seen_mean = mean.detach()
            seen_variance = variance.detach() * count / (count - 1).clamp(min=1)
            mean = torch.where(has_spread, mean, running_mean)
            variance = torch.where(has_spread, variance, running_variance)
            for running, seen in ((running_mean, seen_mean), (running_variance, seen_variance)):
                running.add_(kwargs["momentum"] * has_spread.to(running.dtype) * (seen - running))

        weight = 1 if kwargs["weight"] is None else kwargs["weight"]
        bias = 0 if kwargs["bias"] is None else kwargs["bias"]
        scale = (variance + kwargs["eps"]).rsqrt() * weight
        offset = bias - mean * scale
        return torch.addcmul(offset[:, None], maps, scale[:, None]).reshape(batch.shape)


def unfused_dropout(device: torch.device) -> AbstractContextManager[Any]:
    """CUDA's fused dropout draws other masks than `vmap`'s does, so runs side by side would not match a plain one."""
    return _UnfusedDropout() if device.type == "cuda" else nullcontext()


class _UnfusedDropout(Mode):
    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func in _DROPS_INSIDE:
            with _UnfusedKernel():
                return func(*args, **kwargs)
        if func is not functional.dropout or not kwargs["training"] or not 0 < kwargs["p"] < 1:
            return func(*args, **kwargs)
        given, share_kept = args[0], 1 - kwargs["p"]
        mask = _kept(given, share_kept).div_(share_kept)
        return given.mul_(mask) if kwargs["inplace"] else given * mask


class _UnfusedKernel(TorchDispatchMode):
    """Replaces the fused kernel itself, which only the dispatcher sees. That is slower, so it is entered briefly."""

    def __torch_dispatch__(self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.native_dropout.default:
            given, share_dropped, is_training = args
            if is_training is not False and 0 < share_dropped < 1:
                kept = _kept(given, 1 - share_dropped)
                return given * kept.div(1 - share_dropped), kept.bool()
        return func(*args, **(kwargs or {}))


def _kept(given: Tensor, share: float) -> Tensor:
    """A 1 for each entry that dropout keeps and a 0 for the others, drawn as `vmap` draws them."""
    return torch.empty(given.shape, dtype=given.dtype, device=given.device).bernoulli_(share)
