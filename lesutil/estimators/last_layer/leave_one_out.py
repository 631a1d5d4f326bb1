"""`leave_one_out`: from the caller's model and examples to a result."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.base.cache import NO_CACHE, Cache
from lesutil.base.device import workspace
from lesutil.base.errors import InputError, collecting_doubts
from lesutil.base.float64_speed import forecast
from lesutil.estimators.core import measure
from lesutil.estimators.last_layer.auto import Auto
from lesutil.estimators.last_layer.head import ENDINGS, Head
from lesutil.estimators.last_layer.lbfgs import TOLERANCE
from lesutil.estimators.last_layer.linalg import singular_hessian
from lesutil.estimators.last_layer.methods import Evaluation, Influence, Method, Refit
from lesutil.estimators.last_layer.minimise import minimise
from lesutil.estimators.last_layer.problem import Points, Problem
from lesutil.estimators.last_layer.sizes import Sizes
from lesutil.inputs.arguments import checked_name, checked_number, require_finite
from lesutil.inputs.copying import warn_of_gradient_hooks
from lesutil.inputs.endings import Ending
from lesutil.inputs.losses import LOSS_NAMES, REGRESSIONS
from lesutil.inputs.metrics import metric_name, require_outputs_first
from lesutil.inputs.objective import Loss, Losses, LossFunction
from lesutil.inputs.setup import CacheLike, Setup, Side, Sources, measuring
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.result import showing_its_examples
from lesutil.results.words import WHOLE_MODEL

METHODS = ("auto", "influence", "newton", "retrain")
_LOSS_AFTER = {Ending.LOG: "cross_entropy", Ending.SOFTMAX: "cross_entropy", Ending.SIGMOID: "binary"}


@collecting_doubts()
def leave_one_out(
    model: nn.Module,
    train: Any,
    test: Any,
    *,
    l2: float,
    method: str = "auto",
    loss: str | nn.Module = "cross_entropy",
    eval_loss: str | LossFunction | None = None,
    loss_bound: float | None = None,
    rows: Any = None,
    class_names: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    cache: CacheLike = None,
) -> LeaveOneOut:
    """How much each training point changes the loss at each test point, compared with training without it.

    The model's last linear layer is what was trained, and the rest gives fixed features. The objective is the mean
    loss plus `l2 / 2` times the squared norm of weight and bias; removing a point keeps the divisor m.

    Args:
        model: any module that ends in an `nn.Linear`, with at most a fixed temperature, a pooling over positions, and
            a softmax, `log_softmax` or sigmoid after it. It is copied, never changed.
        train: an `(inputs, labels)` pair of tensors, arrays or tables; several inputs and then the labels; a mapping
            with a `labels` key; or a Dataset or DataLoader of one of these. Rows keep the data set's order.
        test: the same, for the points at which the loss is measured.
        l2: the weight of the penalty. It has no default, because it defines the algorithm.
        method: `"auto"` is within 5% of true refits, and checks that on sampled rows. `"newton"` takes one exact Newton
            step for each removed point, and `"retrain"` finds the true minimiser without it. These three first finish
            the fit on a copy. `"influence"` is the paper's estimate, at the weights given.
        loss: `"cross_entropy"`, `"binary"` (one logit for each label) or `"squared"`, which is (f - y)² summed over
            outputs; or torch's `CrossEntropyLoss`, `BCEWithLogitsLoss` or `MSELoss`, or `NLLLoss` after `log_softmax`,
            or `BCELoss` after a sigmoid.
        eval_loss: measure in another loss: `"clipped"`, `"ramp"`, `"zero_one"`, `"absolute"`, or a function of
            `(outputs, labels)`.
        loss_bound: the largest value of `eval_loss`. `"clipped"` clips there: by default, at twice the logarithm of
            the number of classes.
        rows: measure only these: row numbers, a boolean mask, labels of a table's index, or a count to draw uniformly.
        class_names: one for each class, in the order of the outputs. Labels that are names are otherwise sorted.
        device: where the work runs. `"auto"` takes CUDA when it is there.
        cache: a folder in which to keep features, the fit and finished blocks, so that an interrupted call resumes.

    Warns:
        UnsafeEstimateWarning: if the fit is unfinished, or leverage too high, for a method that was named.
    """
    method, l2 = checked_name(method, "method", METHODS), checked_number(l2, "l2", zero_allowed=True)
    with measuring():
        sources = Sources.open(train, test, rows=rows, class_names=class_names, device=device, cache=cache)
        network = sources.network(model)
        warn_of_gradient_hooks(model)
        head = Head(network, sources.cache)
        losses = _losses(head, loss, eval_loss, loss_bound)
        sources.try_losses(losses)
        _check_the_cost(sources, head, losses.loss, method)
        setup = sources.read(network, losses, head.features)
        given = read_problem(setup, head, l2)
        del sources
        m, _, d = given.shape
        if l2 == 0 and d > m:
            raise singular_hessian(l2)
        problem = given.in_span()
        evaluation = Evaluation(setup.measured, setup.train.targets(setup.measured), eval_loss is None)
        if method == "influence":
            estimator: Method = Influence(problem, evaluation, setup.cache)
        elif method == "auto":
            estimator = Auto(problem, evaluation, setup.cache)
        else:
            estimator = Refit(problem, evaluation, setup.cache, TOLERANCE if method == "retrain" else None)
        estimator.trained = describe_trained(setup, head)
        estimator.is_whole_linear_model = _count_weights(setup) <= head.weights.numel()
        estimator.known = {"method": method, "l2": l2, **_facts(given, problem, estimator.problem)}
        del given
    return showing_its_examples(measure(setup, estimator), train, test)


def _check_the_cost(sources: Sources, head: Head, loss: Loss, method: str) -> None:
    """Before any row is read, refuse work that would not fit in memory, and tell of work that would be slow."""
    selection = sources.selection()
    if selection is None:  # a stream, whose length is not known yet
        return
    outputs, features = head.weights.shape
    sizes = Sizes(
        m=sources.train.count or 0,
        tests=sources.test.count or 0,
        outputs=outputs,
        features=features,
        is_softmax=loss.kind == "cross_entropy",
        is_influence=method == "influence",
    )
    sizes.require(sources.device)
    forecast("leave_one_out", sizes.operations(len(selection.rows), method), sources.device)


def read_problem(setup: Setup, head: Head, l2: float) -> Problem:
    """Move a setup's features out of it, into a problem. The test points get the measured loss's targets."""

    def points(side: Side, loss: Loss) -> Points:
        features = workspace(len(side), head.weights.shape[1], device=setup.device)
        for numbers, inputs in side.inputs.pieces():
            features[numbers.to(setup.device)] = inputs.args[0].double()
        side.inputs.groups.clear()
        require_finite(features, f"The {side.name} features that reach the last layer")
        return Points(features, side.targets(loss), features @ head.weights.T)

    train, test = points(setup.train, setup.loss), points(setup.test, setup.measured)
    return Problem(train, test, head.weights, setup.loss.kind, l2)


def _count_weights(setup: Setup) -> int:
    return sum(weight.numel() for weight in setup.network.model.parameters())


def describe_trained(setup: Setup, head: Head) -> str:
    total = _count_weights(setup)
    if total <= head.weights.numel():
        return WHOLE_MODEL
    return f"the last linear layer only ({head.weights.numel():,} of {total:,} parameters)"


def _losses(head: Head, loss: Any, eval_loss: Any = None, loss_bound: Any = None) -> Losses:
    """The losses as functions of the head's logits, whatever the model does to those."""
    is_named = isinstance(loss, str) or metric_name(loss) is not None
    if head.ending is Ending.LOG and type(loss) is nn.NLLLoss:
        loss = nn.CrossEntropyLoss(loss.weight, ignore_index=loss.ignore_index)
    elif head.ending is Ending.SIGMOID and type(loss) is nn.BCELoss:
        loss = nn.BCEWithLogitsLoss(loss.weight, reduction=loss.reduction)
    elif head.ending is Ending.SIGMOID and metric_name(loss) == "log_loss" and len(head.weights) == 1:
        loss = "binary"
    elif head.ending in (Ending.SOFTMAX, Ending.SIGMOID) and not is_named:
        raise _wrong_loss_for(head.ending)
    if head.ending is not Ending.PLAIN and callable(eval_loss) and not metric_name(eval_loss):
        require_outputs_first(eval_loss, "eval_loss")
        eval_loss = partial(_on_outputs, eval_loss, ENDINGS[head.ending])

    losses = Losses.of(torch.Size([len(head.weights)]), loss, eval_loss, loss_bound)
    if losses.loss.kind not in LOSS_NAMES:
        raise InputError(
            f"leave_one_out needs the loss's second derivative, and has no formula for {losses.loss.name}. Give a "
            "name, or nn.CrossEntropyLoss (which takes class weights), nn.BCEWithLogitsLoss or nn.MSELoss. For any "
            "other loss, use lesutil.sgd_step or lesutil.rerun."
        )
    if head.ending is not Ending.PLAIN:
        is_metric_of_outputs = metric_name(eval_loss) and losses.measured.kind in (*REGRESSIONS, "custom")
        if losses.loss.kind != _LOSS_AFTER[head.ending] or is_metric_of_outputs:
            raise _wrong_loss_for(head.ending)
    return losses._replace(measured=replace(losses.measured, is_summed=False))


def _wrong_loss_for(ending: Ending) -> InputError:
    return InputError(
        f"The model ends in a {ending}, so leave_one_out needs the log loss of its probabilities: "
        f"loss={_LOSS_AFTER[ending]!r}. For another loss, use lesutil.sgd_step or lesutil.rerun."
    )


def _on_outputs(function: LossFunction, ending: Callable[[Tensor], Tensor], logits: Tensor, labels: Tensor) -> Tensor:
    return function(ending(logits), labels)


def _facts(given: Problem, projected: Problem, fitted: Problem) -> dict[str, float]:
    """How far the weights given are from a minimiser, beside the scale to judge that by."""
    sizes = given.residuals.norm(dim=1) * given.train.features.norm(dim=1)
    facts = {"features": given.shape[2], "gradient_norm": float(given.gradient().norm())}
    facts["example_gradient_norm"] = float(sizes.mean())
    if fitted is not projected:  # the weights' part outside the span of the training features goes to zero
        outside = (given.weights.square().sum() - projected.weights.square().sum()).clamp(min=0)
        facts["weights_moved"] = float((outside + (projected.weights - fitted.weights).square().sum()).sqrt())
    return facts


def softmax_problem(
    head: nn.Module, train: Any, test: Any, l2: float, device: torch.device, class_names: Iterable[object] | None = None
) -> tuple[Setup, Problem]:
    sources = Sources.open(train, test, class_names=class_names, device=device)
    network = sources.network(head)
    found = Head(network, NO_CACHE)
    setup = sources.read(network, _losses(found, "cross_entropy"), found.features)
    return setup, read_problem(setup, found, l2)


def finished_head(head: nn.Linear, train: tuple[Tensor, Tensor], l2: float, cache: Cache = NO_CACHE) -> nn.Linear:
    """A float64 copy of a softmax head with a bias, at the minimiser of `leave_one_out`'s objective."""

    inputs, labels = train

    @measuring()
    def compute() -> Tensor:
        one_test_point = [inputs[:1], labels[:1]]
        _, given = softmax_problem(head, train, one_test_point, l2, inputs.device)
        fitted, _ = minimise(given.in_span())
        if fitted.weights.shape == given.weights.shape:
            return fitted.weights
        basis = torch.linalg.qr(given.train.features.T).Q  # the one that `in_span` took
        return fitted.weights @ basis.T

    weights = cache.get("minimisers", ("head", train, l2), compute).to(inputs.device)
    finished = copy.deepcopy(head).to(weights)
    finished.load_state_dict({"weight": weights[:, :-1], "bias": weights[:, -1]})
    return finished
