"""The stability constants of a result, with their limits."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from torch import Tensor

from lesutil.results.check import Check as Check
from lesutil.results.check import correlation as correlation
from lesutil.results.check import relative_error as relative_error
from lesutil.results.contents import Contents
from lesutil.results.facts import Design, Randomness
from lesutil.results.limits import Evidence, describe_range, rounded
from lesutil.results.own_changes import OwnChanges
from lesutil.results.summary import Summary
from lesutil.results.words import WIDTH

_NAMES = ("M_beta", "B", "D")
_UNKNOWN = Evidence(math.nan, [], [])


class NoLimits(Enum):
    """Why the constants of a rerun have no limits."""

    NOT_SAVED = auto()
    SINGLE_DRAW = auto()
    SEEDS_NOT_TRIED = auto()
    ONLY_FOLDS = auto()
    PREDICTED = auto()


_WHY_NO_LIMITS = {
    NoLimits.NOT_SAVED: "saved by a release that kept no limits",
    NoLimits.SINGLE_DRAW: "a single draw of a random algorithm",
    NoLimits.SEEDS_NOT_TRIED: "a single draw, and seeds may matter",
    NoLimits.ONLY_FOLDS: "the budget bought held-out losses, and too few removals of single rows",
    NoLimits.PREDICTED: "M_beta and B are predicted, and D comes from removing a tenth at a time",
}


@dataclass(frozen=True, eq=False)
class Constants(Mapping[str, float]):
    """`M_beta`, `B` and `D`, scaled by m; by name or as attributes. `limits[name]` is (low, high) for each.

    One that the runs do not show is NaN, with limits of 0 and infinity.
    """

    M_beta: float
    B: float
    D: float
    lower_estimates: bool  # only some rows were measured: the maxima may be larger, and D is those rows' mean
    trained: str  # what was treated as trained
    D_is_M_beta: bool  # for want of self values, which is safe in every bound
    is_rerun: bool
    limits: dict[str, tuple[float, float]]
    level: float
    runs: int | None  # that the limits rest on, for a random algorithm
    rest_on_subsets: bool
    no_limits: NoLimits | None
    largest_own: float  # the largest beta of a row on itself: its upper limit, or its estimate if there are no limits

    @property
    def origin(self) -> str:
        if self.no_limits is NoLimits.PREDICTED:
            return "predicted"
        return "rerun" if self.is_rerun else "estimated"

    @property
    def why_no_limits(self) -> str:
        return "" if self.no_limits is None else _WHY_NO_LIMITS[self.no_limits]

    def __getitem__(self, name: str) -> float:
        return {"M_beta": self.M_beta, "B": self.B, "D": self.D}[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)

    def __repr__(self) -> str:
        if self.runs is None:
            digits = 4 if self.no_limits is None else 2
            shown = [
                f"{name} unknown" if math.isnan(value) else f"{name}={rounded(value, digits):g}"
                for name, value in self.items()
            ]
            return f"{', '.join(shown)} ({self._marks()})"
        lines = [
            f"{name:<8}{'unknown' if math.isnan(value) else describe_range(*self.limits[name], value)}"
            for name, value in self.items()
        ]
        notes = [f"{100 * self.level:g}% limits for the expected loss, from {self.runs:,} runs."]
        if self.lower_estimates:
            notes.append("Rows that no run left out alone have no upper limit.")
        else:
            notes.append(f"About {rounded(4 * self.runs, 2):,.0f} runs would halve their width.")
        if self.rest_on_subsets:
            notes.append("The upper limits rest on random subsets.")
        notes.append(f"({self._marks()})")
        return "\n".join([*lines, textwrap.fill(" ".join(notes), WIDTH)])

    def _marks(self) -> str:
        marks = [self.origin]
        if self.no_limits is not None:
            marks.append(f"no limits: {self.why_no_limits}")
        if self.lower_estimates and self.no_limits not in (NoLimits.ONLY_FOLDS, NoLimits.PREDICTED):
            marks.append("lower estimates, from some of the training points")
        if self.D_is_M_beta:
            marks.append("D taken as M_beta")
        marks.append(f"trained: {self.trained}")
        return "; ".join(marks)


def measure_constants(contents: Contents, summary: Callable[[], Summary], level: float) -> Constants:
    """`summary` makes a pass over the matrix, so it is called only where the runs left no evidence."""
    facts, m = contents.facts, contents.facts.m
    has_evidence = bool(contents.details.evidence)
    is_complete = contents.has_every_row and facts.design not in (Design.FOLDS, Design.PREDICTED)
    no_limits = _why_no_limits(contents)

    evidence = _evidence_on_maxima(contents, summary)
    if not is_complete:  # a row that was not measured may have any value
        evidence = {name: each._replace(upper=[]) for name, each in evidence.items()}
    evidence["D"] = evidence["M_beta"] if contents.by_row.self_values is None else _evidence_on_D(contents)
    if no_limits is not None:
        evidence = {name: Evidence(each.estimate, [], []) for name, each in evidence.items()}

    limits = {name: evidence[name].limits(level) for name in _NAMES}
    if has_evidence and is_complete:
        limits = _capped(limits, math.inf if facts.loss_bound is None else facts.loss_bound)
    estimates = {name: _within(evidence[name].estimate, *limits[name]) for name in _NAMES}
    own = evidence["own"]
    return Constants(
        M_beta=m * max(estimates["M_beta"], estimates["B"]),
        B=m * estimates["B"],
        D=m * estimates["D"],
        lower_estimates=not is_complete,
        trained=facts.trained,
        D_is_M_beta=contents.by_row.self_values is None,
        is_rerun=facts.reruns is not None,
        limits={name: (m * low, m * high) for name, (low, high) in limits.items()},
        level=level,
        runs=facts.reruns.runs if facts.reruns is not None and has_evidence else None,
        rest_on_subsets=facts.design is Design.SUBSETS,
        no_limits=no_limits,
        largest_own=m * (own.estimate if no_limits is not None and is_complete else own.limits(level)[1]),
    )


def _why_no_limits(contents: Contents) -> NoLimits | None:
    reruns = contents.facts.reruns
    if reruns is None or contents.details.evidence:
        return None
    if reruns.design is Design.FOLDS:
        return NoLimits.ONLY_FOLDS
    if reruns.design is Design.PREDICTED:
        return NoLimits.PREDICTED
    return {
        Randomness.NONE: None,
        Randomness.SEEDS_MATTER: NoLimits.SINGLE_DRAW,
        Randomness.NOT_TRIED: NoLimits.SEEDS_NOT_TRIED,
        Randomness.NOT_SAVED: NoLimits.NOT_SAVED,
    }[reruns.randomness]


def _evidence_on_maxima(contents: Contents, summary: Callable[[], Summary]) -> dict[str, Evidence]:
    """On M_beta, on B, and on "own", the largest change to a row's own loss."""
    unknown = {"M_beta": _UNKNOWN, "B": _UNKNOWN, "own": _UNKNOWN}
    if contents.details.evidence:
        return unknown | dict(contents.details.evidence)
    if contents.facts.design is Design.FOLDS or contents.is_mere_chance:  # the largest of noisy values says nothing
        return unknown
    gathered = summary()
    own = contents.by_row.self_values
    return {
        "M_beta": _exactly_the_largest(gathered.row_max),
        "B": _exactly_the_largest(gathered.row_mean),
        "own": Evidence.exactly(0.0) if own is None else _exactly_the_largest(own.abs()),
    }


def _exactly_the_largest(sizes: Tensor) -> Evidence:
    return Evidence.exactly(float(sizes.max()))


def _evidence_on_D(contents: Contents) -> Evidence:
    if contents.facts.design is Design.PREDICTED:  # with its sign, so that the noise of single runs does not add to it
        return Evidence(max(0.0, -float(contents.require_self_values("D").mean())), [], [])
    if contents.has_only_folds:  # a fold removes a row with many others
        return _UNKNOWN
    from_a_draw = OwnChanges.of(contents).evidence_on_D(contents.is_uniform)
    if contents.details.evidence:
        return from_a_draw
    mean = float(contents.require_self_values("D").abs().mean())
    return Evidence.exactly(mean) if contents.has_every_row else from_a_draw._replace(estimate=mean)


def _capped(limits: dict[str, tuple[float, float]], loss_bound: float) -> dict[str, tuple[float, float]]:
    """No constant can pass the range of the loss, nor can B pass M_beta."""
    _, most_M_beta = limits["M_beta"]
    caps = {"M_beta": loss_bound, "B": min(loss_bound, most_M_beta), "D": loss_bound}
    return {name: (min(low, caps[name]), min(high, caps[name])) for name, (low, high) in limits.items()}


def _within(estimate: float, low: float, high: float) -> float:
    return estimate if math.isnan(estimate) else min(max(estimate, low), high)
