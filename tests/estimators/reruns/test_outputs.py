"""What an algorithm gives is read as it was meant, or refused."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import linear_model, model_selection, pipeline, preprocessing, svm
from sklearn.base import clone
from torch import nn

import lesutil

pytestmark = pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning")
M, NAMES, LOGISTIC = 24, np.array(["low", "mid", "high", "top"]), linear_model.LogisticRegression()


def sides(classes=3, apart=2):
    y = np.arange(M + 60) % classes
    x = np.random.default_rng(0).normal(size=(len(y), 4)) + apart * np.eye(4)[y]
    return (x[:M], y[:M]), (x[M:], y[M:])


def by_a_loop(estimator, train, losses):
    each = [losses(clone(estimator).fit(*(np.delete(part, row, 0) for part in train))) for row in ([], *range(M))]
    return np.subtract(each[0], each[1:], dtype=float)


def returning(wrap):
    return lambda x, y, keep, seed: wrap(clone(LOGISTIC).fit(x[keep.numpy()], y[keep.numpy()]))


def test_a_step_that_works_in_place_leaves_the_users_frame():
    given, train, test = sides(), *((pd.DataFrame(x), pd.Series(y + 3.0)) for x, y in sides())
    in_place = pipeline.make_pipeline(preprocessing.StandardScaler(copy=False), linear_model.Ridge(copy_X=False))
    plain = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())
    torch.testing.assert_close(*(lesutil.rerun(each, train, test).values for each in (in_place, plain)))
    assert (train[0] == given[0][0]).all(axis=None) and (train[1] == given[0][1] + 3).all()


@pytest.mark.parametrize(
    ("estimator", "classes", "argument"),
    [
        (svm.SVC(), 3, "loss"),
        (svm.SVC(decision_function_shape="ovo"), 3, "loss"),
        (pipeline.make_pipeline(svm.SVC(decision_function_shape="ovo")), 4, "loss"),
        (svm.SVC(), 2, "loss"),
        (model_selection.FixedThresholdClassifier(LOGISTIC, threshold=0.2), 2, "loss"),
        (model_selection.FixedThresholdClassifier(LOGISTIC, threshold=0.2), 2, "eval_loss"),
    ],
)
def test_errors_are_those_of_predict(estimator, classes, argument):
    train, test = sides(classes, 0.5)
    found = lesutil.rerun(estimator, train, test, **{argument: "zero_one"}).values
    np.testing.assert_array_equal(found, by_a_loop(estimator, train, lambda fit: fit.predict(test[0]) != test[1]))


def test_the_hinge_is_of_each_classes_score_and_not_of_each_pairs():
    each = (svm.SVC(decision_function_shape=shape) for shape in ("ovo", "ovr"))
    torch.testing.assert_close(*(lesutil.rerun(estimator, *sides(), "hinge").values for estimator in each))


@pytest.mark.parametrize("rounded", [lambda p: p.round(3).clip(1e-6), lambda p: torch.tensor(p).bfloat16()])
def test_rounded_probabilities_are_still_probabilities(rounded):
    found = lesutil.rerun(returning(lambda fit: lambda x: rounded(fit.predict_proba(x))), *sides())
    assert found.facts["test_loss"] == pytest.approx(lesutil.rerun(LOGISTIC, *sides()).facts["test_loss"], rel=0.01)


@pytest.mark.parametrize(
    ("wrap", "classes", "options"),
    [
        (lambda fit: fit.predict_proba, 3, {"class_names": NAMES[:3]}),
        (lambda fit: fit.decision_function, 2, {"class_names": ["mid", "low"], "loss": "hinge"}),
        (lambda fit: lambda x: pd.DataFrame(fit.predict_proba(x), columns=fit.classes_)[NAMES[:3]], 3, {}),
    ],
)
def test_columns_that_say_their_class_are_read_by_it(wrap, classes, options):
    named = [(x, NAMES[y]) for x, y in sides(classes)]
    torch.testing.assert_close(*(lesutil.rerun(each, *named, **options).values for each in (returning(wrap), LOGISTIC)))


def test_columns_in_another_order_are_refused():
    named, fit = [(x, NAMES[y]) for x, y in sides()], returning(lambda fit: lambda x: fit.predict_proba(x))
    with pytest.raises(lesutil.InputError, match=r"better in the order \['high', 'low', 'mid'\]"):
        lesutil.rerun(fit, *named, class_names=NAMES[:3])
    torch.testing.assert_close(*(lesutil.rerun(each, *named).values for each in (fit, LOGISTIC)))


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(3), nn.Dropout()])
def test_a_function_around_a_network_in_train_mode_is_refused(layer):
    def fit(x, y, keep, seed):
        network = nn.Sequential(nn.Linear(4, 3), layer).double()
        return lambda new: network(torch.tensor(new))

    with pytest.raises(lesutil.InputError, match="train mode"):
        lesutil.rerun(fit, *sides())


def test_outputs_that_depend_on_the_other_rows_are_doubted():
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="depend on the other rows"):
        lesutil.rerun(returning(lambda fit: lambda x: fit.predict_proba(x - x.mean(0))), *sides())


def test_a_frame_indexed_by_keep_is_told_how():
    with pytest.raises(KeyError, match=r"keep\.numpy"):
        lesutil.rerun(lambda x, y, keep, seed: x[keep], *((pd.DataFrame(x), y) for x, y in sides()))
