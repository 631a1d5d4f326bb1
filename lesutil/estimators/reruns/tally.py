"""What runs say of each row: means, and their standard errors. From true removals, or from random subsets."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.algorithms.algorithm import KEPT_SHARE
from lesutil.base.seeds import generator

# A tally's first columns. The test points follow.
HELD_OUT, OWN, EFFECT, SIZE, TESTS = 0, 1, 2, 3, slice(4, None)
PARTS = round(1 / (1 - KEPT_SHARE))  # of the rows, each left out of one subset of a round
_BORROWED = 4  # degrees of freedom that a row takes from the others' variance
_NUMBERS_AT_ONCE = 2**22


class Tally(NamedTuple):
    """A line for each row. EFFECT is the mean of its values, and SIZE the mean of their sizes."""

    counts: Tensor  # of independent draws
    means: Tensor
    squares: Tensor  # the sums of squared distances from the means

    @property
    def degrees(self) -> Tensor:
        own = (self.counts - 1).clamp(min=0)
        return own + own.sum().clamp(max=_BORROWED)

    def mean_square(self) -> float:
        """Of the values, less what noise adds. A row with one draw is taken to be as noisy as most."""
        variances = self.squares[:, TESTS].mean(1) / (self.counts - 1)
        noise = variances.nan_to_num(float(variances.nanmedian().nan_to_num())) / self.counts
        return max(0.0, float(self.means[:, TESTS].square().mean() - noise.mean()))

    def plain_errors(self) -> Tensor:
        return (self.squares / (self.counts * (self.counts - 1))[:, None]).sqrt_()

    def errors(self) -> Tensor:
        """A few draws can agree by luck, so a row's variance is raised towards the others' where it is below it."""
        own = (self.counts - 1).clamp(min=0)[:, None]
        pooled = self.squares.sum(0) / own.sum()
        variances = torch.maximum(
            self.squares / own.clamp(min=1), (self.squares + _BORROWED * pooled) / (own + _BORROWED)
        )
        return variances.div_(self.counts[:, None]).sqrt_()


class Removals(NamedTuple):
    """A line for each pair of runs."""

    units: Tensor  # the row or the group, as its place among those to be measured
    seeds: Tensor
    held_out: Tensor
    own: Tensor
    test: Tensor

    def __add__(self, other: "Removals") -> "Removals":  # type: ignore[override]
        return Removals(*map(torch.cat, zip(self, other, strict=True)))

    def where(self, chosen: Tensor) -> "Removals":
        return self if chosen.all() else Removals(*(part[chosen] for part in self))

    def tally(self, count: int) -> Tally:
        """Over `count` units. One with no removal has means of 0."""
        counts = self.units.bincount(minlength=count).double()
        means = torch.zeros(count, TESTS.start + self.test.shape[1], dtype=torch.float64)
        squares, size = torch.zeros_like(means), max(1, _NUMBERS_AT_ONCE // means.shape[1])
        means[:, TESTS].index_add_(0, self.units, self.test).div_(counts.clamp(min=1)[:, None])
        sizes = []
        for units, test in zip(self.units.split(size), self.test.split(size), strict=True):
            own = means[units, TESTS]
            sizes.append((test * own.sign()).mean(1))
            squares[:, TESTS].index_add_(0, units, own.sub_(test).square_())
        first, lines = (
            slice(TESTS.start),
            torch.stack([self.held_out, self.own, self.test.mean(1), torch.cat(sizes)], 1),
        )
        means[:, first].index_add_(0, self.units, lines).div_(counts.clamp(min=1)[:, None])
        squares[:, first].index_add_(0, self.units, (lines - means[self.units, first]).square())
        return Tally(counts, means, squares)


def parts_of_round(number: int, m: int, classes: Tensor | None) -> Tensor:
    """The subset that lacks each row. Rows are drawn independently, or a row's value would depend on its fellows'."""
    draws = generator(number, "subsets")
    parts = torch.randint(PARTS, (m,), generator=draws)
    while classes is not None:
        spread = (classes * PARTS + parts).bincount(minlength=(int(classes.max()) + 1) * PARTS).view(-1, PARTS)
        lost = ((spread.amax(1) == spread.sum(1)) & (spread.sum(1) > 1))[classes]
        if not lost.any():
            break
        parts[lost] = torch.randint(PARTS, (int(lost.sum()),), generator=draws)
    return parts


@dataclass
class Subsets:
    """Rounds of runs with one seed each. A row's value is the mean loss of those with it, less that of the one without.

    That is Feldman and Zhang's estimate (2020). Rounds are independent, and give the standard errors.
    """

    rows: Tensor
    _parts: list[Tensor] = field(default_factory=list)
    _own: list[Tensor] = field(default_factory=list)  # the rows' held-out losses, and the changes in their own
    _test: list[Tensor] = field(default_factory=list)  # parts x test points: the value of any row in that part

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def variance(self) -> float:
        """Of one round's value, in the mean over test points."""
        return float(torch.cat(self._test).square().mean())

    def add(self, parts: Tensor, own: Tensor, test: Tensor) -> None:
        """From the losses of a round's runs at every training row and test point."""
        held_out = own[parts[self.rows], self.rows]
        self._parts.append(parts[self.rows].to(torch.uint8))
        self._own.append(torch.stack([held_out, (own.mean(0)[self.rows] - held_out) / KEPT_SHARE], 1))
        self._test.append((test.mean(0) - test) / KEPT_SHARE)

    def tally(self) -> Tally:
        rounds, test = len(self), torch.cat(self._test)
        parts, effects, squared = torch.stack(self._parts, 1), test.mean(1), test.square()
        means = torch.empty(len(self.rows), TESTS.start + test.shape[1], dtype=torch.float64)
        squares = torch.empty_like(means)
        for block in torch.arange(len(self.rows)).split(max(1, _NUMBERS_AT_ONCE // max(test.shape))):
            runs = parts[block].long() + PARTS * torch.arange(rounds)
            lacks = test.new_zeros(len(block), len(test)).scatter_(1, runs, 1.0)
            values = lacks @ test / rounds
            sizes = (values.sign() @ test.T).gather(1, runs) / test.shape[1]
            own = torch.stack([each[block] for each in self._own], 1)
            lines = torch.cat([own, torch.stack([effects[runs], sizes], 2)], 2)
            means[block] = torch.cat([lines.mean(1), values], 1)
            spread = (lacks @ squared - rounds * values.square()).clamp_(min=0)
            squares[block] = torch.cat([rounds * lines.var(1, correction=0), spread], 1)
        return Tally(torch.full((len(self.rows),), float(rounds), dtype=torch.float64), means, squares)
