"""The gap and the page claim what the runs show, and no more."""

import html
import json
import math
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

import lesutil
from lesutil.results.contents import ByRow, Details
from lesutil.results.facts import Design, Randomness, Reruns
from lesutil.results.limits import Evidence, Reading
from lesutil.results.matrix import Block, Matrix


def sides(seed=0, m=30, tests=20):
    draws = np.random.default_rng(seed)
    x = draws.normal(size=(m + tests, 3))
    y = x.sum(1) + draws.normal(size=m + tests)
    return (x[:m], y[:m]), (x[m:], y[m:])


@pytest.fixture
def page(tmp_path):
    def text_of(result):
        result.report(tmp_path / "page.html")
        body = (tmp_path / "page.html").read_text("utf-8").partition("<body>")[2]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", body.replace("</a>", ""))).split())

    return text_of


def test_a_gap_that_the_test_points_contradict_is_doubted():
    (x, y), test = sides(m=20)
    result = lesutil.rerun(KNeighborsRegressor(2), (x.repeat(3, 0), y.repeat(3) + np.arange(60) % 3 / 10), test)
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="independent"):
        gap = result.gap()
    assert gap.observed == result.facts["test_loss"] - result.facts["train_loss"] > gap.high
    assert f"{gap.observed:.3g}, outside" in repr(gap) and "Warning" in repr(gap)


@pytest.mark.parametrize("tests", [3, 300])
def test_independent_rows_raise_no_alarm(tests):
    with warnings.catch_warnings(action="error"):
        for seed in range(15):
            train, test = sides(seed, tests=tests)
            result = lesutil.leave_one_out(torch.nn.Linear(3, 1), train, test, l2=0.1, loss="squared", method="newton")
            assert not result.gap().is_contradicted


def test_one_wild_test_point_raises_no_alarm():
    train, (x, y) = sides(tests=300)
    y[0] += 100
    result = lesutil.leave_one_out(torch.nn.Linear(3, 1), train, (x, y), l2=0.1, loss="squared", method="newton")
    gap = result.gap()
    assert gap.observed > gap.high and not gap.is_contradicted


def test_no_change_is_not_called_stable(page):
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="No loss changed"):
        result = lesutil.rerun(DummyRegressor(strategy="constant", constant=0), *sides())
    assert "stable" not in repr(result.gap()) and "by up to" not in page(result)
    assert "cannot tell whether the model is stable" in page(result)


def test_a_change_within_rounding_is_not_called_stable():
    def fit(inputs, labels, keep, seed):
        return lambda new: new[:, 0] + 1e-13 * labels[keep.numpy()].sum()

    result = lesutil.rerun(fit, *sides(), "squared")
    assert result.values.any() and result.gap().ratio == 0 and "stable" not in repr(result.gap())


def test_the_page_shows_negative_losses_and_the_position_of_a_repeated_name(page):
    (x, y), test = sides()
    y[17] += 12
    index = ["east", "west"] * 15
    result = lesutil.rerun(Ridge(), (pd.DataFrame(x, index), y), test, lambda f, y: (f[:, 0] - y).abs() - 50)
    line = result.to_frame().iloc[17]
    text = page(result)
    assert "likeliest to be wrong: west (position 17)" in text
    assert f"loss when left out {line.held_out_loss:.2g}" in text


@pytest.mark.parametrize("options", [{"rows": 6}, {"rows": [1, 2, 3, 4, 5, 6]}])
def test_the_page_of_some_rows_names_no_suspects(options, page):
    text = page(lesutil.rerun(Ridge(), *sides(), **options))
    assert "Only 6 rows were measured" in text and "of the 6 that were measured" in text
    assert not re.search("Look first|Likely wrong|by up to|exact", text)


def by_folds(errors, evidence=None):
    """A result with every row's held-out loss, and values that are noise."""
    train, test = sides()
    train[1][7] += 20
    contents = lesutil.rerun(Ridge(), train, test)._contents
    noise = torch.randn(30, 20, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    by_row = ByRow(self_values=contents.by_row.self_values, held_out_losses=contents.by_row.held_out)
    by_row = replace(by_row, removals=torch.zeros(30, dtype=torch.int64))
    if errors:
        unknown = torch.full((30,), math.inf, dtype=torch.float64)
        by_row = replace(by_row, own_errors=unknown, effect_errors=unknown, degrees=torch.zeros(30))
    reruns = Reruns(design=Design.FOLDS, runs=20, randomness=Randomness.SEEDS_MATTER)
    folded = replace(
        contents,
        matrix=Matrix((30, 20), lambda: map(Block, noise.split(7))),
        errors=Matrix((30, 20), lambda: map(Block, (noise.abs() * math.inf).split(7))) if errors else None,
        facts=replace(contents.facts, reruns=reruns, loss_bound=1000.0),
        known_by_row=by_row,
        details=Details(train_variance=1.0, evidence=evidence),
    )
    return lesutil.LeaveOneOut(folded)


@pytest.mark.parametrize("errors", [False, True])
def test_folds_rank_suspects_and_claim_nothing_of_the_values(errors, page, tmp_path):
    by_folds(errors).save(tmp_path / "s.npz")
    assert json.loads(np.load(tmp_path / "s.npz")["header"].item())["format"] == 3
    for result in (by_folds(errors), lesutil.load(tmp_path / "s.npz")):
        constants, text = result.constants(), page(result)
        assert all(map(math.isnan, constants.values())) and set(constants.limits.values()) == {(0, math.inf)}
        assert set(result.bounds().status.values()) == {"assumed", "worst case"}
        assert not any(pair.is_clear for pair in result.top(3))
        assert "likeliest to be wrong: row 7" in text and not re.search(r"by up to|hurt most|help most|\bnan\b", text)
        assert result.gap().value == pytest.approx(-float(result.self_values.mean()))
        assert "stable" not in repr(result.gap()) and "here" not in repr(result.versus(result))
        assert "noise" in result.plot(Figure().subplots()).get_title()


def test_folds_with_some_true_removals_give_lower_estimates(page):
    proof = Evidence(0.5, [Reading(0.5, 0.01, 5)], [Reading(0.6, 0.01, 5)])
    result = by_folds(True, {"M_beta": proof, "B": proof})
    low, high = result.constants().limits["M_beta"]
    assert 14 < low < result.constants().M_beta == 15 and high == math.inf and result.constants().lower_estimates
    assert "by about 0.5" in page(result)


def test_lazy_standard_errors_give_what_held_ones_do():
    contents = lesutil.rerun(Ridge(), *sides())._contents
    errors = torch.rand(30, 20, generator=torch.Generator().manual_seed(0), dtype=torch.float64) / 20
    contents = replace(contents, known_by_row=replace(contents.by_row, degrees=torch.full((30,), 9.0)))
    lazy = Matrix((30, 20), lambda: map(Block, errors.split(7)))
    result = lesutil.LeaveOneOut(replace(contents, errors=lazy))
    assert all(pair.standard_error == errors[pair.train, pair.test] for pair in result.top(20)) and not lazy.is_held
    assert torch.equal(result.standard_errors, errors)
