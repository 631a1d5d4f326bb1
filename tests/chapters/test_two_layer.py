import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lesutil.chapters.two_layer import network as two_layer
from lesutil.training.train import Recipe, train

L2 = 1e-3


class Mixed(two_layer.TwoLayer):
    """An edit after which the units are no longer apart."""

    def forward(self, x):
        return (torch.softmax(x @ self.W.T, 1) @ self.a / len(self.a))[:, None]


@pytest.mark.parametrize(
    ("model", "activation"),
    [
        (two_layer.TwoLayer(3, 5, 0), torch.relu),
        (two_layer.TwoLayer(3, 5, 0, "tanh"), torch.tanh),
        (Mixed(3, 5, 0), lambda z: z.softmax(1)),
    ],
    ids=["relu", "tanh", "edited"],
)
def test_beta_equals_autograd_with_an_indefinite_hessian(device, model, activation):
    own, others = (two_layer.draw_examples(40, 3, 0, split, device) for split in ("train", "test"))
    recipe = Recipe("sgd", 1.0, 3, 10, L2, loss="squared", clip_weights=1.0)
    model = train(model, own, recipe, seed=0)
    assert model.largest_weight() == 1

    def losses(theta, examples):
        f = activation(examples[0] @ theta[:15].view(5, 3).T) @ theta[15:] / 5
        return (f - examples[1]) ** 2 + L2 / 2 * theta @ theta

    theta = torch.cat([model.W.flatten(), model.a]).detach()
    inverse = torch.func.jacrev(torch.func.grad(lambda t: losses(t, own).mean()))(theta).inverse()
    g, g_test = (torch.func.jacrev(losses)(theta, examples) for examples in (own, others))
    beta, measured = (g @ inverse @ g_test.T).abs(), two_layer.measure_beta(model, own, others, L2)
    expected = {"M_beta": beta.max(), "B": beta.mean(1).max(), "D": (g @ inverse @ g.T).diagonal().abs().mean()}
    assert measured.constants() == pytest.approx({name: float(value) for name, value in expected.items()})
    torch.testing.assert_close(measured.test_means, beta.mean(0).cpu())
    assert measured.eigenvalues.min() < 0

    slopes = torch.func.jacrev(lambda t: activation(own[0] @ t[:15].view(5, 3).T) @ t[15:] / 5)(theta)
    damped = 2 * slopes.T @ slopes / 40 + (L2 + 0.1) * torch.eye(20).to(slopes)
    estimate = two_layer.influence(model, own, others, L2, damping=0.1, rows=torch.tensor([7, 2]))
    torch.testing.assert_close(estimate.values, (-g @ damped.inverse() @ g_test.T / 40)[[7, 2]].cpu())


def test_an_unknown_activation_is_refused():
    with pytest.raises(ValueError, match="Choose from: relu, tanh"):
        two_layer.TwoLayer(3, 5, 0, "swish")


def test_the_loss_bound_is_attained_and_gives_the_papers_number():
    bound = two_layer.loss_bound()
    value = float(bound.subs({s: {"d": 10, "k": 100, "lambda": 1e-6}[s.name] for s in bound.free_symbols}))
    model = two_layer.TwoLayer(10, 100, 0).requires_grad_(False)
    for parameter in model.parameters():
        parameter.fill_(1)
    worst = float((model(torch.ones(1, 10, dtype=torch.float64)) + 1) ** 2) + 1e-6 / 2 * 1100
    assert value == pytest.approx(worst, rel=1e-12) == pytest.approx(121.00055, rel=1e-12)


def test_the_two_classes_fill_their_boxes():
    x, y = two_layer.draw_examples(2000, 4, 0, "train", torch.device("cpu"))
    assert y.sum() == 0
    assert [float(end) for end in (*x[y == 1].aminmax(), *x[y == -1].aminmax())] == pytest.approx(
        [-0.5, 1, -1, 0.5], abs=0.01
    )


def spread_out(spread, inputs=3, seed=0):
    """Five networks around one, as reruns are."""
    models = [two_layer.TwoLayer(inputs, 5, seed) for _ in range(5)]
    for place, model in enumerate(models, seed + 1):
        for weight, shift in zip(model.parameters(), two_layer.TwoLayer(inputs, 5, place).parameters(), strict=True):
            weight.data += spread * shift.data
    return models, {name: torch.stack([model.get_parameter(name).detach() for model in models]) for name in ("W", "a")}


@settings(max_examples=40)
@given(spread=st.sampled_from([0, 1e-3, 0.1, 0.5, 10]), seed=st.integers(0, 1000))
def test_stacked_gradients_are_autograds_however_many_units_differ(spread, seed):
    models, stack = spread_out(spread, 2, seed)
    x, _ = two_layer.draw_examples(30, 2, seed, "train", torch.device("cpu"))
    x[0] = 0  # on the kink of every unit
    outputs, pull_back = models[0].stacked_outputs(stack, None, x)
    gradients = pull_back(outputs.cos())
    for place, model in enumerate(models):
        model(x).sin().sum().backward()
        torch.testing.assert_close(outputs[place], model(x), rtol=0, atol=1e-13)
        for name, weight in model.named_parameters():
            torch.testing.assert_close(gradients[name][place], weight.grad, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("spread", "is_served"), [(1e-3, True), (10, False)])
def test_networks_that_are_far_apart_are_left_to_vmap(spread, is_served):
    models, stack = spread_out(spread, 10)
    x, _ = two_layer.draw_examples(30, 10, 0, "train", torch.device("cpu"))
    assert (models[0].stacked_outputs(stack, None, x) is not None) == is_served
