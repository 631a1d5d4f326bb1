"""A table's rows in three parts: to train on, to find advice with, and to judge that advice on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lesutil.base.errors import InputError, first_few
from lesutil.data.tables.task import Task

_SHARE = 0.2  # of the rows, for each of the last two parts
_MOST_TO_FIND, _MOST_TO_JUDGE = 1_000, 10_000  # the first sets the size of the matrix of effects
_SMALL_GROUP = 0.05  # of the rows
KEPT_OF_A_CLASS = 2  # so that a training without one row still has the class


class Parts(NamedTuple):
    """Positions of rows. Any first stretch of `train` is a fair sample of it."""

    train: np.ndarray
    test: np.ndarray
    fresh: np.ndarray


def keeps_groups_together(task: Task) -> bool:
    """Many small groups, such as patients, would leak from part to part. Large ones, such as sites, are in all."""
    return task.groups is not None and task.groups.value_counts(normalize=True).max() <= _SMALL_GROUP


def split(task: Task, seed: int) -> Parts:
    turns = _turns(task, np.random.default_rng(seed))
    order = np.argsort(turns, kind="stable")
    tests, fresh = (min(round(_SHARE * len(order)), most) for most in (_MOST_TO_FIND, _MOST_TO_JUDGE))
    cuts = np.searchsorted(turns[order], turns[order[[-tests - fresh, -fresh]]])  # rows of one turn stay together
    parts = Parts(*np.split(order, cuts))
    if task.kind == "classes":
        sizes = task.labels.iloc[parts.train].value_counts().reindex(task.labels.unique(), fill_value=0)
        if scarce := sizes.index[sizes < KEPT_OF_A_CLASS].tolist():
            raise InputError(f"The training groups have too few rows of {first_few(scarce)}. Try another seed.")
    return parts


def _turns(task: Task, draws: np.random.Generator) -> np.ndarray:
    """For each row a number from 0 to 1, by which it is dealt out. Each class is spread evenly over that range."""
    if keeps_groups_together(task):
        codes, names = pd.factorize(task.groups)
        return draws.random(len(names))[codes]
    chance = pd.Series(draws.random(len(task.labels)))
    if task.kind == "numbers":
        return chance.to_numpy()
    by_class = chance.groupby(task.labels.to_numpy())
    places = by_class.rank() - 1
    turns = (places + draws.random(len(chance))) / by_class.transform("size")
    return turns.mask(places < KEPT_OF_A_CLASS, 0).to_numpy()
