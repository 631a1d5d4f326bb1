import base64
import re

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn import datasets, linear_model, pipeline, preprocessing

import lesutil
from lesutil.results.limits import describe_range

X, Y = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
X.index = Y.index = pd.Index([f"<b>$p{row}$ é" for row in X.index], name="patient")
FLIPPED = np.random.default_rng(0).permutation(100)[:6]
LABELS = Y[:500:5].mask(np.isin(np.arange(100), FLIPPED), 1 - Y[:500:5])
MODEL = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "s"
    lesutil.rerun(MODEL, (X[:500:5], LABELS), (X[1::10], Y[1::10])).save(path)
    return lesutil.load(path)


def test_the_index_is_kept(result):
    frame, (pair,) = result.to_frame(), result.top(1)
    assert frame.index.equals(LABELS.index) and frame.index.name == "patient" and not frame.standard_error.any()
    np.testing.assert_allclose(frame.effect, result.values.mean(1))
    assert pair.train_index == LABELS.index[pair.train] and pair.test_index in repr(pair) and len(pair) == 3


def test_the_report_finds_wrong_labels_and_keeps_names_as_text(result, tmp_path):
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    suspects = re.findall(r"&lt;b&gt;\$p(\d+)\$ é", page.split("Likely wrong labels")[1].split("<h2")[0])
    assert len(suspects) == 10 and len({int(row) // 5 for row in suspects} & {*FLIPPED}) >= 4
    assert "<b>" not in page and "<script" not in page and not re.search(r'(src|href)="(?!data:|#)', page)


@pytest.mark.parametrize("rows", [LABELS == 0, (LABELS == 0).to_numpy().astype(int), LABELS.index[LABELS == 0]])
def test_rows_as_a_mask_or_as_labels(rows, result):
    some = lesutil.rerun(MODEL, (X[:500:5], LABELS), (X[1::10], Y[1::10]), rows=rows)
    pd.testing.assert_frame_equal(some.to_frame(), result.to_frame()[LABELS == 0])


def test_named_errors_and_a_regressions_plot(tmp_path):
    x, y = X.to_numpy()[:40, :3], X.to_numpy()[:40, 4]
    sides, model = ((x[:25], y[:25]), (x[25:], y[25:])), linear_model.Ridge()
    found = lesutil.rerun(model, *sides, "absolute")
    torch.testing.assert_close(found.values, lesutil.rerun(model, *sides, lambda f, t: (f[:, 0] - t).abs()).values)
    drawn = found.plot(Figure().subplots()).containers[0][0].get_data()
    np.testing.assert_allclose(np.array(drawn, float), [y[:25], found.values.mean(1)])
    found.report(tmp_path / "page.html")
    errors = lesutil.rerun(MODEL, (X[:100:4], Y[:100:4]), (X[100:], Y[100:]), "zero_one")
    assert errors.facts["test_loss"] == pytest.approx(1 - errors.facts["test_accuracy"]) and errors.bounds()


def test_the_report_shows_pictures_and_the_file_does_not_hold_them(tmp_path):
    images, labels = torch.rand(12, 1, 5, 5), torch.arange(12) % 2
    training = lesutil.Training(
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(25, 2)), lesutil.Recipe("sgd", 0.1, 2, 12)
    )
    lesutil.rerun(training, (images, labels), (1 - images, labels)).report(tmp_path / "page.html")
    pictures = re.findall(r'base64,([^"]+)', (tmp_path / "page.html").read_text("utf-8"))
    assert len(pictures) > 20 and all(base64.b64decode(each).startswith(b"\x89PNG") for each in pictures)


def test_a_range_is_rounded_outwards_to_the_digits_that_it_bears():
    assert describe_range(492.3, 618.7, 552.4) == "490 to 620 (estimate 550)"
    assert describe_range(0.0123, float("inf")) == "0.012 to inf"


def test_a_regressors_report_names_the_one_wrong_target_in_plain_numbers(tmp_path):
    x, y = datasets.load_diabetes(return_X_y=True)
    y[7] += 2000
    lesutil.rerun(linear_model.Ridge(), (x[:40], y[:40]), (x[40:80], y[40:80])).report(tmp_path / "page.html")
    summary = (tmp_path / "page.html").read_text().partition("class=summary>")[2].partition("</ol>")[0]
    assert "likeliest to be wrong</a>: row 7." in summary and "e+" not in summary
