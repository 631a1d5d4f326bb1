"""The networks of all the runs together: the damping that foretells the runs best, and their mean prediction."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from lesutil.base.progress import row_bar
from lesutil.estimators.attribution.calibration import agreement, calibrate, fold_sums
from lesutil.results.calibration import Calibration

DAMPINGS = (0.1, 1.0, 10.0, 100.0, 1000.0)  # times the mean eigenvalue of the bulk of the curvature
_FIRST_TRIED = 1  # its place among them
_FEWEST_TRIED = 3
_CLEAR_GAIN = 0.02  # in agreement. Less than this is within the noise of one network's choice

Changes = Callable[[int, float], Tensor]  # from a run's number and a damping to its network's changes in the margins


class Predicted(NamedTuple):
    changes: Tensor  # rows x test points: the mean over the networks, not yet scaled
    damping: float
    calibration: Calibration


class _Trial(NamedTuple):
    """The first network's prediction at one damping."""

    damping: float
    changes: Tensor
    agreement: float


def predict(changes_of: Changes, folds: Tensor, margins: Tensor) -> Predicted:
    """`folds` is rounds x rows, and `margins` is runs x test points. The first network chooses the damping."""
    with row_bar("predictions", len(margins) - 1 + _FEWEST_TRIED) as bar:

        def tried(place: int) -> _Trial:
            if bar.n >= _FEWEST_TRIED:
                bar.total += 1
            changes = changes_of(0, DAMPINGS[place])
            bar.update()
            return _Trial(DAMPINGS[place], changes, agreement({0: fold_sums(changes, folds)}, margins))

        damping, total, _ = _climb(tried)
        sums = {0: fold_sums(total, folds)}
        for run in range(1, len(margins)):
            changes = changes_of(run, damping)
            total = total + changes
            sums[run] = fold_sums(changes, folds)
            bar.update()
    return Predicted(total / len(margins), damping, calibrate(sums, margins, tries=len(DAMPINGS)))


def _climb(tried: Callable[[int], _Trial]) -> _Trial:
    """Go up the dampings for as long as the agreement clearly rises. If the first step up does not help, go down."""
    best = start = tried(_FIRST_TRIED)
    for places in (range(_FIRST_TRIED + 1, len(DAMPINGS)), range(_FIRST_TRIED - 1, -1, -1)):
        for place in places:
            other = tried(place)
            if not other.agreement > best.agreement + _CLEAR_GAIN:
                break
            best = other
        if best is not start:
            break
    return best
