"""The library's calls, each beside the plain way to the same values."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import Subset, TensorDataset

import lesutil
from benchmarks import leave_one_out as last_layer
from benchmarks import reruns, sgd_step
from benchmarks.survey import plain
from benchmarks.survey.lines import Contest, Line, Sizes, by_ten, examples
from lesutil.base.seeds import seeded
from lesutil.estimators.last_layer.leave_one_out import finished_head

L2, LR = 1e-2, 1e-3
ESTIMATOR = LogisticRegression(solver="newton-cg")
RECIPE = lesutil.Recipe("sgd", 0.1, 2, 50)
SHAPE = ("rows", "tests", "classes", "features")
_TIMED = 4  # rows of a plain loop, whose time is scaled to all


def network(sizes: Sizes) -> nn.Module:
    with seeded(0, "survey"):
        return nn.Sequential(nn.Linear(sizes.features, 32), nn.ReLU(), nn.Linear(32, sizes.classes)).double()


def zero_head(sizes: Sizes) -> nn.Linear:
    head = nn.Linear(sizes.features, sizes.classes).double()
    for weight in head.parameters():
        nn.init.zeros_(weight)
    return head


def leave_one_out(method: str, sizes: Sizes) -> Contest:
    train, test = examples(sizes)
    case = last_layer.Case(finished_head(zero_head(sizes), train, L2), train, test, L2)
    ours = partial(last_layer.ours, case, method)
    if method == "influence":
        return Contest(ours, partial(plain.influence, case))
    refits = partial(last_layer.scikit_learn, case, range(_TIMED), "newton-cg", 1e-7)
    return Contest(ours, lambda: refits()[0], sizes.rows / _TIMED)


def exact_step(sizes: Sizes) -> Contest:
    model, (train, test) = network(sizes), examples(sizes)
    first = train[0][: 5 * _TIMED], train[1][: 5 * _TIMED]
    loop = partial(sgd_step.plain_loop, model, first, test, LR)
    return Contest(partial(sgd_step.ours_exact, model, train, test, LR), loop, sizes.rows / len(first[1]))


def first_order_step(sizes: Sizes) -> Contest:
    given = (network(sizes), *examples(sizes), LR)
    return Contest(partial(sgd_step.ours, *given), partial(plain.gradient_products, *given))


def rerun_estimator(sizes: Sizes) -> Contest:
    given = (ESTIMATOR, *examples(sizes))
    loop = partial(plain.loop_of_fits, *given, range(2 * _TIMED))
    return Contest(lambda: lesutil.rerun(*given).values, loop, (sizes.rows + 1) / (2 * _TIMED + 1))


def rerun_groups(sizes: Sizes) -> Contest:
    given, groups = (ESTIMATOR, *examples(sizes)), np.arange(sizes.rows) * sizes.groups // sizes.rows
    loop = partial(plain.loop_of_fits, *given, [groups == group for group in range(sizes.groups)])
    return Contest(lambda: lesutil.rerun(*given, groups=groups).values, loop)


def rerun_training(sizes: Sizes) -> Contest:
    given = (network(sizes), RECIPE, *examples(sizes))

    def loop() -> torch.Tensor | None:
        values, _ = reruns.plain_loop(*given, range(_TIMED))
        return values if sizes.runs == 1 else None  # it trains with the first seed only

    scale = (sizes.rows + 1) * sizes.runs / (_TIMED + 1)
    return Contest(partial(reruns.ours, *given, range(sizes.rows), sizes.runs), loop, scale)


def _script_and_loop(sizes: Sizes) -> tuple[tuple[lesutil.Loop, TensorDataset, TensorDataset], partial]:
    """Our arguments for a script, and `_TIMED` runs of a plain loop around it."""
    train, test = (TensorDataset(*side) for side in examples(sizes))
    fit = plain.script(network(sizes), RECIPE.epochs, RECIPE.batch_size)

    def run_without(row: int) -> torch.Tensor:
        trained = fit(Subset(train, [other for other in range(sizes.rows) if other != row]), 0)
        return nn.functional.cross_entropy(trained(test.tensors[0]), test.tensors[1], reduction="none")

    return (lesutil.Loop(fit), train, test), lambda: [run_without(row) for row in range(_TIMED)]


def rerun_script(sizes: Sizes) -> Contest:
    """For ten rows, however many there are."""
    given, loop = _script_and_loop(sizes)
    return Contest(partial(lesutil.rerun, *given, rows=10, seeds=sizes.runs), loop, 11 * sizes.runs / _TIMED)


def attribute(sizes: Sizes) -> Contest:
    given, loop = _script_and_loop(sizes)
    return Contest(partial(lesutil.attribute, *given, runs=sizes.runs), loop, (sizes.rows + 1) / _TIMED)


def what_if(sizes: Sizes) -> Contest:
    model, (train, test) = network(sizes), examples(sizes)
    ours = partial(lesutil.what_if, lesutil.Training(model, RECIPE), train, test, drop=[0], seeds=sizes.runs)
    one_seed = partial(reruns.plain_loop, model, RECIPE, train, test, [0, 1])  # with it, without, and the control
    return Contest(ours, one_seed, sizes.runs)


def certify(sizes: Sizes) -> Contest:
    train, _ = examples(sizes)
    return Contest(partial(lesutil.certify, *train), partial(plain.held_out_limit, *train))


def lines() -> Iterator[Line]:
    call, small = partial(by_ten, "call"), Sizes()
    for method in ("auto", "newton", "retrain", "influence"):
        beside = "a product and a Cholesky factor" if method == "influence" else "scikit-learn's warm refits"
        yield from call(f"leave_one_out, {method}", beside, partial(leave_one_out, method), small, SHAPE)
    yield from call("sgd_step, exact", "a loop of steps", exact_step, small, SHAPE)
    yield from call("sgd_step, first-order", "vmap and a product", first_order_step, small, SHAPE)
    few = Sizes(rows=40, classes=2)
    yield from call("rerun, an estimator", "a loop of fits", rerun_estimator, few, SHAPE)
    yield from call("rerun, groups", "a loop of fits", rerun_groups, small, ("rows", "groups"))
    yield from call("rerun, a Training", "a torch loop", rerun_training, Sizes(rows=100), (*SHAPE, "runs"))
    yield from call("rerun, a Loop", "the script in a loop", rerun_script, small, ("rows", "tests", "runs"))
    yield from call("attribute", "a training a row", attribute, Sizes(rows=100, tests=100, runs=10), SHAPE)
    yield from call("what_if", "a torch loop", what_if, Sizes(runs=10), (*SHAPE, "runs"))
    yield from call("certify", "a held-out limit", certify, Sizes(rows=5000), ("rows", "classes", "features"))
