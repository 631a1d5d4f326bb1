"""A power law's exponent, fitted on logarithmic axes."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Slope(NamedTuple):
    value: float
    low: float  # of its 95% interval, which two points do not have
    high: float

    def __str__(self) -> str:
        return f"{self.value:z.2f}" + f" ({self.low:z.2f} to {self.high:z.2f})" * (not math.isnan(self.low))


def log_slope(x: Any, y: Any) -> Slope:
    """By least squares, which takes the points as independent. `x` must hold two different values."""
    fit = stats.linregress(np.log(x), np.log(y))
    reach = stats.t.ppf(0.975, len(x) - 2) * fit.stderr if len(x) > 2 else math.nan
    return Slope(fit.slope, fit.slope - reach, fit.slope + reach)
