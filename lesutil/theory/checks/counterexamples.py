"""Examples that refute a printed step, or show why a condition is there. Each raises if it does not refute."""

import random
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import sympy as sp

from lesutil.theory.bounds import formulas as f
from lesutil.theory.bounds.expressions import exact, sides
from lesutil.theory.bounds.tuning import tuned
from lesutil.theory.checking import CheckFailed
from lesutil.theory.problems.bit_problems import binomial
from lesutil.theory.problems.scalar_sgd import ScalarSgd
from lesutil.theory.problems.small_problems import memoriser, total

_PRINTED_MEAN_GAP = "2*B/m"
_PRINTED_COST = "2*M**2*t/(Mt**2*m) + 2*M/Mt*sqrt(2*t/m)"
_DEFINITIONS = {**f.GAP_RANGES, **f.LOG_TERM}
_ONE = Fraction(1)


@dataclass(frozen=True)
class Counterexample:
    """`actual` is above the limit that was `claimed` for it, and within the `repaired` limit, if there is one."""

    quantity: str
    actual: Any
    claimed: Any
    repaired: Any = None

    def __post_init__(self) -> None:
        if not self.actual > self.claimed:
            raise CheckFailed(f"{self.quantity}: {self.actual} is not above {self.claimed}.")
        if self.repaired is not None and not self.actual <= self.repaired:
            raise CheckFailed(f"{self.quantity}: {self.actual} is above the repaired limit {self.repaired}.")


def expected_gap(cells: int = 10, m: int = 3) -> Counterexample:
    problem = memoriser(cells, m)
    gap = problem.mean(problem.variable(problem.scaled_gap)) / m
    limits = (exact(formula, **problem.constants) for formula in (_PRINTED_MEAN_GAP, f.MEAN_GAP))
    return Counterexample(f"expected gap, {cells} cells, m = {m}", gap, *limits)


def capped_loss(count: int, size: int) -> Fraction:
    return 1 - min(Fraction(count, size), Fraction(1, 10))


def expected_gap_at_every_size(m: int) -> Counterexample:
    """One algorithm and one beta for every size: the loss is `capped_loss`, on 100 equally likely cells."""
    cell, elsewhere = Fraction(1, 100), Fraction(1, 10)
    for count in range(m):
        rest = capped_loss(count, m - 1)
        if m * abs(capped_loss(count + 1, m) - rest) > 1 or m * abs(capped_loss(count, m) - rest) > elsewhere:
            raise CheckFailed("The capped algorithm is not as stable as the example says.")
    risk = total(p * capped_loss(count, m) for count, p in enumerate(binomial(m, cell)))
    training = total(p * capped_loss(others + 1, m) for others, p in enumerate(binomial(m - 1, cell)))
    constants = {"m": m, "B": cell + (1 - cell) * elsewhere, "D": 1}
    limits = (exact(formula, **constants) for formula in (_PRINTED_MEAN_GAP, f.MEAN_GAP))
    return Counterexample(f"expected gap, capped loss, m = {m}", risk - training, *limits)


def sufficient_condition(m: int = 26_800) -> Counterexample:
    """The printed condition holds at this m, so it claims that the lemma's does."""
    values = {"m": m, "M_beta": 10, "B": 1, "M_l": 1, "eta": 10, "C1": 1, "delta": Fraction(1, 20)}
    cost, _, budget = sides(f.LEMMA_A1_CONDITION)
    allowed = exact(budget, **values)
    if not exact(_PRINTED_COST, _DEFINITIONS, **values) <= allowed:
        raise CheckFailed(f"The printed condition does not hold at m = {m}.")
    actual = exact(cost, {"eps": "Mt*sqrt(2*t/m)", **_DEFINITIONS}, **values)
    return Counterexample(f"left side of Lemma A.1's condition, m = {m:,}", actual, allowed)


def stale_threshold(M_l: float, M_beta: float, B: float) -> Counterexample:
    values = {"M_l": M_l, "M_beta": M_beta, "B": B, "eta": 1}
    product, limit = (exact(x, f.GAP_RANGES, **values) for x in ("M*Mt/(2*M_beta + 2*eta + M_l)", "Mt"))
    return Counterexample("M c", product, limit)


def corollary_from_lemma() -> Counterexample:
    """With no bad event, the lemma's bound would have to be at most the corollary's."""
    values = {"m": 1, "xi": 1, "M": 1, "c": Fraction(1, 2), "tau": 0, "C": 0, "eta": 1, "M_beta": 1}
    bounds = (exact(formula, **values) for formula in (f.LEMMA_A3_PRINTED, f.COROLLARY_A1))
    return Counterexample("the bound of Lemma A.3 as stated", *bounds)


def small_prefactor(universal: Fraction = _ONE) -> Counterexample:
    """beta(x, z) = z for a fair bit z, so every positive Lipschitz constant is valid."""
    m, eta, half = 10, Fraction(2, 5), Fraction(1, 2)
    chance = total(p for ones, p in enumerate(binomial(m - 1, half)) if abs(Fraction(ones, m) - half) > eta)
    values = {
        "m": m,
        "eta": eta,
        "M_beta": 1,
        "d": 1,
        "rho": half,
        "L_beta": eta * sp.Integer(4000) ** sp.Rational(-1 / universal),
    }
    printed = exact(f.LEMMA_A4_PRINTED, {"C": "exp(u*d*log(L_beta*d/eta))"}, u=universal, **values)
    return Counterexample(
        "chance of the bad event", chance, printed, exact(f.LEMMA_A4, {"C": f.NET_PREFACTOR}, **values)
    )


def unbounded_space(m: int = 1000, seed: int = 0) -> Counterexample:
    """Cover a uniform sample with rational intervals of total length 1/10 at most, and measure the deviation."""
    draws, cells = random.Random(seed), 10 * m
    sample = [Fraction(draws.random()) for _ in range(m)]
    cover = {int(z * cells) for z in sample}
    deviation = Fraction(sum(int(z * cells) in cover for z in sample[1:]), m) - Fraction(len(cover), cells)
    return Counterexample(f"deviation at the covering set, m = {m:,}", deviation, Fraction(1, 2))


def integer_time() -> Counterexample:
    """Every t0 of at least 1 costs 1/m, which is already above the stated bound."""
    m = 100
    values = {"m": m, "T": 100, "q": 1, "A": Fraction(1, 10_000)}
    return Counterexample("the least that any t₀ ≥ 1 can give", Fraction(1, m), exact(f.PROPOSITION_A3, **values))


def small_sample() -> Counterexample:
    """The loss is 0 on the 1,000 sampled cells and 1 on the rest of 10^9; beta is 1,001 on the diagonal, else 1."""
    m, cells = 1000, 10**9
    values = {"m": m, "M_l": 1, "B": 1 + Fraction(m, cells), "eta": 1, "delta": Fraction(1, 20)}
    return Counterexample(
        "the least gap of any sample", 1 - Fraction(m, cells), exact(f.THEOREM_3_1, f.LOG_TERM, **values)
    )


def measured_constants(m: int, features: int, delta: float = 0.05) -> Counterexample:
    """The algorithm picks the best of some features that are coin flips, so its risk is 1/2.

    If the winner leads by two mistakes, no removal changes it, and reruns measure a beta of 0.
    """
    promised = tuned(f.THEOREM_3, m, {"delta": delta, "M_l": 1, "M_beta": 0, "B": 0, "D": 0})
    chances = [float(chance) for chance in binomial(m, Fraction(1, 2))]  # of each number of mistakes, for one feature
    misled = 0.0
    for mistakes, chance in enumerate(chances):
        if 1 / 2 - mistakes / m > promised:
            all_others_trail = sum(chances[mistakes + 2 :]) ** (features - 1)
            misled += features * chance * all_others_trail
    return Counterexample("chance that reruns see no change, and the bound from them fails, at least", misled, delta)


def wide_doob_difference() -> Counterexample:
    """A rare point's loss is 1/2 + (20/m) times the sum of the common points' signs, clipped; theirs is 0."""
    m, rare, strength = 100, Fraction(1, 100), 20

    def scaled_gap(last_sign: int) -> Fraction:  # after m - 1 rare draws
        loss = min(max(Fraction(1, 2) + Fraction(strength * last_sign, m), Fraction(0)), _ONE)
        return (m * rare - (m - abs(last_sign))) * loss

    outcomes = [scaled_gap(sign) for sign in (-1, 0, 1)]
    return Counterexample("range of the last Doob difference", max(outcomes) - min(outcomes), 1 + 4 * strength * rare)


def changed_divisor() -> Counterexample:
    """f(x) = wx with loss |wx - 10| and penalty w^2, so w is half the mean input. The test input is 1."""
    inputs = (-1, 1, 1, 1)
    full, retrained = (Fraction(sum(xs), 2 * len(xs)) for xs in (inputs, inputs[1:]))
    values = {"m": len(inputs), "lam": 1, "sigma": 1, "kappa": 1, "kappa_i": 1, "kappa_max": 1}
    limits = (exact(formula, **values) for formula in (f.LEMMA_4_1, f.LEMMA_4_1_RETRAINED))
    return Counterexample("change in loss, divisor m − 1", abs(full - retrained), *limits)


def penalised_loss() -> Counterexample:
    sgd, data, z = ScalarSgd(Fraction(1, 2), 8, penalty=_ONE), [Fraction(0), _ONE, _ONE, _ONE], Fraction(0)
    limits = (exact(formula, **sgd.constants(data, z)) for formula in (f.PROPOSITION_A2, f.PROPOSITION_A2_PENALISED))
    return Counterexample("change in the mean penalised loss", sgd.change(data, z, penalised=True), *limits)


def long_penalised_step(rate: Fraction = _ONE) -> Counterexample:
    """The rate suits the smoothness of the loss, but not that of the penalised loss, which the steps follow."""
    sgd, z = ScalarSgd(rate, 50, curvature=_ONE, penalty=_ONE), Fraction(0)
    data = [_ONE, *[z] * 49]
    return Counterexample(
        "change in the mean loss", sgd.change(data, z), exact(f.PROPOSITION_A2, **sgd.constants(data, z))
    )


def proposition_a2_as_printed() -> Counterexample:
    """The errata's lower limit on m times the change, for steps along l and a change in the penalised loss."""
    centre, reach, rate, steps, m = sp.Rational(9, 10), 20, sp.Rational(1, 10**6), 4 * 10**6, 10**9 + 1
    band, low = sp.Rational(9, 100), sp.Rational(8, 10)
    if not (low <= centre - band - rate * reach and centre + band + rate * reach <= 1):
        raise CheckFailed("A run may be projected, or fall below the level that the example assumes.")
    strays = 2 * steps * sp.exp(-(band**2) * (2 - rate) / (2 * rate * reach**2))
    least = 2 * low * reach * (1 - sp.exp(-rate * steps)) * (1 - sp.Rational(steps, m)) * (1 - strays)
    values = {"m": m, "mu": 1, "r": 1, "L": 1 + centre + reach, "L_i": 1 + centre, "L_z": 1}
    limits = (m * exact(formula, **values) for formula in (f.PROPOSITION_A2, f.PROPOSITION_A2_PENALISED))
    return Counterexample("m times the mean change, at least", least, *limits)


def independent_runs() -> Counterexample:
    sgd, data, z = ScalarSgd(_ONE, 2, curvature=_ONE), [_ONE, Fraction(0)] * 500, Fraction(0)
    full, rest = sgd.law(data), sgd.law(data[1:])
    distance = total(p * q * abs(sgd.loss(x, z) - sgd.loss(y, z)) for x, p in full.items() for y, q in rest.items())
    return Counterexample(
        "mean absolute difference of independent runs", distance, exact(f.PROPOSITION_A2, **sgd.constants(data, z))
    )
