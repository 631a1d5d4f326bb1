"""The loss that training lowers, and the loss that changes are measured in."""

import copy
import math
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lesutil.base.errors import FAILURES, InputError, blame, raise_if_out_of_memory, warn_of_doubt
from lesutil.inputs.arguments import checked_name, checked_number, require_finite
from lesutil.inputs.endings import Ending
from lesutil.inputs.labels import count_right
from lesutil.inputs.losses import LOSS_NAMES, MODULES, REGRESSIONS, example_losses, make_targets
from lesutil.inputs.metrics import metric_name, require_outputs_first, translated_metric
from lesutil.inputs.modes import Float64, fetching_strays
from lesutil.inputs.own_losses import AsOnSingleExamples, Broadcasts, RefusingBroadcasts, trial_rows

LossFunction = Callable[[Tensor, Tensor], Tensor]
_EVAL_NAMES = ("clipped", "ramp", "zero_one", "absolute")
_MODULES_OF_LOGITS = (nn.CrossEntropyLoss, nn.BCEWithLogitsLoss)
_FUNCTIONS_OF_LOGITS = (functional.cross_entropy, functional.binary_cross_entropy_with_logits)
_MOST_OUTPUTS_TO_TRY = 1_000_000  # of one example. A trial batch of more might not fit where single examples do


@dataclass(frozen=True)
class Loss:
    """Called with outputs (..., n, *shape) and the `targets` of n labels, it gives losses (..., n)."""

    argument: str  # which names it in errors
    name: str
    kind: str  # one of the formulas in `losses`, or "custom"
    shape: torch.Size
    function: Any = None  # the caller's own, or the module whose settings the formula takes
    bound: float | None = None  # a formula is clipped there; a custom loss is taken at its word
    is_summed: bool = True  # whether a custom loss may give several numbers an example
    ending: Ending = Ending.PLAIN  # of the model
    converts: bool = False  # whether it first turns the model's probabilities into logits

    @staticmethod
    def of(
        given: Any, argument: str, shape: torch.Size, names: Collection[str] = LOSS_NAMES, ending: Ending = Ending.PLAIN
    ) -> "Loss":
        """The loss that an argument stands for: one of `names`, a metric of scikit-learn, a module or a function."""
        if isinstance(given, type):
            raise InputError(f"{argument} is the class {given.__name__}. Give an instance: {given.__name__}().")
        if not callable(given):
            return _named(checked_name(given, argument, names), argument, shape, ending)
        if metric_name(given):
            return _of_metric(given, argument, shape, ending)
        require_outputs_first(given, argument)
        kind = MODULES.get(type(given), "custom") if len(shape) <= 1 else "custom"
        function = copy.deepcopy(given).cpu().double() if isinstance(given, nn.Module) else given
        name = str(getattr(given, "__name__", type(given).__name__))
        return Loss(argument, name, kind, shape, function, ending=ending)

    @property
    def is_regression(self) -> bool:
        return self.kind in REGRESSIONS

    @property
    def is_clipped(self) -> bool:
        """Whether it is a formula that stops at its bound."""
        return self.bound is not None and self.kind != "custom"

    def targets(self, labels: Tensor, side: str) -> Tensor:
        """The labels, checked, in the form that this loss takes."""
        if self.kind != "custom":
            return make_targets(self.kind, labels, self.shape, side, self.function)
        require_finite(labels, f"{side} labels")
        if labels.is_floating_point():
            labels = labels.double()
        elif labels.dtype != torch.bool:
            labels = labels.long()
        return self._paired(labels)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        leading = outputs.shape[: outputs.ndim - len(self.shape)]
        if self.kind == "custom":
            return self._custom(outputs, targets, leading)
        outputs = outputs.reshape(*leading, -1)
        if self.converts:
            outputs = self.ending.binary_logits(outputs) if self.kind == "binary" else self.ending.logits(outputs)
        losses = example_losses(self.kind, outputs, targets)
        return losses if self.bound is None else losses.clamp(max=self.bound)

    def count_right(self, outputs: Tensor, classes: Tensor) -> int:
        """How many of these rows a classifier with these outputs gets right."""
        return count_right(self.ending.logits(outputs.reshape(len(classes), -1)), classes)

    def warn_if_it_squashes_twice(self) -> None:
        """torch's own losses are taken at their word, though they expect logits."""
        expects_logits = type(self.function) in _MODULES_OF_LOGITS or self.function in _FUNCTIONS_OF_LOGITS
        if expects_logits and not self.converts and self.ending in (Ending.SOFTMAX, Ending.SIGMOID):
            warn_of_doubt(
                f"The model ends in a {self.ending}, and {self.name} takes its probabilities for logits, as it would "
                "in torch. For their log loss, give loss='cross_entropy' or loss='binary'."
            )

    def checked(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The same, where the bounds will rely on `bound`."""
        losses = self(outputs, targets)
        if self.kind == "custom":
            low, high = (float(end) for end in losses.detach().aminmax())
            if not math.isfinite(low + high):
                raise InputError(f"{self.argument} gave a value that is not finite.")
            if self.bound is not None and (low < 0 or high > self.bound):
                raise InputError(
                    f"eval_loss gave {low if low < 0 else high:g}, outside [0, loss_bound={self.bound:g}]."
                )
        return losses

    def gradients(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The gradient of each example's loss in its own outputs."""
        with torch.enable_grad():
            leaves = outputs.detach().double().requires_grad_()
            total = self(leaves.clone(), targets).sum()
            if not total.requires_grad:
                if self.kind == "zero_one":
                    advice = "Use a method that evaluates it, or 'ramp'."
                else:
                    advice = "Compute it from the outputs with torch functions."
                raise InputError(f"{self.argument} has no gradient. {advice}")
            return torch.autograd.grad(total, leaves)[0]

    def warn_unless_a_sum(self, outputs: Tensor, targets: Tensor) -> None:
        """The caller's function is given one example at a time, which must mean what it means on a batch."""
        try:
            together = self._on_batch(outputs.double().clone(), targets.clone()).double().sum()
        except FAILURES as error:  # it is written for one example
            return raise_if_out_of_memory(error)
        alone = self(outputs.double().clone(), targets.clone())
        if alone.isfinite().all() and not torch.isclose(together, torch.stack([alone.sum(), alone.mean()])).any():
            warn_of_doubt(
                f"On a batch, {self.argument} is neither the sum nor the mean of its values on single examples, which "
                "are what is measured. If it divides by the batch's class weights, they cancel: multiply only. Or it "
                "may broadcast a column against a flat tensor."
            )

    def _custom(self, outputs: Tensor, labels: Tensor, leading: torch.Size) -> Tensor:
        """On batches of one, where mean, sum and no reduction agree and nothing broadcasts."""

        def single(output: Tensor, label: Tensor) -> Tensor:
            value = self._on_batch(output[None], label[None])
            return value.sum() if self.is_summed else value

        examples = [part.flatten(0, len(leading) - 1) for part in (outputs, labels.expand(*leading, *labels.shape[1:]))]
        try:
            try:
                values = torch.vmap(single)(*examples)
            except FAILURES as error:  # vmap cannot follow NumPy, or code that branches on values
                raise_if_out_of_memory(error)
                values = torch.stack([single(*example) for example in zip(*examples, strict=True)])
        except FAILURES as error:
            raise blame(f"{self.argument}(outputs, labels) fails on a batch of one example", error) from error
        if values.numel() != leading.numel():
            count = values[0].numel()
            raise InputError(f"{self.argument}(outputs, labels) must give one number an example, not {count}.")
        return values.reshape(leading).double()

    def _on_batch(self, outputs: Tensor, labels: Tensor) -> Tensor:
        with fetching_strays(outputs.device), Float64(), AsOnSingleExamples():
            value = self.function(outputs, labels)
        return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64, device=outputs.device)

    def _paired(self, labels: Tensor) -> Tensor:
        """The labels in a shape at which the function pairs them with the outputs, and does not broadcast them."""
        if self.shape.numel() > _MOST_OUTPUTS_TO_TRY or len(labels) == 0:
            return labels
        fault = self._broadcast_with(labels)
        if fault is None:
            return labels
        if labels[0].squeeze().shape == tuple(length for length in self.shape if length != 1):
            like_outputs = labels.reshape(len(labels), *self.shape)
            if self._broadcast_with(like_outputs) is None:
                return like_outputs
        if fault.is_harmless:
            return labels
        raise InputError(f"{self.argument}(outputs, labels) cannot be used: {fault}")

    def _broadcast_with(self, labels: Tensor) -> Broadcasts | None:
        """On one example any shapes broadcast in silence, so watch the function on a batch of made-up outputs."""
        rows = trial_rows(self.shape, labels.shape[1:])
        outputs = torch.full((rows, *self.shape), 0.5, dtype=torch.float64, device=labels.device)
        try:
            with warnings.catch_warnings(action="ignore"), RefusingBroadcasts(rows):
                self._on_batch(outputs, labels[[0] * rows])
        except Broadcasts as fault:
            return fault
        except Exception as error:  # it may be written for one example, or assert something of real outputs
            raise_if_out_of_memory(error)
            if "not broadcastable" in str(error):  # torch's distributions check shapes before any arithmetic
                return Broadcasts(outputs.shape, labels.shape)
        return None


def _named(name: str, argument: str, shape: torch.Size, ending: Ending) -> Loss:
    if name in REGRESSIONS:
        return Loss(argument, name, name, shape, ending=ending)
    if len(shape) > 1:
        raise InputError(
            f"{argument}={name!r} needs one row of logits an example, and the model gives shape "
            f"{tuple(shape)}. Pass a function of (outputs, labels) instead."
        )
    if name == "cross_entropy" and ending is Ending.SIGMOID:
        raise InputError(
            "The model ends in a sigmoid, whose probabilities are not shares of several classes, as 'cross_entropy' "
            "needs. Use loss='binary', with a 0 or 1 for each output, or take the sigmoid off."
        )
    bound = 1.0 if name in ("ramp", "zero_one") else None
    are_logits = ending is Ending.PLAIN or (ending is Ending.LOG and name == "cross_entropy")
    return Loss(argument, name, name, shape, bound=bound, ending=ending, converts=not are_logits)


def _of_metric(metric: Any, argument: str, shape: torch.Size, ending: Ending) -> Loss:
    name, meant = str(metric_name(metric)), translated_metric(metric, argument)
    if callable(meant):
        return Loss(argument, name, "custom", shape, meant, ending=ending)
    if meant in REGRESSIONS and shape.numel() > 1:
        # A metric takes the mean over an example's outputs, as a module does, where a named loss takes their sum.
        return Loss(argument, name, meant, shape, nn.L1Loss() if meant == "absolute" else nn.MSELoss(), ending=ending)
    if meant == "cross_entropy" and ending is Ending.SIGMOID and shape.numel() == 1:
        meant = "binary"
    return _named(meant, argument, shape, ending)


class Losses(NamedTuple):
    loss: Loss  # of training
    measured: Loss  # in which the changes are
    is_measured_apart: bool

    @staticmethod
    def of(
        shape: torch.Size,
        loss: Any,
        eval_loss: Any = None,
        loss_bound: Any = None,
        names: Collection[str] = LOSS_NAMES,
        ending: Ending = Ending.PLAIN,
    ) -> "Losses":
        """From a call's arguments, for outputs of this shape an example."""
        trained = Loss.of(loss, "loss", shape, names, ending)
        measured = _measured(trained, eval_loss, loss_bound)
        trained.warn_if_it_squashes_twice()
        return Losses(trained, measured, eval_loss is not None)

    @property
    def unclipped(self) -> Loss:
        """In which to rank examples, since a bounded loss ties many at its bound."""
        return self.loss if self.measured.is_clipped else self.measured

    def facts(self) -> dict[str, Any]:
        name = "custom" if self.measured.argument == "eval_loss" and self.measured.function else self.measured.name
        eval_loss = name if self.is_measured_apart else None
        return {"loss": self.loss.name, "eval_loss": eval_loss, "loss_bound": self.measured.bound}


def _measured(loss: Loss, eval_loss: Any, loss_bound: Any) -> Loss:
    bound = None if loss_bound is None else checked_number(loss_bound, "loss_bound")
    if eval_loss is None:
        if bound is not None:
            raise InputError("loss_bound bounds eval_loss, which was not given. Add eval_loss='clipped'.")
        return loss
    if callable(eval_loss):
        own = Loss.of(eval_loss, "eval_loss", loss.shape, ending=loss.ending)
        if bound is None:
            return own
        return replace(own, bound=bound, kind=own.kind if metric_name(eval_loss) else "custom")
    checked_name(eval_loss, "eval_loss", _EVAL_NAMES)
    if loss.kind == "custom" and eval_loss in ("clipped", "ramp"):
        raise InputError(f"eval_loss={eval_loss!r} needs a named loss. With a function as loss, pass a function.")
    if eval_loss == "clipped":
        if bound is None and loss.is_regression:
            raise InputError("eval_loss='clipped' needs loss_bound for a regression: the loss at which to clip.")
        return replace(loss, name="clipped", bound=bound or loss.bound or 2 * math.log(max(loss.shape.numel(), 2)))
    named = Loss.of(eval_loss, "eval_loss", loss.shape, _EVAL_NAMES, loss.ending)
    if eval_loss == "absolute":
        if not loss.is_regression and loss.kind != "custom":
            raise InputError("eval_loss='absolute' is for regressions. For a classifier's errors, use 'zero_one'.")
        return replace(named, bound=bound)
    if loss.is_regression or bound not in (None, 1):
        raise InputError(f"eval_loss={eval_loss!r} is for classifiers, and its loss_bound is 1.")
    return named
