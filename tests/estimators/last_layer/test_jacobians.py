import pytest
import torch

import lesutil
from lesutil.estimators.last_layer import sizes
from lesutil.estimators.last_layer.dense import DenseFactor
from lesutil.estimators.last_layer.hessian import leverages
from lesutil.estimators.last_layer.jacobians import Held, Implied
from lesutil.estimators.last_layer.leave_one_out import softmax_problem

pytestmark = pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")


@pytest.mark.parametrize("l2", [1e-2, 1e-12])
@torch.no_grad()
def test_implied_jacobians_equal_those_written_out(make_case, assert_within, monkeypatch, l2):
    case = make_case(m=60, d=6, outputs=20)
    inputs, labels = case.train
    inputs[:, 0] = inputs[:, 1] + 1e-5 * inputs[:, 0]  # at the tiny penalty, blocks of H^-1 would lose ten digits
    _, problem = softmax_problem(case.model, (inputs, labels), case.test, l2, torch.device("cpu"))
    rows, some = torch.arange(9), torch.tensor([1, 4, 8])
    implied = DenseFactor(problem).jacobians(rows).only(some)
    monkeypatch.setattr(sizes, "_FEW_FEATURES", 0)
    held = DenseFactor(problem).jacobians(rows).only(some)
    assert isinstance(implied, Implied) and isinstance(held, Held)
    vectors, pushes = torch.randn(3, 19 * 7).double(), torch.randn(3, 20).double()
    assert_within(implied.products(), held.products(), 1e-9)
    assert_within(implied.times(vectors), held.times(vectors), 1e-7)
    assert_within(implied.combined(pushes), held.combined(pushes), 1e-7)


@pytest.mark.parametrize("method", ["auto", "newton", "retrain"])
@pytest.mark.parametrize("loss", ["cross_entropy", "squared"])
def test_values_do_not_depend_on_whether_jacobians_are_held(
    make_case, assert_within, monkeypatch, device, method, loss
):
    arguments = make_case(m=60, d=3, outputs=8, loss=loss, l2=1e-4).arguments
    implied = lesutil.leave_one_out(**arguments, method=method, device=device)
    monkeypatch.setattr(sizes, "_FEW_FEATURES", 0)
    held = lesutil.leave_one_out(**arguments, method=method, device=device)
    assert_within(implied.values, held.values)
    assert implied.facts["largest_leverage"] == pytest.approx(held.facts["largest_leverage"])


@pytest.mark.parametrize("outputs", [1, 2, 30])
def test_leverages_are_lower_bounds_and_the_largest_is_exact(outputs):
    roots = torch.randn(200, outputs, outputs).double() * torch.rand(200, 1, 1)
    shares = roots @ roots.mT
    found, exact = leverages(shares), torch.linalg.eigvalsh(shares)[:, -1]
    assert (found <= exact * (1 + 1e-12)).all()
    assert float(found.max()) == pytest.approx(float(exact.max()), rel=1e-12)
