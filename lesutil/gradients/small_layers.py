"""Rules for the layers whose gradients are no products: the scales of normalisations, and embeddings.

Without a rule they would take a second pass through the model, under `vmap`, which is many times slower.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.gradients.lookups import Lookups
from lesutil.gradients.tracing import Call, Tracer, by_position
from lesutil.inputs.modes import Function

_CHANNEL_AXIS = {functional.batch_norm: 1, functional.group_norm: 1, functional.instance_norm: 1}
_OVER_THE_LAST_AXIS = (functional.layer_norm, functional.rms_norm)
_NO_TAPS = torch.zeros(1, 0, dtype=torch.int64)


class WideTracer(Tracer):
    """Also records those layers, in a batch of `count` examples."""

    def __init__(self, parameters: Mapping[str, Tensor], count: int) -> None:
        super().__init__(parameters)
        self._count = count

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not torch.is_grad_enabled():
            return func(*args, **kwargs)
        if func is functional.embedding and id(args[1]) in self._names and kwargs.get("max_norm") is None:
            return self._embedding(args[0], args[1], kwargs)
        weight = kwargs.get("weight")
        is_normalisation = func in _CHANNEL_AXIS or func in _OVER_THE_LAST_AXIS
        if is_normalisation and id(weight) in self._names and weight is not None and weight.ndim == 1:
            return self._normalisation(func, args, kwargs)
        return super().call(func, args, kwargs)

    def _embedding(self, tokens: Tensor, table: Tensor, options: dict[str, Any]) -> Tensor:
        if tokens.ndim > 1 and len(tokens) == 1:  # positions, which the model would broadcast over the batch
            tokens = tokens.expand(self._count, *tokens.shape[1:])
        output = functional.embedding(tokens, table.detach(), **options)
        looked_up = tokens.reshape(len(tokens), -1, 1) if tokens.ndim else tokens.view(1, 1, 1)
        gradient = partial(_of_a_table, looked_up, len(table), options.get("padding_idx"))
        return self._record(self._names[id(table)], None, looked_up, output, -1, gradient)

    def _normalisation(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        axis, trained = _CHANNEL_AXIS.get(func, -1), [name for name in ("weight", "bias") if name in kwargs]
        output = func(*args, **kwargs | {name: self._cut_out(kwargs[name]) for name in trained})
        with torch.no_grad():
            normalised = by_position(func(*args, **kwargs | dict.fromkeys(trained)), axis)
        weight, bias = self._names[id(kwargs["weight"])], self._names.get(id(kwargs.get("bias")))
        return self._record(weight, bias, normalised, output, axis, lambda slopes: (normalised * slopes).sum(1))

    def _record(self, weight: str, bias: str | None, seen: Tensor, output: Tensor, axis: int, gradient: Any) -> Tensor:
        follows_trainable = output.requires_grad
        passed_on = output.requires_grad_().clone()
        self.calls.append(Call(weight, bias, seen, _NO_TAPS, output, passed_on, axis, follows_trainable, gradient))
        return passed_on


def _of_a_table(tokens: Tensor, rows: int, padding: int | None, slopes: Tensor) -> Lookups:
    if padding is not None:  # that row is never trained
        slopes = slopes.masked_fill(tokens == padding % rows, 0)
    return Lookups(tokens[:, :, 0].long(), slopes, rows)
