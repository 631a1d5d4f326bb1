"""Examples' gradients in an embedding's table. Each is zero but for the few rows that its example looked up."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.device import block_size

_TABLE_BYTES = 4e6  # of some examples' gradients written out on a CPU, so that they stay in the cache
_FEWEST_AT_ONCE = 16


class Lookups(NamedTuple):
    """An example's gradient has, in each row, the sum of its slopes at the positions that looked that row up."""

    tokens: Tensor  # examples x positions
    slopes: Tensor  # examples x positions x width
    rows: int  # of the table

    @property
    def cost_as_it_is(self) -> int:
        """In multiplications, of one inner product."""
        return self.slopes[0].numel()

    def squares(self) -> Tensor:
        """Rows x width: the sum over the examples of each entry's square."""
        is_same_row = self.tokens[:, :, None] == self.tokens[:, None]
        totals = is_same_row.to(self.slopes.dtype) @ self.slopes
        table = self.slopes.new_zeros(self.rows, self.slopes.shape[2])
        return table.index_add_(0, self.tokens.flatten(), (self.slopes * totals).flatten(0, 1))

    def times(self, table: Tensor) -> "Lookups":
        """Entry by entry."""
        return self._replace(slopes=self.slopes * table[self.tokens])

    def inner(self, other: "Lookups") -> Tensor:
        """Write out a few of the other's examples at a time, in the rows that they use, and look those rows up."""
        width, device = self.slopes.shape[2], self.slopes.device
        bytes_each = self.slopes.dtype.itemsize * width * min(self.rows, other.tokens.numel())
        size = max(_FEWEST_AT_ONCE, block_size(bytes_each, device, _TABLE_BYTES))
        columns = []
        for tokens, slopes in zip(other.tokens.split(size), other.slopes.split(size), strict=True):
            used = tokens.unique()
            places = tokens.new_full((self.rows,), len(used))  # any other row is read from a last one of zeros
            places[used] = torch.arange(len(used), device=device)
            gradients = Lookups(places[tokens], slopes, len(used) + 1).written_out().flatten(1)
            entries = places[self.tokens][:, :, None] * width + torch.arange(width, device=device)
            weights = self.slopes.flatten(1)
            table = gradients.T.contiguous()
            columns.append(functional.embedding_bag(entries.flatten(1), table, mode="sum", per_sample_weights=weights))
        return torch.cat(columns, 1)

    def written_out(self) -> Tensor:
        """Examples x rows x width."""
        gradients = self.slopes.new_zeros(len(self.slopes), self.rows, self.slopes.shape[2])
        return gradients.scatter_add_(1, self.tokens[:, :, None].expand_as(self.slopes), self.slopes)

    def beside(self, later: "Lookups") -> "Lookups":
        """A table that is used twice acts as one with the positions of both uses."""
        tokens, slopes = torch.cat([self.tokens, later.tokens], 1), torch.cat([self.slopes, later.slopes], 1)
        return Lookups(tokens, slopes, self.rows)

    @staticmethod
    def joined(batches: Sequence["Lookups"]) -> "Lookups":
        """One after another. Shorter examples are filled up with slopes of zero."""
        longest = max(batch.tokens.shape[1] for batch in batches)
        tokens, slopes = [], []
        for batch in batches:
            missing = longest - batch.tokens.shape[1]
            tokens.append(functional.pad(batch.tokens, (0, missing)))
            slopes.append(functional.pad(batch.slopes, (0, 0, 0, missing)))
        return Lookups(torch.cat(tokens), torch.cat(slopes), batches[0].rows)
