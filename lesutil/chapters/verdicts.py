"""The rules by which a result of ours counts as reproducing the paper's."""

from collections.abc import Sequence

REPRODUCED, IN_KIND, NOT_REPRODUCED = VERDICTS = ("reproduced", "reproduced in kind", "not reproduced")
ACCURACY_POINTS = (3, 10)  # the limits for the first two verdicts
SIZE_FACTORS = (1.25, 3)


def _grade(distance: float, limits: Sequence[float]) -> str:
    return VERDICTS[sum(distance > limit for limit in limits)]


def judge_accuracy(printed: float, ours: Sequence[float]) -> str:
    """By how many points the paper's value lies outside the range of our seeds."""
    return _grade(max(min(ours) - printed, printed - max(ours)), ACCURACY_POINTS)


def judge_size(printed: float, ours: Sequence[float]) -> str:
    """By what factor the paper's value lies outside the range of our seeds."""
    return _grade(max(min(ours) / printed, printed / max(ours)), SIZE_FACTORS) if min(ours) > 0 else NOT_REPRODUCED


def judge_pattern(holds: bool, sizes: Sequence[str] = ()) -> str:
    """A pattern that holds is reproduced in kind, or in full if there are sizes and they all are."""
    if not holds:
        return NOT_REPRODUCED
    return REPRODUCED if set(sizes) == {REPRODUCED} else IN_KIND


def worst(verdicts: Sequence[str]) -> str:
    return max(verdicts, key=VERDICTS.index)
