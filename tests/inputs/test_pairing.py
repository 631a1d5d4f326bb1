"""Labels, groups, masks and a certificate's labels are paired with the rows by one rule."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from torch import nn

import lesutil

M = 200
DRAWS = np.random.default_rng(0)
X = DRAWS.normal(size=(M, 3))
Y = (X[:, 0] > 0).astype(int)
TEST = DRAWS.normal(size=(5, 3)), np.arange(5) % 2
ORDER = DRAWS.permutation(M)
NAMES = np.array([f"row {row}" for row in range(M)])
MODEL = nn.Linear(3, 2)

# For each use: the column's values, and what is computed from the table and the column.
USES = {
    "labels": (Y, lambda x, column: lesutil.sgd_step(MODEL, (x, column), TEST).values),
    "an estimator's labels": (Y, lambda x, column: lesutil.rerun(Ridge(), (x, column), table(), rows=[0]).values),
    "groups": (np.arange(M) % 3, lambda x, column: lesutil.rerun(Ridge(), (x, Y), table(), groups=column).values),
    "mask": (X[:, 1] > 1, lambda x, column: lesutil.sgd_step(MODEL, (x, Y), TEST, rows=column).values),
    "certify": (Y, lambda x, column: list(lesutil.certify(x, column).terms.values())),
}


def table():
    return pd.DataFrame(TEST[0]), TEST[1]


@pytest.fixture(params=USES)
def use(request):
    return USES[request.param]


def test_an_index_of_ones_own_in_another_order_pairs_by_index(use):
    values, compute = use
    x = pd.DataFrame(X, NAMES)
    np.testing.assert_array_equal(compute(x, pd.Series(values, NAMES).iloc[ORDER]), compute(x, values))


def test_an_index_that_cannot_pair_leaves_the_positions(use):
    values, compute = use
    x = pd.DataFrame(X, ORDER * 2)
    np.testing.assert_array_equal(compute(x, pd.Series(values)), compute(x, values))


@pytest.mark.parametrize(
    ("index", "own", "advice"),
    [
        (ORDER, None, r"\.loc\[\w+\.index\]"),
        (None, ORDER, "to_numpy"),
        (NAMES[ORDER // 2], NAMES[:100].repeat(2), "repeat"),
    ],
    ids=["column reset", "table reset", "repeated names"],
)
def test_where_either_could_be_meant_the_refusal_gives_the_line(use, index, own, advice):
    values, compute = use
    with pytest.raises(lesutil.InputError, match=f"same index in different orders.*{advice}"):
        compute(pd.DataFrame(X, index), pd.Series(values, own))
