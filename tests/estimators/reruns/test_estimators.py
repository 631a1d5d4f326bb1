"""What is particular to scikit-learn's estimators: their seeds, labels and failures."""

import numpy as np
import pandas as pd
import pytest
from sklearn import compose, ensemble, linear_model, model_selection, pipeline, preprocessing, svm, tree

import lesutil
from benchmarks.calibration.problems import linear_data

TRAIN, TEST = linear_data(0, 24, 40)
SIGNS = [(x, np.where(y > 0, 1, -1)) for x, y in (TRAIN, TEST)]


class Seeded(linear_model.Ridge):
    def __init__(self, seed=1):
        super().__init__()
        self.seed = seed

    def fit(self, x, y):
        return super().fit(x, y + np.random.default_rng(self.seed).normal(size=len(y)))


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestRegressor(2, random_state=np.random.RandomState(3)),
        pipeline.make_pipeline(Seeded()),
        linear_model.RidgeCV(np.logspace(-2, 2, 9), cv=model_selection.ShuffleSplit(1, random_state=0)),
    ],
    ids=["a generator", "another name, nested", "a splitter"],
)
@pytest.mark.filterwarnings("ignore:The largest change")
def test_every_seed_is_varied(model):
    result = lesutil.rerun(model, TRAIN, TEST, "squared", rows=[0], seeds=3)
    assert result.facts["random"] and result.standard_errors.max() > 1e-3


def test_unseeded_members_differ():
    def loss(count):
        model = ensemble.VotingRegressor([(f"tree {k}", tree.ExtraTreeRegressor()) for k in range(count)])
        return lesutil.rerun(model, TRAIN, TEST, "squared", rows=[0], seeds=1).facts["test_loss"]

    assert loss(8) < 0.9 * loss(1)


def test_a_loss_function_gets_the_labels_as_given():
    def hinge(outputs, labels):
        return (1 - labels * outputs[:, 0]).clamp(min=0)

    np.testing.assert_allclose(*(lesutil.rerun(svm.SVC(), *SIGNS, loss).values for loss in (hinge, "hinge")))


def test_probabilities_from_a_fit_are_not_taken_for_logits():
    sides, model = [(x, (y + 1) // 2) for x, y in SIGNS], linear_model.LogisticRegression

    def fit(x, y, keep, seed):
        return model().fit(x[keep.numpy()], y[keep.numpy()]).predict_proba

    np.testing.assert_allclose(*(lesutil.rerun(each, *sides).values for each in (fit, model())), atol=1e-12)


TOWNS = pd.DataFrame({"town": ["Ely" if row == 5 else "Rye" for row in range(24)]}), TRAIN[1]
ENCODED = pipeline.make_pipeline(compose.make_column_transformer((preprocessing.OneHotEncoder(), ["town"])), svm.SVR())


@pytest.mark.parametrize(
    ("model", "side", "options", "cause"),
    [
        (ENCODED, TOWNS, {}, r"row 5 \(seed 0\).*handle_unknown"),
        (svm.SVR(), (*TRAIN, TRAIN[1]), {}, "no weights. Write a fit function"),
        (linear_model.RidgeCV(cv=model_selection.GroupKFold(2)), TRAIN, {}, "cv names groups"),
        (svm.SVR(), TRAIN, {"seeds": 10**12}, "seeds must be"),
        (svm.SVR(), TRAIN, {"seeds": [2**32]}, "below 2"),
        (svm.SVR(), TRAIN, {"seeds": [[1]]}, "A seed must be"),
        (svm.SVR(), TRAIN, {"max_runs": 3}, "max_runs must be"),
        (svm.SVR(), TRAIN, {"groups": [0, None] * 12}, "row 1 is missing"),
        (svm.SVR(), TRAIN, {"groups": pd.Series([0, 1, pd.NA] * 8, dtype="Int64")}, "row 2 is missing"),
        (svm.SVR(), TRAIN, {"groups": [0, 1]}, "has 2 labels"),
        (svm.SVC(), SIGNS[0], {"groups": SIGNS[0][1], "loss": "hinge"}, "holds the whole class '-1'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(model, side, options, cause):
    with pytest.raises(lesutil.InputError, match=cause):
        lesutil.rerun(model, side, side, **{"loss": "squared"} | options)


def test_groups_are_true_refits_and_have_no_constants(tmp_path):
    sites = np.array(list("dcba") * 6)
    lesutil.rerun(linear_model.Ridge(), TRAIN, TEST, "squared", groups=sites).save(tmp_path / "s")
    result = lesutil.load(tmp_path / "s")

    def losses(kept):
        return (linear_model.Ridge().fit(TRAIN[0][kept], TRAIN[1][kept]).predict(TEST[0]) - TEST[1]) ** 2

    np.testing.assert_allclose(
        result.values, [losses(sites != "") - losses(sites != site) for site in "abcd"], atol=1e-12
    )
    assert result.groups == list(result.to_frame().index) == list("abcd")
    with pytest.raises(lesutil.InputError, match="whole groups"):
        result.constants()
