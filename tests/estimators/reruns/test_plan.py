"""seeds="auto": a small, seeded part of `make calibrate`, and what the plan promises."""

import math
import os
from itertools import product

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lesutil
from benchmarks.calibration import gap, limits, problems
from lesutil.estimators.reruns.plan import evidence
from lesutil.estimators.reruns.plan.rounds import FOLDS, Rounds, folds_of_round
from lesutil.estimators.reruns.plan.tally import TESTS
from lesutil.report.records import calibration
from lesutil.results.limits import describe_range
from lesutil.results.own_changes import OwnChanges

pytestmark = pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning")
QUIET, LOUD = (problems.noisy_ridge(1, times, False)[0] for times in (0.02, 2))


def logged(problem):
    """Notes each run in a file, where a fingerprint does not look."""

    def fit(*given):
        with open(os.environ["RUNS_LOG"], "a") as file:  # noqa: PTH123
            file.write("run\n")
        return problem.algorithm(*given)

    return problem._replace(algorithm=fit)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNS_LOG", str(log := tmp_path / "log"))

    def count(problem, **options):
        log.write_text("")
        return logged(problem).rerun(**options), len(log.read_text().splitlines())

    return count


def test_the_limits_cover_and_are_not_merely_wide():
    cases = product(range(10), (0.02, 2))
    lines = pd.DataFrame([line for trial, times in cases for line in limits.known_truth(trial, times, trial % 2, (5,))])
    assert lines.groupby("constant").covered.mean().min() >= 0.85
    assert (lines.high / lines.low)[lines.problem.str.endswith("0.02")].median() < 1.2


def test_noise_alone_has_a_lower_limit_of_0():
    assert pd.DataFrame([line for trial in range(10) for line in limits.only_noise(trial)]).covered.mean() >= 0.9


@pytest.mark.parametrize("problem", [QUIET, LOUD], ids=["pairs", "subsets"])
def test_each_trial_of_a_study_has_its_own_draws(problem):
    def values(trial):
        with limits.other_draws(trial):
            return problem.rerun().values

    assert torch.equal(first := values(0), values(0)) and (first != values(1)).all()


def test_the_recorded_studies_meet_their_targets():
    assert calibration("known").covered.min() >= 0.9 and calibration("real").covered.min() >= 0.85
    assert calibration("gap").covered.min() >= 0.9 > calibration("gap")["covered unwidened"].min()


def test_a_deterministic_algorithm_costs_five_more_runs_and_has_exact_limits(runs):
    plain = QUIET._replace(algorithm=problems.ridge())
    result, made = runs(plain)
    assert made == result.facts["runs"] == 50 + 2 + 5 and "ignores its seed" in repr(result)
    assert torch.equal(result.values, plain.rerun(seeds=1).values)
    assert all(result.constants().limits[name] == (value, value) for name, value in result.constants().items())
    some, made = runs(plain, max_runs=30)
    assert made == 30 and some.constants().limits["B"][1] == math.inf > some.constants().limits["D"][1]


@pytest.mark.parametrize("problem", [QUIET, LOUD], ids=["pairs", "subsets"])
def test_budgets_workers_and_the_cache(problem, runs, tmp_path):
    first, made = runs(problem, max_runs=250, cache=tmp_path / "cache")
    assert 245 < made == first.facts["runs"] <= 250 and first.constants().rest_on_subsets == (problem is LOUD)
    resumed, made = runs(problem, max_runs=250, cache=tmp_path / "cache")
    assert made == 2  # the reference, and one removal
    for other in (resumed, problem.rerun(max_runs=250, n_jobs=2)):
        assert torch.equal(other.values, first.values) and repr(other.constants()) == repr(first.constants())
    assert runs(problem, max_runs=500, cache=tmp_path / "cache")[1] < 330
    first.save(tmp_path / "s")
    loaded = lesutil.load(tmp_path / "s")
    assert loaded.constants(0.8).limits == first.constants(0.8).limits
    assert (loaded.gap().low, loaded.gap().high) == pytest.approx((first.gap().low, first.gap().high), rel=1e-12)
    assert loaded.to_frame().equals(first.to_frame()) and repr(loaded.top()) == repr(first.top())


@given(st.integers(10, 130), st.booleans())
def test_no_budget_is_exceeded(budget, is_loud):
    result = (LOUD if is_loud else QUIET).rerun(max_runs=budget)
    found = result.constants()
    assert result.facts["runs"] <= budget and result.values.isfinite().all()
    for name, (low, high) in found.limits.items():
        assert (low, high) == (0, math.inf) if math.isnan(found[name]) else 0 <= low <= found[name] <= high


def test_100_runs_on_subsets_serve_every_row_and_noise_is_no_finding():
    result = LOUD._replace(train=problems.linear_data(0, 2000, 1)[0]).rerun(max_runs=100)
    assert result.standard_errors.shape == (2000, 30) and result.standard_errors.min() > 0
    assert not any(pair.is_clear for pair in result.top()) and all(pair.is_clear for pair in QUIET.rerun().top(3))


def test_a_budget_of_time_still_gives_a_row():
    result = QUIET.rerun(max_seconds=1e-9)
    assert len(result.values) == 1 and result.constants().limits["B"] == (0, math.inf)


def test_one_seed_is_a_single_draw_and_bounds_take_upper_limits():
    single = LOUD.rerun(seeds=1).constants()
    assert "single draw" in repr(single) and set(single.limits.values()) == {(0, math.inf)}
    result = QUIET.rerun(eval_loss="clipped", loss_bound=20)
    assert result.bounds().constants["B"] == result.constants().limits["B"][1] > result.constants().B


def test_subsets_that_fail_give_way_to_pairs():
    def fit(x, y, keep, seed):
        assert (~keep).sum() < 2
        return LOUD.algorithm(x, y, keep, seed)

    assert not LOUD._replace(algorithm=fit).rerun().constants().rest_on_subsets


def test_subsets_that_disagree_with_true_removals_give_way_to_pairs():
    def fit(x, y, keep, seed):
        predict = LOUD.algorithm(x, y, keep, seed)
        return lambda new: predict(new) + 30 * bool((~keep).sum() > 1 and not keep[7])

    result = LOUD._replace(algorithm=fit).rerun(max_runs=1000)
    assert not result.constants().rest_on_subsets and result.values[7].abs().max() < 10


def test_the_tally_of_subsets_equals_the_definition():
    draws, subsets, plain = torch.Generator().manual_seed(0), Rounds(torch.arange(30)), []
    for number in range(4):
        parts, losses = (
            folds_of_round(number, 30, torch.arange(30) // 2),
            torch.rand(FOLDS, 37, generator=draws).double(),
        )
        assert (parts[::2] != parts[1::2]).all()  # no class is lost
        subsets.add(parts, losses[:, :30], losses[:, 30:])
        plain.append(
            torch.stack([losses[torch.arange(FOLDS) != part].mean(0) - losses[part] for part in parts])[:, 30:]
        )
    tally, plain = subsets.tally(torch.arange(30)), torch.stack(plain)
    torch.testing.assert_close(
        (tally.means[:, TESTS], tally.plain_estimates().errors[:, TESTS]), (plain.mean(0), plain.std(0) / 2)
    )


@pytest.mark.parametrize("count", [1, 2])
def test_rows_that_share_their_folds_get_the_means_of_the_tally(count):
    rounds, units = Rounds(torch.arange(5, 200)), torch.arange(190, 3, -2)
    for number in range(count):
        losses = torch.rand(FOLDS, 207).double()
        rounds.add(folds_of_round(number, 200, None), losses[:, :200], losses[:, 200:])
    torch.testing.assert_close(rounds.means(units), rounds.tally(units).means)


def test_the_gap_is_covered_and_needs_a_uniform_draw():
    assert sum(gap.gap(trial, "ridge, 30 features")[0]["covered"] for trial in range(10)) >= 9
    with pytest.raises(lesutil.InputError, match="uniform draw"):
        QUIET.rerun(rows=range(20)).gap()


def test_versus_finds_a_threefold_difference_and_none_with_itself():
    assert [line["found"] for line in limits.versus(0, 0.1)] == [False, True]


def test_the_limits_of_a_cell_that_seeds_leave_alone_allow_for_rounding():
    (found,) = evidence.reading(torch.full((8,), 0.1, dtype=torch.float64))
    assert found.low(0.95) < 0.1 - 1e-14 < 0.1 + 1e-14 < found.high(0.95) < 0.1001
    assert describe_range(found.low(0.95), found.high(0.95), found.value) == "0.1"


def test_D_is_not_taken_as_exact_because_the_few_repeated_rows_were_quiet():
    draws, held = torch.Generator().manual_seed(0), 0
    truth = (torch.arange(200) % 5 == 4).double()
    for _ in range(100):
        drawn = truth * (1 + torch.randn(200, generator=draws))
        own = OwnChanges(torch.arange(200), drawn, torch.full((200,), 1e-4), truth, None, 200).mean()
        held += own.low(0.95) <= truth.mean() <= own.high(0.95)
    assert held >= 90
