"""Losses as people have them: scikit-learn's metrics, and functions whose labels have another shape."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC
from torch import nn
from torch.nn import functional

import lesutil

X = np.random.default_rng(0).normal(size=(26, 4))
AMOUNTS = 5 + X[:, :2] ** 2
CLASSES = np.arange(26) % 3
REGRESSION_METRICS = [
    metrics.mean_absolute_error,
    metrics.mean_squared_error,
    metrics.mean_absolute_percentage_error,
    metrics.mean_squared_log_error,
    partial(metrics.mean_pinball_loss, alpha=0.9),
]


def split(x, y):
    return (x[:20], y[:20]), (x[20:], y[20:])


def changes(estimator, y, method, metric):
    """By the metric itself, on one test point at a time."""

    def losses(kept):
        outputs = getattr(clone(estimator).fit(X[kept], y[kept]), method)(X[20:])
        return np.array([metric(y[[20 + point]], outputs[[point]]) for point in range(6)])

    rows = np.arange(20)
    expected = np.stack([losses(rows) - losses(np.delete(rows, row)) for row in rows])
    assert expected.any()
    return expected


@pytest.mark.parametrize("argument", ["loss", "eval_loss"])
@pytest.mark.parametrize(
    ("metric", "y"),
    [
        *((metric, y) for metric in REGRESSION_METRICS for y in (AMOUNTS[:, 0], AMOUNTS)),
        (metrics.mean_poisson_deviance, AMOUNTS[:, 0]),
        (metrics.mean_gamma_deviance, AMOUNTS[:, 0]),
    ],
)
def test_a_metric_of_regression(metric, y, argument):
    found = lesutil.rerun(Ridge(), *split(X, y), seeds=[0], **{argument: metric})
    np.testing.assert_allclose(found.values, changes(Ridge(), y, "predict", metric), atol=1e-10)


@pytest.mark.parametrize(
    ("metric", "estimator", "method", "options"),
    [
        (metrics.log_loss, LogisticRegression(), "predict_proba", {"labels": [0, 1, 2]}),
        (metrics.hinge_loss, SVC(), "decision_function", {"labels": [0, 1, 2]}),
        (metrics.zero_one_loss, LogisticRegression(), "predict", {}),
    ],
)
def test_a_metric_of_classification(metric, estimator, method, options):
    found = lesutil.rerun(estimator, *split(X, CLASSES), seeds=[0], loss=metric)
    np.testing.assert_allclose(
        found.values, changes(estimator, CLASSES, method, partial(metric, **options)), atol=1e-10
    )


def test_a_metric_inside_a_function_of_the_right_order():
    def loss(outputs, labels):
        return metrics.mean_pinball_loss(labels, outputs, alpha=0.8)

    found = lesutil.rerun(Ridge(), *split(X, AMOUNTS[:, 0]), seeds=[0], loss=loss)
    expected = changes(Ridge(), AMOUNTS[:, 0], "predict", partial(metrics.mean_pinball_loss, alpha=0.8))
    np.testing.assert_allclose(found.values, expected, atol=1e-10)


@pytest.mark.parametrize(
    "loss",
    [
        metrics.r2_score,
        metrics.get_scorer("neg_mean_absolute_error"),
        partial(metrics.mean_absolute_error, multioutput=[1, 2]),
        lambda y_true, y_pred: (y_true - y_pred).clamp(min=0),
        lambda y, prediction: (y - prediction).clamp(min=0),
    ],
)
def test_any_other_function_that_takes_the_labels_first_is_refused(loss):
    with pytest.raises(lesutil.InputError, match="labels first"):
        lesutil.rerun(Ridge(), *split(X, AMOUNTS[:, 0]), loss=loss)


def stepped(model, labels, loss):
    return lesutil.sgd_step(model, *split(torch.tensor(X), labels), lr=0.01, loss=loss).values


def trained(model, labels, loss):
    training = lesutil.Training(model, lesutil.Recipe("sgd", 0.1, 1, 5, loss=loss))
    return lesutil.rerun(training, *split(torch.tensor(X), labels), seeds=[0]).values


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("call", [stepped, trained])
@pytest.mark.parametrize("labels", [torch.arange(26) % 2, torch.arange(26.0)[:, None] % 2], ids=["flat", "column"])
@pytest.mark.parametrize("after", [nn.Identity(), nn.Flatten(0)], ids=["to a column", "to flat"])
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (functional.binary_cross_entropy_with_logits, "binary"),
        (functional.mse_loss, "squared"),
        (lambda f, y: (f - y).square().mean(), "squared"),
    ],
)
def test_one_output_meets_its_label_in_any_shape(call, labels, after, function, name):
    model = nn.Sequential(nn.Linear(4, 1), after).double()
    torch.testing.assert_close(call(model, labels, function), call(model, labels, name))


@pytest.mark.parametrize("call", [stepped, trained])
@pytest.mark.parametrize(
    ("outputs", "labels", "loss"),
    [
        ((3,), (), functional.mse_loss),
        ((3,), (1,), nn.L1Loss()),
        ((1,), (3,), functional.huber_loss),
        ((3,), (), lambda f, y: (f - y).square().mean()),
        ((3, 2), (3,), lambda f, y: (y - f).abs().sum()),
        ((2,), (2,), lambda f, y: (f[:, 0] - y).square()),
        ((7,), (), lambda f, y: torch.distributions.Normal(f, 1).log_prob(y).sum()),
    ],
)
def test_a_loss_that_broadcasts_is_refused(call, outputs, labels, loss):
    model = nn.Sequential(nn.Linear(4, torch.Size(outputs).numel()), nn.Unflatten(1, outputs)).double()
    with pytest.raises(lesutil.InputError, match="broadcasts shape"):
        call(model, torch.ones(26, *labels), loss)


def test_labels_that_lack_only_an_axis_of_one_are_paired():
    flat, labels = nn.Linear(4, 2).double(), torch.tensor(AMOUNTS)
    found = stepped(nn.Sequential(flat, nn.Unflatten(1, (2, 1))), labels, lambda f, y: (f - y).square())
    torch.testing.assert_close(found, stepped(flat, labels, "squared"))


def test_class_numbers_may_come_in_a_column():
    model, labels = nn.Linear(4, 3).double(), torch.tensor(CLASSES)[:, None]
    found = stepped(model, labels, functional.cross_entropy)
    torch.testing.assert_close(found, stepped(model, labels, "cross_entropy"))


def test_a_label_may_be_spread_over_the_outputs_on_purpose():
    model, labels = nn.Linear(4, 3).double(), torch.tensor(AMOUNTS[:, 0])
    found = stepped(model, labels, lambda f, y: (f - y[:, None]).square())
    torch.testing.assert_close(found, stepped(model, labels[:, None].expand(-1, 3), "squared"))
