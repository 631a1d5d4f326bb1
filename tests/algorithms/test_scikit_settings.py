"""An estimator's nested settings follow the run, and the caller's own objects stay as they were."""

import numpy as np
import pytest
from sklearn import decomposition, ensemble, frozen, linear_model, model_selection, naive_bayes, pipeline, svm
from sklearn.base import clone

import lesutil
from benchmarks.calibration.problems import linear_data

TRAIN, TEST = linear_data(0, 24, 10)
CLASSES = [(x + 2 * np.eye(4)[np.arange(len(x)) % 4], np.arange(len(x)) % 4) for x, _ in (TRAIN, TEST)]
KEPT = np.arange(24) != 2


def log_losses(model, kept):
    (x, y), (new, labels) = CLASSES
    return -np.log(clone(model).fit(x[kept], y[kept]).predict_proba(new)[np.arange(len(labels)), labels])


def test_a_frozen_step_is_left_as_it_was():
    step = decomposition.PCA(2, random_state=5).fit(TEST[0])
    model = pipeline.make_pipeline(frozen.FrozenEstimator(step), linear_model.Ridge())
    assert lesutil.rerun(model, TRAIN, TEST, rows=[0], seeds=2).facts["random"] is False and step.random_state == 5


@pytest.mark.parametrize(
    "members",
    [[("pairs", svm.SVC(decision_function_shape="ovo"))], [("bayes", naive_bayes.GaussianNB())]],
    ids=["scores for pairs of classes", "plain"],
)
def test_a_stack_that_has_no_methods_until_it_is_fitted(members):
    model = pipeline.make_pipeline(ensemble.StackingClassifier(members, cv=2))
    found = lesutil.rerun(model, *CLASSES, rows=[2], seeds=1).values[0]
    np.testing.assert_allclose(found, log_losses(model, slice(None)) - log_losses(model, KEPT))


@pytest.mark.filterwarnings("ignore:The largest change")
def test_a_seed_in_a_grid_is_varied():
    forest = pipeline.Pipeline([("forest", ensemble.RandomForestRegressor(2, random_state=0))])
    search = model_selection.GridSearchCV(forest, [{"forest__random_state": (7,)}], cv=2)
    assert lesutil.rerun(search, TRAIN, TEST, rows=[0], seeds=3).standard_errors.max() > 1e-3
    assert search.param_grid == [{"forest__random_state": (7,)}]


@pytest.mark.parametrize("form", [lambda split: split, lambda split: list(split.split())], ids=["predefined", "list"])
def test_folds_that_name_rows_keep_naming_them(form):
    folds, alphas = np.arange(24) // 8, np.logspace(-2, 2, 20)

    def losses(kept):
        model = linear_model.RidgeCV(alphas, cv=model_selection.PredefinedSplit(folds[kept]))
        return (model.fit(TRAIN[0][kept], TRAIN[1][kept]).predict(TEST[0]) - TEST[1]) ** 2

    model = linear_model.RidgeCV(alphas, cv=form(model_selection.PredefinedSplit(folds)))
    found = lesutil.rerun(model, TRAIN, TEST, rows=[2], seeds=1, max_runs=3).values[0]
    np.testing.assert_allclose(found, losses(slice(None)) - losses(KEPT))


def test_a_generator_of_folds_is_refused_and_not_used_up():
    folds = model_selection.KFold(3).split(TRAIN[0])
    with pytest.raises(lesutil.InputError, match="cv is a generator"):
        lesutil.rerun(linear_model.RidgeCV(cv=folds), TRAIN, TEST)
    assert len(list(folds)) == 3
