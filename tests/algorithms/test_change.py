"""A `Change` is row weights and new labels, and every kind of algorithm reads it alike."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn

import lesutil
from benchmarks.calibration.problems import linear_data
from lesutil.algorithms.change import Change
from lesutil.algorithms.kinds import LossArguments
from lesutil.estimators.reruns.rerun import Request, measure_reruns

TRAIN, TEST = linear_data(0, 12, 6)


def values(algorithm, change, train=TRAIN, test=TEST, loss="squared"):
    request = Request(losses=LossArguments(loss), seeds=[0], change_of_row=lambda row: change)
    return measure_reruns(algorithm, train, test, request, rows=[3], device="cpu").values[0]


def squared(model):
    return (model.predict(TEST[0]) - TEST[1]) ** 2


def test_changes_are_equal_by_what_they_do():
    assert Change.of_row(3) == Change.without([3], "otherwise") != Change.of_row(3, 0.5)
    assert Change.of_row(np.int64(3), 0) == Change.of_row(3) and Change(labels={1: np.int8(2)}).labels == {1: 2}
    assert len({Change({1: 0.0, 2: 0.0}), Change({2: 0.0, 1: 0.0}), Change(labels={1: 0})}) == 2


@pytest.mark.parametrize("form", [list, tuple, np.array, torch.tensor, lambda y: pd.Series(y, [2, 1, 0])])
def test_new_labels_go_by_position_into_a_copy(form):
    labels = form([5, 6, 7])
    assert list(Change(labels={0: 9}).relabelled(labels)) == [9, 6, 7] and list(labels) == [5, 6, 7]


def test_an_estimator_takes_whole_weights_and_new_labels():
    weights, labels = np.where(np.arange(12) == 3, 2, 1), np.where(np.arange(12) == 4, 9.0, TRAIN[1])
    expected = squared(Ridge().fit(*TRAIN)) - squared(Ridge().fit(TRAIN[0], labels, weights))
    np.testing.assert_allclose(values(Ridge(), Change({3: 2}, {4: 9.0})), expected)
    with pytest.raises(lesutil.InputError, match="cannot give row 3 the weight 0.5"):
        values(Ridge(), Change.of_row(3, 0.5))


def test_an_estimator_and_a_function_get_a_new_class_by_its_name():
    def fit(x, y, keep, seed):
        return LogisticRegression().fit(x, y).predict_proba

    named = [(x, np.where(y > 0, "up", "down")) for x, y in (TRAIN, TEST)]
    change = Change(labels={3: int(named[0][1][3] == "down")})
    found = [values(each, change, *named, "cross_entropy") for each in (fit, LogisticRegression())]
    torch.testing.assert_close(*found)
    assert found[0].abs().max() > 0.01


def test_a_training_takes_any_weight_and_new_labels():
    model = nn.Linear(4, 1, bias=False).double()
    nn.init.zeros_(model.weight)
    training = lesutil.Training(model, lesutil.Recipe("sgd", 0.1, 1, 12, loss="squared"))

    def losses(weights, labels):  # after one step from zero
        return (TEST[0] @ (0.2 * (weights * labels) @ TRAIN[0] / 12) - TEST[1]) ** 2

    changed = losses(np.where(np.arange(12) == 3, 0.25, 1), np.where(np.arange(12) == 4, 9.0, TRAIN[1]))
    np.testing.assert_allclose(values(training, Change({3: 0.25}, {4: 9.0})), losses(1, TRAIN[1]) - changed)
