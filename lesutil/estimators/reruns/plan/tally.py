"""From true removals to what they say of each unit: means, and their standard errors."""

from typing import NamedTuple

import torch
from torch import Tensor

# The columns of a unit's line. The first four are single numbers, and a value for each test point follows.
HELD_OUT = 0  # the unit's own loss in the runs without it
OWN = 1  # the change in its own loss
EFFECT = 2  # the mean of its values
SIZE = 3  # the mean of their sizes
TESTS = slice(4, None)
SINGLES, EVERY_COLUMN = slice(TESTS.start), slice(None)

BORROWED = 4  # degrees of freedom that a unit takes from the others' variance
# Over 32 MiB of them. glibc keeps a smaller block in its heap, where any small result that outlives it stops torch from
# using the room again. A pass over the blocks would then take as much memory as the whole matrix.
NUMBERS_AT_ONCE = 5_000_000


class Estimates(NamedTuple):
    """A line for each of some units."""

    units: Tensor  # in rising order, unless they were picked in another
    counts: Tensor  # of independent draws
    means: Tensor
    errors: Tensor  # of the means
    degrees: Tensor  # of freedom of the errors
    variances: Tensor  # of one draw, in the mean over the test points. NaN with only one

    def of(self, units: Tensor) -> "Estimates":
        if torch.equal(units, self.units):
            return self
        lines = torch.searchsorted(self.units, units)
        return Estimates(*(part[lines] for part in self))

    def in_columns(self, columns: slice) -> "Estimates":
        """A copy, which does not keep the other columns alive."""
        return self._replace(means=self.means[:, columns].clone(), errors=self.errors[:, columns].clone())

    def overridden_by(self, better: "Estimates") -> "Estimates":
        """With the other's lines for the units that both have."""
        is_shared = torch.isin(self.units, better.units)
        if not is_shared.any():
            return self
        mixed = Estimates(*(part.clone() for part in self))
        for part, replacement in zip(mixed, better.of(self.units[is_shared]), strict=True):
            part[is_shared] = replacement
        return mixed


class Pool(NamedTuple):
    """What all the units together say of the variance of a draw."""

    squares: Tensor  # for each column
    degrees: float


class Tally(NamedTuple):
    """A line for each of some units."""

    units: Tensor
    counts: Tensor
    means: Tensor
    squares: Tensor  # the sums of squared distances from the means

    @property
    def pool(self) -> Pool:
        return Pool(self.squares.sum(0), float((self.counts - 1).sum()))

    def plain_estimates(self) -> Estimates:
        """With the usual standard errors, from each unit's own draws."""
        errors = (self.squares / (self.counts * (self.counts - 1))[:, None]).sqrt_()
        return Estimates(self.units, self.counts, self.means, errors, self.counts - 1, self._variances())

    def estimates(self, pool: Pool | None = None) -> Estimates:
        """A few draws can agree by luck, so a unit's variance is raised towards the pool's where it is below it."""
        pool, own = pool or self.pool, (self.counts - 1)[:, None]
        alone = self.squares / own.clamp(min=1)
        shrunk = (self.squares + BORROWED * pool.squares / pool.degrees).div_(own + BORROWED)
        errors = shrunk.clamp_(min=alone).div_(self.counts[:, None]).sqrt_()
        degrees = self.counts - 1 + min(pool.degrees, BORROWED)
        return Estimates(self.units, self.counts, self.means, errors, degrees, self._variances())

    def signal_over_noise(self) -> float:
        """Of a typical pair of runs, both as mean squares. Infinite if no unit was removed twice."""
        repeated = self.counts > 1
        if not repeated.any():
            return float("inf")
        counts = self.counts[repeated]
        noise = self.squares[repeated, TESTS].sum(1) / (counts - 1)
        signal = self.means[repeated, TESTS].square().sum(1) - noise / counts  # a mean's square holds noise too
        return float((signal / noise).nan_to_num(float("inf")).median())

    def _variances(self) -> Tensor:
        return self.squares[:, TESTS].mean(1) / (self.counts - 1)


class SharedError(NamedTuple):
    """Of the mean own change, from the runs on all the rows that several units share."""

    error: float
    degrees: float


class Removals(NamedTuple):
    """A line for each pair of runs."""

    units: Tensor  # the row or the group, as its place among those to be measured
    seeds: Tensor
    held_out: Tensor
    own: Tensor
    test: Tensor

    @staticmethod
    def empty(tests: int) -> "Removals":
        numbers, losses = torch.empty(0, dtype=torch.int64), torch.empty(0, dtype=torch.float64)
        return Removals(numbers, numbers, losses, losses, losses.view(0, tests))

    @staticmethod
    def joined(first: "Removals", *others: "Removals") -> "Removals":
        return Removals(*map(torch.cat, zip(first, *others, strict=True))) if others else first

    @property
    def size(self) -> int:
        return len(self.units)

    def where(self, chosen: Tensor) -> "Removals":
        return self if chosen.all() else Removals(*(part[chosen] for part in self))

    def tally(self) -> Tally:
        """Over the units that were removed."""
        units, lines, counts = self.units.unique(return_inverse=True, return_counts=True)
        means = torch.zeros(len(units), TESTS.start + self.test.shape[1], dtype=torch.float64)
        squares = torch.zeros_like(means)
        means[:, TESTS].index_add_(0, lines, self.test).div_(counts[:, None])

        sizes, at_once = [], max(1, NUMBERS_AT_ONCE // means.shape[1])
        for some_lines, test in zip(lines.split(at_once), self.test.split(at_once), strict=True):
            their_means = means[some_lines, TESTS]
            sizes.append((test * their_means.sign()).mean(1))  # with the signs fixed, noise does not add to a size
            squares[:, TESTS].index_add_(0, some_lines, their_means.sub_(test).square_())

        singles = slice(TESTS.start)
        draws = torch.stack([self.held_out, self.own, self.test.mean(1), torch.cat(sizes)], 1)
        means[:, singles].index_add_(0, lines, draws).div_(counts[:, None])
        squares[:, singles].index_add_(0, lines, (draws - means[lines, singles]).square())
        return Tally(units, counts.double(), means, squares)

    def shared_error(self, tally: Tally) -> SharedError | None:
        """Units that share a run on all the rows share its luck, so each seed counts as one draw."""
        lines = torch.searchsorted(tally.units, self.units)
        counts = tally.counts[lines]
        residuals = self.own - tally.means[lines, OWN]
        luck = residuals / (counts * (counts - 1)).clamp(min=1).sqrt() / len(tally.units)
        seeds, places = self.seeds[counts > 1].unique(return_inverse=True)
        by_seed = luck.new_zeros(len(seeds)).index_add_(0, places, luck[counts > 1])
        return SharedError(float(by_seed.norm()), len(seeds) - 1) if len(seeds) > 1 else None
