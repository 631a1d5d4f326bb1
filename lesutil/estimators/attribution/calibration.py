"""The check and the scale of a prediction, at no further cost.

Each run really lacked a fold of the rows. So the other networks can foretell how its test margins differ from the rest.
"""

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.seeds import generator
from lesutil.results.calibration import LEVEL, Calibration
from lesutil.results.limits import student

FOLDS = 10
_SHUFFLES = 20_000


def fold_sums(changes: Tensor, folds: Tensor) -> Tensor:
    """Runs x test points: what one network foretells for the rows that each run lacked, less the mean of its round.

    `folds` is rounds x rows, and the runs come round by round.
    """
    lacks = functional.one_hot(folds, FOLDS).mT.to(changes.dtype) - 1 / FOLDS
    return (lacks.flatten(0, 1) @ changes).double()


def agreement(sums: dict[int, Tensor], margins: Tensor) -> float:
    """The cosine between what these networks, by their runs' numbers, foretell and what was observed."""
    foretold = _foretold(sums, torch.arange(len(margins)))
    return float(functional.cosine_similarity(foretold.flatten(), _observed(margins).flatten(), dim=0, eps=1e-300))


def calibrate(sums: dict[int, Tensor], margins: Tensor, tries: int) -> Calibration:
    """`tries` is among how many settings this one was chosen, by the same margins."""
    runs, observed = len(margins), _observed(margins)
    foretold = _foretold(sums, torch.arange(runs))
    products, squares = (foretold * observed).sum(1), foretold.square().sum(1).clamp(min=1e-300)
    slope = float(products.sum() / squares.sum())
    without_each = (products.sum() - products) / (squares.sum() - squares)  # a jackknife over the runs
    error = float(without_each.std()) * (runs - 1) / runs**0.5
    margin = float(student(runs - 1, LEVEL / 2)) * error
    p_value = min(1.0, tries * _chance_with_the_wrong_folds(sums, observed))
    return Calibration(agreement(sums, margins), p_value, slope, slope - margin, slope + margin)


def _observed(margins: Tensor) -> Tensor:
    by_round = margins.unflatten(0, (-1, FOLDS))
    return (by_round - by_round.mean(1, keepdim=True)).flatten(0, 1)


def _foretold(sums: dict[int, Tensor], folds: Tensor) -> Tensor:
    """For each run, the mean over the other networks of what they foretell for the given run's fold."""
    total = torch.stack(list(sums.values())).sum(0)
    lines = []
    for run, fold in enumerate(folds.tolist()):
        if run in sums:
            lines.append((total[fold] - sums[run][fold]) / max(len(sums) - 1, 1))
        else:
            lines.append(total[fold] / len(sums))
    return torch.stack(lines)


def _chance_with_the_wrong_folds(sums: dict[int, Tensor], observed: Tensor) -> float:
    """If the data made no difference, each run could as well have lacked any other fold of its round."""
    runs = torch.arange(len(observed))
    rounds = runs - runs % FOLDS
    matches = torch.stack([(_foretold(sums, rounds + fold) * observed).sum(1) for fold in range(FOLDS)], 1)
    shuffles = torch.rand(_SHUFFLES, len(runs) // FOLDS, FOLDS, generator=generator(0, "wrong folds")).argsort(2)
    by_chance = matches[runs, shuffles.flatten(1)].sum(1)
    return (1 + int((by_chance >= matches[runs, runs % FOLDS].sum()).sum())) / (1 + _SHUFFLES)
