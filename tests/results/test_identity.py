"""A result knows its rows, its test points and its loss, also after it was saved."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn
from torch.utils.data import Dataset, TensorDataset

import lesutil

DRAWS = np.random.default_rng(0)
X = DRAWS.normal(size=(60, 3))
Y = X.sum(1) + DRAWS.normal(size=60)
TRAIN, TEST = (X[:20], Y[:20]), (X[20:30], Y[20:30])
ORDER = DRAWS.permutation(20)


def measured(train=TRAIN, test=TEST, alpha=1.0, **options):
    return lesutil.rerun(Ridge(alpha), train, test, **options)


def reordered(side, order=ORDER):
    return tuple(part[order] for part in side)


def verdicts(versus):
    return [name for name, (_, low, high) in versus.differences.items() if low > 0 or high < 0]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "s"
    measured().save(path)
    return lesutil.load(path)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"train": (np.vstack([X[:19], X[50:51]]), Y[:20])}, "same rows"),
        ({"train": (X[:20], np.r_[Y[:19], 0])}, "other labels"),
        ({"train": (X[:20], Y[:20][ORDER])}, "other labels"),
        ({"test": (X[30:40], Y[30:40])}, "same test points"),
        ({"rows": [0, 1]}, "chose other rows"),
        ({"loss": nn.L1Loss()}, "same loss"),
        ({"loss": nn.HuberLoss(delta=30)}, "same loss"),
        ({"loss": lambda f, y: 2 * (f[:, 0] - y) ** 2}, "same loss"),
        ({"eval_loss": "clipped", "loss_bound": 100}, "same loss"),
    ],
)
def test_versus_refuses_another_basis(saved, changed, cause):
    with pytest.raises(lesutil.InputError, match=cause):
        saved.versus(measured(**changed))


@pytest.mark.parametrize(
    "changed",
    [
        {"train": reordered(TRAIN), "test": reordered(TEST, slice(None, None, -1))},
        {"train": reordered([part.astype("f4") for part in TRAIN]), "test": [part.astype("f4") for part in TEST]},
        {"train": (pd.DataFrame(X[:20]), pd.Series(Y[:20]))},
        {"train": TensorDataset(*map(torch.tensor, TRAIN))},
        {"loss": nn.MSELoss()},
        {"loss": lambda f, y: (f[:, 0] - y) ** 2},
    ],
)
def test_the_same_algorithm_on_the_same_basis_gets_no_verdict(saved, changed):
    assert not verdicts(saved.versus(measured(**changed)))


def test_reordered_rows_are_paired_with_themselves(saved):
    plain = saved.versus(measured(alpha=30))
    assert verdicts(plain)
    other = measured(reordered(TRAIN), alpha=30)
    pd.testing.assert_frame_equal(saved.versus(other).to_frame(), plain.to_frame())
    assert saved.versus(measured((sparse.csr_matrix(X[:20]), Y[:20])))

    chosen, places = measured(rows=[0, 1, 2]), ORDER.argsort()[:3]
    assert not verdicts(chosen.versus(measured(reordered(TRAIN), rows=places)))
    with pytest.raises(lesutil.InputError, match="chose other rows"):
        chosen.versus(measured(reordered(TRAIN), rows=[0, 1, 2]))

    drawn = saved.versus(measured(reordered(TRAIN), alpha=30, rows=8))
    rows = ORDER[measured(reordered(TRAIN), rows=8).to_frame().index]
    by_hand = (other.self_values[ORDER.argsort()] - saved.self_values)[rows].mean()
    assert drawn.differences["gap"].value == pytest.approx(float(by_hand))


def test_one_logit_and_two_and_names_in_any_order_are_one_basis():
    names = np.where(Y > 0, "yes", "no")
    sides = (X[:20], names[:20]), (X[20:30], names[20:30])
    first, *others = (
        lesutil.rerun(LogisticRegression(), *sides, **options)
        for options in ({}, {"loss": "binary"}, {"loss": nn.NLLLoss()}, {"class_names": ["yes", "no"]})
    )
    assert not any(verdicts(first.versus(other)) for other in others)


class Augmented(Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return 20

    def __getitem__(self, row):
        return torch.tensor(X[row]) + self.size * torch.randn(3), torch.tensor(Y[row])


def test_scripts_that_augment_differently_can_be_compared():
    def fit(dataset, seed):
        inputs, targets = torch.utils.data.default_collate([dataset[row] for row in range(len(dataset))])
        weights = torch.linalg.lstsq(inputs, targets[:, None]).solution
        return lambda new: new @ weights

    first, second = (
        lesutil.rerun(lesutil.Loop(fit), Augmented(size), TEST, "squared", rows=[0], seeds=1) for size in (0.1, 0.2)
    )
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="taken to be the same examples"):
        assert first.versus(second).differences["B"].value == first.constants().B - second.constants().B


@pytest.mark.parametrize(
    ("rows", "is_conclusive"), [(np.arange(60, 120), True), (np.arange(60)[::-1], False), (np.arange(45, 105), False)]
)
def test_a_second_training_on_shared_rows_is_not_conclusive(rows, is_conclusive):
    x, y = torch.randn(150, 5, generator=torch.Generator().manual_seed(0)), torch.arange(150) % 5
    first, second = (
        lesutil.sgd_step(nn.Linear(5, 5), (x[some], y[some]), (x[120:], y[120:]))
        for some in (np.arange(60), rows.copy())
    )
    assert first.elasticity(second).is_conclusive == second.elasticity(first).is_conclusive == is_conclusive
