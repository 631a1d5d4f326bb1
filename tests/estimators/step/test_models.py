"""Both methods against a plain loop, on models that take each route."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from lesutil.base.cache import NO_CACHE
from lesutil.estimators.step import exact, gram, stacked
from lesutil.estimators.step.sgd_step import sgd_step
from lesutil.gradients.per_example import calls_with_rule
from lesutil.inputs.convolution import convolve
from lesutil.inputs.examples import Examples
from lesutil.inputs.network import Network
from lesutil.models.resnet import linear_head, random_body

CPU = torch.device("cpu")


class Custom(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.run = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.run(self, x)


class OwnTrain(nn.Linear):
    def train(self, mode=True):
        super().train(mode)


def two_layers(forward):
    return Custom(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 3))


def tied():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
    model[2].weight = model[0].weight
    return model


def with_a_second_name(forward):
    model = two_layers(forward)
    model.listed = [model.a.weight]
    return model


def frozen(model, *names):
    for name in names:
        model.get_parameter(name).requires_grad_(False)
    return model


def batch_norm():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(36, 3))
    model(3 * torch.randn(8, 2, 5, 5))
    return model


def sorts_its_batch(m, x):
    order = x[:, 0].argsort()
    return m.b(m.a(x[order]).tanh()[order.argsort()])


def routes_rows(m, x):
    chosen = x[:, 0] > 0
    return m.b(x.index_put((chosen,), m.a(x[chosen])))


def reuses_a_convolution(m, x):
    return m.b(m.a(functional.avg_pool2d(m.a(x).relu_(), 2)).flatten(1))


def convolution(layer, features):
    return nn.Sequential(layer, nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(features, 3))


VECTOR, IMAGE, SEQUENCE, TOKENS = (4,), (2, 5, 5), (5, 4), None
MODELS = {
    "linear": (VECTOR, lambda: nn.Linear(4, 3)),
    "linear without bias": (VECTOR, lambda: nn.Linear(4, 3, bias=False)),
    "train returns nothing": (VECTOR, lambda: OwnTrain(4, 3)),
    "bias alone": (VECTOR, lambda: frozen(nn.Linear(4, 3), "weight")),
    "weight alone": (VECTOR, lambda: frozen(nn.Linear(4, 3), "bias")),
    "frozen body": (VECTOR, lambda: frozen(two_layers(lambda m, x: m.b(m.a(x).tanh())), "a.weight", "a.bias")),
    "frozen head": (VECTOR, lambda: frozen(two_layers(lambda m, x: m.b(m.a(x).tanh())), "b.weight", "b.bias")),
    "in place after the head": (VECTOR, lambda: nn.Sequential(nn.Linear(4, 3), nn.ELU(inplace=True))),
    "in place on the input": (VECTOR, lambda: nn.Sequential(nn.LeakyReLU(0.5, inplace=True), nn.Linear(4, 3))),
    "in place on a view": (SEQUENCE, lambda: two_layers(lambda m, x: m.b(m.a(x).relu_()).mean(1))),
    "reused layer": (VECTOR, lambda: two_layers(lambda m, x: m.b(m.a(m.a(x).tanh())))),
    "reused head": (VECTOR, lambda: Custom(lambda m, x: m.a(m.a(x).tanh()), a=nn.Linear(4, 4))),
    "tied weights": (VECTOR, tied),
    "weight used twice, once bare": (VECTOR, lambda: two_layers(lambda m, x: m.b(m.a(x).tanh() @ m.a.weight))),
    "weight in a list": (VECTOR, lambda: with_a_second_name(lambda m, x: m.b((x * m.listed[0].sum(0)).tanh()))),
    "weight in a list, detached": (VECTOR, lambda: with_a_second_name(lambda m, x: m.b(m.a(x) @ m.listed[0].detach()))),
    "unused layer": (VECTOR, lambda: two_layers(lambda m, x: m.b(x))),
    "unused output": (VECTOR, lambda: two_layers(lambda m, x: (m.a(x), m.b(x))[1])),
    "detached layer": (VECTOR, lambda: two_layers(lambda m, x: m.b(m.a(x).detach()))),
    "layer without a batch": (VECTOR, lambda: two_layers(lambda m, x: m.b(x @ m.a(m.a.bias.expand(4, 4))))),
    "sequence first": ((8, 4), lambda: two_layers(lambda m, x: m.b(m.a(x.transpose(0, 1)).tanh().mean(0)))),
    "sorted batch": (VECTOR, lambda: two_layers(sorts_its_batch)),
    "routed rows": (VECTOR, lambda: two_layers(routes_rows)),
    "checkpointed": (VECTOR, lambda: two_layers(lambda m, x: m.b(checkpoint(m.a, x, use_reentrant=False)))),
    "parametrised": (VECTOR, lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))),
    "batch norm and dropout": (IMAGE, batch_norm),
    "strided": (IMAGE, lambda: convolution(nn.Conv2d(2, 3, (3, 2), stride=2, padding=(1, 2)), 36)),
    "dilated, same": (IMAGE, lambda: convolution(nn.Conv2d(2, 3, 3, dilation=2, padding="same"), 75)),
    "reflected": (IMAGE, lambda: convolution(nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"), 75)),
    "grouped": (IMAGE, lambda: convolution(nn.Conv2d(2, 4, 3, groups=2), 36)),
    "transposed": (IMAGE, lambda: convolution(nn.ConvTranspose2d(2, 1, 2), 36)),
    "1-d": (SEQUENCE, lambda: convolution(nn.Conv1d(5, 2, 3, padding=1), 8)),
    "3-d": ((2, 3, 3, 3), lambda: convolution(nn.Conv3d(2, 2, 2), 16)),
    "reused convolution": (
        IMAGE,
        lambda: Custom(reuses_a_convolution, a=nn.Conv2d(2, 2, 3, padding=1), b=nn.Linear(8, 3)),
    ),
    "view of a feature map": (
        IMAGE,
        lambda: Custom(lambda m, x: m.b(m.a(x).view(-1, 27)), a=nn.Conv2d(2, 3, 3), b=nn.Linear(27, 3)),
    ),
    "recurrent": (
        SEQUENCE,
        lambda: Custom(lambda m, x: m.b(m.a(x)[0][:, -1]), a=nn.LSTM(4, 4, batch_first=True), b=nn.Linear(4, 3)),
    ),
    "transformer": (
        TOKENS,
        lambda: nn.Sequential(
            nn.Embedding(6, 4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.Flatten(), nn.Linear(20, 3)
        ),
    ),
    "sparse embedding": (
        TOKENS,
        lambda: nn.Sequential(nn.Embedding(6, 4, sparse=True), nn.Flatten(), nn.Linear(20, 3)),
    ),
}


def examples(count, shape):
    return torch.randint(6, (count, 5)) if shape is TOKENS else torch.randn(count, *shape), torch.arange(count) % 3


def error(values, expected):
    return float((values - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_a_plain_loop(name, method, plain_loop, device):
    shape, build = MODELS[name]
    model, train, test = build(), examples(7, shape), examples(4, shape)
    inputs = train[0].clone()
    values = sgd_step(model, train, test, lr=0.05, method=method, device=device).values
    assert error(values, plain_loop(model, train, test, 0.05, method)) < (1e-10 if method == "exact" else 1e-5)
    assert torch.equal(inputs, train[0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tied weights", {"0.weight", "0.bias", "2.bias", "4.weight", "4.bias"}),
        ("reused convolution", {"a.weight", "a.bias", "b.weight", "b.bias"}),
        ("batch norm and dropout", {"0.weight", "0.bias", "4.weight", "4.bias"}),
        ("weight used twice, once bare", {"b.weight", "b.bias"}),
        ("sequence first", {"b.weight", "b.bias"}),
    ],
)
def test_the_rules_are_used_where_they_hold(name, expected):
    shape, build = MODELS[name]
    window = Examples(examples(4, shape), "train").first
    with torch.no_grad():
        calls = calls_with_rule(Network(build(), window, torch.float32, CPU, NO_CACHE))
    assert {name for call in calls for name in call.names} == expected


@pytest.mark.parametrize("name", ["linear", "frozen body", "bias alone"])
def test_a_last_layer_needs_no_pass_for_each_row(name, monkeypatch):
    monkeypatch.setattr(exact, "WholeModelSteps", None)
    monkeypatch.setattr(exact, "stacked_steps", None)
    assert sgd_step(MODELS[name][1](), examples(5, VECTOR), examples(4, VECTOR)).values.shape == (5, 4)


@pytest.mark.parametrize("name", ["tied weights", "frozen head", "sorted batch", "parametrised", "transformer"])
def test_small_steps_are_stacked_and_equal_single_ones(name, monkeypatch):
    shape, build = MODELS[name]
    given = build(), examples(20, shape), examples(4, shape)
    monkeypatch.setattr(stacked, "block_size", lambda *_: 9)
    with monkeypatch.context() as patch:
        patch.setattr(exact, "WholeModelSteps", None)
        together = sgd_step(*given, lr=0.05, rows=range(19, 0, -1)).values
    monkeypatch.setattr(exact, "stacked_steps", lambda *_: None)
    assert error(together, sgd_step(*given, lr=0.05, rows=range(19, 0, -1)).values) < 1e-12


def test_a_route_that_only_some_inputs_take(method, plain_loop):
    def forward(m, x):
        hidden = m.a(x)
        if (x[:, 0] > 50).any():
            hidden = hidden + (x[:, :1] > 50) * m.a.bias
        return m.b(hidden.sin())

    model, train, test = two_layers(forward).double(), examples(7, VECTOR), examples(4, VECTOR)
    test[0][2, 0] = 60
    assert (
        error(sgd_step(model, train, test, method=method).values, plain_loop(model, train, test, 1e-6, method)) < 1e-6
    )


def test_exact_is_in_float64_even_where_the_model_asks_for_float32(plain_loop):
    offset = torch.randn(4)
    narrow = two_layers(lambda m, x: m.b((m.a(x.float()) @ torch.eye(4) + offset).to(torch.float32)).squeeze())
    wide = Custom(lambda m, x: m.b(m.a(x) + offset), a=narrow.a, b=narrow.b)
    train, test = examples(6, VECTOR), examples(4, VECTOR)
    assert error(sgd_step(narrow, train, test).values, plain_loop(wide, train, test, 1e-6, "exact")) < 1e-6


def test_resnet_at_the_papers_rate(method, plain_loop, device):
    model = nn.Sequential(random_body(0, batch_norm=False), linear_head(512, 10, 0))
    train, test = examples(2, (3, 32, 32)), examples(2, (3, 32, 32))
    values = sgd_step(model, train, test, lr=1e-6, method=method, device=device).values
    assert error(values, plain_loop(model, train, test, 1e-6, method)) < (1e-6 if method == "exact" else 1e-4)


pairs = lambda low, high: st.tuples(st.integers(low, high), st.integers(low, high))  # noqa: E731


@given(pairs(1, 6), pairs(1, 4), pairs(1, 3), pairs(0, 4), st.sampled_from([2, 64]))
def test_convolve_is_conv2d(size, kernel, stride, padding, channels):
    size = [max(n, k - 2 * p) for n, k, p in zip(size, kernel, padding, strict=True)]
    images, weight, bias = (torch.randn(s).double() for s in ((3, channels, *size), (5, channels, *kernel), (5,)))
    expected = functional.conv2d(images, weight, bias, stride, padding)
    torch.testing.assert_close(convolve(images, weight, bias, stride, padding), expected)


@pytest.mark.parametrize("position_cost", [0, 10**12])
@given(size=pairs(1, 4), kernel=pairs(1, 3), stride=pairs(1, 2), padding=pairs(1, 2), piece=st.sampled_from([4, 7, 40]))
def test_both_rules_hold_for_any_geometry(plain_loop, position_cost, size, kernel, stride, padding, piece):
    model = nn.Sequential(nn.Conv2d(3, 5, kernel, stride, padding), nn.Tanh(), nn.Flatten()).double()
    train, test = examples(3, (3, *size)), examples(2, (3, *size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gram, "cost_by_positions", lambda layer: position_cost)
        patch.setattr(gram, "PIECE", piece)
        values = sgd_step(model, train, test, lr=1, method="first-order").values
    assert error(values, plain_loop(model, train, test, 1, "first-order")) < 1e-12
