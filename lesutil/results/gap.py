"""Test loss minus training loss, from the rows' own changes, with an interval. The chapter `gap` derives it."""

import math
import textwrap
from dataclasses import dataclass

from lesutil.base.errors import InputError, warn_of_doubt
from lesutil.results.contents import Contents
from lesutil.results.facts import Design
from lesutil.results.limits import Reading, combined, describe_range
from lesutil.results.own_changes import OwnChanges
from lesutil.results.words import WIDTH

STABLE_RATIO = 0.5  # of Q / (sigma root m). `make calibrate` finds the plain interval too narrow past it
_ALARM_LEVEL = 0.999  # so that independent rows seldom raise one
_ROUNDING = 1e-9  # of the losses' spread. A smaller change is none
_NO_CHANGE = (
    "Q/(σ√m) = 0: no removal was seen to change a test loss, so it says nothing. An algorithm can overfit where no "
    "single row changes it, and the interval may then miss the gap"
)
_CONTRADICTED = (
    "The observed gap, {observed:.3g}, lies further outside the interval than the draw of the test points explains. "
    "The interval needs rows that are independent, and drawn alike in train and test: look for repeated subjects, an "
    "order in time, or a shift."
)


@dataclass(frozen=True)
class Gap:
    """What `LeaveOneOut.gap` gives. It is an estimate, and no certificate.

    Attributes:
        value: the mean, over training rows, of how much higher a row's loss is in the run without it.
        low: with `high`, an interval for this training set's test loss minus its training loss.
        high: its other end.
        ratio: Q / (σ√m): how much one row moves the losses, beside how much the mean of m losses varies. Past 0.5,
            cross-validation's usual interval is too narrow. This one has been widened for it. NaN if the runs were
            too few to show it, and 0 if no removal changed anything, which is no sign of stability.
        rows: how many rows were removed.
        level: the chance with which the interval is meant to hold.
        observed: the mean loss of the given test points, minus the training loss. It has an error of its own.
        is_contradicted: whether that lies further outside the interval than its error explains.
    """

    value: float
    low: float
    high: float
    ratio: float
    rows: int
    level: float
    observed: float = math.nan
    is_contradicted: bool = False

    def __repr__(self) -> str:
        lines = [
            f"test loss minus training loss: {describe_range(self.low, self.high, self.value)}",
            f"  a {100 * self.level:g}% interval from {self.rows:,} rows. It is an estimate, not a certificate",
            f"  {self._stability()}",
        ]
        if not math.isnan(self.observed):
            place = "inside" if self.low <= self.observed <= self.high else "outside"
            lines.append(f"  observed on the test points: {self.observed:.3g}, {place} the interval")
        if self.is_contradicted:
            lines.append(textwrap.fill(f"Warning: {_CONTRADICTED.format(observed=self.observed)}", WIDTH))
        return "\n".join(lines)

    def _stability(self) -> str:
        if math.isnan(self.ratio):
            return "Q/(σ√m) is not known: rows were removed a fold at a time, which overstates the gap a little"
        if self.ratio == 0:
            return textwrap.fill(_NO_CHANGE, WIDTH - 2, subsequent_indent="  ")
        reading = "stable enough for" if self.ratio <= STABLE_RATIO else "too unstable for"
        return f"Q/(σ√m) = {self.ratio:.2g}: {reading} cross-validation's usual interval"


def estimate_gap(contents: Contents, level: float) -> Gap:
    contents.require_self_values("gap()")
    if not contents.is_uniform:
        raise InputError("gap() needs every row or a uniform draw, and these rows were chosen. Give rows=40.")
    held_out, train_variance = contents.by_row.held_out, contents.details.train_variance
    if held_out is None or train_variance is None:
        raise InputError("gap() needs the training losses, which this result lacks. Measure again with lesutil.")

    changes = OwnChanges.of_folds(contents) if contents.facts.design is Design.FOLDS else OwnChanges.of(contents)
    own, m, rows = changes.mean(), changes.m, int(changes.drawn.isfinite().sum())
    variance = max(train_variance, float(held_out.var().nan_to_num()))  # σ², of one point's held-out loss
    square = _mean_square(contents)  # (Q / m)²
    # Twice the square bounds the variance that pairs of rows add, and once the square the remainder's mean square.
    error, degrees = combined((own.error**2, own.degrees), (variance / m + 3 * square, max(rows - 1, 1)))
    skew = own.skew * (own.error / error) ** 3 if 0 < error < math.inf else 0
    gap = Reading(own.value, error, degrees, skew)

    observed = contents.facts.fit.gap
    is_contradicted = _is_contradicted(gap, variance, contents)
    if is_contradicted:
        warn_of_doubt(_CONTRADICTED.format(observed=observed))
    ratio = math.nan if contents.has_only_folds else _ratio(square, variance, m)
    return Gap(own.value, gap.low(level), gap.high(level), ratio, rows, level, observed, is_contradicted)


def _mean_square(contents: Contents) -> float:
    if contents.details.mean_square is not None:
        return contents.details.mean_square
    matrix = contents.matrix
    return sum(float(block.square().sum()) for block in matrix.blocks()) / math.prod(matrix.shape)


def _ratio(square: float, variance: float, m: int) -> float:
    if square <= _ROUNDING**2 * variance:
        return 0.0
    return math.sqrt(square) / math.sqrt(variance / m) if variance else math.inf


def _is_contradicted(gap: Reading, variance: float, contents: Contents) -> bool:
    """Whether the observed gap is further from the estimate than the errors of both explain."""
    fit, (_, tests) = contents.facts.fit, contents.matrix.shape
    if fit.train_loss is None or fit.test_loss is None:
        return False
    test_variance = contents.details.test_variance
    if test_variance is None:  # losses with a higher mean than was expected are taken to spread as much further
        expected = fit.train_loss + gap.value
        test_variance = variance * (fit.test_loss / expected) ** 2 if expected > 0 else variance
    error, degrees = combined((gap.error**2, gap.degrees), (max(variance, test_variance) / tests, gap.degrees))
    both = Reading(gap.value, error, degrees, gap.skew)
    return not both.low(_ALARM_LEVEL) <= fit.gap <= both.high(_ALARM_LEVEL) and not math.isclose(fit.gap, gap.value)
