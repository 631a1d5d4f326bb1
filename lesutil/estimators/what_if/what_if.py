"""`what_if`: train with a change to the rows and without it, beside the same change to random rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lesutil.algorithms.algorithm import Run
from lesutil.algorithms.kinds import LossArguments, prepared
from lesutil.algorithms.loop.loop import Loop
from lesutil.algorithms.surroundings import Surroundings
from lesutil.bank.bank import Bank, Made, runs_for_checks
from lesutil.bank.making import distance
from lesutil.bank.scoring import Scoring
from lesutil.bank.workers import checked_jobs
from lesutil.base.errors import InputError, collecting_doubts, doubts_so_far, warn_of_doubt
from lesutil.estimators.core import warn_of_overlap
from lesutil.estimators.what_if.edits import Asked, Edits
from lesutil.estimators.what_if.interval import spread_of
from lesutil.inputs.arguments import checked_count
from lesutil.inputs.examples import Examples, is_data_set
from lesutil.inputs.objective import LossFunction
from lesutil.inputs.setup import CacheLike, measuring
from lesutil.results.limits import checked_level
from lesutil.results.what_if import Difference, WhatIf

_MOST_SEEDS = 10_000


@collecting_doubts()
def what_if(
    algorithm: Any,
    train: Any,
    test: Any,
    drop: Any = None,
    relabel: Any = None,
    *,
    loss: str | LossFunction | None = None,
    seeds: int = 10,
    level: float = 0.95,
    n_jobs: int | None = 1,
    eval_loss: str | LossFunction | None = None,
    loss_bound: float | None = None,
    class_names: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    cache: CacheLike = None,
) -> WhatIf:
    """Does dropping or relabelling these rows help? Train with the change and without it, and compare the test losses.

    Rows that were chosen by their effect on some test points must be judged on other test points.

    Args:
        algorithm: any that `rerun` takes. Rows are dropped as its `groups` are.
        train: examples, in any form that `rerun` takes.
        test: the same, for the points on which the change is judged.
        drop: the rows to remove: row numbers, a boolean mask, or labels of a table's index. Whole numbers are
            positions, unless they come as a pandas Index.
        relabel: a new class or target for some rows: `{row: label}`, or a Series under the table's index.
        loss: as in `rerun`.
        seeds: how many. Each costs three trainings: without the change, with it, and with it on other random rows. If
            the first two seeds give the same models, each of the others costs only the last.
        level: the chance with which each interval is meant to hold.
        n_jobs: how many processes share the trainings, as in `rerun`.
        eval_loss: measure in another loss, as in `rerun`.
        loss_bound: the largest value of `eval_loss`.
        class_names: one for each class.
        device: where a `Training` runs.
        cache: a folder that keeps each run. It is shared with `rerun`, and more seeds only add work.

    Warns:
        UnsafeEstimateWarning: if the change moves no test loss, and as `rerun` does.
    """
    if checked_count(seeds, "seeds", 2) > _MOST_SEEDS:
        raise InputError(f"seeds must be at most {_MOST_SEEDS:,}, not {seeds:,}.")
    level, n_jobs, surroundings = checked_level(level), checked_jobs(n_jobs), Surroundings.current()
    drop = list(drop) if hasattr(drop, "__next__") else drop
    options = {"class_names": class_names, "device": device, "cache": cache}
    with measuring():
        if isinstance(algorithm, Loop):
            _check_before_a_script_runs(drop, relabel, train)
        losses = LossArguments(loss, eval_loss, loss_bound)
        given = prepared(algorithm, train, test, losses, 0, surroundings, rows=None, **options)
        data = given.data
        asked = Asked.of(drop, relabel, len(data.train), data.train.index)
        edits = Edits.of(asked, given)
        if len(data.test) < 2:
            raise InputError("what_if needs several test points, since its interval comes from how they differ.")
        warn_of_overlap(data)

        bank = Bank(given.algorithm, surroundings, data, 0, n_jobs)
        scoring = Scoring(bank, given.setup, given.loss_kind, data.train.labels)
        checks = runs_for_checks(given.algorithm)
        with bank.open(4 + seeds + checks, 3 * seeds + checks):
            changed, controls = _made(bank, edits, seeds)

        found = _compared(scoring, changed, edits, level)
        if found.low == found.high == 0:
            warn_of_doubt("The change moved no test loss at all. The algorithm may not read those rows or labels.")
        control = replace(_compared(scoring, controls, edits, level), is_control=True)
        changes = dict.fromkeys(edits.drop) | {row: asked.relabel[row] for row in edits.relabel}
        return replace(found, changes=changes, control=control, doubts=doubts_so_far())


def _check_before_a_script_runs(drop: Any, relabel: Any, train: Any) -> None:
    """Only the rows. A script may set up its Dataset, so the labels are read after its first training."""
    if is_data_set(train):
        dataset = train.dataset if isinstance(train, torch.utils.data.DataLoader) else train
        if hasattr(dataset, "__len__") and len(dataset):
            Asked.of(drop, relabel, len(dataset), None)
    else:
        examples = Examples(train, "train")
        Asked.of(drop, relabel, examples.count or 0, examples.index)


def _made(bank: Bank, edits: Edits, seeds: int) -> tuple[list[Made], list[Made]]:
    """The runs with the change, and those of the control, which draws other rows each time."""

    def get(runs: Sequence[Run]) -> list[Made]:
        by_run = {made.run: made for made in bank.get(sorted(runs, key=lambda run: run.seed))}
        return [by_run[run] for run in runs]

    changed = [Run(edits.change, seed) for seed in range(seeds)]
    controls = [Run(edits.on_random_rows(seed), seed) for seed in range(seeds)]
    first, second = get(changed[:2])
    if _are_alike(bank, first, second):
        return [first], get([run._replace(seed=0) for run in controls])
    bank.bar.total = 3 * seeds + runs_for_checks(bank.algorithm)
    others = get([*changed[2:], *controls])
    return [first, second, *others[:-seeds]], others[-seeds:]


def _are_alike(bank: Bank, first: Made, second: Made) -> bool:
    """Whether two seeds gave the same model, both with the change and without it."""
    assert second.whole is not None
    if bank.algorithm.removes_at_random or bank.sentinels.differs(second.whole):
        return False
    return distance(first.outputs.test, second.outputs.test) <= bank.sentinels.rounding


def _compared(scoring: Scoring, made: Sequence[Made], edits: Edits, level: float) -> WhatIf:
    before = [each.whole for each in made if each.whole is not None]
    after = [each.outputs for each in made]
    losses_before, losses_after = (torch.stack([*map(scoring.test_losses, runs)]) for runs in (before, after))
    loss = _difference(losses_before, losses_after, level)
    accuracy = None
    if scoring.has_classes:
        right_before, right_after = (torch.stack([*map(scoring.is_right, runs)]) for runs in (before, after))
        accuracy = _accuracy(right_before.double(), right_after.double(), level)
    spread = spread_of(losses_after - losses_before)
    return WhatIf(
        **vars(loss),
        accuracy=accuracy,
        dropped=len(edits.drop),
        relabelled=len(edits.relabel),
        changes={},
        level=level,
        seeds=len(made),
        runs=scoring.bank.spent,
        seed_error=spread.of_seeds**0.5,
        test_error=spread.of_points**0.5,
        rounding=scoring.bank.sentinels.precision * float(losses_before.abs().mean()),
        train_digests=scoring.setup.train.digests,
        test_digests=scoring.setup.test.digests,
    )


def _difference(before: Tensor, after: Tensor, level: float) -> Difference:
    reading = spread_of(after - before).reading
    return Difference(reading.value, reading.low(level), reading.high(level), float(before.mean()), float(after.mean()))


def _accuracy(before: Tensor, after: Tensor, level: float) -> Difference:
    """Answers that change so seldom that none was seen may still make up a share of about 3.7 / n, either way."""
    found = _difference(before, after, level)
    unseen = 1 - ((1 - level) / 2) ** (1 / before.shape[1])
    low, high = min(found.low, found.value - unseen), max(found.high, found.value + unseen)
    return replace(found, low=max(low, -1.0), high=min(high, 1.0))
