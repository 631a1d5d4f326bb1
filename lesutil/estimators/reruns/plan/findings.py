"""What a plan ends with."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from lesutil.estimators.reruns.plan.tally import Estimates, SharedError
from lesutil.results.facts import Design, Randomness
from lesutil.results.limits import Evidence


@dataclass(frozen=True, kw_only=True)
class Findings:
    units: Tensor  # those that were measured, in rising order
    estimates_of: Callable[[Tensor], Estimates]  # some of them. Those from subsets are made only when asked for
    randomness: Randomness
    has_errors: bool
    design: Design = Design.REMOVALS
    seeds: Sequence[int] | None = None  # if every unit had the same
    evidence: Mapping[str, Evidence] | None = None  # on the constants, for a random algorithm
    shared_error: SharedError | None = None
    signal: float = math.inf  # of a typical pair of runs, over its noise
    # Where subsets stand behind some lines:
    removed: Estimates | None = None  # the units whose lines come from true removals instead
    singles: Estimates | None = None  # every unit's single numbers, if they can be had without its values
    drawn: Estimates | None = None  # a uniform draw of true removals, for D and the gap
    subsets_own: Tensor | None = None  # for each unit, the change in its own loss that the subsets give
