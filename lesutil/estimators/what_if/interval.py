"""An interval for the mean of a table of seeds x test points, which covers the draw of both."""

from typing import NamedTuple

from torch import Tensor

from lesutil.results.limits import Reading, combined


class Spread(NamedTuple):
    """The mean, and the two parts of its variance."""

    reading: Reading
    of_seeds: float
    of_points: float


def spread_of(differences: Tensor) -> Spread:
    """The two-way model with random effects. A single line is a training that no seed changes."""
    seeds, points = differences.shape
    value, by_seed, by_point = float(differences.mean()), differences.mean(1), differences.mean(0)
    of_seeds = shared = 0.0
    if seeds > 1:
        of_seeds = float(by_seed.var()) / seeds
        residuals = differences - by_seed[:, None] - by_point + value
        shared = float(residuals.square().sum()) / ((seeds - 1) * (points - 1)) / (seeds * points)
    # What is left to chance in a single cell shows in both margins, and counts once.
    shared = min(shared, of_seeds)
    of_points = max(0.0, float(by_point.var()) / points - shared)

    error, degrees = combined((of_seeds, max(seeds - 1, 1)), (of_points, _degrees_of(by_point)))
    skew = 0.0
    if error:
        skew = _third_moment(by_point) / error**3
    return Spread(Reading(value, error, degrees, skew), of_seeds, of_points)


def _third_moment(numbers: Tensor) -> float:
    """Of their mean."""
    return float((numbers - numbers.mean()).pow(3).mean()) / len(numbers) ** 2


def _degrees_of(numbers: Tensor) -> float:
    """Of their variance. A change to a few rows may move only a few test points, whose spread then rests on those."""
    squares = (numbers - numbers.mean()).square()
    if not squares.var() > 0:
        return len(numbers) - 1
    return min(len(numbers) - 1, 2 * len(numbers) * float(squares.mean() ** 2 / squares.var()))
