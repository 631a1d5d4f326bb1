"""Digests of rows, and telling copies from rows that repeat by chance."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge

import lesutil
from lesutil.inputs.digests import Digests, digest_parts, digest_rows
from lesutil.inputs.rows import Inputs, Rows


@given(seed=st.integers(0, 99), width=st.integers(1, 6))
def test_rows_have_one_digest_in_every_form_and_other_rows_another(seed, width):
    x = np.random.default_rng(seed).choice([-1, -0.0, 0, 0.1, 1, 2**20], size=(30, width))
    found = digest_parts([x]).whole
    np.testing.assert_array_equal(found[:, None] == found, (x[:, None] == x).all(2))
    forms = [x.astype("f4"), np.asfortranarray(x), x.astype(object), x.tolist(), pd.DataFrame(x), torch.tensor(x)]
    for form in (*forms, sparse.csr_matrix(x), sparse.coo_array(x), x[:, :, None]):
        np.testing.assert_array_equal(digest_parts([form]).whole, found)
    np.testing.assert_array_equal(digest_rows(Rows.of(Inputs((torch.tensor(x),)))).whole, found)


def test_text_gaps_times_and_ragged_rows_have_digests():
    table = pd.DataFrame(
        {
            "text": ["a", "a", "b", None, "a", "a"],
            "kind": pd.Categorical(list("xxxxyx")),
            "gap": [np.nan, np.nan, 1, 1, np.nan, np.nan],
            "day": pd.to_datetime(["2024-01-01"] * 5 + ["2024-01-02"], utc=True),
        }
    )
    for part in (table, ["a", "a", "b", "c", "d", "e"], [[1], [1], [1, 2], [2, 1], [3], []]):
        found = digest_parts([part]).whole
        assert found[0] == found[1] and len(set(found)) == 5


def bits(draws, labels, count, flipped):
    return (labels[:, None] + (draws.random((len(labels), count)) < flipped)) % 2


def one_hot(draws, labels, *levels):
    return np.hstack([np.eye(count)[(labels + draws.integers(count, size=len(labels))) % count] for count in levels])


BY_CHANCE = {
    "one bit": lambda draws, y: bits(draws, y, 1, 0.2),
    "bits that follow the label": lambda draws, y: bits(draws, y, 12, 0.05),
    "many bits": lambda draws, y: bits(draws, y, 16, 0.4),
    "rare bits": lambda draws, y: draws.random((len(y), 100)) < 0.02,
    "a category of three": lambda draws, y: one_hot(draws, y, 3),
    "a category of forty": lambda draws, y: one_hot(draws, y, 40),
    "three categories": lambda draws, y: one_hot(draws, y, 2, 12, 5),
    "scaled counts": lambda draws, y: (draws.poisson(2 + y[:, None], (len(y), 3)) - 2.31) / 1.57,
    "rounded numbers": lambda draws, y: (draws.normal(size=(len(y), 2)) + y[:, None]).round(1),
    "rectified numbers": lambda draws, y: draws.normal(size=(len(y), 4)).clip(0),
}


def problem(make, m=4000, seed=0):
    draws = np.random.default_rng(seed)
    y = draws.integers(2, size=m)
    return make(draws, y).astype(float), y


@pytest.mark.parametrize("make", BY_CHANCE.values(), ids=BY_CHANCE)
def test_discrete_features_get_a_certificate_that_holds(make):
    (x, y), (fresh, labels) = problem(make), problem(make, seed=1)
    assert len(np.unique(x, axis=0)) < 0.99 * len(x)
    certificate = lesutil.certify(x, y)
    assert (certificate.predict(fresh) != labels).mean() <= certificate.error_bound


@pytest.mark.parametrize("make", BY_CHANCE.values(), ids=BY_CHANCE)
@pytest.mark.parametrize("m", [30, 300, 3000])
def test_discrete_features_give_no_false_overlap(make, m):
    def digests(seed):
        x, y = problem(make, m, seed)
        return Digests.of(digest_parts([x]), torch.tensor(y))

    assert not any(digests(seed).count_also_in(digests(seed + 100)) for seed in range(10))


FEATURES = {
    "numbers": lambda draws, y: draws.normal(size=(len(y), 30)),
    "two numbers": lambda draws, y: draws.normal(size=(len(y), 2)),
    "bits": lambda draws, y: bits(draws, y, 60, 0.5),
    "a number among bits": lambda draws, y: np.column_stack([bits(draws, y, 5, 0.5), draws.normal(size=len(y))]),
}
COPIES = {
    "ten rows": lambda draws: np.arange(10).repeat(200),
    "a join": lambda draws: np.arange(2000).repeat(2),
    "a bootstrap": lambda draws: draws.integers(2000, size=2000),
    "a small class oversampled": lambda draws: np.r_[np.arange(2000), draws.integers(50, size=500)],
    "one row for nearly all": lambda draws: np.r_[np.arange(100), np.zeros(1900, int)],
}


@pytest.mark.parametrize("make", FEATURES.values(), ids=FEATURES)
@pytest.mark.parametrize("pick", COPIES.values(), ids=COPIES)
def test_copies_get_no_certificate_whatever_their_labels(make, pick):
    (x, y), draws = problem(make), np.random.default_rng(1)
    rows = pick(draws)
    for labels in (y[rows], draws.integers(2, size=len(rows))):
        with pytest.raises(lesutil.InputError, match="repeat another row"):
            lesutil.certify(x[rows], labels)


def test_a_few_copies_are_let_through():
    x, y = problem(FEATURES["numbers"])
    x[:20] = x[20:40]
    assert lesutil.certify(x, y).m == 3600


@pytest.mark.parametrize("make", [*FEATURES.values(), BY_CHANCE["many bits"]], ids=[*FEATURES, "discrete"])
def test_test_points_that_are_training_rows_raise_a_doubt_that_stays(make):
    x, y = problem(make, 300)
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="overlap: 2[0-2] of the 120"):
        result = lesutil.rerun(Ridge(), (x[:200], y[:200]), (x[180:].astype("f4"), y[180:]), rows=[0])
    assert "overlap" in repr(result)
    with warnings.catch_warnings(action="error"):
        lesutil.rerun(Ridge(), (x[:200], y[:200]), (x[200:], y[200:]), rows=[0])
