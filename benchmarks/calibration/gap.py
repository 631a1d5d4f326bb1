"""The interval of `gap()` from 40 rows, against the gap on many held-out points."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn import ensemble, linear_model, neighbors, tree
from torch import nn

import lesutil
from benchmarks.calibration.problems import Problem, linear_data
from lesutil.base.seeds import seeded

_TRUTH_POINTS, _TRUTH_SEEDS = 10_000, 12


def _network(features: int, hidden: int, epochs: int) -> lesutil.Training:
    with seeded(0, "weights"):
        model = nn.Sequential(nn.Linear(features, hidden), nn.Tanh(), nn.Linear(hidden, 1))
    return lesutil.Training(model, lesutil.Recipe("sgd", 0.03, epochs, 25, loss="squared"))


# The algorithm, m and the number of features.
CASES: dict[str, tuple[Callable[[], Any], int, int]] = {
    "ridge": (linear_model.Ridge, 200, 4),
    "forest": (lambda: ensemble.RandomForestRegressor(8, min_samples_leaf=10), 200, 4),
    "small network": (lambda: _network(4, 8, 10), 200, 4),
    "ridge, 30 features": (linear_model.Ridge, 100, 30),
    "ridge, 60 features": (linear_model.Ridge, 100, 60),
    "ridge, 90 features": (linear_model.Ridge, 100, 90),
    "nearest neighbour": (lambda: neighbors.KNeighborsRegressor(1), 100, 4),
    "one tree": (tree.DecisionTreeRegressor, 100, 4),
}


def gap(trial: int, name: str) -> list[dict[str, Any]]:
    build, m, features = CASES[name]
    train, (x, y) = linear_data(trial, m, _TRUTH_POINTS, features)
    problem = Problem(build(), train, (x[:100], y[:100]), {"loss": "squared"})
    result = problem.rerun(rows=40, max_runs=120)
    seeds = _TRUTH_SEEDS if result.facts["random"] else 1
    facts = problem._replace(test=(x, y)).rerun(rows=[0], seeds=range(10**6, 10**6 + seeds)).facts
    found, truth = result.gap(), facts["test_loss"] - facts["train_loss"]
    # Leave out the terms in Q, as cross-validation's usual interval does.
    contents = result._contents
    usual = lesutil.LeaveOneOut(replace(contents, details=replace(contents.details, mean_square=0.0))).gap()
    line = {"problem": name, "ratio": found.ratio, "half-width": (found.high - found.low) / 2, "truth": truth}
    return [line | {"covered": found.low <= truth <= found.high, "covered unwidened": usual.low <= truth <= usual.high}]
