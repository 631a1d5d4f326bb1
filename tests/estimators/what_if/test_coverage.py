"""How often the 95% interval holds the truth, in problems that are drawn afresh. `pytest -s` prints the counts.

The truth is the mean over other seeds and 4,000 other test points. Each problem has two wrong labels among its 40
rows. The change drops one to four rows, or mends the labels; in half of the problems it meets the wrong ones.
"""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import lesutil

M, TESTS, OTHER_TESTS, OTHER_SEEDS, SEEDS, PROBLEMS = 40, 50, 4000, 60, 5, 200


def ridge(x, y, keep, seed):
    return Ridge().fit(x[keep], y[keep]).predict


def forest(x, y, keep, seed):
    """Three trees on bootstrap samples, without the overhead of scikit-learn's own forest."""
    draws, x, y = np.random.RandomState(seed), x[keep].astype(np.float32), y[keep]
    samples = draws.randint(len(y), size=(3, len(y)))
    trees = [DecisionTreeRegressor(max_features=2, random_state=draws) for _ in samples]
    trees = [tree.fit(x[rows], y[rows], check_input=False) for tree, rows in zip(trees, samples, strict=True)]
    return lambda new: np.mean([tree.predict(new.astype(np.float32), check_input=False) for tree in trees], 0)


def network(x, y, keep, seed):
    """A hidden layer of eight, from random weights, by SGD on batches of eight."""
    draws, x, y = np.random.default_rng(seed), x[keep], y[keep]
    first, second = draws.normal(size=(3, 8)) / 2, draws.normal(size=8) / 3
    for rows in draws.integers(len(y), size=(40, 8)):
        hidden = np.tanh(x[rows] @ first)
        errors = (hidden @ second - y[rows]) / 8
        first -= 0.1 * x[rows].T @ (np.outer(errors, second) * (1 - hidden**2))
        second -= 0.1 * hidden.T @ errors
    return lambda new: np.tanh(new @ first) @ second


def covers(fit, problem):
    draws = np.random.default_rng(problem)
    x = draws.normal(size=(M + TESTS + OTHER_TESTS, 3))
    true = x[:, 0] + np.sin(2 * x[:, 1]) + draws.normal(size=len(x)) / 2
    y = true[:M] + 4 * (np.arange(M) < 2)
    rows = np.arange(1 + draws.integers(4)) + 2 * (problem % 2)
    keep, new = np.ones(M, bool), y.copy()
    if problem % 4 < 2:
        keep[rows], change = False, {"drop": rows}
    else:
        new[rows] = true[rows] + draws.normal(size=len(rows)) / 2
        change = {"relabel": dict(zip(rows, new[rows], strict=True))}

    def algorithm(inputs, labels, kept, seed):
        return fit(inputs, labels, kept.numpy(), 1000 * problem + seed)

    def loss(labels, kept, seed):
        return np.mean(
            (algorithm(x[:M], labels, torch.tensor(kept), seed)(x[-OTHER_TESTS:]) - true[-OTHER_TESTS:]) ** 2
        )

    test = x[M : M + TESTS], true[M : M + TESTS]
    found = lesutil.what_if(algorithm, (x[:M], y), test, **change, loss="squared", seeds=SEEDS)
    seeds = range(SEEDS, SEEDS + (1 if fit is ridge else OTHER_SEEDS))
    truth = np.mean([loss(new, keep, seed) - loss(y, np.ones(M, bool), seed) for seed in seeds])
    return found.low <= truth <= found.high, found.verdict != "cannot tell"


@pytest.mark.slow
@pytest.mark.parametrize("fit", [ridge, forest, network])
def test_the_interval_covers_in_nine_problems_of_ten(fit):
    covered, decided = np.sum([covers(fit, problem) for problem in range(PROBLEMS)], 0)
    print(f"{fit.__name__}: covers in {covered} of {PROBLEMS}, and gives a verdict in {decided}")
    assert covered >= 0.9 * PROBLEMS
    assert decided >= 0.05 * PROBLEMS  # an endless interval would cover too
