"""A model that ends in probabilities gives the values of the same model without that ending."""

from functools import partial

import pytest
import torch
from estimators.cases import Net, mlp
from sklearn.metrics import log_loss
from torch import nn

import lesutil
from lesutil.inputs.endings import Ending, ending_of

pytestmark = pytest.mark.filterwarnings("ignore:Leverage", "ignore:The weights are not")


def trained(model, *sides, loss, smoothing=0.0, **options):
    recipe = lesutil.Recipe("sgd", 0.3, 2, 5, loss=loss, smoothing=smoothing)
    return lesutil.rerun(lesutil.Training(model, recipe), *sides, seeds=[0], **options)


CALLS = {
    "exact": partial(lesutil.sgd_step, lr=0.01),
    "first-order": partial(lesutil.sgd_step, lr=0.01, method="first-order"),
    "leave_one_out": partial(lesutil.leave_one_out, l2=0.1),
    "Training": trained,
}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def sides(classes=3):
    x, y = torch.randn(20, 4).double(), torch.arange(20) % classes
    return (x[:12], y[:12]), (x[12:], y[12:])


def ending_in(after, body):
    return Net(lambda model, x: after(model.body(x)), body=body)


def assert_same(found, expected):
    assert expected.values.abs().max() > 0
    torch.testing.assert_close(found.values, expected.values, rtol=1e-6, atol=1e-10)
    assert found.facts.get("test_accuracy") == expected.facts.get("test_accuracy")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    ("after", "outputs", "loss", "eval_loss"),
    [
        (nn.Softmax(1), 3, "cross_entropy", None),
        (nn.Softmax(1), 3, "cross_entropy", "ramp"),
        (nn.LogSoftmax(1), 3, "cross_entropy", "clipped"),
        (nn.Sigmoid(), 1, "binary", None),
        (lambda logits: logits.squeeze(1).sigmoid(), 1, "binary", "ramp"),
    ],
)
def test_a_named_loss_reads_probabilities_as_such(call, after, outputs, loss, eval_loss):
    body, data = mlp(outputs), sides(max(outputs, 2))
    call = partial(call, loss=loss, eval_loss=eval_loss)
    assert_same(call(ending_in(after, body), *data), call(body, *data))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("loss", [nn.BCELoss(), log_loss])
def test_a_loss_of_probabilities_after_a_sigmoid(call, loss):
    body, data = mlp(1), sides(2)
    assert_same(call(nn.Sequential(body, nn.Sigmoid()), *data, loss=loss), call(body, *data, loss="binary"))


def test_smoothing_after_a_softmax():
    body, data, call = mlp(), sides(), partial(trained, loss="cross_entropy", smoothing=0.2)
    assert_same(call(nn.Sequential(body, nn.Softmax(1)), *data), call(body, *data))


def test_the_head_of_a_frozen_scripted_model_is_found_behind_its_softmax():
    body, data, call = mlp().requires_grad_(False), sides(), partial(CALLS["leave_one_out"], device="cpu")
    assert_same(call(torch.jit.script(nn.Sequential(body, nn.Softmax(1))), *data), call(body, *data))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_function_gets_the_outputs_as_the_model_gives_them(call):
    def miss(shares, labels):
        return 1 - shares.gather(1, labels[:, None])[:, 0]

    body, data, call = mlp(), sides(), partial(call, loss="cross_entropy")
    found = call(nn.Sequential(body, nn.Softmax(1)), *data, eval_loss=miss)
    assert_same(found, call(body, *data, eval_loss=lambda logits, labels: miss(logits.softmax(1), labels)))


def test_a_tiny_probability_does_not_underflow_in_float32():
    body, data = nn.Linear(4, 3), [(x.float(), y) for x, y in sides()]
    body.bias.data = torch.tensor([60.0, 0, 0])
    found, expected = (
        CALLS["first-order"](model, *data).values for model in (nn.Sequential(body, nn.Softmax(1)), body)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_sigmoids_are_no_shares_of_classes(call):
    with pytest.raises(lesutil.InputError, match="ends in a sigmoid.*'binary'"):
        call(nn.Sequential(mlp(), nn.Sigmoid()), *sides(), loss="cross_entropy")


def test_torchs_own_loss_is_taken_at_its_word_with_a_doubt():
    model, data = nn.Sequential(mlp(), nn.Softmax(1)), sides()
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="takes its probabilities for logits"):
        found = CALLS["exact"](model, *data, loss=nn.CrossEntropyLoss())
    assert_same(found, CALLS["exact"](model, *data, loss=lambda f, y: nn.functional.cross_entropy(f, y)))
    with pytest.raises(lesutil.InputError, match="ends in a softmax"):
        CALLS["leave_one_out"](model, *data, loss=nn.CrossEntropyLoss())


@pytest.mark.parametrize(
    ("after", "ending"),
    [
        (lambda shares: shares, Ending.PLAIN),  # though they lie from 0 to 1, and sum to 1
        (lambda shares: -shares, Ending.PLAIN),
        (lambda x: (x.softmax(1) * x).sum(1), Ending.PLAIN),  # pooled by attention
        (lambda x: x * x.sigmoid(), Ending.PLAIN),
        (lambda x: (x.softmax(1) + (2 * x).softmax(1)) / 2, Ending.SOFTMAX),
        (lambda x: x.log_softmax(1).exp(), Ending.SOFTMAX),
        (lambda x: x.softmax(1)[:, 1], Ending.SIGMOID),
        (lambda x: 1 / (1 + (-x).exp()), Ending.SIGMOID),
        (lambda x: x.sigmoid().clamp(1e-6, 1 - 1e-6).float(), Ending.SIGMOID),
        (lambda x: x.softmax(1).log(), Ending.LOG),
        (nn.LogSigmoid(), Ending.LOG),
    ],
)
def test_the_ending_is_read_from_the_operations_and_not_from_the_values_alone(after, ending):
    identity, shares = nn.Linear(3, 3), torch.randn(4, 3).double().softmax(1)
    identity.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    model = ending_in(after, identity)
    assert ending_of(model, lambda model: model(shares), model(shares)) is ending


def test_a_log_probability_stands_for_its_logit():
    logits = torch.linspace(-30, 30, 7).double()
    torch.testing.assert_close(Ending.LOG.binary_logits(nn.functional.logsigmoid(logits)), logits)
