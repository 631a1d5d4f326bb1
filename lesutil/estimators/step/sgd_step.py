"""`sgd_step`: from the caller's model and examples to a result."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.device import require_memory
from lesutil.base.errors import InputError, collecting_doubts
from lesutil.estimators.core import Estimator, measure
from lesutil.estimators.step.exact import exact_steps
from lesutil.estimators.step.first_order import FirstOrder
from lesutil.inputs.arguments import checked_name, checked_number
from lesutil.inputs.copying import checked_model, warn_of_gradient_hooks
from lesutil.inputs.objective import LossFunction
from lesutil.inputs.setup import CacheLike, Setup, prepare
from lesutil.results.matrix import Block
from lesutil.results.result import showing_its_examples
from lesutil.results.sensitivity import Sensitivity

METHODS = {"exact": exact_steps, "first-order": FirstOrder}


@collecting_doubts()
def sgd_step(
    model: nn.Module,
    train: Any,
    test: Any,
    *,
    lr: float = 1e-6,
    method: str = "exact",
    loss: str | LossFunction = "cross_entropy",
    eval_loss: str | LossFunction | None = None,
    loss_bound: float | None = None,
    rows: Any = None,
    class_names: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    cache: CacheLike = None,
) -> Sensitivity:
    """How one SGD step on each training point changes the loss at each test point.

    `values[i, j]` is `l(θ − lr ∇l(θ, z_i), z_j) − l(θ, z_j)`, so a negative value means that the step helped. The step
    moves every parameter that requires a gradient. The model is evaluated in eval mode, and is never changed.

    Args:
        model: Any differentiable module that returns a tensor, or an object with `.logits`, a row for each example.
        train: Examples, in any form that `leave_one_out` takes. Their inputs are held in memory.
        test: The same, for the points at which the loss is measured.
        lr: The learning rate of the step.
        method: `"exact"` takes the step and evaluates the loss again, in float64. That is one pass over the test
            points for each row, unless only a final linear layer is trainable. `"first-order"` gives
            `−lr ∇l(z_i) · ∇l(z_j)`, in float32 unless the model is in float64, and is much faster.
        loss: `"cross_entropy"`, `"binary"`, `"squared"`, a loss module, or a function of `(outputs, labels)`. A
            function is given one example at a time, as a batch of one, and what it returns is summed.
        eval_loss: Measure the test points in another loss: `"clipped"`, `"ramp"`, or a function, as for `loss`.
        loss_bound: Where `"clipped"` clips, as in `leave_one_out`.
        rows: Only these training points, in this order.
        class_names: The names of the classes, in the order of their numbers.
        device: Where the work runs. `"auto"` takes CUDA when it is there.
        cache: A folder that keeps finished blocks, so that an interrupted call resumes.
    """
    method, lr = checked_name(method, "method", METHODS), checked_number(lr, "lr")
    weights = [weight for weight in checked_model(model).parameters() if weight.requires_grad]
    if not weights:
        raise InputError("The model has no trainable parameter, so a step moves nothing. Use requires_grad_().")
    is_double = method == "exact" or any(weight.dtype == torch.float64 for weight in weights)
    options: dict[str, Any] = {"rows": rows, "class_names": class_names, "device": device, "cache": cache}
    options |= {"loss": loss, "eval_loss": eval_loss, "loss_bound": loss_bound}
    setup = prepare(model, train, test, dtype=torch.float64 if is_double else torch.float32, **options)
    warn_of_gradient_hooks(model)
    return showing_its_examples(measure(setup, _Step(setup, method, lr)), train, test)


class _Step(Estimator):
    kind, result = "sgd_step", Sensitivity

    def __init__(self, setup: Setup, method: str, lr: float) -> None:
        self._setup, self._method, self._lr = setup, method, lr
        self.trained = setup.network.describe_trainable()
        setup.network(setup.network.samples[:1])  # a step is on a batch of one
        parameters = sum(weight.numel() for weight in setup.network.model.parameters())
        held = 8 * (3 * parameters + setup.test.inputs.numel)  # the weights, their gradient and the moved weights
        require_memory(held, setup.device, "A moved copy of the model with the test inputs", "Use fewer test points.")

    @cached_property
    def _steps(self) -> Any:
        """Made only if some block is not in the cache."""
        return METHODS[self._method](self._setup, self._lr)

    @property
    def block_rows(self) -> int:  # type: ignore[override]
        return self._steps.block_rows

    def block(self, rows: Tensor) -> Block:
        return Block(self._steps.block(rows))

    def key(self, setup: Setup) -> object:
        return code_fingerprint(__name__), setup, self._method, self._lr

    def facts(self, setup: Setup) -> dict[str, Any]:
        network, named = setup.network, setup.losses.facts()["eval_loss"]
        return {
            "method": self._method,
            "trained_layers": network.trained_layers,
            "lr": self._lr,
            "eval_loss": named and setup.measured.name,
            "trainable_parameters": sum(weight.numel() for weight in network.trainable.values()),
            "precision": str(network.dtype).removeprefix("torch."),
        }
