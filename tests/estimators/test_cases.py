"""Every case of the table, through every estimator, against a plain loop over single examples."""

import copy
import warnings
from contextlib import nullcontext

import pytest
import torch
from estimators.cases import CASES, TESTS
from pretend_gpu import CARD
from torch.nn.utils import parameters_to_vector

import lesutil
from lesutil.training.course import epoch_order

LR, L2, ROWS = 0.01, 0.05, [7, 0, 11]
SCRIPTED = ("scripted", "traced", "a scripted body")


@pytest.fixture(params=CASES)
def case(request):
    if request.param in SCRIPTED and CARD.memory:
        pytest.skip("the pretend GPU cannot see into TorchScript")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        built = CASES[request.param]()
    built.plain.eval()
    built.train, built.test = built.rows[:-TESTS], built.rows[-TESTS:]
    return built


def losses(case, model, rows):
    return torch.stack([case.loss(case.outputs(model, x), y) for x, y in rows])


def gradients(values, weights):
    rows = (torch.autograd.grad(value, weights, retain_graph=True, materialize_grads=True) for value in values)
    return torch.stack([parameters_to_vector([part.contiguous() for part in row]) for row in rows])


def call(function, case, model=None, **options):
    """Checks that no doubt is raised but the one that the case expects, and that the model is left alone."""
    given = case.model or case.plain
    before = copy.deepcopy(given.state_dict())
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        result = function(model or given, case.give(case.train), case.give(case.test), rows=ROWS, **options)
    doubts = [str(w.message) for w in said if w.category is lesutil.UnsafeEstimateWarning]
    doubts = [text for text in doubts if not text.startswith(("Leverage", "The weights are not"))]
    assert all(case.warns and case.warns in text for text in doubts) and bool(doubts) == bool(case.warns), doubts
    torch.testing.assert_close(given.state_dict(), before, rtol=0, atol=0)
    assert case.names is None or result._contents.classes.names == case.names
    return result


def assert_equal(found, expected, within=1e-7):
    assert expected.abs().max() > 0
    torch.testing.assert_close(found, expected.detach(), rtol=0, atol=within * float(expected.detach().abs().max()))


@pytest.mark.parametrize("method", ["exact", "first-order"])
def test_sgd_step(case, method):
    weights = [weight for weight in case.plain.parameters() if weight.requires_grad]
    steps = -LR * gradients(losses(case, case.plain, [case.train[row] for row in ROWS]), weights)
    expected = steps @ gradients(losses(case, case.plain, case.test), weights).T
    for step, row in zip(steps if method == "exact" else (), expected, strict=False):
        moved = copy.deepcopy(case.plain)
        trainable = [weight for weight in moved.parameters() if weight.requires_grad]
        torch.nn.utils.vector_to_parameters(parameters_to_vector(weights) + step, trainable)
        row.copy_((losses(case, moved, case.test) - losses(case, case.plain, case.test)).detach())
    assert_equal(call(lesutil.sgd_step, case, lr=LR, method=method, **case.options).values, expected)


@pytest.mark.parametrize("method", ["influence", "retrain"])
def test_leave_one_out(case, method):
    refusal = case.last_layer_refusal
    with pytest.raises(lesutil.InputError, match=refusal) if refusal else nullcontext():
        result = call(lesutil.leave_one_out, case, l2=L2, method=method, **case.options)
    if refusal:
        return
    # An output is affine in the head's weights, up to a last log_softmax, which changes no cross-entropy.
    head = list(case.plain.get_submodule(case.head).parameters())
    theta, start = parameters_to_vector(head).detach(), [case.outputs(case.plain, x) for x, _ in case.rows]
    slopes = [gradients(outputs[0], head) for outputs in start]
    is_nll = type(case.options.get("loss")) is torch.nn.NLLLoss

    def each(weights, rows=slice(None)):
        moved = [
            outputs.detach() + slope @ (weights - theta)
            for outputs, slope in zip(start[rows], slopes[rows], strict=True)
        ]
        moved = [outputs.log_softmax(1) for outputs in moved] if is_nll else moved
        return torch.stack([case.loss(outputs, y) for outputs, (_, y) in zip(moved, case.rows[rows], strict=True)])

    def derivatives(weights, without=None):
        weights = weights.clone().requires_grad_()
        terms = each(weights, slice(-TESTS)) * (torch.arange(len(case.train)) != (-1 if without is None else without))
        (slope,) = torch.autograd.grad(terms.mean() + L2 / 2 * weights @ weights, weights, create_graph=True)
        return slope.detach(), torch.autograd.grad(slope, weights, torch.eye(len(slope)), is_grads_batched=True)[0]

    def minimiser(weights, without=None):
        for _ in range(30):
            slope, hessian = derivatives(weights, without)
            weights = weights - torch.linalg.solve(hessian, slope)
            if slope.norm() < 1e-8:
                return weights
        raise AssertionError("no minimiser")

    if method == "influence":
        at = theta.clone().requires_grad_()
        own = gradients(each(at)[[*ROWS, *range(-TESTS, 0)]], [at])
        expected = -own[: len(ROWS)] @ torch.linalg.solve(derivatives(theta)[1], own[len(ROWS) :].T) / len(case.train)
    else:
        fitted, tests = minimiser(0 * theta), slice(-TESTS, None)
        expected = torch.stack([each(fitted, tests) - each(minimiser(fitted, row), tests) for row in ROWS])
    assert_equal(result.values, expected, 1e-7 if method == "influence" else 1e-5)


def test_rerun(case):
    def trained(without):
        model = copy.deepcopy(case.plain)
        optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], 0.1)
        for batch in epoch_order(len(case.train), 0, 0).split(5):
            optimizer.zero_grad()
            (losses(case, model, [case.train[row] for row in batch]) * (batch != without)).mean().backward()
            optimizer.step()
        return losses(case, model, case.test)

    options = dict(case.options)
    training = lesutil.Training(
        case.model or case.plain, lesutil.Recipe("sgd", 0.1, 1, 5, loss=options.pop("loss", "cross_entropy"))
    )
    expected = trained(-1) - torch.stack([trained(row) for row in ROWS])
    assert_equal(call(lesutil.rerun, case, training, seeds=1, **options).values, expected)
