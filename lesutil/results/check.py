"""An estimate beside true refits."""

from dataclasses import dataclass

import torch
from torch import Tensor


def relative_error(estimated: Tensor, true: Tensor) -> float:
    return float((estimated - true).norm() / true.norm().clamp(min=1e-300))


def correlation(some: Tensor, others: Tensor) -> float:
    return float(torch.corrcoef(torch.stack([some.flatten(), others.flatten()]))[0, 1])


@dataclass(frozen=True, eq=False)
class Check:
    """An estimate beside true refits, on some training rows."""

    rows: list[int]
    estimated: Tensor  # rows x test
    refitted: Tensor

    @property
    def relative_error(self) -> float:
        """The norm of the differences, over the norm of the refits' values."""
        return relative_error(self.estimated, self.refitted)

    @property
    def largest_error(self) -> float:
        """In units of the loss."""
        return float((self.estimated - self.refitted).abs().max())

    def __repr__(self) -> str:
        return (
            f"check against true refits of {len(self.rows)} training points\n"
            f"  relative error  {100 * self.relative_error:.3g}%\n"
            f"  largest error   {self.largest_error:.3g}\n"
            f"  largest change  {self.estimated.abs().max():.3g} estimated, {self.refitted.abs().max():.3g} refitted"
        )
