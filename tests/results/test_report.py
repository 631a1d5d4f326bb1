"""A reader of the page can find its rows, and learns whether acting on them helped."""

import datetime
import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn

import lesutil

DRAWS = np.random.default_rng(0)
X = pd.DataFrame(DRAWS.normal(size=(240, 2)).round(3), DRAWS.permutation(240) + 1000, ["<b>age", "size"])
TRUE = (X.iloc[:, 0] > 0).astype(int)
FLIPPED = X[:40].iloc[:, 0].abs().nlargest(2).index
Y = TRUE.mask(X.index.isin(FLIPPED), 1 - TRUE)
TRAIN, TEST, OTHERS = (X[:40], Y[:40]), (X[40:90], Y[40:90]), (X[90:], Y[90:])
CLIPPED = {"eval_loss": "clipped", "loss_bound": 0.3}


@pytest.fixture(scope="module")
def result():
    return lesutil.rerun(LogisticRegression(), TRAIN, TEST)


@pytest.fixture
def sections(tmp_path):
    def of(result, **options):
        result.report(tmp_path / "page.html", **options)
        body = (tmp_path / "page.html").read_text("utf-8").partition("<body>")[2].replace("<wbr>", "")
        assert "<b>" not in body
        assert set(re.findall('href="#([^"]*)', body)) <= set(re.findall('id="([^"]*)', body))
        parts = re.split("<h2[^>]*>(.*?)</h2>", body)
        texts = [" ".join(html.unescape(re.sub("<[^>]*>", " ", part)).split()) for part in parts]
        return dict(zip(["opening", *texts[1::2]], texts[::2], strict=True))

    return of


def head():
    torch.manual_seed(0)
    return nn.Linear(2, 2).double()


CALLS = {
    "estimator": lambda **loss: lesutil.rerun(LogisticRegression(), TRAIN, TEST, **loss),
    "folds": lambda **loss: lesutil.rerun(LogisticRegression(), TRAIN, TEST, only_folds=True, **loss),
    "attribute": lambda **loss: lesutil.attribute(
        lesutil.Training(head(), lesutil.Recipe("sgd", 1.0, 10, 40)), TRAIN, TEST, **loss
    ),
    **{
        method: lambda method=method, **loss: lesutil.leave_one_out(head(), TRAIN, TEST, l2=0.01, method=method, **loss)
        for method in ("auto", "newton", "influence")
    },
}


@pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")
@pytest.mark.parametrize("call", CALLS)
def test_suspects_are_ranked_in_the_unclipped_loss(call, sections, tmp_path):
    expected = CALLS[call]().to_frame().held_out_loss.nlargest(10)
    CALLS[call](**CLIPPED).save(tmp_path / "s")
    clipped = lesutil.load(tmp_path / "s")
    pd.testing.assert_series_equal(clipped.suspects().held_out_loss, expected, rtol=0.05 if call == "auto" else 1e-6)
    named = re.findall(r"row (\d+) label", sections(clipped)["Likely wrong labels"])
    assert list(map(int, named)) == expected.index.tolist()


def test_counting_errors_leaves_the_ranking_alone(result):
    counted = lesutil.rerun(LogisticRegression(), TRAIN, TEST, eval_loss="zero_one").suspects()
    pd.testing.assert_series_equal(counted.held_out_loss, result.suspects().held_out_loss)
    assert set(counted.index[:2]) == set(FLIPPED)


def test_the_page_names_its_subject_and_shows_each_rows_cells(result, sections):
    page = sections(result, data_name="<b>loans.csv", model_name="a <b>linear model")
    for expected in ("<b>loans.csv", "a <b>linear model", "whole LogisticRegression", str(datetime.date.today().year)):
        assert expected in page["What was measured"]
    for name, suspect in result.suspects().iterrows():
        mark = " it also helps the model" if suspect.effect < 0 else ""
        age, size = X.loc[name]
        card = (
            f"row {name} label {Y[name]} loss when left out {suspect.held_out_loss:.2g}{mark} <b>age {age} size {size}"
        )
        assert card in page["Likely wrong labels"]
    assert 0 < result.suspects().also_helps.sum() < 10
    for position in result.worst(3).position:
        explanation = result.explain(position, 3)
        assert all(str(name) in page["The worst predictions"] for name in explanation.to_frame().index)


def test_files_are_named_and_a_head_is_not_called_the_whole_model(sections):
    found = lesutil.leave_one_out(head(), TRAIN, TEST, l2=0.01)
    found = found.with_examples(torch.rand(40, 3, 8, 8), train_files=[f"a&b/<b>{row}.png" for row in range(40)])
    page = sections(found)
    assert all(file in page["Likely wrong labels"] for file in found.suspects().file)
    assert "whole model" not in " ".join(page.values())


def test_a_trial_is_in_the_opening_and_one_on_the_same_points_is_doubted(result, sections):
    mended = lesutil.what_if(LogisticRegression(), TRAIN, OTHERS, relabel=TRUE[FLIPPED], seeds=2)
    spoiled = lesutil.what_if(LogisticRegression(), TRAIN, TEST, relabel=1 - Y[:15], seeds=2)
    page = sections(result, what_if={"Mend <b>two": mended, "Spoil": spoiled})

    def size(trial):
        ends = trial.value, *sorted([trial.low, trial.high], key=abs)
        estimate, least, most = (f"{float(f'{100 * abs(end) / trial.before:.2g}'):g}%" for end in ends)
        return f"by about {estimate}, and likely by {least} to {most}."

    assert f"Mend <b>two: it made the model better. Its test loss fell {size(mended)} Spoil" in page["opening"]
    assert f"Spoil: it made the model worse. Its test loss rose {size(spoiled)} It was judged on" in page["opening"]
    assert "a second set of test points" not in page["Did acting on it help?"]
    assert "a second set of test points" in sections(result, what_if=mended)["Did acting on it help?"]
    assert f"{mended.before:.4g} {mended.after:.4g}" in page["Did acting on it help?"]
    assert "Relabelling 2 rows: it made" in sections(result, what_if=mended)["opening"]
    assert "most: “Mend <b>two”" in page["opening"]
    assert "make none" in sections(result, what_if=spoiled)["opening"]
    assert "none was tried" in sections(result)["opening"]
    with pytest.raises(lesutil.InputError, match="what_if must"):
        sections(result, what_if=result)


def test_a_trial_shows_its_rows_only_if_they_are_the_pages(result, sections):
    def shown(train):
        trial = lesutil.what_if(LogisticRegression(), train, OTHERS, [X.index[30]], TRUE[FLIPPED], seeds=2)
        return sections(result, what_if=trial)["Did acting on it help?"]

    in_another_order = shown((X[:40][::-1], Y[:40][::-1]))
    assert f"The 3 rows of this change row {X.index[30]} label {Y.iloc[30]} its cells" in in_another_order
    assert all(f"row {name} label {Y[name]} new label {TRUE[name]}" in in_another_order for name in FLIPPED)
    assert "of this change" not in shown((X[:41], Y[:41]))


def test_a_change_that_cannot_matter_is_said_to_be_small(result, sections):
    trial = lesutil.what_if(LogisticRegression(), TRAIN, OTHERS, [0], seeds=2)

    def opening(high):
        return sections(result, what_if=replace(trial, before=2.0, value=0.001, low=-0.01, high=high))["opening"]

    assert "by less than 2%" in opening(0.03) and "less than" not in opening(0.3)


def test_only_a_name_that_repeats_gets_its_position(result, sections):
    assert "position" not in sections(result)["The worst predictions"]
    arrays = [(x.to_numpy(), y.to_numpy()) for x, y in (TRAIN, TEST)]
    found = lesutil.leave_one_out(head(), *arrays, l2=0.01)
    (first, second, third), (worst,) = found.suspects(3).position, found.worst(1).position
    files = ["twice.png" if row in (second, third) else f"{row}.png" for row in range(40)]
    page = sections(found.with_examples(train_files=files, test_files=[f"test {row}.png" for row in range(50)]))
    assert f": {first}.png, twice.png (position {second})" in page["opening"]
    assert f"test {worst}.png label" in page["The worst predictions"]
    assert not re.search(r"(row|test point) \d", " ".join(page.values()))


def test_the_verdict_follows_the_size_of_the_changes(sections):
    x = np.random.default_rng(1).normal(size=(200, 6))
    y = x[:, 0] + np.random.default_rng(2).normal(size=200)

    def opening(m, alpha, **options):
        return sections(lesutil.rerun(Ridge(alpha), (x[:m], y[:m]), (x[100:], y[100:]), **options))["opening"]

    assert "is unstable" in opening(9, 0.01) and "The model is stable" in opening(100, 300)
    assert "cannot tell" in opening(100, 300, rows=5)


@pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")
@pytest.mark.parametrize("seeds", [1, 4])
def test_no_row_is_said_to_help_or_hurt_by_noise(seeds, sections):
    def ignoring(inputs, labels, keep, seed):
        level = np.random.default_rng([seed, *keep.tolist()]).normal()
        return lambda new: np.full(len(new), level)

    found = lesutil.rerun(ignoring, TRAIN, TEST, "squared", seeds=seeds)
    page = sections(found)
    assert not re.search("help most|hurt most|its loss most|also helps", " ".join(page.values()))
    assert "cannot tell" in page["opening"] and not found.suspects().also_helps.any()
