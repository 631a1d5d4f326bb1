"""Every public call gives on a GPU what it gives on the CPU. Where there is no real GPU, the pretend one stands in."""

import inspect
from functools import partial

import pytest
import torch
from estimators.cases import CASES
from matplotlib.figure import Figure
from pretend_gpu import any_gpu, on_gpu, pretend_gpu, storage, tensors
from sklearn.naive_bayes import GaussianNB
from torch import nn
from torch.nn import functional

import lesutil
from lesutil.estimators.last_layer import hessian
from lesutil.estimators.last_layer.leave_one_out import METHODS
from lesutil.estimators.step import exact, first_order
from lesutil.inputs.setup import Side
from lesutil.models import features
from lesutil.models.fine_tuning import fine_tuned_body
from lesutil.models.pretrained import imagenet_weights
from lesutil.results import summary
from lesutil.training.train import Recipe, train

pytestmark = pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")
WITH_A_TEST_OF_THEIR_OWN = {"what_if", "load", "certify", "attribute"}
WEIGHTS = torch.tensor([1.0, 2.0, 3.0])  # stays on the CPU, as in a user's closure


class WrittenOnACpu(nn.Module):
    """With a tensor that is no buffer, and one that is made on the way."""

    def __init__(self):
        super().__init__()
        self.body, self.head, self.offset = nn.Conv1d(2, 4, 3), nn.Linear(12, 3), torch.randn(3)

    def forward(self, x):
        return self.head((self.body(x.view(-1, 2, 5)).tanh() + self.offset + torch.arange(3)).flatten(1))


def weighted(outputs, labels):
    return functional.cross_entropy(outputs * WEIGHTS, labels) * WEIGHTS[labels]


def rerun(model, *sides, batch_size=4, **options):
    recipe = lesutil.Recipe("adam", 0.05, 2, batch_size, clip_gradient=1.0)
    return lesutil.rerun(lesutil.Training(model, recipe), *sides, seeds=2, eval_loss="ramp", **options)


def rerun_with_batch_norm(model, *sides, **options):
    return rerun(nn.Sequential(nn.BatchNorm1d(10).double(), model), *sides, batch_size=5, **options)


def rerun_function(model, *sides, **options):
    def fit(x, y, keep, seed):
        return lambda inputs: inputs @ (x[keep].T @ functional.one_hot(y[keep]).double()) / 10

    return lesutil.rerun(fit, *sides, eval_loss="ramp", **options)


def rerun_scikit_learn(model, *sides, **options):
    return lesutil.rerun(GaussianNB(), *sides, eval_loss="clipped", **options)


def from_values(model, *sides, **options):
    (x, y), (tests, labels) = sides
    return lesutil.from_values((x @ tests.T).sin(), m=len(y), train_labels=y, test_labels=labels, loss_bound=1)


CALLS = {
    **{f.__name__: partial(f) for f in (rerun, rerun_with_batch_norm, rerun_function, rerun_scikit_learn, from_values)},
    **{m: partial(lesutil.leave_one_out, l2=0.1, method=m, eval_loss="ramp") for m in METHODS},
    "own eval_loss": partial(lesutil.leave_one_out, l2=0.1, eval_loss=weighted, loss_bound=1e3),
    **{m: partial(lesutil.sgd_step, method=m, lr=1e-3) for m in ("exact", "first-order")},
    **{f"{m}, own loss": partial(lesutil.sgd_step, method=m, lr=1e-3, loss=weighted) for m in ("exact", "first-order")},
}


def everything(result, tmp_path):
    found = [result.by_class(), result.by_class("max", True), torch.tensor(result.top(4)), result.values]
    if isinstance(result, lesutil.LeaveOneOut):
        found.append(torch.tensor([*result.constants().values(), result.bounds()["theorem_1"].value]))
    if "largest_leverage" in result.facts:
        found += [result.self_values, result.check(3).refitted, torch.tensor(result.facts["largest_leverage"])]
    found.append(torch.tensor(result.elasticity().ratio))
    found.append(torch.tensor(result.explain(2).to_frame().effect.to_numpy()))
    result.plot(Figure().subplots())
    result.save(tmp_path / "saved")
    assert all(part.is_cpu for part in found) and repr(result)
    return [*found, lesutil.load(tmp_path / "saved").values]


def problem(m, device="cpu"):
    torch.manual_seed(0)
    sides = [(torch.randn(n, 10).double().to(device), (torch.arange(n) % 3).to(device)) for n in (m, 7)]
    return WrittenOnACpu().double().to(device), *sides


@pytest.fixture
def small_blocks(monkeypatch):
    """As for a matrix that is too large to hold."""
    monkeypatch.setattr("lesutil.results.matrix.HELD_BYTES", 0)
    for module in (hessian, exact, first_order):
        monkeypatch.setattr(module, "block_size", lambda *_, **__: 4)


def compare(name, m, place, halve, tmp_path):
    expected = everything(CALLS[name](*problem(m), device="cpu"), tmp_path)
    with any_gpu():
        for _ in ("cold", "half filled"):
            result = CALLS[name](*problem(m, place), cache=tmp_path / "cache")
            torch.testing.assert_close(everything(result, tmp_path), expected, rtol=1e-6, atol=1e-10)
            if name != "from_values":
                halve(tmp_path / "cache")


def test_no_public_call_is_left_out():
    functions = filter(inspect.isfunction, (getattr(lesutil, name) for name in lesutil.__all__))
    assert {f.__name__ for f in functions} - WITH_A_TEST_OF_THEIR_OWN <= {call.func.__name__ for call in CALLS.values()}


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_an_attribution(place, halve, tmp_path):
    def attribute(model, *sides, **options):
        found = lesutil.attribute(lesutil.Training(model, lesutil.Recipe("sgd", 0.1, 3, 15)), *sides, **options)
        return found.values, torch.tensor(found.calibration.agreement), found.self_values

    expected = attribute(*problem(30), device="cpu")
    assert expected[0].any()
    with any_gpu():
        for _ in ("cold", "half filled"):
            torch.testing.assert_close(attribute(*problem(30, place), cache=tmp_path), expected, rtol=1e-5, atol=1e-9)
            halve(tmp_path)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize("change", [{"drop": [1, 4]}, {"drop": [1], "relabel": {2: 0}}], ids=["drop", "relabel"])
def test_a_what_if(change, place):
    def what_if(model, *sides, **options):
        training = lesutil.Training(model, lesutil.Recipe("sgd", 0.1, 2, 4))
        return lesutil.what_if(training, *sides, **change, seeds=3, **options).to_frame().to_numpy()

    expected = what_if(*problem(9), device="cpu")
    with any_gpu():
        assert what_if(*problem(9, place)) == pytest.approx(expected)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_a_certificate(place):
    _, (x, y), _ = problem(300)
    expected = lesutil.certify(x, y, device="cpu")
    with any_gpu():
        found = lesutil.certify(x.to(place), y.to(place))
        assert found.terms == pytest.approx(expected.terms)
        assert (found.predict(x.to(place)) == expected.predict(x)).all()


@pytest.mark.parametrize("name", CALLS)
def test_a_call_with_everything_on_the_gpu(name, halve, tmp_path):
    compare(name, 9, "cuda", halve, tmp_path)


@pytest.mark.parametrize("m", [9, 30], ids=["woodbury", "dense"])
@pytest.mark.parametrize("name", CALLS)
def test_a_call_in_blocks_with_everything_on_the_cpu(name, m, small_blocks, halve, tmp_path):
    compare(name, m, "cpu", halve, tmp_path)


PLANTED = {
    "targets stay on the CPU": (Side, "targets", lambda side, loss: loss.targets(side.labels, side.name)),
    "labels stay on the CPU": (summary, "_by_label", lambda v, labels, *_: v.scatter_add(1, labels.expand_as(v), v)),
    "a work array is on the CPU": (
        "lesutil.estimators.last_layer.leave_one_out.workspace",
        lambda *s, device: torch.empty(s),
    ),
    "the user's tensors stay": ("lesutil.inputs.modes._is_cuda", lambda _: False),
    "NumPy reads the GPU": ("lesutil.estimators.last_layer.lbfgs.largest_sizes", lambda values: values.numpy()),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught(fault, small_blocks, halve, tmp_path, monkeypatch):
    monkeypatch.setattr(*PLANTED[fault])
    with pretend_gpu(), pytest.raises(AssertionError, match="cuda:0"):
        everything(CALLS["newton"](*problem(9)), tmp_path)


@pytest.mark.parametrize("name", ["packed sequences", "time first"])
def test_the_lengths_of_sequences_stay_on_the_cpu(name):
    case = CASES[name]()
    step = partial(lesutil.sgd_step, case.plain, case.give(case.rows[:4]), case.give(case.rows[4:7]), lr=0.1)
    expected = step(device="cpu").values
    with any_gpu():
        found = step(device="cuda").values
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=0)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_a_loss_that_takes_only_probabilities_is_given_nothing_else_on_the_gpu(place):
    model, examples = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()), (torch.randn(9, 3), torch.arange(9) % 2)

    def step(weight, device):
        def loss(outputs, labels):
            return weight * functional.binary_cross_entropy(outputs, labels)

        return lesutil.sgd_step(model, examples, examples, loss=loss, device=device)

    expected = step(torch.tensor([2.0]), "cpu")
    with any_gpu():
        found = step(torch.tensor([2.0], device=place), "cuda")
    torch.testing.assert_close(found.values, expected.values)
    assert found._contents.details.identity.has_the_loss_of(expected._contents.details.identity)


def test_a_tiny_step_is_not_lost_in_the_rounding_of_weight_norm():
    model, examples = nn.utils.parametrizations.weight_norm(nn.Linear(10, 3)), problem(9)[1:]
    step = partial(lesutil.sgd_step, model, *examples, lr=1e-6, method="exact")
    expected = step(device="cpu").values
    with any_gpu():
        found = step(device="cuda").values
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-13)


def test_the_pretend_gpu_refuses_more_matrices_than_cusolver_takes_at_once():
    with pretend_gpu() as gpu, pytest.raises(AssertionError, match="cuSOLVER"):
        torch.linalg.eigvalsh(torch.ones(40_000, 1, 1).to(gpu))


def test_leverages_of_more_rows_than_cusolver_takes_at_once(gpu):
    x, y = torch.randn(40_000, 1), torch.arange(40_000) % 2
    for method in ("influence", "newton"):
        result = lesutil.leave_one_out(nn.Linear(1, 2), (x, y), (x[:2], y[:2]), l2=0.1, method=method)
        assert 0 < result.facts["largest_leverage"] < 0.01


@pytest.mark.parametrize("capability", [(7, 5), (8, 0)])
def test_training_has_the_same_arithmetic_on_every_card(capability):
    model, seen = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(16, 2)), set()
    examples, recipe = (torch.randn(12, 1, 4, 4), torch.arange(12) % 2), Recipe("adam", 0.1, 2, 4, augment=True)
    expected = features.extract(train(model, examples, recipe, seed=0), examples[0])
    cudnn = torch.backends.cudnn
    model.register_forward_hook(
        lambda _, x, y: seen.add(
            (y.dtype, cudnn.allow_tf32, cudnn.deterministic, torch.are_deterministic_algorithms_enabled())
        )
    )
    with pretend_gpu(capability=capability) as gpu:
        there = tuple(part.to(gpu) for part in examples)
        torch.testing.assert_close(features.extract(train(model, there, recipe, seed=0), there[0]).cpu(), expected)
    assert seen == {(torch.float32, False, True, True)} and not torch.are_deterministic_algorithms_enabled()


def test_fine_tuning(gpu, stand_in_weights):
    examples = torch.randn(4, 3, 32, 32).to(gpu), torch.arange(4).to(gpu)
    body = fine_tuned_body(
        imagenet_weights("microsoft/resnet-18"), examples, epochs=1, cache=lesutil.base.cache.NO_CACHE
    )
    assert body(examples[0]).is_cuda


@pytest.mark.parametrize("name", ["retrain", "exact"])
@pytest.mark.parametrize(("capability", "says"), [((7, 5), True), ((9, 0), False)])
def test_long_work_on_a_slow_card_says_how_long(name, capability, says, monkeypatch, capsys):
    monkeypatch.setattr("lesutil.base.float64_speed.float64_rate", lambda _: 100.0)
    with pretend_gpu(capability=capability):
        CALLS[name](*problem(9))
    assert ("will take about" in capsys.readouterr().err) == says


class Apple(torch.overrides.TorchFunctionMode):
    """Marked tensors are on "mps", which they can leave only in their own type."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        there = [tensor for tensor in tensors(args) if on_gpu(tensor)]
        if there and func.__name__ == "__get__" and func.__self__ is torch.Tensor.device:
            return torch.device("mps")
        result = func(*args, **(kwargs or {}))
        if there and any(tensor.dtype == torch.float64 for tensor in tensors(result)):
            raise TypeError("Cannot convert a MPS Tensor to float64")
        leaves = func.__name__ in ("cpu", "to") and "cpu" in str((func.__name__, args[1:]))
        for tensor in tensors(result) if there and not leaves else ():
            storage(tensor).on_gpu = True
        return result.clone() if there and leaves else result


@pytest.mark.parametrize("name", ["newton", "exact"])
def test_a_model_and_data_on_apples_gpu(name):
    model, examples = nn.Linear(10, 3), (torch.randn(9, 10), torch.arange(9) % 3)
    expected = CALLS[name](model, examples, examples, device="cpu").values
    for tensor in (*model.parameters(), *examples):
        storage(tensor).on_gpu = True
    with Apple():
        with pytest.raises(TypeError, match="MPS"):
            examples[0].to("cpu", torch.float64)
        torch.testing.assert_close(CALLS[name](model, examples, examples, device="cpu").values, expected)


def test_a_head_with_weight_norm_is_found():
    model, examples = nn.utils.parametrizations.weight_norm(nn.Linear(10, 3)), problem(9)[1:]
    expected = lesutil.leave_one_out(model, *examples, l2=0.1, device="cpu").values
    with any_gpu():
        found = lesutil.leave_one_out(model, *examples, l2=0.1, device="cuda").values
    torch.testing.assert_close(found, expected)
