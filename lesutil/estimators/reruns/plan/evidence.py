"""From noisy values to what can be said of their largest: a screen for the upper limit, fresh runs for the rest.

The largest of many noisy values is too large. A *contrast* is a unit and a weight for each test point, chosen on some
runs. Its mean on other runs cannot exceed the constant in expectation, whatever the choice was. An upper limit on the
maximum fails only if the limit of the largest cell fails, so it needs no correction for the number of cells.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, SupportsFloat

import torch
from torch import Tensor

from lesutil.estimators.reruns.plan.rounds import KEPT_SHARE
from lesutil.estimators.reruns.plan.tally import OWN, SIZE, TESTS, Estimates, Removals
from lesutil.results.limits import Evidence, Reading, student

_MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal
_CAUTION = 1.5  # standard errors by which a cell is marked down, so that the choice does not fall on mere noise
_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999)  # the cell with the highest limit at each is kept
_COLUMNS = {"M_beta": TESTS, "B": slice(SIZE, SIZE + 1), "own": slice(OWN, OWN + 1)}  # in which each maximum lies
_FOLDS_OF_SEEDS = 5
_ROUNDING = 1e-9
_SHORTFALL = 0.7  # of a subsets' value, below which true removals disagree with it
_AGREEMENT_LEVEL = 0.99


class Contrast(NamedTuple):
    unit: int
    weights: Tensor

    def draws(self, removals: Removals) -> Tensor:
        return removals.test[removals.units == self.unit] @ self.weights


def leaders(units: Tensor, values: Tensor, errors: Tensor | None = None) -> dict[str, Contrast]:
    """The contrasts that are likeliest to reach M_beta and B. `values` has a line for each of the units."""
    sizes, tests = values.abs(), values.shape[1]
    cautious = sizes if errors is None else sizes - _CAUTION * errors
    line, point = divmod(int(cautious.argmax()), tests)
    one_cell = torch.zeros(tests, dtype=torch.float64)
    one_cell[point] = values[line, point].sign()
    less_noise = sizes if errors is None else sizes - _MEAN_SIZE * errors
    widest = int(less_noise.mean(1).argmax())
    return {
        "M_beta": Contrast(int(units[line]), one_cell),
        "B": Contrast(int(units[widest]), values[widest].sign() / tests),
    }


def units_of(contrasts: Mapping[str, Contrast]) -> list[int]:
    return list(dict.fromkeys(contrast.unit for contrast in contrasts.values()))


def shortlist(estimates: Estimates) -> Tensor:
    """The units that `leaders` and `ceilings` would pick. So many units can be screened a block at a time."""
    leading = units_of(leaders(estimates.units, estimates.means[:, TESTS], estimates.errors[:, TESTS]))
    highest = [estimates.units[line] for columns in _COLUMNS.values() for line, _ in _highest_cells(estimates, columns)]
    return torch.tensor([*leading, *highest]).unique()


def reading(draws: Tensor, tries: int = 1) -> list[Reading]:
    """The mean of these draws, in a list that is empty if they are fewer than two."""
    if len(draws) < 2:
        return []
    return [_read(draws.mean(), draws.std() / len(draws) ** 0.5, len(draws) - 1, tries)]


def _read(value: SupportsFloat, error: SupportsFloat, degrees: SupportsFloat, tries: int = 1) -> Reading:
    """A cell that seeds leave alone has no noise, and its limits must still allow for rounding."""
    return Reading(float(value), max(float(error), _ROUNDING * abs(float(value))), float(degrees), tries=tries)


def highest_limits(estimates: Estimates, columns: int | slice, level: float = 0.95) -> Tensor:
    """Units x columns: the upper limit on the size of each mean."""
    margins = torch.from_numpy(student(estimates.degrees.numpy(), (1 - level) / 2))
    means, errors = (part[:, columns].reshape(len(margins), -1) for part in (estimates.means, estimates.errors))
    return means.abs() + margins[:, None] * errors


def _highest_cells(estimates: Estimates, columns: slice) -> list[tuple[int, int]]:
    """As (line, column)."""
    places = {int(highest_limits(estimates, columns, level).argmax()) for level in _LEVELS}
    return [divmod(place, estimates.means[:, columns].shape[1]) for place in sorted(places)]


def ceilings(estimates: Estimates, scale: Mapping[str, float] | None = None) -> dict[str, list[Reading]]:
    """For M_beta, B and the largest change to a row's own loss: the cells that may be the largest."""
    found = {}
    for name, columns in _COLUMNS.items():
        factor = 1 if scale is None else scale[name]
        means, errors = estimates.means[:, columns], estimates.errors[:, columns]
        found[name] = [
            _read(factor * means[line, column].abs(), factor * errors[line, column], estimates.degrees[line])
            for line, column in _highest_cells(estimates, columns)
        ]
    return found


def confirmed(
    contrasts: Mapping[str, Contrast], fresh: Removals, upper: Mapping[str, list[Reading]], *, adds_upper: bool = False
) -> dict[str, Evidence]:
    """Take the estimates and lower limits from fresh runs. With `adds_upper`, those may raise the upper limits too."""
    found = {"own": Evidence(0.0, [], upper["own"])}
    for name, contrast in contrasts.items():
        draws = contrast.draws(fresh)
        lower = reading(draws)
        estimate = float(draws.mean()) if len(draws) else 0.0
        found[name] = Evidence(estimate, lower, [*upper[name], *lower] if adds_upper else upper[name])
    return found


class Agreement(NamedTuple):
    holds: bool
    scale: dict[str, float]  # for the subsets' upper limits


class _Comparison(NamedTuple):
    constant: str
    draws: Tensor  # by true removals
    said: float  # by the subsets
    error: float  # of that
    slack: float  # by which noise may have made it too large


def agreement(
    estimates_of: Callable[[Tensor], Estimates],
    contrasts: Mapping[str, Contrast],
    leading: Removals,
    drawn: Removals,
    unit_count: int,
) -> Agreement:
    """Whether true removals, of the leading rows and of random ones, find what the subsets did."""
    # The standard errors by which the largest cell of pure noise stands out.
    luck = math.sqrt(2 * math.log(unit_count * leading.test.shape[1]))
    comparisons = []
    for name, contrast in contrasts.items():
        line, weights = estimates_of(torch.tensor([contrast.unit])), contrast.weights.abs()
        said, spread = float(line.means[0, TESTS].abs() @ weights), float(line.errors[0, TESTS] @ weights)
        if name == "B":  # a mean of sizes, to each of which noise adds
            error = float(line.errors[0, SIZE])
            comparisons.append(_Comparison(name, contrast.draws(leading), said, error, luck * error + spread))
        else:
            comparisons.append(_Comparison(name, contrast.draws(leading), said, spread, luck * spread))
    if drawn.size:
        lines = estimates_of(drawn.units)
        values = lines.means[:, TESTS]
        sizes = values.abs().mean(1)
        draws = (drawn.test * values.sign()).mean(1) - sizes + sizes.mean()
        comparisons.append(_Comparison("B", draws, float(sizes.mean()), 0.0, float(lines.errors[:, TESTS].mean())))

    holds, scale = True, dict.fromkeys(_COLUMNS, 1 / KEPT_SHARE)
    for constant, draws, said, error, slack in comparisons:
        for true in reading(draws):
            low, high = true.low(_AGREEMENT_LEVEL), true.high(_AGREEMENT_LEVEL)
            holds &= low <= (said + 2 * error) / KEPT_SHARE and high >= _SHORTFALL * (said - slack)
            if said:
                scale[constant] = max(scale[constant], low / said)
    return Agreement(holds, scale)


def from_equal_seeds(changes: Tensor, estimates: Estimates) -> dict[str, Evidence]:
    """From seeds x units x test points. Each fold of the seeds confirms what the others choose."""
    seeds, total, lines = len(changes), changes.sum(0), torch.arange(changes.shape[1])
    held_out: dict[str, list[Tensor]] = {"M_beta": [], "B": []}
    for fold in changes.tensor_split(min(seeds, _FOLDS_OF_SEEDS)):
        for name, (line, weights) in leaders(lines, total - fold.sum(0)).items():
            held_out[name].append(fold[:, line] @ weights)

    upper = ceilings(estimates)
    found = {"own": Evidence(0.0, [], upper["own"])}
    by_first_half, second_half = leaders(lines, changes[: seeds // 2].sum(0)), changes[seeds // 2 :]
    values, errors = estimates.means[:, TESTS], estimates.errors[:, TESTS]
    for name, (line, weights) in leaders(lines, values, errors).items():
        # Two lower limits share the risk: one from half of the seeds, and one that holds in every cell at once.
        chosen = by_first_half[name]
        half = reading(second_half[:, chosen.unit] @ chosen.weights, tries=2)
        size, error = values[line] @ weights, errors[line] @ weights.abs()
        everywhere = _read(size, error, estimates.degrees[line], tries=4 * values.numel())
        found[name] = Evidence(float(torch.cat(held_out[name]).mean()), [*half, everywhere], upper[name])
    return found
