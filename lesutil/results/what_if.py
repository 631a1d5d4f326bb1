"""The result of `what_if`."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lesutil.inputs.digests import Digests
from lesutil.results.limits import describe_range, rounded
from lesutil.results.words import WIDTH, counted

if TYPE_CHECKING:
    import pandas as pd

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
_MOST_TIMES = 100  # as many seeds or test points, that are worth advising


@dataclass(frozen=True)
class Difference:
    """A mean over the seeds and the test points, with the change and without it.

    Attributes:
        value: `after` minus `before`.
        low: with `high`, an interval that covers the seeds and the draw of the test points, for these training rows.
        high: its other end.
        before: the mean without the change.
        after: the mean with it.
    """

    value: float
    low: float
    high: float
    before: float
    after: float

    def in_words(self, *, with_estimate: bool = True) -> str:
        """The interval, rounded outwards."""
        return describe_range(self.low, self.high, self.value if with_estimate else None, shows_side=True)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WhatIf(Difference):
    """What `what_if` gives: the `Difference` in the test loss, so a negative `value` is better.

    Attributes:
        accuracy: the `Difference` in the share of right answers. None for a regression.
        control: the same result for as many random rows, drawn afresh for each seed. A new class goes to a random row
            of the same old class, and a random row's target moves as far as the chosen row's.
        changes: the new label at each position that was changed, or None where the row was dropped. A control has none.
        seeds: how many stand behind the value. It is 1 if they made no difference.
        runs: how many trainings the call made or read.
        doubts: what the call warned of.
    """

    accuracy: Difference | None
    control: "WhatIf | None" = None
    dropped: int
    relabelled: int
    changes: Mapping[int, Any]
    level: float
    seeds: int
    runs: int
    seed_error: float  # the two parts of the value's standard error
    test_error: float
    rounding: float  # a smaller value gets no verdict
    train_digests: Digests
    test_digests: Digests
    is_control: bool = False
    doubts: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        """`"better"` or `"worse"` if the whole interval of the loss lies on that side of 0, or else `"cannot tell"`."""
        if self.high < 0 and self.value < -self.rounding:
            return BETTER
        if self.low > 0 and self.value > self.rounding:
            return WORSE
        return CANNOT_TELL

    @property
    def needs(self) -> str | None:
        """If it cannot tell: `"seeds"` or `"test points"`, whichever would narrow the interval more."""
        if self.verdict != CANNOT_TELL or max(self.seed_error, self.test_error) <= self.rounding:
            return None
        return "seeds" if self.seed_error > self.test_error else "test points"

    def to_frame(self) -> "pd.DataFrame":
        """A line each for the loss and the accuracy, and for those of the control."""
        import pandas as pd

        lines: dict[str, Difference] = {}
        for prefix, result in (("", self), ("control's ", self.control)):
            if result is not None:
                lines[f"{prefix}loss"] = result
                if result.accuracy is not None:
                    lines[f"{prefix}accuracy"] = result.accuracy
        columns = ("before", "after", "value", "low", "high")
        return pd.DataFrame({name: [getattr(line, name) for line in lines.values()] for name in columns}, list(lines))

    @property
    def description(self) -> str:
        """The change, in words."""
        noun = "random row" if self.is_control else "row"
        counts = {"dropping": self.dropped, "relabelling": self.relabelled}
        return " and ".join(f"{deed} {counted(count, noun)}" for deed, count in counts.items() if count)

    @property
    def advice(self) -> str:
        """What would settle it, or nothing if it is settled."""
        if self.verdict != CANNOT_TELL:
            return ""
        if self.needs is None:
            return "The change made no difference beyond rounding."
        lesser = "test points" if self.needs == "seeds" else "seeds"
        if (factor := self._factor_to_settle()) <= _MOST_TIMES:
            times = rounded(max(factor, 2), 1)
            return f"About {times:,g} times as many {self.needs} would settle it, if it is as large as it seems."
        if not min(self.seed_error, self.test_error):
            return f"More {self.needs} would narrow the interval, but the difference may be too small to settle."
        return f"It would take more {self.needs} above all, and more {lesser} too."

    def _factor_to_settle(self) -> float:
        """By which to multiply what it `needs`, so that the interval about this value would just clear 0."""
        lesser, greater = sorted((self.seed_error, self.test_error))
        margin = self.high - self.value if self.value < 0 else self.value - self.low
        room = (math.hypot(lesser, greater) * self.value / margin) ** 2 - lesser**2
        return greater**2 / room if room > 0 else math.inf

    def __repr__(self) -> str:
        lines = [f"{self.description}: {self.verdict}", *self._differences()]
        if self.control is not None:
            lines += [f"{self.control.description}: {self.control.verdict}", *self.control._differences()]
        seeds = counted(self.seeds, "seed") if self.seeds > 1 else "a training that no seed changes"
        points = len(self.test_digests.inputs)
        basis = f"After minus before, with {100 * self.level:g}% intervals, from {points:,} test points and {seeds}."
        lines.append(textwrap.fill(f"{basis} {self.advice}", WIDTH))
        return "\n".join([*lines, *(textwrap.fill(f"Warning: {doubt}", WIDTH) for doubt in self.doubts)])

    def _differences(self) -> list[str]:
        parts = {"test loss": self, "accuracy": self.accuracy}
        return [
            f"  {name:<9}  {part.in_words()}, from {part.before:.3g}"
            for name, part in parts.items()
            if part is not None
        ]
