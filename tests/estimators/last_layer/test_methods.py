import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lesutil
from lesutil.estimators.last_layer import hessian, lbfgs, methods, stepped
from lesutil.estimators.last_layer.leave_one_out import METHODS
from lesutil.estimators.last_layer.linalg import add_lower_product, mirror

pytestmark = pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")

SHAPES = {
    "tall": {"m": 80, "d": 4},
    "wide": {"m": 12, "d": 30},
    "between": {"m": 20, "d": 12, "outputs": 6},
    "rank-deficient": {"m": 25, "d": 10, "rank": 3},
    "two classes": {"outputs": 2},
    "twenty classes": {"m": 40, "d": 6, "outputs": 20},
    "many features": {"m": 90, "d": 70, "outputs": 4},
    "no bias": {"bias": False},
    "binary": {"loss": "binary", "outputs": 1},
    "wide binary": {"loss": "binary", "outputs": 1, "m": 10, "d": 25},
    "regression": {"loss": "squared", "outputs": 1},
    "wide regression of two targets": {"loss": "squared", "outputs": 2, "m": 10, "d": 15},
}


@pytest.fixture(params=["woodbury", "dense"])
def route(request, monkeypatch):
    def choose(problem, **_):
        return request.param if problem.is_softmax else "dense"

    monkeypatch.setattr(hessian, "choose_route", choose)
    monkeypatch.setattr(methods, "choose_route", choose)


@pytest.mark.parametrize("l2", [1e-2, 1e-7])
@pytest.mark.parametrize("shape", SHAPES)
def test_influence_equals_a_dense_autograd_hessian(make_case, assert_within, device, route, shape, l2):
    case = make_case(**SHAPES[shape], l2=l2)
    result = lesutil.leave_one_out(**case.arguments, method="influence", device=device)
    assert_within(result.values, case.reference("influence"))
    assert_within(result.self_values, case.reference("influence", at=case.train).diagonal())


@pytest.mark.parametrize("method", ["newton", "retrain"])
@pytest.mark.parametrize("shape", SHAPES)
def test_newton_and_retrain_equal_plain_loops(make_case, assert_within, device, route, shape, method):
    case, rows = make_case(**SHAPES[shape], l2=1e-3), [7, 0, 3]
    result = lesutil.leave_one_out(**case.arguments, method=method, rows=rows, device=device)
    both = tuple(torch.cat([test, train[rows]]) for test, train in zip(case.test, case.train, strict=True))
    expected = case.reference(method, rows, at=both)
    assert_within(result.values, expected[:, :-3], 1e-5 if method == "retrain" else 1e-6)
    assert_within(result.self_values, expected[:, -3:].diagonal(), 1e-5)
    assert result.facts["weights_moved"] == pytest.approx(float((case.minimiser(case.theta()) - case.theta()).norm()))


@pytest.mark.parametrize("shape", ["wide", "between", "wide binary"])
def test_retrain_on_separable_points_at_the_papers_penalty(make_case, assert_within, device, shape):
    case = make_case(**SHAPES[shape], l2=1e-7)
    result = lesutil.leave_one_out(**case.arguments, method="retrain", device=device)
    assert_within(result.values[:3], case.reference("retrain", range(3)), 1e-5)


@given(
    m=st.integers(2, 25),
    d=st.integers(1, 12),
    classes=st.integers(2, 20),
    power=st.integers(-7, 1),
    seed=st.integers(0, 99),
)
def test_influence_at_any_size(make_case, assert_within, m, d, classes, power, seed):
    case = make_case(m=m, d=d, outputs=classes, l2=10.0**power, seed=seed)
    assert_within(lesutil.leave_one_out(**case.arguments, method="influence").values, case.reference("influence"))


@pytest.mark.parametrize("method", METHODS[1:])
def test_no_penalty_is_served_when_the_features_allow(make_case, assert_within, method):
    case = make_case(m=80, d=3, l2=0.0)
    result = lesutil.leave_one_out(**case.arguments, method=method, rows=[1, 2])
    assert_within(result.values, case.reference(method, [1, 2]), 1e-5)


def test_newton_is_exact_for_a_regression(make_case, assert_within):
    case = make_case(loss="squared", outputs=1)
    result = lesutil.leave_one_out(**case.arguments, method="newton", rows=range(4))
    assert_within(result.values, case.reference("retrain", range(4)), 1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", ["between", "binary", "regression"])
def test_leverage_is_the_largest_share_of_the_hessian(make_case, route, shape, method):
    case = make_case(**SHAPES[shape]).fitted()
    full, rows = case.hessian(case.theta()), range(6)
    shares = [torch.linalg.eigvals(torch.linalg.solve(full, full - case.hessian(case.theta(), i))) for i in rows]
    result = lesutil.leave_one_out(**case.arguments, method=method, rows=rows)
    assert result.facts["largest_leverage"] == pytest.approx(float(torch.stack(shares).real.max()))
    assert 0.3 < float(result._contents.matrix.by_row["leverages"].max()) / result.facts["largest_leverage"] <= 1 + 1e-9


@pytest.mark.parametrize("method", ["influence", "newton"])
def test_a_large_matrix_is_summarised_in_blocks_and_built_on_demand(
    make_case, assert_within, monkeypatch, route, method
):
    case = make_case(m=40)
    whole = lesutil.leave_one_out(**case.arguments, method=method)
    monkeypatch.setattr("lesutil.results.matrix.HELD_BYTES", 0)
    monkeypatch.setattr(hessian, "block_size", lambda *_, **__: 7)
    lazy = lesutil.leave_one_out(**case.arguments, method=method)
    assert dict(lazy.constants()) == pytest.approx(dict(whole.constants()))
    assert lazy.facts == pytest.approx(whole.facts)
    assert_within(lazy.by_class("max", signed=True), whole.by_class("max", signed=True))
    assert [pair[:2] for pair in lazy.top(150)] == [pair[:2] for pair in whole.top(150)]
    assert lazy.check(4).relative_error == pytest.approx(whole.check(4).relative_error)
    assert not lazy._contents.matrix.is_held
    assert_within(lazy.values, whole.values)


def test_large_features_with_a_tiny_penalty_keep_their_digits(make_case, assert_within):
    case = make_case(m=12, d=30, l2=1e-7)
    case.train, case.test = ((x * 1e4, y) for x, y in (case.train, case.test))
    case.model.weight.data /= 1e4
    # The answer is all but free of l2 in the span of the features, where the reference needs a larger one.
    result = lesutil.leave_one_out(**case.arguments, method="influence")
    case.l2 = 1e-2
    assert_within(result.values, case.reference("influence"), 1e-5)


def test_influence_on_many_strips_with_an_empty_class_and_repeated_rows(make_case, assert_within, device, route):
    case = make_case(m=210, d=100, outputs=5, l2=1e-4)
    case.train = (case.train[0], case.train[1].where(case.train[1] != 2, 0))
    expected, expected_self = case.reference("influence"), case.reference("influence", at=case.train).diagonal()
    for rows in ([209, 3], [5] * 210, [*range(210), 0]):
        result = lesutil.leave_one_out(**case.arguments, method="influence", rows=rows, device=device)
        assert_within(result.values, expected[rows])
        assert_within(result.self_values, expected_self[rows])


@pytest.mark.parametrize("method", ["auto", "retrain"])
def test_refits_in_pieces_and_at_a_glance_equal_those_made_at_once(make_case, assert_within, monkeypatch, method):
    arguments = make_case(m=40, d=6, outputs=20, l2=1e-4).arguments
    monkeypatch.setattr(lbfgs, "GLANCE", 1)
    at_once = lesutil.leave_one_out(**arguments, method=method)
    monkeypatch.undo()
    for module in (lbfgs, stepped):
        monkeypatch.setattr(module, "steps_at_once", lambda points: 3)
    assert_within(lesutil.leave_one_out(**arguments, method=method).values, at_once.values)


def test_each_row_keeps_its_digits_however_sure_the_model_is(make_case, monkeypatch):
    case = make_case(m=20, d=12, outputs=6, l2=1e-3)
    case.model.weight.data *= 2000
    with torch.no_grad():
        own = case.model(case.train[0]).softmax(1)[range(20), case.train[1]]
    assert (own == 0).any() and (own == 1).any()
    results = []
    for route in ("woodbury", "dense"):
        for module in (hessian, methods):
            monkeypatch.setattr(module, "choose_route", lambda _, route=route, **__: route)
        results.append(lesutil.leave_one_out(**case.arguments, method="influence"))
    fast, plain = results
    size = plain.values.abs().amax(1, keepdim=True)
    assert ((fast.values - plain.values).abs() <= 1e-8 * size + 1e-150).all()
    torch.testing.assert_close(fast.self_values, plain.self_values, rtol=1e-8, atol=1e-250)
    torch.testing.assert_close(fast._contents.matrix.by_row["leverages"], plain._contents.matrix.by_row["leverages"])


@pytest.mark.parametrize("size", [1, 96, 129, 700])
def test_a_symmetric_product_by_strips(size):
    left = torch.randn(size, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    out = add_lower_product(left.new_full((size, size), torch.nan), left, left, keep=False)
    torch.testing.assert_close(mirror(add_lower_product(out, left, left, 2)), 3 * left @ left.T)
