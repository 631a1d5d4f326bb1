"""The rules by which a result of ours counts as reproducing the paper's."""

from collections.abc import Sequence
from statistics import median

VERDICTS = ("reproduced", "reproduced in kind", "inconclusive", "not reproduced")  # from best to worst
REPRODUCED, IN_KIND, INCONCLUSIVE, NOT_REPRODUCED = VERDICTS
NOT_COUNTED = "not counted"  # a formula, the accuracy of guessing, or a number that follows from others
ACCURACY_POINTS = (3, 10)  # the limits for the first two verdicts
WIDE_POINTS = 20  # of a range of accuracies
SIZE_FACTORS = (1.25, 3)


def judge_accuracy(printed: float, ours: Sequence[float]) -> str:
    """By how many points the paper's value lies outside the range of our seeds."""
    distance = max(min(ours) - printed, printed - max(ours))
    near, far = ACCURACY_POINTS
    if distance > far:
        return NOT_REPRODUCED
    if max(ours) - min(ours) >= WIDE_POINTS and abs(median(ours) - printed) > near:
        return INCONCLUSIVE
    return REPRODUCED if distance <= near else IN_KIND


def judge_size(printed: float, ours: Sequence[float]) -> str:
    """Seeds that lie far apart take in almost any value, so they confirm none."""
    near, far = SIZE_FACTORS
    low, middle, high = min(ours), median(ours), max(ours)
    if low <= 0 or max(low / printed, printed / high) > far:
        return NOT_REPRODUCED
    if max(middle / printed, printed / middle) <= near:
        return REPRODUCED
    if high / low >= far:
        return INCONCLUSIVE
    return REPRODUCED if low <= printed <= high else IN_KIND


def judge_pattern(holds: bool) -> str:
    """We have not seen the paper's pictures, so a pattern that holds is only reproduced in kind."""
    return IN_KIND if holds else NOT_REPRODUCED


def worst(verdicts: Sequence[str]) -> str:
    return max(verdicts, key=VERDICTS.index)
