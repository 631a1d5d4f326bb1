"""Every doubt stays with its result: in the print-out, the file and the page."""

import html

import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn

import lesutil
from lesutil.estimators import Block, Estimator, measure, prepare

X = torch.randn(30, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = X.sum(1, keepdim=True).sin()
TRAIN, TEST = (X[:20], Y[:20]), (X[20:], Y[20:])
MODEL = nn.Linear(3, 1).double()
DOUBT = "draws random numbers as it is read"


class Jittered(torch.utils.data.Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, row):
        return X[row] + 0.01 * torch.randn(3), Y[row]


class Constant(Estimator):
    trained = "nothing"

    def block(self, rows):
        return Block(torch.ones(len(rows), 10))


CALLS = {
    "rerun": lambda train: lesutil.rerun(Ridge(), train, TEST),
    "leave_one_out": lambda train: lesutil.leave_one_out(MODEL, train, TEST, l2=0.1, loss="squared"),
    "sgd_step": lambda train: lesutil.sgd_step(MODEL, train, TEST, loss="squared"),
    "own estimator": lambda train: measure(prepare(MODEL, train, TEST, loss="squared"), Constant()),
}


def words(text):
    return " ".join(html.unescape(text).split())


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_doubt_about_the_inputs_stays_with_that_result_alone(call, tmp_path):
    with pytest.warns(lesutil.UnsafeEstimateWarning, match=DOUBT):
        result = call(Jittered())
    result.save(tmp_path / "result")
    for each in (result, lesutil.load(tmp_path / "result")):
        assert words(repr(each)).count(DOUBT) == 1
        if isinstance(each, lesutil.LeaveOneOut):
            each.report(tmp_path / "page.html")
            page = words((tmp_path / "page.html").read_text("utf-8"))
            assert DOUBT in page and "These are exact" not in page
    assert "Warning" not in repr(call(TRAIN))
