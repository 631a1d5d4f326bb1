"""Calling the user's loss function so that each output meets its own label."""

from collections.abc import Sequence
from itertools import combinations, count
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.errors import InputError
from lesutil.inputs.modes import Function, Mode

# torch's losses that pair each output with one label.
_PAIRWISE = (
    functional.mse_loss,
    functional.l1_loss,
    functional.smooth_l1_loss,
    functional.huber_loss,
    functional.binary_cross_entropy,
    functional.binary_cross_entropy_with_logits,
    functional.poisson_nll_loss,
    functional.gaussian_nll_loss,
    functional.soft_margin_loss,
    functional.multilabel_soft_margin_loss,
    functional.kl_div,
)
_ELEMENTWISE = {"add", "sub", "rsub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "pow", "xlogy"}
_ELEMENTWISE |= {"eq", "ne", "lt", "le", "gt", "ge", "maximum", "minimum", "where", "broadcast_tensors"}
_FEWEST_TRIAL_ROWS = 7  # more than a loss is likely to stack of its own terms


class Broadcasts(InputError):
    """A loss would spread one example's label over outputs of another shape."""

    def __init__(self, some: torch.Size, other: torch.Size) -> None:
        # A column against a flat tensor goes wrong only on a batch, and the function will get single examples.
        self.is_harmless = some[1:].numel() == other[1:].numel() == 1
        shapes = " against ".join(f"({', '.join(['n', *map(str, shape[1:])])})" for shape in (some, other))
        super().__init__(
            f"it broadcasts shape {shapes}, so outputs and labels do not pair up. Give the labels the outputs' shape. "
            "If one label is meant for all of an example's outputs, write labels.reshape(-1, 1).expand_as(outputs)."
        )


class AsOnSingleExamples(Mode):
    """Makes torch's loss functions treat an example as the named losses do."""

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func in _PAIRWISE:
            outputs, labels, *others = args
            return func(outputs, _like_outputs(labels, outputs), *others, **kwargs)
        if func in (functional.cross_entropy, functional.nll_loss):
            outputs, labels = args
            return _with_weights_kept(func, outputs, _as_classes(labels, outputs), kwargs)
        return func(*args, **kwargs)


def _like_outputs(labels: Tensor, outputs: Tensor) -> Tensor:
    """Labels may be flat where outputs are a column, or the reverse, and may be whole numbers."""
    labels = labels.to(outputs.dtype)
    if labels.squeeze().shape == outputs.squeeze().shape:
        return labels.reshape(outputs.shape)
    if labels.ndim == 0:  # a constant
        return labels
    raise Broadcasts(outputs.shape, labels.shape)


def _as_classes(labels: Tensor, outputs: Tensor) -> Tensor:
    """Class numbers may come in a column. Labels of the outputs' own shape are probabilities."""
    is_column = outputs.ndim == 2 and labels.shape == (len(outputs), 1) and labels.shape != outputs.shape
    return labels[:, 0] if is_column else labels


def _with_weights_kept(func: Function, outputs: Tensor, labels: Tensor, kwargs: dict[str, Any]) -> Tensor:
    """torch's mean divides by the batch's class weights, which for one example cancels them."""
    if kwargs["weight"] is None or kwargs["reduction"] != "mean" or labels.is_floating_point():
        return func(outputs, labels, **kwargs)
    counted = (labels != kwargs["ignore_index"]).sum().clamp(min=1)
    return func(outputs, labels, **kwargs | {"reduction": "sum"}) / counted


def trial_rows(*shapes: Sequence[int]) -> int:
    """A number of rows that no other axis has, so that an axis of that length is known to run over the rows."""
    taken = {length for shape in shapes for length in shape}
    return next(rows for rows in count(_FEWEST_TRIAL_ROWS) if rows not in taken)


class RefusingBroadcasts(Mode):
    """On a batch of `rows` examples, refuses arithmetic that lines the rows of one tensor up with another's columns."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if getattr(func, "__name__", "").strip("_") in _ELEMENTWISE:
            by_row = [part for part in args if isinstance(part, Tensor) and part.shape[:1] == (self._rows,)]
            for some, other in combinations(by_row, 2):
                if some.ndim != other.ndim:
                    raise Broadcasts(some.shape, other.shape)
        return func(*args, **kwargs)
