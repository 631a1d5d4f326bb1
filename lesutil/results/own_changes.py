"""D and the gap: means over all m rows of the change in a row's own loss, from a uniform draw of rows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.results.contents import Contents
from lesutil.results.limits import Evidence, Reading, combined

_CLEARLY = 4  # standard errors, past which a row is taken to raise its own loss
_USUAL_SKEW = 2  # an exponential's. A small draw that misses the long tail shows less than there is
_SUBSETS_FALL_SHORT = 0.9


class OwnChanges(NamedTuple):
    """For each distinct row of a result, in the order of their numbers: how much higher its loss is without it."""

    rows: Tensor
    drawn: Tensor  # by true removal; NaN if the row was not drawn
    errors: Tensor  # of those
    rough: Tensor | None  # for every row, from subsets. It serves as a control variate
    shared_error: tuple[float, float] | None  # of the mean, if rows share runs, with its degrees of freedom
    m: int

    @staticmethod
    def of(contents: Contents) -> "OwnChanges":
        by_row, m = contents.by_row, contents.facts.m
        distinct, lines = _distinct_rows(contents)
        own, no_errors = contents.require_self_values("the rows' own changes"), torch.zeros(len(contents.rows))
        errors = no_errors if by_row.own_errors is None else by_row.own_errors
        if by_row.drawn_own is not None and by_row.drawn_errors is not None:
            own, errors = by_row.drawn_own, by_row.drawn_errors
        rough = None if by_row.subsets_own is None else -by_row.subsets_own[lines]
        return OwnChanges(distinct, -own[lines], errors[lines], rough, contents.details.shared_error, m)

    @staticmethod
    def of_folds(contents: Contents) -> "OwnChanges":
        """Plain cross-validation. It comes with no errors, so the caller must allow for its noise."""
        distinct, lines = _distinct_rows(contents)
        changes = -contents.require_self_values("the rows' own changes")[lines]
        return OwnChanges(distinct, changes, torch.zeros_like(changes), None, None, contents.facts.m)

    def mean(self, signs: Tensor | float = 1.0, least_skew: float = _USUAL_SKEW) -> Reading:
        """The mean over all m rows: that of the rough values, corrected by the rows that were drawn."""
        rough = torch.zeros_like(self.drawn) if self.rough is None else self.rough * signs
        is_drawn = self.drawn.isfinite()
        residuals = (self.drawn * signs - rough)[is_drawn]
        value, count = float(rough.mean() + residuals.mean()), len(residuals)
        if count < 2:  # one row shows nothing of the others
            return Reading(value, float(self.errors[0]) if self.m == 1 else math.inf)

        # Three variances: of which rows were drawn, of the runs' noise, and of which rows have rough values.
        if self.rough is None:
            drawn_from = self.m
            sampling = float(residuals.var()) * (1 / count - 1 / drawn_from)
            noise_of_a_row = float(self.errors[is_drawn].square().mean())
        else:
            # Beside subsets a row has one true removal, and its error is borrowed from a few others, which may all be
            # quiet. The spread over the rows holds their noise too.
            drawn_from = len(self.rows)
            sampling = float(residuals.var()) / count
            noise_of_a_row = 0.0
        shared, noise_degrees = (0.0, count) if self.shared_error is None else self.shared_error
        noise = noise_of_a_row / drawn_from + max(0.0, shared**2 - noise_of_a_row / count)
        unmeasured = float(rough.var()) * (1 / drawn_from - 1 / self.m)
        error, degrees = combined((sampling, count - 1), (noise, noise_degrees), (unmeasured, len(rough) - 1))

        skew = float(((residuals - residuals.mean()) / residuals.std()).pow(3).mean().nan_to_num())
        if least_skew:
            skew = max(skew, least_skew)
        skewed_share = (sampling + unmeasured) / error**2 if error else 0.0  # the noise is taken to have no skew
        return Reading(value, error, degrees, skew / count**0.5 * skewed_share**1.5)

    def evidence_on_D(self, is_uniform: bool) -> Evidence:
        """A row nearly always lowers its own loss, so the sign is fixed in advance, and noise cannot add to D."""
        is_drawn = self.drawn.isfinite()
        # Only where noise is small beside the rows' changes is a row's own sign taken on trust.
        is_quiet = _CLEARLY * self.errors[is_drawn].mean() <= self.drawn[is_drawn].abs().mean()
        signs = torch.where(is_quiet & (self.drawn < -_CLEARLY * self.errors), -1.0, 1.0)
        signed = self.mean(signs)
        if not is_uniform:  # the other rows may add anything, or nothing
            share = len(self.rows) / self.m
            of_these_rows = self._replace(m=len(self.rows)).mean(signs)
            least = of_these_rows._replace(value=share * signed.value, error=share * of_these_rows.error)
            return Evidence(signed.value, [least], [])
        upper = [self._replace(drawn=self.drawn.abs(), rough=None).mean()]
        if self.rough is not None:
            sizes = self.rough.abs() / _SUBSETS_FALL_SHORT
            by_subsets = OwnChanges(self.rows, sizes, torch.zeros_like(sizes), None, None, self.m)
            upper += [signed, by_subsets.mean()]
        return Evidence(signed.value, [signed], upper)

    def minus(self, other: "OwnChanges") -> "OwnChanges":
        """The differences, on the rows that both have."""
        mine = self._only(torch.isin(self.rows, other.rows))
        theirs = other._only(torch.isin(other.rows, self.rows))
        drawn, errors = mine.drawn - theirs.drawn, mine.errors.hypot(theirs.errors)
        is_drawn = drawn.isfinite()
        if is_drawn.sum() > 1 and errors[is_drawn].any():
            # A row with one removal borrows its error from a few others. The spread over rows cannot fall short.
            errors = errors.clamp(min=drawn[is_drawn].std())
        rough = None
        if mine.rough is not None or theirs.rough is not None:
            rough = mine._for_every_row - theirs._for_every_row
        shared = [each.shared_error for each in (mine, theirs) if each.shared_error is not None]
        shared_error = combined(*((error**2, degrees) for error, degrees in shared)) if shared else None
        return OwnChanges(mine.rows, drawn, errors, rough, shared_error, self.m)

    def renumbered(self, numbers: Tensor) -> "OwnChanges":
        """With a new number for each of the m training examples."""
        rows = numbers[self.rows]
        return self._replace(rows=rows)._only(rows.argsort())

    @property
    def _for_every_row(self) -> Tensor:
        return self.drawn if self.rough is None else self.rough

    def _only(self, kept: Tensor) -> "OwnChanges":
        rough = None if self.rough is None else self.rough[kept]
        return self._replace(rows=self.rows[kept], drawn=self.drawn[kept], errors=self.errors[kept], rough=rough)


def _distinct_rows(contents: Contents) -> tuple[Tensor, Tensor]:
    """The measured rows in the order of their numbers, and a line of the matrix for each."""
    distinct, places = contents.rows.unique(return_inverse=True)
    return distinct, torch.empty_like(distinct).scatter_(0, places, torch.arange(len(places)))
