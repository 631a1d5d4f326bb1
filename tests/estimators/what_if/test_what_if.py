"""`what_if` gives what retraining by hand gives, for every kind of algorithm."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from torch import nn
from torch.utils import data

import lesutil
from lesutil.estimators.what_if.interval import spread_of

DRAWS = np.random.default_rng(0)
X = pd.DataFrame(DRAWS.normal(size=(340, 3)), [f"p{row}" for row in range(340)])
TRUE = pd.Series(np.where(X[0] > 0, "cat", "dog"), X.index)
WRONG = X[:40][0].abs().nlargest(6).index
Y = TRUE.mask(X.index.isin(WRONG), TRUE.map({"cat": "dog", "dog": "cat"}))
TRAIN, TEST = (X[:40], Y[:40]), (X[40:], Y[40:])


def test_the_difference_is_that_of_two_fits_by_hand(tmp_path):
    found = lesutil.what_if(LogisticRegression(), TRAIN, TEST, WRONG[:2], TRUE[WRONG[2:]], cache=tmp_path)
    before = LogisticRegression().fit(*TRAIN)
    after = LogisticRegression().fit(X[:40].drop(WRONG[:2]), TRUE[:40].drop(WRONG[:2]))
    losses = [log_loss(TEST[1], model.predict_proba(TEST[0])) for model in (before, after)]
    assert [found.before, found.after, found.value] == pytest.approx([*losses, losses[1] - losses[0]])
    assert found.accuracy.value == pytest.approx(after.score(*TEST) - before.score(*TEST))
    assert (found.verdict, found.needs, found.seeds, found.runs) == ("better", None, 1, 15)
    assert found.control.value > 0 and found.to_frame().loc["control's loss", "high"] == found.control.high
    assert repr(found).startswith("dropping 2 rows and relabelling 4 rows: better")

    positions = X.index.get_indexer(WRONG)
    relabel = dict(zip(positions[2:], TRUE[WRONG[2:]], strict=True))
    again = lesutil.what_if(LogisticRegression(), TRAIN, TEST, X[:40].index.isin(WRONG[:2]), relabel, cache=tmp_path)
    assert again.to_frame().equals(found.to_frame())


def test_a_harmful_change_is_worse_and_classes_may_be_any_numbers():
    labels = TRUE.map({"cat": -1, "dog": 7})
    sides = (X[:40], labels[:40]), (X[40:], labels[40:])
    assert lesutil.what_if(LogisticRegression(), *sides, relabel=6 - labels[WRONG], seeds=2).verdict == "worse"


def descended(inputs, labels):
    torch.manual_seed(0)
    model = nn.Linear(3, 2).double()
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    with torch.enable_grad():
        for _ in range(5):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
    return model


def training():
    torch.manual_seed(0)
    return lesutil.Training(nn.Linear(3, 2).double(), lesutil.Recipe("sgd", 0.5, 5, 40))


ALGORITHMS = {
    "function": lambda: lambda inputs, labels, keep, seed: descended(inputs[keep], labels[keep]),
    "loop": lambda: lesutil.Loop(lambda dataset, seed: descended(*next(iter(data.DataLoader(dataset, 40))))),
    "training": training,
}


@pytest.mark.parametrize("is_dataset", [False, True])
@pytest.mark.parametrize("kind", ALGORITHMS)
def test_every_kind_of_algorithm_takes_new_labels(kind, is_dataset):
    x, y, true = torch.tensor(X.to_numpy()), *(torch.tensor((each == "dog").to_numpy()).long() for each in (Y, TRUE))
    train = data.TensorDataset(x[:40], y[:40]) if is_dataset else (x[:40], y[:40])
    relabel = {int(row): true[row] for row in X.index.get_indexer(WRONG)}
    found = lesutil.what_if(ALGORITHMS[kind](), train, (x[40:], y[40:]), relabel=relabel, seeds=2)
    before, after = (nn.functional.cross_entropy(descended(x[:40], each[:40])(x[40:]), y[40:]) for each in (y, true))
    assert found.value == pytest.approx((after - before).item()) and found.verdict == "better"


def test_a_dropped_row_has_the_opposite_of_its_effect():
    forest = ExtraTreesClassifier(3, min_samples_leaf=4)
    with pytest.warns(lesutil.UnsafeEstimateWarning):
        effect = lesutil.rerun(forest, TRAIN, TEST, rows=[3], seeds=4, eval_loss="clipped").to_frame().effect.item()
    found = lesutil.what_if(forest, TRAIN, TEST, drop=[3], seeds=4, eval_loss="clipped")
    assert found.value == pytest.approx(-effect) and (found.seeds, found.runs) == (4, 13)


def test_the_control_makes_the_same_change_to_other_rows():
    seen = []

    def fit(inputs, labels, keep, seed):
        seen.append((np.flatnonzero(~keep.numpy()), labels))
        return lambda new: np.stack([new[:, 0] * labels[keep.numpy()].mean(), new[:, 1], new[:, 2]], 1)

    x, y = X.to_numpy(), np.array([0] + [1] * 4 + [2] * 335)
    lesutil.what_if(fit, (x[:12], y[:12]), (x[40:], y[40:]), drop=[5, 6, 7, 8, 9], relabel={1: 2}, seeds=12)
    changed = [(dropped, labels) for dropped, labels in seen if len(dropped)]
    assert len({tuple(dropped) for dropped, _ in changed}) > 6
    for dropped, labels in changed:
        (row,) = np.flatnonzero(labels != y[:12])
        assert len(dropped) == 5 and 0 not in dropped and row not in dropped and (y[row], labels[row]) == (1, 2)


@pytest.mark.parametrize(("by_seed", "by_point", "needs"), [(1, 0.01, "seeds"), (0.001, 1, "test points")])
def test_it_says_what_would_settle_it(by_seed, by_point, needs):
    def fit(inputs, labels, keep, seed):
        size = float(not keep.all())
        return lambda new: 10 + size * (by_seed * (-1) ** seed + by_point * new[:, 0])

    x, y = np.tile([[1.0], [-1.0]], (30, 1)), np.zeros(60)
    found = lesutil.what_if(fit, (3 * x[:10], y[:10]), (x[10:], y[10:]), drop=[0], loss="absolute", seeds=4)
    assert (found.verdict, found.needs, found.accuracy) == ("cannot tell", needs, None) and needs in found.advice


def test_as_many_test_points_as_it_asks_for_settle_it():
    def fit(inputs, labels, keep, seed):
        size = float(not keep.all())
        return lambda new: 10 + size * (new[:, 0] - 0.1)

    def tried(points):
        x, y = np.tile([[1.0], [-1.0]], (points // 2, 1)), np.zeros(points)
        return lesutil.what_if(fit, (3 * x[:10], y[:10]), (x, y), drop=[0], loss="absolute", seeds=2)

    assert "About 4 times as many test points" in tried(100).advice
    barely = tried(400)
    assert (tried(300).verdict, barely.verdict) == ("cannot tell", "better")
    assert barely.in_words(with_estimate=False) == "-0.20 to -0.001"  # and not "to 0"


def test_a_change_that_moves_nothing():
    model = DummyRegressor(strategy="constant", constant=0)
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="moved no test loss"):
        found = lesutil.what_if(model, (X[:40], X[0][:40]), (X[40:], X[0][40:]), relabel={"p3": 2.5})
    assert (found.verdict, found.needs) == ("cannot tell", None) and "Warning" in repr(found)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "nothing to change"),
        ({"drop": 3}, r"drop=\[3\]"),
        ({"drop": X[:3]}, "the table's index"),
        ({"drop": [40]}, "drop holds 40, which is not"),
        ({"drop": ["p99"]}, "not in the index"),
        ({"drop": range(40)}, "every row"),
        ({"drop": Y[:40] == "cat"}, "no row of the class 'cat'"),
        ({"relabel": Y[:40].replace("dog", "cat")}, "no row of the class 'dog'"),
        ({"relabel": {"p1": "cow"}}, "'cow'.*'cat', 'dog'"),
        ({"relabel": {"p1": 0}}, "the label 0"),
        ({"relabel": {99: "cat"}}, "relabel holds 99"),
        ({"relabel": ["cat"]}, "relabel must"),
        ({"relabel": Y[:3]}, "the label that it has"),
        ({"drop": [1], "relabel": {"p1": "cat"}}, "both"),
        ({"drop": [1], "seeds": 1}, "seeds"),
    ],
)
def test_a_mistake_is_refused_before_any_training(change, message):
    def fit(inputs, labels, keep, seed):
        raise AssertionError("trained")

    with pytest.raises(lesutil.InputError, match=message):
        lesutil.what_if(fit, TRAIN, TEST, **change)


def test_a_scripts_rows_and_a_regressions_targets_are_checked():
    dataset = data.TensorDataset(torch.zeros(5, 1), torch.arange(5))
    with pytest.raises(lesutil.InputError, match="out of range"):
        lesutil.what_if(lesutil.Loop(lambda dataset, seed: 1 / 0), dataset, dataset, drop=[5])
    for target, message in ((2.5, "cannot hold"), (np.nan, "finite"), ("cat", "finite")):
        with pytest.raises(lesutil.InputError, match=message):
            lesutil.what_if(Ridge(), (X[:5], np.arange(5)), (X[5:9], np.arange(4)), relabel={0: target})


def test_the_variance_is_that_of_the_two_way_model():
    draws = torch.Generator().manual_seed(0)
    parts = (torch.randn(2000, *shape, generator=draws, dtype=torch.float64) for shape in ((6, 1), (1, 20), (6, 20)))
    tables = 0.5 * next(parts) + next(parts) + 2 * next(parts)
    estimated = np.mean([spread_of(table).reading.error ** 2 for table in tables])
    assert estimated == pytest.approx(0.25 / 6 + 1 / 20 + 4 / 120, rel=0.05)
