"""`sgd_step`: checks what the caller gave, and has the matrix filled."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.cache import Cache
from lesutil.device import require_memory, resolve_device
from lesutil.errors import InputError, unknown_name
from lesutil.estimators.classes import Classes
from lesutil.estimators.custom_loss import LossFunction
from lesutil.estimators.evaluation import choose_evaluation
from lesutil.estimators.inputs import checked_number, checked_rows, example_tensors, measuring
from lesutil.estimators.matrix import Matrix
from lesutil.estimators.sensitivity import Sensitivity
from lesutil.estimators.step.blocks import METHODS, fill_matrix
from lesutil.estimators.step.loss import ExampleLoss
from lesutil.estimators.step.network import Network
from lesutil.estimators.step.problem import Problem, Side

_SAMPLES = 4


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
    rows: Sequence[int] | Tensor | None = None,
    class_names: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    cache: Cache | str | os.PathLike[str] | None = None,
) -> Sensitivity:
    """How one SGD step on each training point changes the loss at each test point.

    `values[i, j]` is `l(θ − lr ∇l(θ, z_i), z_j) − l(θ, z_j)`, so a negative value means that the step helped. The step
    moves every parameter that requires a gradient. The model is evaluated in eval mode, and is never changed.

    Args:
        model: Any differentiable module that maps a batch of inputs to one tensor, with a row for each example.
        train: An `(inputs, labels)` pair, a Dataset or a DataLoader. Its inputs are held in memory.
        test: The same, for the points at which the loss is measured.
        lr: The learning rate of the step.
        method: `"exact"` takes the step and evaluates the loss again, in float64. That is one pass over the test
            points for each row, unless only a final linear layer is trainable. `"first-order"` gives
            `−lr ∇l(z_i) · ∇l(z_j)`, in float32 unless the model is in float64, and is much faster.
        loss: `"cross_entropy"`, `"binary"` (one logit), `"squared"`, or a function of `(outputs, labels)`. A function
            is given one example at a time, as a batch of one, and what it returns is summed.
        eval_loss: Measure the test points in another loss: `"clipped"`, `"ramp"`, or a function, as for `loss`.
        loss_bound: Where `"clipped"` clips, as in `leave_one_out`.
        rows: Only these training points, in this order.
        class_names: The names of the classes, in the order of their numbers.
        device: Where the work runs. `"auto"` takes CUDA when it is there.
        cache: A folder that keeps finished blocks, so that an interrupted call resumes.
    """
    if not isinstance(method, str) or method not in METHODS:
        raise unknown_name("method", method, METHODS)
    lr, store = checked_number(lr, "lr"), Cache.of(cache)
    model = getattr(model, "_orig_mod", model)  # what torch.compile wraps
    weights = _checked_weights(model)
    place = resolve_device(device)
    is_double = method == "exact" or any(weight.dtype == torch.float64 for weight in weights)
    with measuring():
        inputs, labels = example_tensors(train, "train")
        test_inputs, test_labels = example_tensors(test, "test")
        chosen = checked_rows(rows, len(inputs))
        if inputs.shape[1:] != test_inputs.shape[1:]:
            shapes = f"{tuple(inputs.shape[1:])} in train, but {tuple(test_inputs.shape[1:])} in test"
            raise InputError(f"An input has shape {shapes}. They must be equal.")
        work = f"Holding {len(chosen):,} x {len(test_inputs):,} values"
        require_memory(8 * len(chosen) * len(test_inputs), torch.device("cpu"), work, "Pass rows= for some rows.")
        # A copy of the weights, a moved one and a gradient, and the test inputs.
        held = 8 * (4 * sum(p.numel() for p in model.parameters()) + test_inputs.numel())
        require_memory(held, place, "The model's copies with the test inputs", "Use fewer test points, or the CPU.")

        samples = inputs[torch.linspace(0, len(inputs) - 1, _SAMPLES, dtype=torch.float64).long()]
        network = Network(model, samples, torch.float64 if is_double else torch.float32, place)
        step_loss = ExampleLoss(loss, "loss", network.output_shape, place)
        train_side = Side(inputs[chosen], step_loss.checked_labels(labels, "train")[chosen].to(place), step_loss)
        test_side = _test_side(network, test_inputs, test_labels, step_loss, eval_loss, loss_bound)
        problem = Problem(network, samples, train_side, test_side, lr)
        classes = _classes(problem, class_names)
        values = fill_matrix(problem, method, chosen, store)
    facts = {
        "method": method,
        "lr": lr,
        "loss": step_loss.name,
        "eval_loss": test_side.loss.name if callable(eval_loss) else eval_loss,
        "trainable_parameters": sum(weight.numel() for weight in weights),
        "precision": str(network.dtype).removeprefix("torch."),
    }
    return Sensitivity(Matrix.of(values), chosen, classes, facts)


def _checked_weights(model: nn.Module) -> list[nn.Parameter]:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    for name, weight in model.named_parameters():
        if nn.parameter.is_lazy(weight) or weight.is_meta or weight.is_complex() or not weight.isfinite().all():
            raise InputError(f"The model's parameter {name} must hold finite real numbers, and does not.")
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not weights:
        raise InputError("The model has no trainable parameter, so a step moves nothing. Use requires_grad_().")
    return weights


def _test_side(
    network: Network, inputs: Tensor, labels: Tensor, step_loss: ExampleLoss, eval_loss: Any, loss_bound: float | None
) -> Side:
    shape, device = network.output_shape, network.device
    evaluation = choose_evaluation(eval_loss, loss_bound, step_loss.name, shape.numel(), labels, device)
    loss = ExampleLoss(eval_loss, "eval_loss", shape, device) if callable(eval_loss) else step_loss
    labels = loss.checked_labels(labels, "test").to(device)
    if isinstance(eval_loss, str):
        if not step_loss.is_named:
            raise InputError(f"eval_loss={eval_loss!r} needs a named loss. With a function as loss, pass a function.")
        loss = ExampleLoss(
            lambda row, label: evaluation.function(row.reshape(1, -1), label), "eval_loss", shape, device
        )
    return Side(inputs, labels, loss)


def _classes(problem: Problem, names: Iterable[object] | None) -> Classes | None:
    train, test = (problem.train.loss.class_numbers(side.labels) for side in (problem.train, problem.test))
    if train is None or test is None:
        return None
    return Classes.of(train, test, problem.network.output_shape.numel(), names)
