"""Checks for the higher moments of the remainder, for Theorem 4, and for the lower bound of Theorem 6."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from lesutil.theory.bounds import formulas as f
from lesutil.theory.bounds.tuning import depth
from lesutil.theory.checking import Case, Enumeration, Measurements, Result, Simulation, Step
from lesutil.theory.problems.remainder import (
    average,
    centred,
    elastic_problems,
    mean,
    mean_square_beta,
    redrawn_losses,
    remainder_of,
)
from lesutil.theory.problems.small_problems import Problem, total
from lesutil.theory.problems.witnesses import binomial_law, on_witnesses

_MOMENTS = (2, 3, 4.5, 8)
Point = tuple[int, int, int]  # a cell, a sign and a tag


def _measurements(names: str, rows: Sequence[Sequence[Any]]) -> Measurements:
    """From rows that each hold a quantity, and then the value of each name."""
    quantity, *columns = np.array(rows, dtype=float).T
    return Measurements(quantity, dict(zip(names.split(), columns, strict=True)), 1e-12)


def _siblings(block: range) -> Iterator[tuple[range, range]]:
    if len(block) > 1:
        left, right = block[: len(block) // 2], block[len(block) // 2 :]
        yield from ((left, right), (right, left), *_siblings(left), *_siblings(right))


@cache
def _tree_errors() -> list[Case]:
    cases: list[Case] = []
    for problem in elastic_problems():
        rest, chances = remainder_of(problem), problem.chances
        for own, other in _siblings(range(problem.m)):
            for j in own:
                smoothed = average(redrawn_losses(problem)[j], set(own) - {j}, chances)
                rest = rest + centred(centred(smoothed, other, chances), [j], chances)
        cases.append((abs(rest).max(), {}))
    return cases


@cache
def _two_points() -> Measurements:
    grid = itertools.product(_MOMENTS, (0, 0.3, 1), (0.01, 0.5, 1))
    return _measurements("p x y", [(((abs(x + y) ** p + abs(x - y) ** p) / 2) ** (2 / p), p, x, y) for p, x, y in grid])


@cache
def _block_norms() -> Measurements:
    """The two halves of four draws, for seeded choices of the pairs, over all 16 swaps."""
    rows, draws = [], np.random.default_rng(0)
    for problem in (problem for problem in elastic_problems() if problem.m == 4):
        beta = np.array(problem.beta, dtype=float)
        smoothed = [average(redrawn_losses(problem)[j], [1 - j], problem.chances).astype(float) for j in (0, 1)]
        for pairs in draws.integers(len(problem.chances), size=(10, 4, 2)):
            sums = []
            for swaps in itertools.product((0, 1), repeat=4):
                z, copy = pairs[range(4), swaps], pairs[range(4), np.subtract(1, swaps)]
                corners = ((1, z, z), (-1, copy, z), (-1, z, copy), (1, copy, copy))
                sums.append(sum(sign * F[*own[:2], *other[2:]] for F in smoothed for sign, own, other in corners))
            squares = sum(beta[np.ix_(pairs[i], pairs[j])].sum() ** 2 for i in (2, 3) for j in (0, 1))
            rows += [(np.mean(np.abs(sums) ** p) ** (1 / p), p, 4, squares) for p in _MOMENTS if squares]
    return _measurements("p m squares", rows)


@cache
def _binomial_norms() -> Measurements:
    rows = [
        ((binomial_law(n, chance) @ np.arange(n + 1.0) ** r) ** (1 / r), n, chance, r, 1)
        for n, chance, r in itertools.product((1, 5, 200), (0.01, 0.3, 0.9), np.divide(_MOMENTS[1:], 2))
    ]
    return _measurements("n mu r a", rows)


@cache
def _remainder_norms() -> Measurements:
    rows = []
    for problem, p in itertools.product(elastic_problems(), _MOMENTS):
        size, chances = abs(remainder_of(problem)).astype(float), list(map(float, problem.chances))
        constants = (problem.m, depth(problem.m), problem.constants["M_beta"], math.sqrt(mean_square_beta(problem)))
        rows.append((mean(size**p, chances) ** (1 / p), p, *constants))
    return _measurements("p m depth M_beta Q", rows)


def parity_loss(sample: Sequence[Point], z: Point) -> Fraction:
    """1 if the signs of z and of the other distinct sample points in its cell multiply to -1."""
    return Fraction(math.prod(sign for cell, sign, _ in {*sample, z} if cell == z[0]) < 0)


def parity_gaps(cells: int, m: int) -> list[Fraction]:
    """The gap of every sample with distinct tags, all of which are equally likely. A fresh point has a new tag."""
    kinds, gaps = list(itertools.product(range(cells), (-1, 1))), []
    for drawn in itertools.product(kinds, repeat=m):
        sample = [(cell, sign, tag) for tag, (cell, sign) in enumerate(drawn)]
        risk = total(parity_loss(sample, (cell, sign, m)) for cell, sign in kinds) / len(kinds)
        gaps.append(risk - total(map(partial(parity_loss, sample), sample)) / m)
    return gaps


@cache
def _parity_effects() -> list[Case]:
    points = list(itertools.product((0, 1), (-1, 1), (0, 1)))
    loss = cache(lambda sample, z: parity_loss([points[x] for x in sample], points[z]))
    beta = Problem((Fraction(1, 8),) * 8, 2, loss).beta
    alike = [[x != z and x[0] == z[0] for z in points] for x in points]
    return [(beta[x][z], {"a": 1, "m": 2, "k": int(alike[x][z])}) for x, z in np.ndindex(8, 8)]


@cache
def _parity_cases() -> tuple[list[Case], list[Case]]:
    moments: list[Case] = []
    chances: list[Case] = []
    for cells, m in ((1, 3), (2, 4), (3, 3), (5, 2)):
        gaps = parity_gaps(cells, m)
        a = Fraction(1, 2)  # the gap is in proportion to it
        moments.append((total((a * gap) ** 2 for gap in gaps) / len(gaps), {"a": a, "K": cells, "m": m}))
        chances.append((Fraction(sum(gap < 0 or 16 * cells * gap**2 < 1 for gap in gaps), len(gaps)), {}))
    return moments, chances


HIGHER_MOMENTS = Result(
    "The remainder's higher moments",
    "finite_sample",
    "lemma-moments",
    "H1, H2",
    "Bonami's inequality, the swaps and the two averages",
    (
        Step("Step 4: the two orders of a split", "2*u*w <= u**2 + w**2", "(u - w)**2"),
        Step(
            "Step 5: the constants",
            "16*Q**2 + (p/2 - 1)*16*M_beta**2/((m - 1)/2) == 4**2*(Q**2 + (p - 2)*M_beta**2/(m - 1))",
        ),
        Simulation("Bonami's inequality", r"\|x + \varepsilon y\|_p^2", "x**2 + (p - 1)*y**2", _two_points),
        Enumeration(
            "Step 1: the tree, on every sample", r"\big|W + \sum U_{I, J}\big|", "0", _tree_errors, relation="=="
        ),
        Simulation("Step 3: one pair of blocks", r"\|\tilde U_{I, J}\|_p", "(p - 1)/m*sqrt(squares)", _block_norms),
        Simulation("Step 5: on binomial laws", r"\|T\|_r", "n*mu + (r - 1)*a", _binomial_norms),
        Simulation("The lemma, over every sample", r"\|W\|_p", f.HIGHER_MOMENTS, _remainder_norms),
    ),
)

THEOREM_4 = Result(
    "Theorem 4",
    "finite_sample",
    "theorem-4",
    "H1, H2",
    "Markov's inequality",
    (
        Step("Markov's tail", "(w/(w/delta2**(1/u)))**u == delta2"),
        on_witnesses(f.THEOREM_4, "The theorem"),
    ),
)

THEOREM_6 = Result(
    "Theorem 6",
    "sharpness",
    "theorem-6",
    "nothing",
    "the Paley–Zygmund inequality",
    (
        Step("Paley and Zygmund's chance, halved", "(1 - 1/4)**2/3/2 == 3/32"),
        Step("The level", f"a/(4*sqrt(K)) == {f.THEOREM_6_LEVEL}", where={"B": "a*m/K", "M_beta": "a*m"}),
        Enumeration(
            "The least $\\beta$, repeats included; $k$ is 1 for distinct points of one cell, and else 0",
            r"\beta(x, z)",
            "a*m*k",
            _parity_effects,
        ),
        Enumeration(
            "The second moment, from the algorithm itself",
            r"\mathbb{E} \Delta^2",
            "a**2/4*(1/m + (1 - 1/m)/K)",
            lambda: _parity_cases()[0],
            relation="==",
        ),
        Enumeration(
            "The theorem, on the same samples",
            r"\mathbb{P}\big(\Delta < a/(4\sqrt K)\big)",
            "1 - 3/32",
            lambda: _parity_cases()[1],
        ),
    ),
)
