"""`rerun` on a torch model, against a plain loop."""

import copy
import itertools
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import torch
from estimators.cases import Net
from hypothesis import assume, given
from hypothesis import strategies as st
from pretend_gpu import pretend_gpu
from torch import nn
from torch.nn import functional

import lesutil
from lesutil.algorithms import side_by_side as stacking
from lesutil.algorithms import torch_runs
from lesutil.base.seeds import seeded
from lesutil.chapters.two_layer.network import TwoLayer
from lesutil.training import chain
from lesutil.training.course import epoch_order

pytestmark = pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning", "ignore:The largest change")
M, ROWS = 23, [4, 22, 0, 9, 4]
BASE = lesutil.Recipe("sgd", 0.2, 3, 6, l2=0.01)


def examples(count, shape=(4,)):
    return torch.randn(count, *shape).double(), torch.arange(count) % 3


def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 5), *middle, nn.Tanh(), nn.Linear(5, 3)).double()


def cnn(*middle):
    return nn.Sequential(nn.Conv2d(1, 2, 3), *middle, nn.GELU(), nn.Flatten(), nn.Linear(8, 3)).double()


@pytest.fixture(autouse=True)
def fixed_draws():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def stacks(monkeypatch):
    """How many removals each stack held that was trained in full, and whether its gradients were the model's own."""
    seen, real = [], torch_runs.train_side_by_side

    def watched(start, course, seeds, shares, end, by_hand):
        removals = int((shares == 0).any(1).sum())
        seen.extend([(removals, bool(by_hand and by_hand.axis))] * (end > stacking._TRIAL_STEPS))
        return real(start, course, seeds, shares, end, by_hand)

    monkeypatch.setattr(torch_runs, "train_side_by_side", watched)
    return seen


def plain_losses(model, recipe, train, test, without, seed=0):
    """The row is cut out of its batch, whose divisor stays. torch's own optimisers and schedulers."""
    model, (x, y) = copy.deepcopy(model).train(), train
    loss = {
        "cross_entropy": functional.cross_entropy,
        "squared": lambda f, t, **o: functional.mse_loss(f[:, 0], t, **o),
    }[recipe.loss]
    extra = {"momentum": recipe.momentum} if recipe.optimizer == "sgd" else {}
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[recipe.optimizer]
    optimizer = kind(model.parameters(), recipe.lr, weight_decay=recipe.l2, **extra)
    batches = [
        batch for epoch in range(recipe.epochs) for batch in epoch_order(len(y), seed, epoch).split(recipe.batch_size)
    ]
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimizer, len(batches), recipe.lr * (recipe.schedule != "cosine")
    )
    smoothing = {"label_smoothing": recipe.smoothing} if recipe.smoothing else {}
    for batch in batches:
        kept = batch[batch != without]
        optimizer.zero_grad()
        (loss(model(x[kept]), y[kept], reduction="sum", **smoothing) / len(batch)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), recipe.clip_gradient or 1e9)
        optimizer.step()
        scheduler.step()
        for weight in model.parameters():
            weight.data.clamp_(-(recipe.clip_weights or 1e9), recipe.clip_weights or 1e9)
    return loss(model.eval()(test[0]), test[1], reduction="none").detach()


def assert_equals_plain(model, recipe, train, test, seeds=1, **options):
    both = [torch.cat(parts) for parts in zip(test, train, strict=True)]
    changes = torch.stack(
        [
            plain_losses(model, recipe, train, both, -1, seed)
            - torch.stack([plain_losses(model, recipe, train, both, row, seed) for row in ROWS])
            for seed in range(seeds)
        ]
    )
    state, tests = torch.get_rng_state(), len(test[1])
    result = lesutil.rerun(lesutil.Training(model, recipe), train, test, rows=ROWS, seeds=seeds, **options)
    assert torch.equal(state, torch.get_rng_state()) and changes.abs().max() > 1e-4
    torch.testing.assert_close(result.values, changes.mean(0)[:, :tests], rtol=0, atol=1e-9)
    torch.testing.assert_close(
        result.self_values, changes.mean(0)[range(5), tests + torch.tensor(ROWS)], rtol=0, atol=1e-9
    )
    return result, changes[..., :tests]


@pytest.mark.parametrize("side_by_side", [256, 3, 1])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"momentum": 0.9, "clip_gradient": 0.3},
        {"optimizer": "adam", "lr": 0.02, "clip_weights": 0.4, "smoothing": 0.1},
        {"optimizer": "adamw", "lr": 0.02, "l2": 0.5, "schedule": "cosine"},
        {"batch_size": 1, "epochs": 1, "momentum": 0.5},
        {"batch_size": 100, "epochs": 4},
    ],
    ids=str,
)
def test_each_recipe_side_by_side_or_not(changes, side_by_side, stacks, monkeypatch, device):
    monkeypatch.setattr(stacking, "_MOST_SIDE_BY_SIDE", side_by_side)
    assert_equals_plain(mlp(), replace(BASE, **changes), examples(M), examples(7), device=device)
    assert [size for size, _ in stacks] == {256: [4], 3: [2, 2], 1: []}[side_by_side]


@pytest.mark.parametrize(
    ("build", "shape", "is_stacked"),
    [
        (cnn, (1, 4, 4), True),
        (lambda: mlp(nn.GELU(), nn.Linear(5, 5, False), nn.ReLU(), nn.Linear(5, 5), nn.Sigmoid()), (4,), True),
        (lambda: nn.Sequential(nn.Flatten(), *mlp()), (1, 2, 2), True),
        (lambda: mlp(nn.LayerNorm(5)), (4,), True),
        (lambda: mlp(nn.BatchNorm1d(5)), (4,), True),
        (lambda: cnn(nn.BatchNorm2d(2, momentum=None)), (1, 4, 4), False),
        (lambda: cnn(nn.InstanceNorm2d(2, track_running_stats=True)), (1, 4, 4), False),
        (lambda: Net(lambda m, x: m.inner(x - m.training * x.mean(0)), inner=mlp()), (4,), False),
        (lambda: Net(lambda m, x: m.inner(x) * (2 if m.inner[0].bias[0] > 0 else 1), inner=mlp()), (4,), False),
    ],
    ids=[
        "cnn",
        "chain",
        "flattened",
        "layer norm",
        "batch norm",
        "batch norm of maps",
        "instance norm",
        "its own mixing",
        "branching",
    ],
)
@pytest.mark.parametrize(("seeds", "side_by_side"), [(1, 256), (3, 256), (1, 1)])
def test_models(build, shape, is_stacked, seeds, side_by_side, stacks, monkeypatch):
    monkeypatch.setattr(stacking, "_MOST_SIDE_BY_SIDE", side_by_side)
    assert_equals_plain(build(), BASE, examples(M, shape), examples(7, shape), seeds, device="cpu")
    assert [size for size, _ in stacks] == [4 * seeds] * (is_stacked and side_by_side > 1)  # each with its own seed


@given(st.data())
def test_a_chain_of_convolutions_equals_the_plain_loop(data):
    """Blank borders make pixels tie in a pool. With two rows a batch, some steps leave BatchNorm only one."""

    def one(*choices):
        return data.draw(st.sampled_from(choices))

    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 3, one(1, 3, (2, 3)), one(1, 2, (1, 2)), one(0, 1, (2, 0)), bias=one(True, False))]
    layers += one([], [nn.BatchNorm2d(3)]) + [one(nn.ReLU, nn.GELU, nn.Tanh, nn.Sigmoid)()]
    layers += one([], [nn.MaxPool2d(2)], [nn.MaxPool2d((1, 3)), nn.Tanh()])
    layers += [nn.Conv2d(3, 2, 3, one(1, 3), 1), *one([], [nn.BatchNorm2d(2), nn.ReLU()]), nn.Flatten()]
    width = nn.Sequential(*copy.deepcopy(layers))(torch.ones(2, 2, 8, 9)).shape[1]
    assume(width > 2)  # the plain loop's BatchNorm refuses one row of one pixel
    model = nn.Sequential(*layers, nn.Linear(width, 3)).double()
    train, test = ((functional.pad(x, (4, 0, 3, 0)), y) for x, y in (examples(24, (2, 5, 5)), examples(7, (2, 5, 5))))
    with mock.patch.object(chain, "_outputs", wraps=chain._outputs) as by_hand:
        optimiser = one({"lr": 0.05}, {"lr": 0.05, "momentum": 0.5}, {"optimizer": "adam", "lr": 1e-3})
        recipe = replace(BASE, epochs=2, batch_size=one(2, 7), **optimiser)
        assert_equals_plain(model, recipe, train, test, one(1, 2), device="cpu")
    assert by_hand.call_count > 2 * stacking._TRIAL_STEPS


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.Conv2d(2, 2, 3, **option) for option in ({"dilation": 2}, {"groups": 2}, {"padding": "same"})),
        nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
        *(nn.MaxPool2d(2, **option) for option in ({"stride": 1}, {"padding": 1}, {"ceil_mode": True})),
        *(nn.BatchNorm2d(2, **option) for option in ({"momentum": None}, {"affine": False})),
        nn.BatchNorm2d(2).eval(),
        nn.Flatten(2),
    ],
    ids=str,
)
def test_a_chain_leaves_other_options_to_vmap(layer):
    assert chain.as_chain(nn.Sequential(nn.Conv2d(2, 2, 1)), (2, 4, 4))
    assert not chain.as_chain(nn.Sequential(nn.Conv2d(2, 2, 1), layer), (2, 4, 4))


def test_a_hook_on_a_gradient_is_followed_or_said_to_be_left_out():
    model, sides = mlp(), (examples(M), examples(7))
    frozen = copy.deepcopy(model)
    frozen[0].weight.requires_grad_(False)
    model[0].weight.register_hook(torch.zeros_like)
    hooked, expected = (
        lesutil.rerun(lesutil.Training(each, replace(BASE, l2=0)), *sides, rows=ROWS, seeds=1).values
        for each in (model, frozen)
    )
    torch.testing.assert_close(hooked, expected)
    for estimate in (partial(lesutil.sgd_step, lr=0.1), partial(lesutil.leave_one_out, l2=0.1)):
        with pytest.warns(lesutil.UnsafeEstimateWarning, match="hook on its gradient"):
            estimate(model, *sides)


def test_a_removed_row_leaves_an_embeddings_frequencies():
    model = nn.Sequential(nn.Embedding(5, 2, scale_grad_by_freq=True), nn.Flatten(), nn.Linear(8, 3)).double()
    assert_equals_plain(model, BASE, *((torch.randint(5, (n, 4)), torch.arange(n) % 3) for n in (M, 7)))


@pytest.mark.parametrize("seeds", [1, 3])
def test_batch_norm_of_maps_runs_side_by_side_on_a_gpu(seeds, stacks):
    sides = examples(M, (1, 4, 4)), examples(7, (1, 4, 4))
    with nullcontext() if torch.cuda.is_available() else pretend_gpu(8e9):
        assert_equals_plain(cnn(nn.BatchNorm2d(2)), BASE, *sides, seeds, device="cuda")
    assert [size for size, _ in stacks] == [4 * seeds]


@pytest.mark.parametrize(("activation", "by_hand"), [("relu", True), ("tanh", False)])
def test_the_two_layer_networks_own_gradients_serve_only_where_they_are_right(activation, by_hand, stacks):
    train, test = ((x, 1.0 - 2 * (y % 2).double()) for x, y in (examples(M), examples(7)))
    assert_equals_plain(TwoLayer(4, 6, 0, activation), replace(BASE, loss="squared", clip_weights=1.0), train, test)
    assert stacks == [(4, by_hand)]


@pytest.mark.parametrize(
    "changes", [{"momentum": 0.9, "clip_gradient": 0.3}, {"optimizer": "adam", "lr": 0.05}], ids=["sgd", "adam"]
)
def test_steps_by_hand_and_by_vmap_can_alternate(changes, stacks, monkeypatch, device):
    real, turns = TwoLayer.stacked_outputs, itertools.cycle([True, False])
    monkeypatch.setattr(TwoLayer, "stacked_outputs", lambda *given: real(*given) if next(turns) else None)
    train, test = ((x, 1.0 - 2 * (y % 2).double()) for x, y in (examples(M), examples(7)))
    assert_equals_plain(TwoLayer(4, 6, 0), replace(BASE, loss="squared", **changes), train, test, device=device)
    assert stacks == [(4, True)]


def test_several_seeds_give_the_mean_and_its_standard_error(tmp_path):
    result, changes = assert_equals_plain(mlp(), BASE, examples(M), examples(7), seeds=3)
    result.save(tmp_path / "s")
    torch.testing.assert_close(lesutil.load(tmp_path / "s").standard_errors, changes.std(0) / 3**0.5)
    assert result.constants().lower_estimates and "lower estimates" in " ".join(repr(result.constants()).split())


RANDOM = {"dropout": lambda: cnn(nn.Dropout()), "both": lambda: cnn(nn.BatchNorm2d(2), nn.Dropout2d(0.3))}


@pytest.mark.parametrize("name", RANDOM)
def test_the_removed_row_leaves_no_trace(name):
    training, (x, y), test = (
        lesutil.Training(RANDOM[name](), replace(BASE, augment=True)),
        examples(M, (1, 4, 4)),
        examples(7, (1, 4, 4)),
    )
    without = []
    for content, label in ((x[4].clone(), 1), (50 * x[0], 2)):
        x[4], y[4] = content, label
        result = lesutil.rerun(training, (x, y), test, rows=[4, 5], seeds=1)
        without.append(result.facts["test_loss"] - result.values.mean(1))
    assert abs(without[0][0] - without[1][0]) < 1e-12 and abs(without[0][1] - without[1][1]) > 1e-3


@pytest.mark.parametrize("side_by_side", [256, 1])
def test_the_two_runs_share_their_masks_and_augmentation(side_by_side, stacks, monkeypatch):
    """A row whose loss has no weight changes nothing, unless its removal shifts a random draw."""
    monkeypatch.setattr(stacking, "_MOST_SIDE_BY_SIDE", side_by_side)
    recipe = replace(BASE, augment=True, loss=nn.CrossEntropyLoss(torch.tensor([1.0, 0.0, 1.0])))
    model = nn.Sequential(cnn(), nn.Dropout())
    result = lesutil.rerun(
        lesutil.Training(model, recipe), examples(M, (1, 4, 4)), examples(7, (1, 4, 4)), rows=[1, 4, 2], seeds=1
    )
    assert result.values[:2].abs().max() < 1e-12 and result.values[2].abs().max() > 1e-3
    assert bool(stacks) == (side_by_side > 1)


def test_the_steps_before_a_row_is_first_drawn_are_made_once(monkeypatch):
    monkeypatch.setattr(stacking, "_MOST_SIDE_BY_SIDE", 1)
    model, steps = mlp(), []
    model.register_forward_hook(lambda layer, *_: steps.append(layer.training and torch.is_grad_enabled()))
    lesutil.rerun(lesutil.Training(model, replace(BASE, epochs=1, batch_size=2)), examples(24), examples(3), seeds=1)
    assert sum(steps) == 3 * 12 + 11 + 2 * sum(range(1, 13))  # three whole runs, the shared part, and the rest


def test_divergence_is_found_before_any_rerun(stacks):
    train = examples(M)[0], examples(M)[0][:, :3]
    test = train[0] + 1, train[1]
    with pytest.raises(lesutil.InputError, match="diverged in epoch"):
        lesutil.rerun(lesutil.Training(nn.Linear(4, 3), replace(BASE, lr=1e60, loss="squared")), train, test)
    with pytest.raises(lesutil.UnsafeEstimateWarning, match="Training diverges"):
        lesutil.rerun(lesutil.Training(nn.Linear(4, 3), replace(BASE, lr=5, loss="squared")), train, test)
    assert not stacks


def test_two_processes_give_the_same():
    assert_equals_plain(mlp(), BASE, examples(M), examples(7), n_jobs=2, device="cpu")


def test_adam_with_a_bias_before_batch_norm_still_runs_side_by_side():
    with seeded(0, "weights"):
        model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
        sides = [(torch.randn(20, 5), torch.arange(20) % 3) for _ in range(2)]
    recipe, options = lesutil.Recipe("adam", 0.01, 2, 10), {"rows": range(4), "seeds": 1, "device": "cpu"}
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="Rounding decides"):
        found = lesutil.rerun(lesutil.Training(model, recipe), *sides, **options)
    exact = lesutil.rerun(lesutil.Training(model.double(), recipe), *sides, **options)
    assert found.facts["side_by_side"] > 1 and (found.values - exact.values).norm() < 0.5 * exact.values.norm()


@pytest.mark.parametrize(
    ("in_cache", "in_memory", "width"), [(3, 100, 1), (4, 100, 16), (5, 9, 8), (40, 100, 32), (999, 999, 256)]
)
def test_a_stack_is_wide_enough_to_pay_for_its_sentinel(in_cache, in_memory, width, monkeypatch):
    monkeypatch.setattr(stacking, "cache_bytes", lambda: 100 * in_cache)
    monkeypatch.setattr("lesutil.base.device.free_memory", lambda device: 8 * 300 * in_memory)
    assert stacking.stack_width(300, torch.device("cpu")) == width
