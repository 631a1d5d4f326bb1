"""Checks for the expected gap, Lemma A.1 and Theorem 3.1."""

from fractions import Fraction
from functools import cache

from lesutil.theory.bounds import formulas as f
from lesutil.theory.bounds.expressions import exact, sides
from lesutil.theory.checking import Case, Enumeration, Result, Step
from lesutil.theory.problems.bit_problems import DELTAS, STEADY
from lesutil.theory.problems.small_problems import problems
from lesutil.theory.problems.witnesses import QUANTILE, on_witnesses

_XI = {"xi": "eps/Mt**2"}
_EPSILON = {"eps": "Mt*sqrt(2*t/m)"}
_T = {"t": "m*w**4/2"}
_GOOD_RANGE = {"Mt": f.GAP_RANGES["Mt"]}
_ETA = Fraction(1, 20)


def _meets(conditions: tuple[str, ...], values: dict[str, Fraction]) -> bool:
    where = {**f.GAP_RANGES, **f.LOG_TERM}
    pairs = (sides(condition)[::2] for condition in conditions)
    return all(exact(left, where, **values) <= exact(right, where, **values) for left, right in pairs)


@cache
def _expected_gaps() -> list[Case]:
    return [(abs(p.mean(p.variable(p.scaled_gap))) / p.m, p.constants) for p in problems()]


@cache
def _tails() -> list[Case]:
    settings = [{**STEADY.constants, "eta": _ETA, "C1": Fraction(1), "eps": Fraction(n, 20)} for n in range(1, 9)]
    return [
        (STEADY.tail(2 * values["B"] / values["m"] + values["eps"]), values)
        for values in settings
        if _meets((f.LEMMA_A1_CONDITION,), values)
    ]


@cache
def _quantiles() -> list[Case]:
    settings = [{**STEADY.constants, "eta": _ETA, "C1": Fraction(1), "delta": delta} for delta in DELTAS]
    return [(STEADY.quantile(v["delta"]), v) for v in settings if _meets(f.THEOREM_3_1_CONDITIONS, v)]


EXPECTED_GAP = Result(
    "The expected gap",
    "main_theorem",
    "lemma-mean",
    "H1, H2",
    "a removed point is a fresh point",
    (
        Step("The two moves together", f"x1 + x2 <= {f.MEAN_GAP}", "s1 + s2", ("x1 <= B/m", "x2 <= D/m")),
        Enumeration("The lemma", r"|\mathbb{E} \Delta|", f.MEAN_GAP, _expected_gaps),
    ),
)

CONCENTRATION = Result(
    "Concentration about the mean",
    "tail_bound",
    "lemma-concentration",
    "H1, H2, H3",
    "Chernoff's bound",
    (
        Step(r"The threshold $c$ is at most 1", "Mt <= M + 2*eta", "2*s1", ("B <= M_beta",), f.GAP_RANGES),
        Step(
            "The second term is at most the first", "M*c <= Mt", "2*eta*Mt/(M + 2*eta)", where={"c": "Mt/(M + 2*eta)"}
        ),
        Step(
            "The third term's prefactor",
            "m*tau/(2*c) == exp(log(C1*m) - m*eta**2/(32*M_beta**2))",
            where={"tau": f.LEMMA_A4_PRINTED, "C1": "C/(2*c)"},
        ),
        Step(
            "Under the condition, the third term's logarithm is at most the first's exponent",
            "log(C1*m) - m*eta**2/(32*M_beta**2) + 2*m*xi*M*Max(1, xi*M) <= m*xi**2*Mt**2/2",
            "m*s1 + 2*m*xi*M*s2",
            (f.LEMMA_A1_CONDITION, "Max(1, xi*M) <= 1 + xi*M"),
            _XI,
        ),
        Step("Chernoff's bound", f"2*{f.LEMMA_A5}*exp(-xi*m*eps) == {f.LEMMA_A1}", where=_XI),
    ),
)

LEMMA_A1 = Result(
    "Lemma A.1",
    "tail_bound",
    "lemma-a1",
    "H1, H2",
    "the division into cases; McDiarmid's inequality",
    (
        Step("The tail in terms of $t$", f"{f.LEMMA_A1} == 2*exp(-t)", where=_EPSILON),
        Step(
            r"$\log 2 > 2/3$, as this integrand is a square over a positive number",
            "Integral((2*u - 3)**2/(9*u), (u, 1, 2)) == log(2) - 2/3",
        ),
        Step(
            "Case 1: the bounded differences",
            "M_l + 2*B + 2*M_beta <= Mt",
            "M_l + 2*B + 2*s1",
            ("M_beta <= eta",),
            _GOOD_RANGE,
        ),
        Step("Case 1: McDiarmid's exponent", "2*(m*eps/2)**2/(m*Mt**2) == m*eps**2/(2*Mt**2)"),
        Step(
            r"Case 1: $\varepsilon$ is not small",
            "(Mt/m)**2 <= eps**2",
            "Mt**2/m**2*(2*m*s1 + 4*s2/3 + 1/3)",
            ("2/3 <= t", "1 <= m"),
            _EPSILON,
        ),
        Step(
            "Case 1: half of it covers the mean",
            f"{f.MEAN_GAP} <= 2*B/m + eps/2",
            "(s1 + 3*B + M_l)/m + s2/2",
            ("D <= eta", "Mt/m <= eps"),
            _GOOD_RANGE,
        ),
        Step("Case 2: $w$ is small", "w**2 <= 1/2", "(s1 + 2*B + eta)/Mt", ("Mt*w**2 <= M_l",), _GOOD_RANGE),
        Step("Case 2: the two ranges", "Mt <= 2*M", "2*(s1 + M_beta + M_l)", ("eta <= M_beta",), f.GAP_RANGES),
        Step(
            "Case 2: the condition's left side",
            f"w**2 <= {f.LEMMA_A1_COST}",
            "s1*w**2/Mt + s1*w**4*(2*M + Mt)/(2*Mt**2)",
            ("Mt <= 2*M",),
            {"eps": "Mt*w**2"},
        ),
        Step(
            r"Case 2: so $\eta$ is not small",
            "32*M_beta**2*w**2 <= eta**2",
            "32*M_beta**2*(s1 + s2)",
            (f"w**2 <= {f.LEMMA_A1_BUDGET}", "0 <= log(C1*m)/m"),
        ),
        Step(
            r"Case 2: the root in $\eta_m$",
            "2*b*B*t <= (M_beta*w**2)**2",
            "w**4*(m*B*s1 + M_beta*s2)",
            ("b <= M_beta/m", "B <= M_beta"),
            _T,
        ),
        Step(
            r"Case 2: all of $\eta_m$",
            "eta_m <= M_beta*(w**2 + w**4/6)",
            "s1 + s2*m*w**4/6",
            ("sqrt(2*b*B*t) <= M_beta*w**2", "b <= M_beta/m"),
            {"eta_m": f.CLIP_LEVEL["eta_m"], **_T},
        ),
        Step(r"Case 2: $t^{-3/2} \le 2$, squared", "1 <= 4*t**3", "4*s1*(t**2 + 2*t/3 + 4/9) + 5/27", ("2/3 <= t",)),
        Step("Case 2: the factor of the diagonal term", "sqrt(2/(m*t)) == w**2/t", where=_T),
        Step(
            r"Case 2: the left side of $(\ast)$",
            "(2 + 2/t**(3/2))*eta_m + M_beta*w**2/t <= 8*M_beta*w**2",
            "2*eta_m*s1 + 6*s2 + M_beta*w**2*(s3 + 3*s4/(2*t))",
            ("1/t**(3/2) <= 2", "eta_m <= M_beta*(w**2 + w**4/6)", "w**2 <= 1/2", "2/3 <= t"),
        ),
        Step(
            r"Case 2: that is at most $\eta$",
            "(8*M_beta*w**2)**2 <= eta**2",
            "64*M_beta**2*w**2*s1 + s2",
            ("w**2 <= 1/2", "32*M_beta**2*w**2 <= eta**2"),
        ),
        Enumeration(
            "The lemma, on a bit at $m = 400$, where its condition holds",
            r"\mathbb{P}(\Delta \ge 2B/m + \varepsilon)",
            f.LEMMA_A1,
            _tails,
            _GOOD_RANGE,
        ),
    ),
)

THEOREM_3_1 = Result(
    "Theorem 3.1 (A.1)",
    "main_theorem",
    "theorem-a1",
    "H1, H2, large m",
    "nothing beyond Lemma A.1",
    (
        Step(r"The tail is $\delta$", f"{f.LEMMA_A1} == delta", where={**_EPSILON, "delta": "2*exp(-t)"}),
        Step("The level is the theorem's", f"2*B/m + eps == {f.THEOREM_3_1}", where={**_EPSILON, **_GOOD_RANGE}),
        Step(
            "The left side of the lemma's condition",
            f"{f.LEMMA_A1_COST} == y + y**2/2 - t/m",
            where={**_EPSILON, "y": "2*M/Mt*sqrt(2*t/m)"},
        ),
        Step(
            "The first and third conditions give the lemma's",
            f.LEMMA_A1_CONDITION,
            "s1 + s2 + t/m + s2*(eta**2/(256*M_beta**2) + M/Mt*sqrt(2*t/m))"
            " + s3*eta**2*(16*M_beta + eta)/(32768*M_beta**4)",
            (f.THEOREM_3_1_CONDITIONS[0], f.THEOREM_3_1_CONDITIONS[2], "eta <= 16*M_beta"),
            _EPSILON,
        ),
        Enumeration(
            "The theorem, on a bit at $m = 400$, where its conditions hold",
            QUANTILE,
            f.THEOREM_3_1,
            _quantiles,
            f.LOG_TERM,
        ),
        on_witnesses(f.THEOREM_3_1, "The theorem"),
    ),
)
