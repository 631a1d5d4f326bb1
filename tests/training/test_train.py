import copy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from lesutil.base.cache import NO_CACHE, Cache
from lesutil.base.errors import InputError
from lesutil.chapters.accuracy import rerun_head
from lesutil.models.features import accuracy
from lesutil.models.heads import TrainedHead
from lesutil.models.resnet import linear_head
from lesutil.training import train as training
from lesutil.training.course import epoch_order
from lesutil.training.step import State, advance
from lesutil.training.train import Recipe, train, train_snapshots

RECIPE = Recipe("adam", 0.05, epochs=6, batch_size=7, l2=1e-2, schedule="thirds")


@pytest.fixture
def examples(device):
    x = torch.randn(30, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device)
    return x, x[:, :3].argmax(1)


def plain_training(start, examples, without=None):
    (x, y), head = examples, copy.deepcopy(start).to(examples[0].device)
    optimizer = torch.optim.Adam(head.parameters())
    for epoch in range(RECIPE.epochs):
        for rows in epoch_order(len(y), 0, epoch).to(y.device).split(RECIPE.batch_size):
            optimizer.param_groups[0]["lr"] = [0.05, 0.005, 0.0005][epoch // 2]
            losses = functional.cross_entropy(head(x[rows]), y[rows], reduction="none") * (rows != without)
            optimizer.zero_grad()
            (losses.mean() + RECIPE.l2 / 2 * sum(p.square().sum() for p in head.parameters())).backward()
            optimizer.step()
    return head


def test_training_equals_a_plain_loop_on_the_penalised_objective(examples):
    start = linear_head(4, 3, 0).double()
    trained = train(start, examples, RECIPE, seed=0)
    torch.testing.assert_close(trained.state_dict(), plain_training(start, examples).state_dict())
    assert accuracy(trained, examples) == pytest.approx(
        100 * int((trained(examples[0]).argmax(1) == examples[1]).sum()) / 30
    )


def test_stacked_reruns_equal_training_again_one_row_at_a_time(examples):
    start = linear_head(4, 3, 0).double()
    trained = TrainedHead(start, start, examples, examples, RECIPE, 0)
    full, *without = (
        functional.cross_entropy(plain_training(start, examples, row)(examples[0]), examples[1], reduction="none")
        for row in (None, 5, 0)
    )
    changes = rerun_head(trained, torch.tensor([5, 0]), NO_CACHE).values
    torch.testing.assert_close(changes, (full - torch.stack(without)).detach().cpu())


def test_interrupted_training_resumes_to_the_same_weights(examples, tmp_path, monkeypatch):
    start, begun, real = linear_head(4, 3, 0).double(), [], advance
    expected = train_snapshots(start, examples, RECIPE, [0, 2, 6], seed=0)

    def interrupted(*arguments):
        begun.append(arguments[0].done // 5)
        if len(begun) == 4:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(training, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(training, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_snapshots(start, examples, RECIPE, [0, 2, 6], seed=0, cache=Cache(tmp_path))
    for _ in range(2):
        resumed = train_snapshots(start, examples, RECIPE, [0, 2, 6], seed=0, cache=Cache(tmp_path))
        for epoch, model in expected.items():
            torch.testing.assert_close(resumed[epoch].state_dict(), model.state_dict(), rtol=0, atol=0)
    assert begun == [0, 1, 2, 3, 3, 4, 5]


@pytest.mark.parametrize("changes", [{}, {"optimizer": "sgd", "momentum": 0.9}])
def test_a_step_is_pure_and_its_state_holds_all_that_a_run_needs(changes, examples):
    model = torch.nn.Sequential(linear_head(4, 3, 0), torch.nn.BatchNorm1d(3), torch.nn.Dropout()).double()
    model = model.to(examples[0].device)
    course = training._course(model, examples, replace(RECIPE, **changes), 0)
    middle = advance(State(model), course, 3)
    before = copy.deepcopy([middle.model.state_dict(), middle.moments])
    ends = [advance(start, course, 8).model.state_dict() for start in (middle, middle, State(model))]
    torch.testing.assert_close([middle.model.state_dict(), middle.moments], before, rtol=0, atol=0)
    torch.testing.assert_close(ends[:2], ends[2:] * 2, rtol=0, atol=0)
    assert not torch.equal(ends[0]["0.weight"], before[0]["0.weight"])


def test_divergence_is_named(examples):
    with pytest.raises(InputError, match="diverged"):
        recipe = replace(RECIPE, optimizer="sgd", lr=1e30, loss="squared")
        train(linear_head(4, 1, 0).double(), (examples[0], examples[0][:, 0]), recipe, seed=0)


def test_smoothed_labels_are_fitted_at_their_smoothed_probabilities():
    x, y = torch.eye(3, dtype=torch.float64), torch.arange(3)
    recipe = Recipe("sgd", 2.0, epochs=200, batch_size=3, smoothing=0.3)
    fitted = train(linear_head(3, 3, 0).double(), (x, y), recipe, seed=0)
    torch.testing.assert_close(fitted(x).softmax(1), 0.7 * x + 0.1)
