"""On a GPU, each read of a tensor's value by the host waits for the device. No method may do that once a row."""

import pytest
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import lesutil

pytestmark = pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")
READS = {
    getattr(Tensor, name)
    for name in ["item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__"]
}


class Reads(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += func in READS
        return func(*args, **(kwargs or {}))


def extra_reads_a_row(call, features, body=()):
    torch.manual_seed(0)
    model = nn.Sequential(*body, nn.Linear(features, 6)).double()
    train, test = ((torch.randn(n, features, dtype=torch.float64), torch.arange(n) % 6) for n in (200, 20))
    counts = []
    for rows in (range(20), range(200)):
        with Reads() as reads:
            call(model, train, test, rows=rows).top()
        counts.append(reads.count)
    assert counts[0] > 0
    return (counts[1] - counts[0]) / 180


@pytest.mark.parametrize("features", [5, 100], ids=["dense", "woodbury"])
@pytest.mark.parametrize("method", ["influence", "newton", "retrain"])
def test_leave_one_out(method, features):
    def call(*arguments, rows):
        return lesutil.leave_one_out(*arguments, l2=0.1, method=method, rows=rows)

    assert extra_reads_a_row(call, features) < 0.25


@pytest.mark.parametrize("method", ["exact", "first-order"])
@pytest.mark.parametrize("whole", [False, True])
def test_sgd_step(method, whole):
    def call(*arguments, rows):
        return lesutil.sgd_step(*arguments, method=method, rows=rows)

    # An exact step of a whole model is a pass over the test points, and a block of five is read back and checked.
    limit = 0.5 if whole and method == "exact" else 0.25
    assert extra_reads_a_row(call, 5, [nn.Linear(5, 5), nn.Tanh()] * whole) < limit
