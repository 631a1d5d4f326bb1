"""Confidence limits: what is kept of the runs so that they can be given at any level, and how they are printed."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from lesutil.base.errors import InputError
from lesutil.inputs.arguments import checked_number


def student(degrees: Any, tail: float) -> Any:
    """How many standard errors leave this much chance on one side."""
    from scipy.special import stdtrit  # slow to import

    return -stdtrit(degrees, tail)


def checked_level(level: Any) -> float:
    if not 0 < (checked := checked_number(level, "level")) < 1:
        raise InputError(f"level is a chance between 0 and 1, such as 0.95, not {level!r}.")
    return checked


class Reading(NamedTuple):
    """A mean, with its standard error. Each end of its interval has half of the risk."""

    value: float
    error: float = 0.0
    degrees: float = 1.0
    skew: float = 0.0  # of the mean. It only ever widens the end with the long tail
    tries: int = 1  # how many readings share the risk

    def low(self, level: float) -> float:
        return self.value - self._margin(level, -self.skew)

    def high(self, level: float) -> float:
        return self.value + self._margin(level, self.skew)

    def _margin(self, level: float, skew: float) -> float:
        if not self.error:
            return 0.0
        t = float(student(self.degrees, (1 - level) / 2 / self.tries))
        return self.error * (t + max(skew, 0) * (2 * t * t + 1) / 6)  # Cornish and Fisher's first correction


class Evidence(NamedTuple):
    """On one constant, in units of the loss. It is above every `lower` reading's mean, and one `upper` is its own."""

    estimate: float
    lower: list[Reading]
    upper: list[Reading]  # none: there is no upper limit

    @staticmethod
    def exactly(value: float) -> "Evidence":
        return Evidence(value, [Reading(value)], [Reading(value)])

    @staticmethod
    def from_json(stored: Any) -> "Evidence":
        estimate, lower, upper = stored
        return Evidence(estimate, [Reading(*each) for each in lower], [Reading(*each) for each in upper])

    def limits(self, level: float) -> tuple[float, float]:
        low = max([0.0, *(each.low(level) for each in self.lower)])
        if not self.upper:
            return low, math.inf
        return low, max(low, *(each.high(level) for each in self.upper))


def combined(*parts: tuple[float, float]) -> tuple[float, float]:
    """From independent variances, each with its degrees of freedom: a standard error, and Satterthwaite's degrees."""
    total = sum(variance for variance, _ in parts)
    spread = sum(variance**2 / degrees for variance, degrees in parts)
    degrees = total**2 / spread if 0 < spread < math.inf else 1.0
    return math.sqrt(total), degrees


def rounded(number: float, digits: int) -> float:
    """To so many significant digits."""
    return float(f"{number:.{digits}g}")


def describe_range(low: float, high: float, value: float | None = None, *, shows_side: bool = False) -> str:
    """The range in words, rounded outwards to the digits that its width bears.

    With `shows_side`, a range on one side of 0 is never rounded to 0, since a verdict rests on that.
    """
    if math.isclose(low, high, rel_tol=1e-6):
        return f"{low:.4g}"
    sizes = [abs(part) for part in (high - low, value or 0, low, high) if 0 < abs(part) < math.inf]
    places = -math.floor(math.log10(sizes[0] / 5)) if sizes else 0
    low_places = places + 1 if 0 < low < 2 * 10.0**-places else places  # so that it is not shown as 0
    high_places = places
    if shows_side and low > 0:
        low_places = max(low_places, _first_place(low))
    if shows_side and high < 0:
        high_places = max(places, _first_place(high))
    text = f"{_to_places(low, low_places, math.floor)} to {_to_places(high, high_places, math.ceil)}"
    if value is None:
        return text
    if value and math.isfinite(value):  # a small estimate keeps one digit beside a wide range
        places = max(places, _first_place(value))
    return f"{text} (estimate {_to_places(value, places, round)})"


def _first_place(number: float) -> int:
    return -math.floor(math.log10(abs(number)))


def _to_places(number: float, places: int, rounding: Callable[[float], int]) -> str:
    if not math.isfinite(number):
        return str(number)
    shown = rounding(number * 10.0**places) / 10.0**places
    if shown and -9 < places < 7:
        return f"{shown:,.{max(places, 0)}f}"
    return f"{shown:.6g}"
