"""Probabilities are read as probabilities, in each form that a `fit` may return them."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import lesutil
from lesutil.bank.output_kinds import OutputKind

X = np.random.default_rng(0).normal(size=(60, 3))


def values(wrap, labels, loss):
    def fit(x, y, keep, seed):
        model = LogisticRegression().fit(x[keep.numpy()], y[keep.numpy()])
        return lambda new: wrap(model.decision_function(new))

    return lesutil.rerun(fit, (X[:30], labels[:30]), (X[30:], labels[30:]), loss, seeds=1).values


@pytest.mark.parametrize("loss", ["binary", "zero_one"])
def test_one_column_of_probabilities(loss):
    labels = (X[:, 0] + X[::-1, 1] > 0).astype(int)
    torch.testing.assert_close(values(expit, labels, loss), values(lambda logits: logits, labels, loss))


def test_weak_logits_from_0_to_1_stay_logits():
    labels = (np.arange(60) % 5 > 1).astype(int)

    def weak(logits):
        return 0.4 + np.tanh(logits) / 100

    def plain_losses(kept):
        logits = weak(LogisticRegression().fit(X[:30][kept], labels[:30][kept]).decision_function(X[30:]))
        return np.logaddexp(0, (1 - 2 * labels[30:]) * logits)

    np.testing.assert_allclose(
        values(weak, labels, "binary")[0], plain_losses(slice(None)) - plain_losses(slice(1, None))
    )


def test_a_sigmoid_for_each_class_is_refused():
    with pytest.raises(lesutil.InputError, match="do not sum to 1"):
        values(expit, X.argmax(1), "cross_entropy")


def test_a_probability_of_0_costs_as_much_as_a_tiny_one():
    first, second, third = OutputKind.OF_EACH_CLASS.as_logits(np.array([[0, 1], [1e-300, 1], [1e-9, 1]]))[:, 0]
    assert first == second < third
