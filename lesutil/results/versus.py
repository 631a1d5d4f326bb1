"""Two results side by side."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.base.errors import InputError, warn_of_doubt
from lesutil.inputs.digests import Digests
from lesutil.inputs.losses import RERUN_LOSS_NAMES
from lesutil.results.constants import Constants
from lesutil.results.contents import Contents
from lesutil.results.facts import Facts
from lesutil.results.limits import describe_range
from lesutil.results.own_changes import OwnChanges

if TYPE_CHECKING:
    import pandas as pd

_NAMED_LOSSES = (*RERUN_LOSS_NAMES, "clipped", "ramp")
_ROUNDING = 1e-3  # of a constant: rounding and a solver's tolerance move it less, when the rows change their order
_LOSS_ROUNDING = torch.finfo(torch.float32).eps


class Difference(NamedTuple):
    value: float
    low: float = -math.inf
    high: float = math.inf

    def allowing(self, rounding: float) -> "Difference":
        """With limits that reach 0, if rounding alone could give the difference."""
        if abs(self.value) <= rounding:
            return Difference(self.value, min(self.low, 0.0), max(self.high, 0.0))
        return self

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "not known"
        if self.high < 0:
            verdict = "smaller here"
        elif self.low > 0:
            verdict = "larger here"
        else:
            verdict = "no difference found"
        return f"{verdict:<21}{describe_range(self.low, self.high, self.value, shows_side=True)}"


@dataclass(frozen=True)
class Versus:
    """What `LeaveOneOut.versus` gives: this result minus the other. Negative means that this one is more stable.

    The limits cover the algorithms' randomness on this data, and not other data.

    Attributes:
        differences: for `"M_beta"`, `"B"`, `"D"` and `"gap"`: the difference, and its low and high limits.
        level: the chance with which each pair of limits is meant to hold.
    """

    differences: dict[str, Difference]
    level: float

    def to_frame(self) -> "pd.DataFrame":
        """A line for each quantity, with the columns `difference`, `low` and `high`."""
        import pandas as pd

        return pd.DataFrame.from_dict(self.differences, orient="index", columns=["difference", "low", "high"])

    def __repr__(self) -> str:
        lines = [f"this minus the other, with {100 * self.level:g}% limits on this data"]
        lines += [f"  {name:<8}{difference}" for name, difference in self.differences.items()]
        return "\n".join(lines)


def compare_results(mine: Contents, here: Constants, theirs: Contents, there: Constants) -> Versus:
    places = _require_the_same_basis(mine, theirs)
    m = mine.facts.m
    loss_rounding = _LOSS_ROUNDING * abs(mine.facts.fit.test_loss or 0)
    differences = {}
    for name in here:
        (my_low, my_high), (their_low, their_high) = here.limits[name], there.limits[name]
        difference = Difference(here[name] - there[name], my_low - their_high, my_high - their_low)
        differences[name] = difference.allowing(_ROUNDING * here[name] + m * loss_rounding)

    differences["gap"] = Difference(math.nan)
    if _shows_the_gap(mine) and _shows_the_gap(theirs):
        gap = OwnChanges.of(mine).minus(OwnChanges.of(theirs).renumbered(places)).mean(least_skew=0)
        differences["gap"] = Difference(gap.value)
        if here.no_limits is None and there.no_limits is None and not math.isnan(gap.value):
            difference = Difference(gap.value, gap.low(here.level), gap.high(here.level))
            differences["gap"] = difference.allowing(_ROUNDING * here.D / m + loss_rounding)
    return Versus(differences, here.level)


def _shows_the_gap(contents: Contents) -> bool:
    has_own_changes = contents.by_row.self_values is not None and not contents.has_only_folds
    return has_own_changes and contents.is_uniform


def _require_the_same_basis(mine: Contents, theirs: Contents) -> Tensor:
    """Refuse other rows, other test points or another loss. Returns the number here of each of their examples."""
    if mine.facts.m != theirs.facts.m:
        raise _differ("rows")
    if mine.matrix.shape[1] != theirs.matrix.shape[1]:
        raise _differ("test points")
    one, other = mine.details.identity, theirs.details.identity
    if one is None or other is None:  # values that were made elsewhere, or an older file
        places = examples = torch.arange(mine.facts.m)
        losses = _named_loss(mine.facts), _named_loss(theirs.facts)
        is_one_loss = None in losses or losses[0] == losses[1]
    else:
        places = _places(one.train, other.train, "rows")
        _places(one.test, other.test, "test points")
        examples = torch.from_numpy(one.train.examples.view(np.int64))  # so that equal rows stand for each other
        is_one_loss = one.has_the_loss_of(other)
    if not is_one_loss:
        raise _differ("loss")
    if not (mine.is_uniform and theirs.is_uniform):
        chosen_here = examples[mine.rows.unique()].sort().values
        chosen_there = examples[places[theirs.rows.unique()]].sort().values
        if not torch.equal(chosen_here, chosen_there):
            raise InputError("versus needs two results with the same rows, and rows= chose other rows of the data.")
    return places


def _places(mine: Digests, theirs: Digests, what: str) -> Tensor:
    places = theirs.places_in(mine)
    if places is not None:
        return places
    if (mine.may_vary or theirs.may_vary) and np.array_equal(mine.labels, theirs.labels):
        warn_of_doubt(
            f"The {what} of the two results have the same labels, but their inputs were read differently, as under "
            "augmentation. They are taken to be the same examples."
        )
        return torch.arange(len(mine.labels))
    if np.array_equal(np.sort(mine.inputs), np.sort(theirs.inputs)):
        raise InputError(f"versus needs two results with the same {what}, and these have other labels.")
    raise InputError(
        f"versus needs two results with the same {what}, and these differ. If only their preparation does, make that "
        "a part of the algorithm."
    )


def _differ(what: str) -> InputError:
    return InputError(f"versus needs two results with the same {what}, and these differ.")


def _named_loss(facts: Facts) -> tuple[str, float | None] | None:
    """The measured loss and its bound, if its name says what it is."""
    name = facts.loss if facts.eval_loss is None else facts.eval_loss
    if name not in _NAMED_LOSSES:
        return None
    return "cross_entropy" if name == "binary" else name, facts.loss_bound
