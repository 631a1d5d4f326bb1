"""From noisy values to what can be said of their largest: a screen for the upper limit, fresh runs for the rest.

The largest of many noisy values is too large. A *contrast* is a row and a weight for each test point, chosen on some
runs. Its mean on other runs cannot exceed the constant in expectation, whatever the choice was. For the upper limit,
only the true maximum's own cell must be covered, so it needs no correction for the number of cells.
"""

import math
from typing import NamedTuple, SupportsFloat

import torch
from torch import Tensor

from lesutil.algorithms.algorithm import KEPT_SHARE
from lesutil.estimators.reruns.tally import OWN, SIZE, TESTS, Removals, Tally
from lesutil.results.limits import Evidence, Reading, student

MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal
_CAUTION = 1.5  # standard errors by which a cell is marked down, so that the choice does not fall on mere noise
_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999)  # the cell with the highest limit at each is kept
_FOLDS = 5
_ROUNDING = 1e-9
_SHORTFALL = 0.7  # of a subsets' value, below which true removals disagree with it


class Contrast(NamedTuple):
    unit: int
    weights: Tensor

    def draws(self, removals: Removals) -> Tensor:
        return removals.test[removals.units == self.unit] @ self.weights


def leaders(values: Tensor, errors: Tensor | None = None) -> dict[str, Contrast]:
    """The contrasts that are likeliest to reach M_beta and B."""
    sizes = values.abs()
    unit, point = divmod(int((sizes if errors is None else sizes - _CAUTION * errors).argmax()), values.shape[1])
    cell = torch.zeros(values.shape[1], dtype=torch.float64)
    cell[point] = values[unit, point].sign()
    row = int((sizes if errors is None else sizes - MEAN_SIZE * errors).mean(1).argmax())
    return {"M_beta": Contrast(unit, cell), "B": Contrast(row, values[row].sign() / values.shape[1])}


def reading(draws: Tensor, tries: int = 1) -> list[Reading]:
    """None from fewer than two."""
    if len(draws) < 2:
        return []
    return [_read(draws.mean(), draws.std() / len(draws) ** 0.5, len(draws) - 1, tries)]


def _read(value: SupportsFloat, error: SupportsFloat, degrees: SupportsFloat, tries: int = 1) -> Reading:
    """A cell that seeds leave alone has no noise, and its limits must still allow for rounding."""
    return Reading(float(value), max(float(error), _ROUNDING * abs(float(value))), float(degrees), tries=tries)


def highest_limits(tally: Tally, errors: Tensor, columns: int | slice, level: float = 0.95) -> Tensor:
    margins = torch.from_numpy(student(tally.degrees.numpy(), (1 - level) / 2))
    return tally.means[:, columns].abs().reshape(len(errors), -1) + margins[:, None] * errors[:, columns].reshape(
        len(errors), -1
    )


def ceilings(tally: Tally, errors: Tensor, scale: dict[str, float] | None = None) -> dict[str, list[Reading]]:
    """For M_beta, B and the largest change to a row's own loss: the cells that may be the largest."""
    found: dict[str, list[Reading]] = {}
    for name, columns in (("M_beta", TESTS), ("B", slice(SIZE, SIZE + 1)), ("own", slice(OWN, OWN + 1))):
        sizes, spreads, factor = tally.means[:, columns], errors[:, columns], (scale or {}).get(name, 1)
        places = {int(highest_limits(tally, errors, columns, level).argmax()) for level in _LEVELS}
        cells = [divmod(place, sizes.shape[1]) for place in sorted(places)]
        found[name] = [
            _read(factor * sizes[cell].abs(), factor * spreads[cell], tally.degrees[cell[0]]) for cell in cells
        ]
    return found


def confirmed(
    contrasts: dict[str, Contrast], fresh: Removals, upper: dict[str, list[Reading]], *, adds_upper: bool = False
) -> dict[str, Evidence]:
    found = {"own": Evidence(0.0, [], upper["own"])}
    for name, contrast in contrasts.items():
        lower = reading(draws := contrast.draws(fresh))
        found[name] = Evidence(float(draws.mean()) if len(draws) else 0.0, lower, upper[name] + lower * adds_upper)
    return found


class Agreement(NamedTuple):
    holds: bool
    scale: dict[str, float]  # for the subsets' upper limits


def agreement(tally: Tally, errors: Tensor, leading: Removals, drawn: Removals) -> Agreement:
    """Whether true removals, of the leading rows and of random ones, find what the subsets did."""
    values, spreads = tally.means[:, TESTS], errors[:, TESTS]
    luck = math.sqrt(2 * math.log(values.numel()))  # standard errors, by which the largest of pure noise stands out
    holds, scale, trials = True, {"own": 1 / KEPT_SHARE}, []
    for name, contrast in leaders(values, spreads).items():
        said, spread = (float(part[contrast.unit].abs() @ contrast.weights.abs()) for part in (values, spreads))
        error = float(errors[contrast.unit, SIZE]) if name == "B" else spread
        trials.append((name, contrast.draws(leading), said, error, luck * error + spread * (name == "B")))
    if len(drawn.units):
        sizes, noise = values[drawn.units].abs().mean(1), spreads[drawn.units].mean()
        draws = (drawn.test * values[drawn.units].sign()).mean(1) - sizes + sizes.mean()
        trials.append(("B", draws, float(sizes.mean()), 0.0, float(noise)))
    for name, draws, said, error, slack in trials:
        low, high = next(((each.low(0.99), each.high(0.99)) for each in reading(draws)), (-math.inf, math.inf))
        holds &= low <= (said + 2 * error) / KEPT_SHARE and high >= _SHORTFALL * (said - slack)
        scale[name] = max(scale.get(name, 1 / KEPT_SHARE), low / said if said else 0)
    return Agreement(holds, scale)


def from_equal_seeds(changes: Tensor, tally: Tally, errors: Tensor) -> dict[str, Evidence]:
    """From seeds x rows x test points. Each fold of the seeds confirms what the others choose."""
    seeds, total, upper = len(changes), changes.sum(0), ceilings(tally, errors)
    estimates: dict[str, list[Tensor]] = {"M_beta": [], "B": []}
    for fold in changes.tensor_split(min(seeds, _FOLDS)):
        for name, contrast in leaders(total - fold.sum(0)).items():
            estimates[name].append(fold[:, contrast.unit] @ contrast.weights)
    found, halves = {"own": Evidence(0.0, [], upper["own"])}, leaders(changes[: seeds // 2].sum(0))
    values, spreads = tally.means[:, TESTS], errors[:, TESTS]
    for name, (unit, weights) in leaders(values, spreads).items():
        # Two lower limits share the risk: one from half of the seeds, and one that holds in every cell at once.
        half = reading(changes[seeds // 2 :, halves[name].unit] @ halves[name].weights, tries=2)
        size, error = float(values[unit] @ weights), float(spreads[unit] @ weights.abs())
        everywhere = _read(size, error, tally.degrees[unit], 4 * values.numel())
        found[name] = Evidence(float(torch.cat(estimates[name]).mean()), [*half, everywhere], upper[name])
    return found
