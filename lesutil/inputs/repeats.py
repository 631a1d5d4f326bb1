"""Are equal rows copies of each other, or did discrete features give them by chance?

Where rows repeat by chance, half of a row repeats far more often, also between rows that differ in the other half.
Where they were copied, either half of a row is as rare as the whole. So all that is needed is a digest of each half.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FEW_COPIES = 0.01  # of the rows: most real tables have some
_EMPTY = 0  # the digest of a row of zeros, as sparse features have many: it is no one's copy
_TINY = 8  # so few distinct rows, in so few columns, are one category's code: its halves show nothing
_NEARLY_ALL = 0.9  # of the distinct rows: a half that tells so many apart is not discrete
_FAR_MORE = 8  # times the pairs of equal rows that independent halves give. Related columns stay below it
_RISK = 1e-3  # of taking rows that two sets share by chance for copies


class Halves(NamedTuple):
    """For each row, a digest of its first columns and one of the others."""

    first: np.ndarray
    second: np.ndarray
    width: int  # the number of columns

    @staticmethod
    def zeros(count: int, width: int = 0) -> "Halves":
        return Halves(np.zeros(count, np.uint64), np.zeros(count, np.uint64), width)

    @staticmethod
    def join(pieces: Sequence["Halves"]) -> "Halves":
        first = np.concatenate([piece.first for piece in pieces])
        second = np.concatenate([piece.second for piece in pieces])
        return Halves(first, second, max(piece.width for piece in pieces))

    @property
    def whole(self) -> np.ndarray:
        return self.first + self.second


def are_discrete(rows: Halves, classes: np.ndarray) -> bool:
    """Whether rows like these repeat by chance, and these are not mostly copies."""
    distinct = _distinct(rows)
    count = len(distinct.first)
    if not _halves_can_tell(distinct):
        return count < len(rows.first)
    expected_pairs = _count_equal_pairs(distinct.first) * _count_equal_pairs(distinct.second) / math.comb(count, 2)
    return expected_pairs > _RISK and count_copies(rows, classes) <= FEW_COPIES * len(rows.first)


def count_shared(some: np.ndarray, others: np.ndarray, *, by_chance: bool) -> int:
    """How many of some digests are among the others. If rows repeat `by_chance`, 0 unless they are more than that."""
    shared = int((np.isin(some, others) & (some != _EMPTY)).sum())
    is_one_set = np.array_equal(np.sort(some), np.sort(others)) and len(np.unique(some)) > _TINY
    if not shared or not by_chance or is_one_set:
        return shared
    from scipy.special import bdtrc  # slow to import

    # A fresh row meets one of the others as often as one of those meets the rest. That count is taken generously.
    with_twins = int((~_is_single(others)).sum())
    chance = min(1.0, (with_twins + 3 * (2 * with_twins) ** 0.5 + 3) / len(others))
    return shared if bdtrc(shared - 1, len(some), chance) < _RISK else 0


def count_copies(rows: Halves, classes: np.ndarray) -> int:
    """How many rows repeat an earlier one, where chance does not explain it. Their classes may differ."""
    is_filled = rows.whole != _EMPTY
    rows, classes = Halves(rows.first[is_filled], rows.second[is_filled], rows.width), classes[is_filled]
    _, counts = np.unique(rows.whole, return_counts=True)
    distinct, repeats = _distinct(rows), counts - 1
    if not repeats.any() or not _halves_can_tell(distinct):
        return 0
    if _count_equal_pairs(rows.whole) > _FAR_MORE * (_count_equal_pairs(_with_halves_swapped(rows, classes)) + 1):
        return int(repeats.sum())
    # Rows that do repeat by chance can hide others from that count.
    is_copied = np.zeros(len(repeats), dtype=bool)
    for half in (distinct.first, distinct.second):
        is_single = _is_single(half)
        if is_single.mean() >= _NEARLY_ALL:
            is_copied |= is_single
    return int(repeats[is_copied].sum())


def _distinct(rows: Halves) -> Halves:
    _, places = np.unique(rows.whole, return_index=True)
    return Halves(rows.first[places], rows.second[places], rows.width)


def _halves_can_tell(distinct: Halves) -> bool:
    if len(distinct.first) <= _TINY and distinct.width <= _TINY:
        return False
    return all((half != half[0]).any() for half in (distinct.first, distinct.second))


def _is_single(digests: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(digests, return_inverse=True, return_counts=True)
    return counts[places] == 1


def _count_equal_pairs(digests: np.ndarray) -> int:
    _, counts = np.unique(digests, return_counts=True)
    return int((counts * (counts - 1) // 2).sum())


def _with_halves_swapped(rows: Halves, classes: np.ndarray) -> np.ndarray:
    """The digests of the rows, if each took its second half from a random row of its class."""
    by_class = np.argsort(classes, kind="stable")
    shuffled = np.lexsort((np.random.default_rng(0).random(len(classes)), classes))
    return rows.first[by_class] + rows.second[shuffled]
