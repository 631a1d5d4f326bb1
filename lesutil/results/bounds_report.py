"""The book's bounds at the constants of a result."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from lesutil.base.errors import InputError
from lesutil.bounds import Bound, compare
from lesutil.results.constants import Constants
from lesutil.results.facts import Facts
from lesutil.results.words import WIDTH


class Status(StrEnum):
    """What a constant in the bounds rests on."""

    PROVED = "proved"
    ASSUMED = "assumed"
    ESTIMATED = "estimated"
    UPPER_LIMIT = "upper limit"
    SINGLE_DRAW = "single draw"
    WORST_CASE = "worst case"
    TAKEN_AS_M_BETA = "taken as M_beta"


_NOTES = {
    Status.WORST_CASE: "A sample of rows gives only lower estimates of a maximum, and no upper limit. So these bounds "
    "rest on m times M_l, which always holds and says nothing. Measure every row for a bound.",
    Status.SINGLE_DRAW: "These are the constants of the algorithm with its one seed fixed, and not of its expected "
    "loss.",
}


@dataclass(frozen=True, eq=False)
class BoundsReport(Mapping[str, Bound]):
    """The mapping that `lesutil.bounds.compare` gives, with what went into it and the gap that was observed."""

    _bounds: Mapping[str, Bound]
    constants: dict[str, float]
    _status: dict[str, Status]
    gap: float  # mean test loss minus mean training loss; NaN if those are not known

    @property
    def status(self) -> dict[str, str]:
        """What each constant rests on, in words."""
        return {name: status.value for name, status in self._status.items()}

    def __getitem__(self, name: str) -> Bound:
        return self._bounds[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._bounds)

    def __len__(self) -> int:
        return len(self._bounds)

    def __repr__(self) -> str:
        lines = [repr(self._bounds)]
        if not math.isnan(self.gap):
            lines.append(f"{'observed gap':<22}{self.gap:>10.4g}")
        lines.append(", ".join(f"{name} {status}" for name, status in self.status.items()) + ".")
        lines += [textwrap.fill(note, WIDTH) for status, note in _NOTES.items() if status in self._status.values()]
        lines.append("Constants estimated on one training set certify nothing.")
        return "\n".join(lines)


def bounds_at(measured: Constants, facts: Facts, delta: float) -> BoundsReport:
    if facts.loss_bound is None:
        raise InputError(
            "The bounds need a bounded loss, and this one has no bound. Measure with eval_loss='clipped', "
            "eval_loss='ramp', or your own eval_loss with loss_bound."
        )
    if measured.no_limits is not None and not measured.lower_estimates:
        highs = dict(measured)
        usual = Status.SINGLE_DRAW if facts.is_random else Status.ESTIMATED
    else:
        highs = {name: high for name, (_, high) in measured.limits.items()}
        usual = Status.UPPER_LIMIT if measured.runs else Status.ESTIMATED

    status = {"M_l": Status.PROVED if facts.is_bound_proved else Status.ASSUMED}
    for name, high in highs.items():
        status[name] = usual if high < math.inf else Status.WORST_CASE
    if measured.D_is_M_beta:
        status["D"] = Status.TAKEN_AS_M_BETA
    elif measured.lower_estimates and highs["D"] < math.inf:
        status["D"] = Status.UPPER_LIMIT

    # The theorems' M_beta covers every pair, a training point with itself too.
    highs["M_beta"] = max(measured.largest_own, *highs.values())
    worst = facts.m * facts.loss_bound
    constants = {"M_l": facts.loss_bound, **{name: min(high, worst) for name, high in highs.items()}}
    return BoundsReport(compare(m=facts.m, delta=delta, **constants), constants, status, facts.fit.gap)
