"""Whether a model ends in logits or in probabilities, and the logits that its outputs stand for."""

import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.inputs.copying import private_copy

# Names of autograd's nodes. The first kind only moves, averages or rescales what it is given.
_PASSES_ON = re.compile(
    r"(View|UnsafeView|Reshape|ReshapeAlias|Squeeze|Unsqueeze|Select|Slice|Index|Split|Unbind|Expand|Transpose|Permute|"
    r"Clone|ToCopy|Alias|Cat|Stack|Mean|Sum|Max|Amax|Add|Rsub|Mul|Div|Reciprocal|Clamp|ClampMin|ClampMax)Backward"
)
_SQUASHES = re.compile(r"(Softmax|Sigmoid|Hardsigmoid|Exp)Backward")
_TAKES_A_LOG = re.compile(r"(LogSoftmax|LogSigmoid|Log)Backward")
_IS_LINEAR = re.compile(r"(Addmm|Mm|Convolution)Backward")
_SUM_TOLERANCE = 1e-3  # a model may add a small number to keep its probabilities from 0


class Ending(StrEnum):
    """What a model's outputs are."""

    PLAIN = "plain"  # logits, or a regression's predictions
    SOFTMAX = "softmax"  # probabilities that sum to 1
    SIGMOID = "sigmoid"  # a probability for each output by itself
    LOG = "log_softmax"  # the logarithms of either

    def class_logits(self, outputs: Tensor) -> Tensor:
        """Logits whose softmax gives the outputs' probabilities."""
        return _log(outputs) if self in (Ending.SOFTMAX, Ending.SIGMOID) else outputs

    def binary_logits(self, outputs: Tensor) -> Tensor:
        """Logits whose sigmoids give the outputs' probabilities."""
        if self is Ending.PLAIN:
            return outputs
        if self is Ending.LOG:
            return outputs - _log(-outputs.expm1())
        return _log(outputs) - _log(1 - outputs)

    def logits(self, outputs: Tensor) -> Tensor:
        """A classifier's logits, from outputs (..., C). A single output is for the second of two classes."""
        return self.binary_logits(outputs) if outputs.shape[-1] == 1 else self.class_logits(outputs)


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()


def ending_of(model: nn.Module, run: Callable[[nn.Module], Tensor], outputs: Tensor) -> Ending:
    """Find how a model ends. `run` gives a model's outputs on a few rows, and `outputs` are this one's.

    A few logits may lie from 0 to 1 by chance, so the operations that made them must agree.
    """
    lowest, highest = (float(end) for end in outputs.detach().aminmax())
    may_be_shares, may_be_logs = lowest >= 0 and highest <= 1 + _SUM_TOLERANCE, highest <= 0
    if not (may_be_shares or may_be_logs):
        return Ending.PLAIN
    last = _last_operations(model, run)
    if not last:
        return Ending.PLAIN
    if may_be_logs and all(map(_TAKES_A_LOG.match, last)):
        return Ending.LOG
    rows = outputs.reshape(len(outputs), -1)
    sum_to_one = rows.shape[1] > 1 and bool((rows.sum(1) - 1).abs().max() < _SUM_TOLERANCE)
    if may_be_shares and sum_to_one and not any(map(_IS_LINEAR.match, last)):
        return Ending.SOFTMAX
    if may_be_shares and all(map(_SQUASHES.match, last)):
        return Ending.SIGMOID
    return Ending.PLAIN


def _last_operations(model: nn.Module, run: Callable[[nn.Module], Tensor]) -> list[str]:
    """The names of the operations nearest to the outputs that do more than pass values on."""
    thawed = private_copy(model)
    for weight in thawed.parameters():
        weight.requires_grad_(weight.is_floating_point())
    with torch.enable_grad():
        outputs = run(thawed)
    return [name for name in operations(outputs, through=_PASSES_ON.match) if not _PASSES_ON.match(name)]


def operations(outputs: Tensor, through: Callable[[str], object] = lambda name: True) -> Iterator[str]:
    """The names of the nodes in the outputs' graph, going back only through those that `through` accepts."""
    seen: set[Any] = set()
    waiting: list[Any] = [outputs.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        yield node.name()
        if through(node.name()):
            waiting += [earlier for earlier, _ in node.next_functions]
