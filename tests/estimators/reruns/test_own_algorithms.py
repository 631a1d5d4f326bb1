"""`rerun` on scikit-learn's estimators and on a `fit` function."""

import os
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from distributed import Client
from sklearn import ensemble, linear_model, metrics, svm, tree
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import lesutil

pytestmark = pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning")
DRAWS = np.random.default_rng(0)
X, Y = DRAWS.normal(size=(30, 3)), np.arange(30) % 3
X[:, 0] += Y
M, ROWS = 21, [3, 20, 0]
TRAIN, TEST = (X[:M], Y[:M]), (X[M:], Y[M:])
LOGISTIC = linear_model.LogisticRegression(tol=1e-12)
TABLE = pd.DataFrame(
    {"city": np.array(list("abc"))[np.arange(30) // 2 % 3], "size": np.where(X[:, 1] > 1, np.nan, X[:, 0])}
)
BY_COLUMN = make_column_transformer((OneHotEncoder(), ["city"]), (SimpleImputer(), ["size"]))
TEXTS = [" ".join(DRAWS.choice(["red", "green", "blue", "grey"], 4)) for _ in range(30)]
CASES = {
    "a pipeline": (make_pipeline(StandardScaler(), LOGISTIC), X, Y, None),
    "labels from 1": (LOGISTIC, X, 1 + 2 * Y, None),
    "names, with class weights": (clone(LOGISTIC).set_params(class_weight={"b": 3}), X, np.array(list("cab"))[Y], None),
    "a table with text and gaps": (make_pipeline(BY_COLUMN, LOGISTIC), TABLE, pd.Series(Y), None),
    "documents": (make_pipeline(TfidfVectorizer(), LOGISTIC), TEXTS, list(Y), None),
    "sparse": (LOGISTIC, scipy.sparse.csr_array(X), Y, None),
    "binary": (LOGISTIC, X, Y == 1, "binary"),
    "a forest": (ensemble.RandomForestClassifier(5, min_samples_leaf=6, random_state=4), X, Y % 2, None),
    "hinge": (svm.SVC(), X, 2 * (Y % 2) - 1, "hinge"),
    "hinge of three classes": (svm.LinearSVC(random_state=0), X, Y, "hinge"),
    "regression": (KernelRidge(kernel="rbf"), X, X[:, 1] ** 2, "squared"),
    "two targets": (linear_model.Ridge(), torch.tensor(X), torch.tensor(X[:, :2] ** 2), "squared"),
}


def take(values, rows):
    return [values[row] for row in rows] if isinstance(values, list) else getattr(values, "iloc", values)[list(rows)]


def plain_losses(estimator, x, y, loss, without):
    kept = [row for row in range(M) if row != without]
    model, labels = clone(estimator).fit(take(x, kept), take(y, kept)), np.asarray(y)
    if loss == "squared":
        return ((model.predict(x) - labels) ** 2).reshape(30, -1).sum(1)
    if loss == "hinge":
        scores = model.decision_function(x)
        return np.array([metrics.hinge_loss(labels, scores, sample_weight=np.arange(30) == row) for row in range(30)])
    return -np.log(model.predict_proba(x)[range(30), np.searchsorted(model.classes_, labels)])


@pytest.mark.parametrize("name", CASES)
def test_an_estimator_equals_a_plain_loop_of_fits(name):
    estimator, x, y, loss = CASES[name]
    sides = [(take(x, rows), take(y, rows)) for rows in (range(M), range(M, 30))]
    result, whole = lesutil.rerun(estimator, *sides, loss, ROWS, 1), plain_losses(estimator, x, y, loss, None)
    changes = whole - np.array([plain_losses(estimator, x, y, loss, row) for row in ROWS])
    assert abs(changes).max() > 1e-3 and not hasattr(estimator, "n_features_in_")
    np.testing.assert_allclose(result.values, changes[:, M:], atol=1e-9)
    np.testing.assert_allclose(result.self_values, changes[range(3), ROWS], atol=1e-9)
    assert result.facts["test_loss"] == pytest.approx(whole[M:].mean())


def test_class_names_may_order_the_names_and_a_kernel_may_be_precomputed():
    names = np.array(["no", "yes"])[Y % 2]
    sides = (X[:M], names[:M]), (X[M:], names[M:])
    plain = lesutil.rerun(svm.SVC(kernel="linear"), *sides, "hinge")
    turned = lesutil.rerun(svm.SVC(kernel="linear"), *sides, "hinge", class_names=["yes", "no"])
    given = lesutil.rerun(svm.SVC(kernel="precomputed"), *((x @ X[:M].T, y) for x, y in sides), "hinge")
    torch.testing.assert_close(
        (turned.values, turned.by_class().flip(0, 1), given.values), (plain.values, plain.by_class(), plain.values)
    )


def ridge(inputs, labels, keep, seed):
    """Notes each run in a file, where a fingerprint does not look."""
    if log := os.environ.get("RUNS_LOG"):
        with Path(log).open("a") as file:
            file.write(f"{seed} {(~keep).nonzero().flatten().tolist()}\n")
    if os.environ.get("STOP_AT") and not keep[int(os.environ["STOP_AT"])]:
        raise KeyboardInterrupt
    inputs *= 2  # in place, as people do
    weights = np.linalg.solve(inputs[keep].T @ inputs[keep] + np.eye(3), inputs[keep].T @ labels[keep])
    return lambda x: 2 * x @ weights


def test_a_function_equals_a_plain_loop_and_the_row_leaves_no_trace():
    expected = lesutil.rerun(linear_model.Ridge(0.25, fit_intercept=False), TRAIN, TEST, "squared")
    result = lesutil.rerun(ridge, TRAIN, TEST, "squared")
    torch.testing.assert_close((result.values, result.self_values), (expected.values, expected.self_values))
    other = lesutil.rerun(ridge, (np.vstack([9 * X[:1], X[1:M]]), Y[:M]), TEST, "squared", [0])
    assert other.facts["test_loss"] - other.values[0].mean() == pytest.approx(
        result.facts["test_loss"] - result.values[0].mean()
    )


def test_finished_runs_are_kept_so_that_more_rows_or_seeds_only_add_work(tmp_path, monkeypatch):
    def runs(**options):
        monkeypatch.setenv("RUNS_LOG", str(log := tmp_path / "log"))
        log.write_text("")
        result = lesutil.rerun(ridge, TRAIN, TEST, "squared", cache=tmp_path / "cache", **options)
        monkeypatch.delenv("RUNS_LOG")
        assert torch.equal(result.values, lesutil.rerun(ridge, TRAIN, TEST, "squared", **options).values)
        return log.read_text().splitlines()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AT", "2")
        runs(rows=[0, 1, 2, 3], seeds=1)
    first, last = ["0 []", "0 [0]"], ["0 []"]  # the reference and one cached removal; the sentinel after new runs
    assert runs(rows=[0, 1, 2, 3], seeds=1) == [*first, "0 [2]", "0 [3]", *last]
    assert runs(rows=[5, 1], seeds=1) == [*first, "0 [5]", *last]
    assert runs(rows=[5], seeds=4) == [*first, "1 [5]", "2 [5]", "3 []", "3 [5]", *last]  # two seeds were probed
    assert runs(rows=[5], seeds=1, eval_loss="clipped", loss_bound=0.5) == first
    assert runs(rows=[5], seeds=[3]) == ["3 []", *first, "4 []", "5 []"]


def test_an_edited_algorithm_meets_no_old_run(tmp_path):
    for scale in (1, 2):
        for algorithm in (
            linear_model.Ridge(scale),
            lambda x, y, keep, seed, scale=scale: ridge(x, scale * y, keep, seed),
        ):
            assert torch.equal(
                *(lesutil.rerun(algorithm, TRAIN, TEST, "squared", [0], cache=c).values for c in (tmp_path, None))
            )


def test_an_algorithm_with_no_fingerprint_is_not_cached(tmp_path):
    with (tmp_path / "file").open("w") as file, pytest.warns(UserWarning, match="not cached") as notes:
        lesutil.rerun(lambda *given: file and ridge(*given), TRAIN, TEST, "squared", cache=tmp_path / "cache")
    assert len(notes) == 1 and not list((tmp_path / "cache").iterdir())


@pytest.mark.filterwarnings("error:A worker does not")
@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_other_processes_give_the_same(backend, monkeypatch):
    caller = os.getpid()

    def keeps_its_jobs(x, y, keep, seed):
        own_backend, _ = joblib.parallel.get_active_backend()
        assert os.getpid() == caller or own_backend.uses_threads, "on the cluster they would wait for ever"
        return lambda new: new[:, 0] * x[keep].mean()

    expected = lesutil.rerun(LOGISTIC, TRAIN, TEST).values
    if backend == "loky":
        return torch.testing.assert_close(lesutil.rerun(LOGISTIC, TRAIN, TEST, n_jobs=2).values, expected)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with Client(n_workers=2, threads_per_worker=1, **loopback) as client, joblib.parallel_config(backend="dask"):
        torch.testing.assert_close(lesutil.rerun(LOGISTIC, TRAIN, TEST, n_jobs=-1).values, expected)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 1
        lesutil.rerun(keeps_its_jobs, TRAIN, TEST, "squared", n_jobs=-1)
        monkeypatch.setitem(sys.modules, "only_here", sys.modules[__name__])
        monkeypatch.setattr(ridge, "__module__", "only_here")
        with pytest.warns(UserWarning, match="cannot load the algorithm: ModuleNotFoundError"):
            lesutil.rerun(ridge, TRAIN, TEST, "squared", n_jobs=-1)


def noisy(size, source):
    def fit(x, y, keep, seed):
        predict, shift = ridge(x, y, keep, seed), size * source(seed, keep).normal(size=3)
        return lambda inputs: predict(inputs) + inputs @ shift

    return fit


def test_the_global_generators_are_seeded_and_put_back():
    before = np.random.get_state()[1].copy()
    lesutil.rerun(noisy(1, lambda *_: np.random), TRAIN, TEST, "squared")
    assert (np.random.get_state()[1] == before).all()


def test_a_maximum_that_is_mostly_noise_is_called_so(tmp_path):
    def by_row(seed, keep):
        return np.random.default_rng([seed, *keep.int().tolist()])

    lesutil.rerun(noisy(0.001, by_row), TRAIN, TEST, "squared", seeds=3)

    def only_noise(x, y, keep, seed):
        return lambda inputs: (not keep.all()) * 0.01 * by_row(seed, keep).normal(size=len(inputs))

    with pytest.warns(lesutil.UnsafeEstimateWarning, match="mostly noise"):
        lesutil.rerun(only_noise, TRAIN, TEST, "squared", seeds=3).save(tmp_path / "s")
    assert "mostly noise" in " ".join(repr(lesutil.load(tmp_path / "s")).split())


LONE = np.where(np.arange(M) == 5, 3, Y[:M])


@pytest.mark.parametrize(
    ("algorithm", "options", "cause", "runs"),
    [
        (noisy(1, lambda *_: np.random.default_rng()), {}, "Two runs with one seed differ", 301),
        (lambda *given: lambda x: ridge(*given)(x) * np.nan, {}, "on all the rows .seed 0. diverged", 2),
        (
            lambda *given: lambda x: ridge(*given)(x) / given[2][1].item(),
            {"seeds": 1},
            "without training row 1 .seed 0. diverged",
            16,  # it trains at each prediction
        ),
        (lambda *given: lambda x: ridge(*given)(x)[None], {}, r"shape \(1, 21\) for 21 examples", 2),
        (lambda *given: lambda x: np.tile(ridge(*given)(x), (2, 1)).T, {}, "1 targets an example.*2 outputs", 4),
        (lambda *given: ridge(*given)(X), {}, "must return a function", 1),
        (lambda x, y, keep, seed: ridge(x, y, keep | True, seed), {}, "ignore which rows", 28),
        (ridge, {"loss": "hinge", "train": (X[:M], LONE)}, "row 5, a class has no example", 0),
        (ridge, {"eval_loss": "ramp"}, "for classifiers", 0),
        (ridge, {"seeds": 0}, "seeds must be", 0),
        (ridge, {"rows": [M]}, "out of range", 0),
        (lambda x, y: None, {}, "fit.inputs, labels, keep, seed", 0),
        (torch.nn.Linear(3, 1), {}, "lesutil.Training", 0),
        (svm.SVC, {}, "Give an instance", 0),
        (StandardScaler(), {}, "predicts nothing", 0),
        (svm.SVC(), {"loss": None}, "needs predict_proba.*'hinge'", 0),
        (LOGISTIC, {"loss": None, "train": (X[:M], LONE)}, "row 5.*drop that class", 0),
        (linear_model.Ridge(), {"loss": "cross_entropy", "train": (X[:M], X[:M, 0])}, "predict_proba.*'squared'", 0),
        (tree.DecisionTreeClassifier(), {"loss": None}, "probability of 0", 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fault_is_named_as_early_as_it_can_be(algorithm, options, cause, runs, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNS_LOG", str(log := tmp_path / "log"))
    log.touch()
    with pytest.raises((lesutil.InputError, lesutil.UnsafeEstimateWarning), match=cause):
        lesutil.rerun(algorithm, **{"train": TRAIN, "test": TEST, "loss": "squared"} | options)
    assert len(log.read_text().splitlines()) <= runs
