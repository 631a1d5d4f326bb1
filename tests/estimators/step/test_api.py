"""What callers of `sgd_step` rely on: inputs, losses, their own model, and resumption."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import lesutil
from lesutil.base.errors import InputError
from lesutil.estimators.step import exact, first_order, stacked
from lesutil.estimators.step.sgd_step import sgd_step
from lesutil.inputs import network

close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-11)


def examples(count):
    return torch.randn(count, 4), torch.arange(count) % 3


def mlp(outputs=3):
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, outputs))


@pytest.fixture
def case():
    return mlp(), examples(12), examples(5)


@pytest.fixture
def small_blocks(monkeypatch):
    for module, size in ((first_order, 5), (exact, 5), (stacked, 5), (network, 2)):
        monkeypatch.setattr(module, "block_size", lambda *_, size=size: size)


def test_a_step_helps_its_own_point(case, method):
    model, train, _ = case
    assert (sgd_step(model, train, train, method=method).values.diagonal() < 0).all()


def test_the_methods_differ_in_proportion_to_the_rate(case):
    def gap(lr):
        real, estimate = (
            sgd_step(case[0].double(), *case[1:], lr=lr, method=m).values for m in ("exact", "first-order")
        )
        return float((real - estimate).norm() / real.norm())

    assert gap(1e-3) / gap(1e-5) == pytest.approx(100, rel=0.01)


def test_loaders_give_the_rows_in_data_set_order(method):
    model, train, test = mlp(), examples(60), examples(5)
    expected = sgd_step(model, train, test, method=method).values
    data = TensorDataset(*train)
    arrays = tuple(part.numpy() for part in train)
    for form in (data, arrays, DataLoader(data, 25), DataLoader(data, 25, shuffle=True, drop_last=True)):
        close(sgd_step(model, form, test, method=method).values, expected)


@pytest.mark.parametrize("build", [mlp, lambda: nn.Linear(4, 3)])
def test_blocks_give_the_same_matrix_and_keep_no_graph(build, method, plain_loop, small_blocks):
    model, train, test = build(), examples(12), examples(11)
    train[0].requires_grad_()
    values = sgd_step(model, train, test, method=method).values
    assert not values.requires_grad and values.dtype == torch.float64
    close(values, plain_loop(model, train, test, 1e-6, method))


def test_model_and_data_on_different_devices(case, method, device):
    model, train, test = case
    expected = sgd_step(model, train, test, method=method).values
    close(sgd_step(model, [t.to(device) for t in train], test, method=method).values, expected)
    close(sgd_step(model.to(device), train, test, method=method).values, expected)


def test_the_callers_model_and_generator_are_untouched(method):
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3))
    train, test = examples(6), examples(4)
    state, draws = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    sgd_step(model, train, test, lr=0.5, method=method)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(layer.training for layer in model.modules()) and all(p.grad is None for p in model.parameters())
    assert torch.equal(torch.get_rng_state(), draws)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, partial(torch.autocast, "cpu")])
@pytest.mark.parametrize("build", [mlp, lambda: nn.Linear(4, 3), lambda: nn.Sequential(nn.LayerNorm(4), mlp())])
def test_the_callers_mode_does_not_matter(context, build, method):
    model, train, test = build(), examples(6), examples(4)
    expected = sgd_step(model, train, test, method=method).values
    with context():
        made_inside = copy.deepcopy(model), [t.clone() for t in train], [t.clone() for t in test]
        close(sgd_step(*made_inside, method=method).values, expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_hooked_model_keeps_the_first_order_limit(case):
    model = nn.Sequential(nn.utils.weight_norm(case[0][0]), *case[0][1:])
    real, estimate = (sgd_step(model, *case[1:], method=m).values for m in ("exact", "first-order"))
    assert real.all()
    torch.testing.assert_close(real, estimate, rtol=1e-3, atol=1e-10)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_saturated_logits(dtype, method, plain_loop):
    model, (x, y) = nn.Linear(4, 3).to(dtype), examples(9)
    data = (300 * x).to(dtype), y
    close(sgd_step(model, data, data, method=method).values, plain_loop(model, data, data, 1e-6, method))


def test_tiny_gradients_do_not_underflow(plain_loop):
    model, data = nn.Linear(1, 1), (torch.ones(2, 1), torch.ones(2))
    nn.init.constant_(model.bias, 70)
    values = sgd_step(model, data, data, method="first-order", loss="binary").values
    expected = plain_loop(model, data, data, 1e-6, "first-order", lambda f, y: functional.softplus(-f))
    assert (values < 0).all()
    torch.testing.assert_close(values, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("build", [mlp, lambda: nn.Linear(4, 3)])
def test_any_reduction_gives_one_answer(build, reduction, method, plain_loop):
    case, weight = (build(), examples(6), examples(5)), torch.tensor([1.0, 2.0, 3.0])
    expected = sgd_step(*case, method=method)
    for loss in (nn.CrossEntropyLoss(reduction=reduction), partial(functional.cross_entropy, reduction=reduction)):
        close(sgd_step(*case, method=method, loss=loss).by_class(), expected.by_class())
    weighted = plain_loop(*case, 1e-6, method, nn.CrossEntropyLoss(weight.double(), reduction="sum"))
    close(sgd_step(*case, method=method, loss=nn.CrossEntropyLoss(weight, reduction=reduction)).values, weighted)


def test_a_loss_that_branches_or_holds_float32(case, method, plain_loop):
    mixing = torch.randn(3, 3)

    def loss(outputs, labels, mixing=mixing):
        return functional.cross_entropy(outputs @ mixing, labels) * (2 if labels[0] == 1 else 1)

    expected = plain_loop(*case, 1e-6, method, partial(loss, mixing=mixing.double()))
    close(sgd_step(*case, method=method, loss=loss).values, expected)


@pytest.mark.parametrize("build", [mlp, partial(nn.Linear, 4)])
@pytest.mark.parametrize("flat", [False, True])
def test_binary_and_squared(build, flat, method, plain_loop):
    model = nn.Sequential(build(1), *[nn.Flatten(0)] * flat)
    data = torch.randn(6, 4), torch.arange(6.0) % 2
    references = {"binary": functional.binary_cross_entropy_with_logits, "squared": functional.mse_loss}
    for name, reference in references.items():
        result = sgd_step(model, data, data, method=method, loss=name)
        close(result.values, plain_loop(model, data, data, 1e-6, method, lambda f, y, r=reference: r(f.flatten(), y)))
    with pytest.raises(InputError, match="regression"):
        result.by_class()


def test_outputs_with_several_axes(method, plain_loop):
    model, data = nn.Conv1d(2, 3, 2), (torch.randn(5, 2, 4), torch.randint(3, (5, 3)))
    values = sgd_step(model, data, data, method=method, loss=nn.CrossEntropyLoss()).values
    close(values, plain_loop(model, data, data, 1e-6, method))


def test_eval_loss(case, method, plain_loop):
    def miss(outputs, labels):
        return 1 - outputs.softmax(1).gather(1, labels[:, None])

    close(sgd_step(*case, method=method, eval_loss=miss).values, plain_loop(*case, 1e-6, method, eval_loss=miss))


def test_clipped_and_ramp(case, method, plain_loop):
    def clipped(outputs, labels):
        return functional.cross_entropy(outputs, labels).clamp(max=1.1)

    def ramp(outputs, labels):
        others = [c for c in range(3) if c != labels[0]]
        return (1 - outputs[0, labels[0]] + outputs[0, others].max()).clamp(0, 1)

    for reference, bound in ((clipped, 1.1), (ramp, None)):
        values = sgd_step(*case, method=method, eval_loss=reference.__name__, loss_bound=bound).values
        assert (values == 0).any() and values.any()
        close(values, plain_loop(*case, 1e-6, method, eval_loss=reference))


def test_rows_names_and_saving(case, method, tmp_path):
    whole = sgd_step(*case, method=method)
    some = sgd_step(*case, method=method, rows=[7, 2, 7], class_names=["a", "b", "c"])
    close(some.values, whole.values[[7, 2, 7]])
    assert some.top(1)[0].train in (2, 7) and some.by_class()[0].isnan().all()
    some.save(tmp_path / "step.npz")
    assert lesutil.load(tmp_path / "step.npz").facts == some.facts
    assert not hasattr(some, "constants")


def test_an_interrupted_call_resumes_where_it_stopped(case, method, tmp_path, monkeypatch, small_blocks):
    expected = sgd_step(*case, method=method).values
    steps = exact.WholeModelSteps if method == "exact" else first_order.FirstOrder
    block, starts = steps.block, []

    def interrupted_once(self, rows):
        starts.append(int(rows[0]))
        if starts == [0, 5]:
            raise KeyboardInterrupt
        return block(self, rows)

    monkeypatch.setattr(steps, "block", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sgd_step(*case, method=method, cache=tmp_path)
    monkeypatch.setattr(exact.WholeModelSteps, "block_rows", 4)
    monkeypatch.setattr(first_order, "block_size", lambda *_: 4)
    for _ in range(2):
        close(sgd_step(*case, method=method, cache=tmp_path).values, expected)
        assert starts == [0, 5, 5, 9]


def test_the_cache_tells_problems_apart(case, method, tmp_path):
    class Scaled(nn.Linear):
        def forward(self, x):
            return self.temperature * super().forward(x)

    model, (_, train, test) = Scaled(4, 3), case
    variants = [
        (1, {}),
        (2, {}),
        (1, {"lr": 1e-3}),
        (1, {"rows": range(11, -1, -1)}),
        (1, {"loss": lambda f, y: functional.cross_entropy(f, y)}),
        (1, {"loss": lambda f, y: functional.cross_entropy(f, y, label_smoothing=0.1)}),
    ]
    for model.temperature, options in variants:
        call = partial(sgd_step, model, train, test, method=method, **options)
        close(call(cache=tmp_path).values, call().values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "first_order"}, "Did you mean 'first-order'"),
        ({"loss": "crossentropy"}, "Did you mean 'cross_entropy'"),
        ({"lr": 0}, "lr must be"),
        ({"rows": [12]}, "out of range"),
        ({"class_names": ["a"]}, "class_names has 1"),
        ({"model": "resnet"}, "must be a torch.nn.Module"),
        ({"model": mlp().requires_grad_(False)}, "no trainable parameter"),
        ({"model": nn.LazyLinear(3)}, "parameter weight"),
        ({"model": nn.Linear(5, 3)}, "fails on a batch"),
        ({"model": nn.GRU(4, 3)}, "one floating-point tensor"),
        ({"model": nn.Sequential(nn.Linear(4, 3), nn.Softmax(0))}, "rest of its batch"),
        ({"model": nn.BatchNorm1d(4, track_running_stats=False)}, "rest of its batch"),
        ({"test": (torch.zeros(2, 5), [0, 1])}, "shape"),
        ({"test": (torch.zeros(2, 4), [0, 3])}, "test label 3 in row 1"),
        ({"train": (torch.tensor([[0.0] * 4, [torch.nan] * 4]), [0, 1])}, "not finite .* row 1"),
        ({"loss": lambda f, y: (f.argmax(1) != y).float()}, "no gradient"),
        ({"loss": nn.BCELoss()}, "broadcasts shape"),
        ({"loss": lambda outputs, labels: outputs[1]}, "fails on a batch of one"),
        ({"loss": lambda f, y: (-1 - f.abs()).sqrt()}, "not finite for train row 0"),
    ],
)
def test_bad_input_is_named(case, method, change, message):
    with pytest.raises(InputError, match=message):
        sgd_step(**{**dict(zip(("model", "train", "test"), case, strict=True)), "method": method, **change})
