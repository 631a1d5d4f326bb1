"""Checks for the bounds that hold at every m: uniform stability, and Theorems 1, 2, 2′ and 3."""

import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, partial

import sympy as sp

from lesutil.theory.bounds import formulas as f
from lesutil.theory.checking import Case, Enumeration, Result, Step
from lesutil.theory.problems.bit_problems import DELTAS, SENSITIVE, STEADY, binomial
from lesutil.theory.problems.remainder import elastic_problems, mean, mean_square_beta, remainder_of
from lesutil.theory.problems.small_problems import Problem, Sample, Variable, replaced, total, without
from lesutil.theory.problems.witnesses import QUANTILE, on_witnesses

_DELTA = {"delta": "2*exp(-t)"}
_V = {"v": "B*(3*B + M_beta)/m**2"}


def _on_problems(quantity: Callable[[Problem], Fraction]) -> Callable[[], list[Case]]:
    return cache(lambda: [(quantity(problem), problem.constants) for problem in elastic_problems()])


@cache
def _quantiles() -> list[Case]:
    return [(p.quantile(delta), {**p.constants, "delta": delta}) for p in (STEADY, SENSITIVE) for delta in DELTAS]


@cache
def _bernstein_quantiles() -> list[Case]:
    cases: list[Case] = []
    for problem in (STEADY, SENSITIVE):
        law, p = list(enumerate(binomial(problem.m, problem.chance))), problem.chance
        g0, g1 = (total(chance * problem.loss(ones, z) for ones, chance in law) for z in (0, 1))
        moments = {"mu_g": (1 - p) * g0 + p * g1, "s_g": sp.sqrt(p * (1 - p)) * abs(g1 - g0)}
        cases += [(problem.quantile(delta), {**problem.constants, **moments, "delta": delta}) for delta in DELTAS]
    return cases


@_on_problems
def _bounded_differences(problem: Problem) -> Fraction:
    gap = problem.variable(problem.scaled_gap)
    return max(gap[s] - gap[replaced(s, i, z)] for s in gap for i in range(problem.m) for z in problem.points)


def _g_variable(problem: Problem, k: int) -> Variable:
    return problem.given_first(
        problem.variable(lambda s: problem.scaled_gap(s) - problem.scaled_gap(without(s, k))), k + 1
    )


@_on_problems
def _interval_of_g(problem: Problem) -> Fraction:
    def past_effect(start: Sample) -> Fraction:
        *past, z = start
        return total(problem.beta[z][x] - problem.mean_beta(z) for x in past) / problem.m

    half = problem.constants["M_l"] / 2
    return max(abs(g + half) - past_effect(s) for k in range(problem.m) for s, g in _g_variable(problem, k).items())


def _rare_sums() -> Iterator[tuple[list[tuple[Fraction, Fraction]], dict[str, Fraction]]]:
    """The law of V_m less eta_m, when beta / m is 1 on a rare point and 0 elsewhere. These t make eta_m rational."""
    m, rare = 100, Fraction(1, 50)
    for root in (1, 2):
        t, eta_m = Fraction(root**2), 2 * root + Fraction(root**2, 3)
        law = [(n - (m - 1) * rare - eta_m, p) for n, p in enumerate(binomial(m - 1, rare))]
        yield law, {"t": t, "b": Fraction(1), "B": m * rare}


@cache
def _overshoot_tails() -> list[Case]:
    return [(total(p for excess, p in law if excess > 0), values) for law, values in _rare_sums()]


@cache
def _overshoot_moments() -> list[Case]:
    return [(total(p * excess**2 for excess, p in law if excess > 0), values) for law, values in _rare_sums()]


@cache
def _mean_losses(problem: Problem) -> list[Fraction]:
    """g(z) less its mean."""
    g = [total(p * problem.loss(sample, z) for sample, p in problem.samples.items()) for z in problem.points]
    return [value - problem.over_points(g.__getitem__) for value in g]


@cache
def _y_variables(problem: Problem) -> list[Variable]:
    risk = problem.variable(problem.risk)

    def y(j: int, sample: Sample) -> Fraction:
        redrawn = [replaced(sample, j, z) for z in problem.points]
        gaps = [risk[other] - problem.loss(other, sample[j]) for other in redrawn]
        return problem.over_points(gaps.__getitem__) + _mean_losses(problem)[sample[j]]

    return [problem.variable(partial(y, j)) for j in range(problem.m)]


def _remainder(problem: Problem, sample: Sample) -> Fraction:
    """m times what is left of the gap after the i.i.d. sum and the Y_j."""
    explained = total(y[sample] - _mean_losses(problem)[z] for y, z in zip(_y_variables(problem), sample, strict=True))
    return problem.scaled_gap(sample) - explained


@_on_problems
def _largest_remainder(problem: Problem) -> Fraction:
    return max(_remainder(problem, sample) for sample in problem.samples)


@_on_problems
def _largest_sharp_remainder(problem: Problem) -> Fraction:
    beta = problem.beta
    u = [beta[z][z] + total(p * beta[x][z] for x, p in enumerate(problem.chances)) for z in problem.points]
    return max(_remainder(problem, s) - total(u[z] for z in s) / problem.m for s in problem.samples)


@_on_problems
def _off_centre(problem: Problem) -> Fraction:
    worst = Fraction(0)
    for j, y in enumerate(_y_variables(problem)):
        given_own_point = y
        for i in set(range(problem.m)) - {j}:
            given_own_point = problem.integrate(given_own_point, i)
        worst = max(worst, *map(abs, problem.integrate(y, j).values()), *map(abs, given_own_point.values()))
    return worst


@_on_problems
def _influence_on_y(problem: Problem) -> Fraction:
    ys = _y_variables(problem)
    pairs = ((ys[j], problem.integrate(ys[j], i)) for i, j in itertools.permutations(range(problem.m), 2))
    return max(problem.mean({s: (y[s] - mean[s]) ** 2 for s in y}) for y, mean in pairs)


@_on_problems
def _second_moment(problem: Problem) -> Fraction:
    return problem.mean(problem.variable(lambda s: (total(y[s] for y in _y_variables(problem)) / problem.m) ** 2))


@_on_problems
def _two_remainders(problem: Problem) -> Fraction:
    ys, w = _y_variables(problem), remainder_of(problem)
    return max(abs(w[sample] - total(y[sample] for y in ys)) for sample in problem.samples)


@cache
def _remainder_moments() -> list[Case]:
    return [
        (mean(remainder_of(p) ** 2, p.chances), {"m": p.m, "Q": sp.sqrt(mean_square_beta(p))})
        for p in elastic_problems()
    ]


UNIFORM_STABILITY = Result(
    "The uniform-stability bound",
    "finite_sample",
    "theorem-uniform",
    "H1, H2",
    "McDiarmid's inequality",
    (
        Step("The bounded differences", "2*M_beta + 2*M_beta*(m - 1)/m + M_l <= 4*M_beta + M_l", "2*M_beta/m"),
        Step(
            "McDiarmid's tail at the bound's second term",
            "exp(-2*(m*y)**2/(m*(4*M_beta + M_l)**2)) == delta",
            where={"y": "(4*M_beta + M_l)*sqrt(u/(2*m))", "delta": "exp(-u)"},
        ),
        Step(
            "Add the mean",
            f"{f.MEAN_GAP} + (4*M_beta + M_l)*sqrt(u/(2*m)) <= {f.UNIFORM_STABILITY}",
            "(s1 + s2)/m",
            ("B <= M_beta", "D <= M_beta"),
            {"delta": "exp(-u)"},
        ),
        Enumeration(
            "Replacing one point", r"m\,|\Delta(S) - \Delta(S')|", "M_l + 2*B + 2*M_beta", _bounded_differences
        ),
        Enumeration("The bound, on a bit at $m = 400$", QUANTILE, f.UNIFORM_STABILITY, _quantiles),
        on_witnesses(f.UNIFORM_STABILITY),
    ),
)

THEOREM_1 = Result(
    "Theorem 1",
    "tail_bound",
    "theorem-1",
    "H1, H2",
    "the Azuma–Hoeffding, Bernstein and Chebyshev inequalities",
    (
        Step("Step 1: the later draws integrate out", "B + V + (m - 1)*B/m <= 2*B + V", "B/m"),
        Step("Step 3: the Azuma–Hoeffding tail", "exp(-2*(w*sqrt(m*t/2))**2/(m*w**2)) == delta/2", where=_DELTA),
        Step("Step 4: the root grows less than linearly, squared", "t + y <= t*(1 + y/t)**2", "y + y**2/t"),
        Step(
            "Step 4: so does Bernstein's level",
            "sqrt(2*b*B)*sqrt(t + y) + b*(t + y)/3 <= eta_m*(1 + y/t)",
            "sqrt(2*b*B)*s1",
            ("sqrt(t + y) <= sqrt(t)*(1 + y/t)",),
            {"eta_m": f.CLIP_LEVEL["eta_m"]},
        ),
        Step(
            "Step 4: the overshoot's second moment",
            "(eta_m/t)**2*exp(-t)*Integral(2*y*exp(-y), (y, 0, oo)) == delta*(eta_m/t)**2",
            where=_DELTA,
        ),
        Step(r"Step 4: Chebyshev's tail, for $u = \eta_m/t$", "m*delta*u**2/(u*sqrt(2*m))**2 == delta/2"),
        Step(
            "Step 5: the three parts",
            f"{f.MEAN_GAP} + w/m*sqrt(m*t/2) + eta_m/(t*m)*sqrt(2*m) == {f.THEOREM_1}",
            where={"w": "M_l + 4*B + 2*eta_m"},
        ),
        Enumeration("Step 1: the interval, on every sample", r"|G_k + M_l/2| - V_k", "M_l/2 + 2*B", _interval_of_g),
        Enumeration(
            "Step 4: Bernstein's tail, on a rare point", r"\mathbb{P}(V_m > \eta_m)", "exp(-t)", _overshoot_tails
        ),
        Enumeration(
            "Step 4: the overshoot, on a rare point",
            r"\mathbb{E} (V_m - \eta_m)_+^2",
            "delta*(eta_m/t)**2",
            _overshoot_moments,
            {"eta_m": f.CLIP_LEVEL["eta_m"], **_DELTA},
        ),
        Enumeration(
            "The theorem, on a bit at $m = 400$", QUANTILE, f.THEOREM_1, _quantiles, {**f.CLIP_LEVEL, **f.LOG_TERM}
        ),
        on_witnesses(f.THEOREM_1, "The theorem"),
    ),
)

RECOVERY = Result(
    "Theorem 3.1 from Theorem 1",
    "tail_bound",
    "corollary-recovery",
    "H1, H2",
    "nothing beyond Theorem 1",
    (
        Step(
            "Theorem 1's bound is the smaller",
            f"{f.THEOREM_1} <= {f.THEOREM_3_1}",
            "s1*sqrt(t/(2*m)) + s2/m",
            (f.RECOVERY_CONDITION, "D - B <= Max(D - B, 0)"),
        ),
    ),
)

THEOREM_2 = Result(
    "Theorem 2",
    "finite_sample",
    "theorem-2",
    "H1, H2",
    "the Hoeffding, Efron–Stein and Chebyshev inequalities",
    (
        Step("Step 2: Hoeffding's tail", "exp(-2*m*(M_l*sqrt(t/(2*m)))**2/M_l**2) == delta/2", where=_DELTA),
        Step(
            r"Step 3: $x_1$ and $x_2$ are the means of $\beta$ and $\beta^2$",
            "(B**2 + 2*B*x1 + x2)/m**2 <= v",
            "((2*B + M_beta)*s1 + s2)/m**2",
            ("x1 <= B", "x2 <= M_beta*x1"),
            _V,
        ),
        Step("Step 4: the squares and the cross terms", "(m*((m - 1)*v) + m*(m - 1)*v)/m**2 <= 2*v", "2*v/m"),
        Step("Step 5: Chebyshev's tail", "2*v/(2*sqrt(v/delta))**2 == delta/2"),
        Step(
            "Step 5: the three parts",
            f"M_l*sqrt(t/(2*m)) + 2*sqrt(v/delta) + (2*B + 2*M_beta)/m == {f.THEOREM_2}",
            where=_V,
        ),
        Step(
            "Theorem 3.1's bound is at least four times the leading term",
            f"4*M_l*sqrt(t/(2*m)) <= {f.THEOREM_3_1}",
            "2*B/m + 2*(2*B + eta)*sqrt(2*t/m)",
        ),
        Enumeration(
            "Step 1: the decomposition, on every sample",
            r"m \Delta - \sum_j (\mu_g - g(z_j) + Y_j)",
            "2*B + 2*M_beta",
            _largest_remainder,
        ),
        Enumeration(
            "Step 3: $Y_j$ is centred both ways",
            r"\max\big(|\mathbb{E}_j Y_j|, |\mathbb{E}[Y_j \mid z_j]|\big)",
            "0",
            _off_centre,
            relation="==",
        ),
        Enumeration(
            "Step 3: the effect of one draw", r"\mathbb{E} (Y_j - \mathbb{E}_i Y_j)^2", "v", _influence_on_y, _V
        ),
        Enumeration("Step 4: the second moment", r"\mathbb{E} \bar Y^2", "2*v", _second_moment, _V),
        Enumeration("The theorem, on a bit at $m = 400$", QUANTILE, f.THEOREM_2, _quantiles, f.LOG_TERM),
        on_witnesses(f.THEOREM_2, "The theorem"),
    ),
)

UNIFORM_SUFFICES = Result(
    "Uniform stability suffices",
    "finite_sample",
    "corollary-uniform",
    "H1, H2, large m",
    "that a term of order 1/m ends up below one of order 1/√m",
    (
        Step(
            "Theorem 2's first term is at most a quarter of Theorem 3.1's bound",
            f"M_l*sqrt(t/(2*m)) <= ({f.THEOREM_3_1})/4",
            "B/(2*m) + (2*B + eta)*sqrt(t/(2*m))",
        ),
    ),
)

THEOREM_2_PRIME = Result(
    "Theorem 2′",
    "finite_sample",
    "theorem-2-prime",
    "H1, H2",
    "the Hoeffding and Bernstein inequalities",
    (
        Step(
            "Hoeffding's form: the four parts",
            f"{f.MEAN_GAP} + w*sqrt(t/(2*m)) + 2*sqrt(v/delta) + 2*B/m == {f.THEOREM_2_PRIME}",
            where={"w": "M_l + 2*M_beta/m", **_V},
        ),
        Step(
            "Bernstein's form: the same, with his level",
            f"{f.MEAN_GAP} + sqrt(2*w**2*t/m) + b*t/(3*m) + 2*sqrt(v/delta) + 2*B/m == {f.THEOREM_2_BERNSTEIN}",
            where={"w": "s_g + M_beta/m", "b": "mu_g + 2*M_beta/m", **_V},
        ),
        Enumeration(
            "The decomposition, on every sample", r"m \Delta - \sum_j (h(z_j) + Y_j)", "2*B", _largest_sharp_remainder
        ),
        Enumeration("Hoeffding's form, on a bit at $m = 400$", QUANTILE, f.THEOREM_2_PRIME, _quantiles, f.LOG_TERM),
        Enumeration("Bernstein's form, on the same", QUANTILE, f.THEOREM_2_BERNSTEIN, _bernstein_quantiles, f.LOG_TERM),
        on_witnesses(f.THEOREM_2_PRIME, "Hoeffding's form"),
        on_witnesses(f.THEOREM_2_BERNSTEIN, "Bernstein's form"),
    ),
)

SECOND_MOMENT = Result(
    "The remainder's second moment",
    "finite_sample",
    "lemma-remainder",
    "independent draws",
    "the Efron–Stein inequality",
    (
        Enumeration(
            "With the $f_j$ of Theorem 3, these are the $Y_j$ of Theorem 2",
            r"\big|W - \sum_j Y_j\big|",
            "0",
            _two_remainders,
            relation="==",
        ),
        Enumeration("The lemma, for those $f_j$", r"\mathbb{E} W^2", "2*m*(m - 1)*(Q/m)**2", _remainder_moments),
    ),
)

THEOREM_3 = Result(
    "Theorem 3",
    "finite_sample",
    "theorem-3",
    "H1, H2",
    "the Hoeffding and Cantelli inequalities",
    (
        Step("Step 2: the sum over all pairs", "2*m*(m - 1)*(Q/m)**2 <= 2*Q**2", "2*Q**2/m"),
        Step("Step 3: Cantelli's tail, for the variance $w$", "w/(w + w*(1 - delta2)/delta2) == delta2"),
        Step(
            r"The limit on $Q$, where $x_1$ is the mean of $\beta$",
            "Q**2 <= B*M_beta",
            "M_beta*s1 + s2",
            ("x1 <= B", "Q**2 <= M_beta*x1"),
        ),
        Step(
            "At an even split, the last term against that of Theorem 2′, squared",
            "2*B*M_beta*(1 - delta/2)/(delta/2) <= 4*B*(3*B + M_beta)/delta",
            "12*B**2/delta + 2*B*M_beta",
        ),
        on_witnesses(f.THEOREM_3, "The theorem"),
    ),
)
