"""The limits of `constants()`, and `versus`, against the truth. A trial gives some lines of a table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

import lesutil
from benchmarks.calibration import problems
from benchmarks.calibration.problems import Problem
from lesutil.estimators.reruns.plan import rounds, sampler

Lines = list[dict[str, Any]]


def _against(result: lesutil.LeaveOneOut, truth: dict[str, tuple[float, float]], **labels: Any) -> Lines:
    """The truth is a range, and is covered only if all of it is."""
    found = result.constants()
    return [
        labels
        | {"constant": name, "truth": (least + most) / 2, "estimate": found[name], "low": low, "high": high}
        | {"covered": low <= least and most <= high, "on subsets": found.rest_on_subsets}
        for name, (least, most) in truth.items()
        for low, high in [found.limits[name]]
    ]


def known_truth(trial: int, times: float, is_heavy: bool, budgets: tuple[int, ...] = (2, 5, 20)) -> Lines:
    problem, plain = problems.noisy_ridge(trial, times, is_heavy)
    truth, m = {name: (value, value) for name, value in plain.constants().items()}, len(problem.train[1])
    name = f"ridge, {'heavy-tailed' if is_heavy else 'Gaussian'} noise of {times:g}"
    each = (_against(problem.rerun(max_runs=runs * m), truth, problem=name, budget=runs) for runs in budgets)
    return [line for lines in each for line in lines]


def only_noise(trial: int) -> Lines:
    problem = Problem(
        problems.ridge(0.3, salt=trial, scale=0), *problems.linear_data(trial, 50, 30), {"loss": "squared"}
    )
    return _against(problem.rerun(), dict.fromkeys(("M_beta", "B", "D"), (0, 0)), problem="noise alone", budget=6)


class Truth(NamedTuple):
    constants: dict[str, tuple[float, float]]  # from the held-out estimate to the plain maximum, which is too large
    rows: list[int]  # the leading rows, then some drawn at random
    values: torch.Tensor


def many_removals(problem: Problem, seeds: int, n_jobs: int, screen: int) -> Truth:
    """Of the rows that lead in a screen of so many runs a row. D comes from 10 removals of every row."""
    m, draws = len(problem.train[1]), range(10**6, 10**6 + seeds)
    every = problem.rerun(seeds=draws[:10], n_jobs=n_jobs)
    screens = [result.values.abs() for result in (every, problem.rerun(max_runs=screen * m, n_jobs=n_jobs))]
    leading = {int(row) for sizes in screens for size in (sizes.amax(1), sizes.mean(1)) for row in size.topk(2).indices}
    rows = [*sorted(leading), *np.random.default_rng(0).permutation([*set(range(m)) - leading])[:3].tolist()]
    result = problem.rerun(rows=rows, seeds=draws, n_jobs=n_jobs)
    held_out, sizes = result.constants(), m * result.values.abs()
    plain = {"M_beta": float(sizes.max()), "B": float(sizes.mean(1).max())}
    ranges = {name: (min(held_out[name], value), value) for name, value in plain.items()}
    return Truth(ranges | {"D": (every.constants().D,) * 2}, rows, result.values)


@contextmanager
def other_draws(trial: int) -> Iterator[None]:
    """A plan's seeds and subsets are fixed, and each trial needs its own.

    Shuffling the rows would change the truth: gradient boosting breaks ties by their order, and its B moves by 2%.
    """

    def salted(draw: Callable[[int, str], Any]) -> Callable[[int, str], Any]:
        return lambda seed, purpose: draw(seed, f"{purpose}, trial {trial}")

    with (
        patch.multiple(sampler, derived_seed=salted(sampler.derived_seed), generator=salted(sampler.generator)),
        patch.multiple(rounds, generator=salted(rounds.generator)),
    ):
        yield


def real(trial: int, name: str, truth: Truth, budget: int = 10, *, compares: bool = False) -> Lines:
    """`compares` adds the matrix's error on the truth's rows, over that of equal seeds a row at as many runs."""
    problem, rows = (problems.REAL | problems.ORDINARY)[name](), truth.rows
    with other_draws(trial):
        result = problem.rerun(max_runs=budget * len(problem.train[1]))
    lines = _against(result, truth.constants, problem=name, budget=budget)
    if compares:
        plain = problem.rerun(rows=rows, seeds=range(trial * budget, (trial + 1) * budget)).values
        ratio = float((result.values[rows] - truth.values).norm() / (plain - truth.values).norm())
        lines = [line | {"error over equal seeds": ratio} for line in lines]
    return lines


def versus(trial: int, times: float) -> Lines:
    """A noisy ridge against itself with other noise, and against one whose changes are a third as large."""
    problem, plain = problems.noisy_ridge(trial, times, is_heavy=False)
    noise, runs = problem.algorithm.noise, 10 * len(problem.train[1])
    low, high = 1.0, 1e5  # the penalty that makes B a third
    for _ in range(12):
        l2 = (low * high) ** 0.5
        found = problem._replace(algorithm=problems.ridge(l2=l2)).rerun(seeds=1).constants().B
        low, high = (l2, high) if 3 * found > plain.constants().B else (low, l2)
    first, lines = problem.rerun(max_runs=runs), []
    for name, penalty in (("itself", 1), ("a third of B", high)):
        other = problem._replace(algorithm=problems.ridge(noise, salt=10**6 + trial, l2=penalty)).rerun(max_runs=runs)
        found = first.versus(other).to_frame()
        is_found = (found.low > 0) | (found.high < 0)
        line = {"against": name, "noise": times, "low of B": found.low["B"], "high of B": found.high["B"]}
        lines.append(line | {"found": is_found.any() if penalty == 1 else found.low["B"] > 0})
    return lines
