"""The networks of all the runs together: the damping that foretells the runs best, and their mean prediction."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.base.progress import row_bar
from lesutil.estimators.attribution.calibration import agreement, calibrate, fold_sums
from lesutil.results.calibration import Calibration

DAMPINGS = (0.1, 1.0, 10.0, 100.0, 1000.0)  # times the mean eigenvalue of the bulk of the curvature
_FIRST_TRIED = 1  # its place among them
_CHOOSERS = 2  # networks that are asked at several dampings. Each foretells all the other runs

Changes = Callable[[int, float], Tensor]  # from a run's number and a damping to its network's changes in the margins


class Predicted(NamedTuple):
    changes: Tensor  # rows x test points: the mean over the networks, not yet scaled
    damping: float
    calibration: Calibration


class _Total:
    """Of some networks' predictions at one damping."""

    def __init__(self, damping: float) -> None:
        self.damping = damping
        self.changes = torch.zeros(())
        self.sums: dict[int, Tensor] = {}


def predict(changes_of: Changes, folds: Tensor, margins: Tensor) -> Predicted:
    """`folds` is rounds x rows, and `margins` is runs x test points."""
    with row_bar("networks", len(margins)) as bar:

        def add(total: _Total, runs: Sequence[int]) -> _Total:
            for run in runs:
                changes = changes_of(run, total.damping)
                total.changes = changes + total.changes
                total.sums[run] = fold_sums(changes, folds)
                bar.update()
            return total

        def tried(place: int) -> _Total:
            bar.total += _CHOOSERS if place != _FIRST_TRIED else 0
            return add(_Total(DAMPINGS[place]), range(_CHOOSERS))

        best = _climb(tried, lambda total: agreement(total.sums, margins))
        add(best, range(_CHOOSERS, len(margins)))
    return Predicted(best.changes / len(margins), best.damping, calibrate(best.sums, margins, tries=len(DAMPINGS)))


def _climb(tried: Callable[[int], _Total], score: Callable[[_Total], float]) -> _Total:
    """Go up the dampings for as long as the score rises. If the first step up does not help, go down."""
    best = start = tried(_FIRST_TRIED)
    for places in (range(_FIRST_TRIED + 1, len(DAMPINGS)), range(_FIRST_TRIED - 1, -1, -1)):
        for place in places:
            other = tried(place)
            if not score(other) > score(best):
                break
            best = other
        if best is not start:
            break
    return best
