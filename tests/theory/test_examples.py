"""The finite problems and the counterexamples, against closed forms and plainer computations."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lesutil.theory.checking import CheckFailed
from lesutil.theory.checks import counterexamples, deviation
from lesutil.theory.checks.martingale import splits
from lesutil.theory.problems.bit_problems import BitProblem
from lesutil.theory.problems.small_problems import Problem, memoriser, random_problem, without


def test_proposition_a2_fails_as_printed_and_holds_at_twice_the_bound():
    example = counterexamples.proposition_a2_as_printed()
    assert [float(x) for x in (example.claimed, example.actual, example.repaired)] == pytest.approx(
        [23.8, 30.886, 47.6], abs=1e-3
    )


def test_the_memorisers_constants():
    assert memoriser(5, 3).constants == {"m": 3, "M_l": 1, "M_beta": 1, "B": Fraction(1, 5), "D": 1}


@given(st.integers(0, 1000))
def test_conditional_means_against_bayes_rule(seed):
    problem = random_problem(seed, m=3)
    gap = problem.variable(problem.scaled_gap)
    for start, mean in problem.given_first(gap, 1).items():
        chances = {s: p for s, p in problem.samples.items() if s[:1] == start}
        assert mean == sum(p * gap[s] for s, p in chances.items()) / sum(chances.values())
    plain = sum(p * math.exp(gap[s] / 2) for s, p in problem.samples.items())
    assert float(problem.mean_exp(gap, Fraction(1, 2))) == pytest.approx(plain, rel=1e-12)
    assert abs(problem.mean(gap)) <= problem.constants["B"] + problem.constants["D"]


def test_both_events_have_weight_in_most_problems():
    assert sum(0 < split.values["tau"] < 1 for split in splits()) >= 8


def test_counting_ones_agrees_with_listing_samples():
    bit = BitProblem(Fraction(1, 5), 6, Fraction(2, 3))
    listed = Problem((1 - bit.chance, bit.chance), bit.m, lambda sample, z: bit.loss(sum(sample), z))
    assert bit.constants == listed.constants
    level, delta = bit.quantile(Fraction(3, 10)), Fraction(3, 10)
    gaps = [(listed.scaled_gap(s) / bit.m, p) for s, p in listed.samples.items()]
    assert (
        sum(p for gap, p in gaps if gap > level) <= delta < sum(p for gap, p in gaps if gap >= level) == bit.tail(level)
    )


def test_the_bad_probability_against_a_grid_over_all_samples():
    m, eta, grid = 7, Fraction(3, 10), [Fraction(n, 4) for n in range(5)]

    def is_bad(sample):
        sums = (sum(1 - abs(x - z) for z in without(sample, k)) / m for k in range(m) for x in grid)
        return any(abs(value - Fraction(1, 2)) > eta for value in sums)

    assert deviation.bad_probability(m, eta) == Fraction(sum(map(is_bad, itertools.product((0, 1), repeat=m))), 2**m)


@pytest.mark.parametrize(
    ("name", "arguments", "actual", "claimed"),
    [
        ("expected_gap", (), 3 / 10, 1 / 15),
        ("expected_gap_at_every_size", (3,), 0.1 * 0.99**3, 0.218 / 3),
        ("sufficient_condition", (), 0.0309626, 0.0308695),
        ("stale_threshold", (121.00055, 3464.97, 22.91), 343.485, 335.641),
        ("corollary_from_lemma", (), math.exp(1 / 2), math.exp(1 / 8)),
        ("small_prefactor", (), 1 / 512, 1e-4 / 0.4 * math.exp(-0.05)),
        ("unbounded_space", (), 0.9039, 0.5),
        ("integer_time", (), 0.01, 0.2 / 99),
        ("small_sample", (), 0.999999, 0.68915),
        ("wide_doob_difference", (), 39.2, 1.8),
        ("changed_divisor", (), 1 / 4, 1 / 8),
        ("penalised_loss", (), 0.185795, 0),
        ("independent_runs", (), 1 / 4, 0.004),
    ],
)
def test_counterexample(name, arguments, actual, claimed):
    example = getattr(counterexamples, name)(*arguments)
    assert (float(example.actual), float(example.claimed)) == pytest.approx((actual, claimed), rel=1e-5)


def test_the_long_penalised_step_against_its_chain_on_three_points():
    # On -1, 0 and 1: a 0 turns the sign of theta, and the 1 sends it to 1, 1 and 0.
    chain = 0.98 * np.eye(3)[::-1] + 0.02 * np.eye(3)[[2, 2, 1]]
    away_from_zero = 1 - np.linalg.matrix_power(chain, 50)[1, 1]
    example = counterexamples.long_penalised_step()
    assert (float(example.actual), float(example.claimed)) == pytest.approx((away_from_zero / 2, 4 / 50))


@pytest.mark.parametrize("universal", [Fraction(1, 10), Fraction(7)])
def test_no_universal_constant_saves_the_prefactor(universal):
    example = counterexamples.small_prefactor(universal)
    assert example.claimed < example.actual


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: counterexamples.expected_gap(cells=3),
        lambda: counterexamples.long_penalised_step(rate=Fraction(1, 2)),
        lambda: counterexamples.sufficient_condition(26_793),
        lambda: counterexamples.sufficient_condition(26_957),
        lambda: counterexamples.Counterexample("beyond the repair", 3, 1, 2),
    ],
)
def test_an_example_that_does_not_refute_raises(attempt):
    with pytest.raises(CheckFailed):
        attempt()


def test_the_chance_that_reruns_mislead_against_a_simulation():
    m, features, samples = 60, 300, 10_000
    mistakes = np.sort(np.random.default_rng(0).binomial(m, 0.5, size=(samples, features)), axis=1)
    is_clear = mistakes[:, 1] - mistakes[:, 0] >= 2
    is_broken = 0.5 - mistakes[:, 0] / m > math.sqrt(math.log(1 / 0.05) / (2 * m))
    chance = counterexamples.measured_constants(m, features).actual
    assert chance == pytest.approx(np.mean(is_clear & is_broken), abs=4 * 0.5 / math.sqrt(samples))


def test_with_one_feature_there_is_no_choice_and_the_bound_holds():
    with pytest.raises(CheckFailed):
        counterexamples.measured_constants(200, features=1)
