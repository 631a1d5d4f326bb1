"""The linear algebra that both routes to the Hessian's inverse use."""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from lesutil.base.errors import InputError

_STRIPS = 6
_TILE = 24  # matrix kernels are fastest on multiples of this width
_SMALLEST_PIVOT = 1e-14  # of its diagonal entry: below this a pivot is rounding noise


def _strips(size: int) -> Iterator[tuple[int, int]]:
    """The start and end of each strip of columns."""
    width = _TILE * max(4, math.ceil(size / (_STRIPS * _TILE)))
    return pairwise([*range(0, size, width), size])


def add_lower_product(out: Tensor, left: Tensor, right: Tensor, scale: float = 1, *, keep: bool = True) -> Tensor:
    """Add scale * left @ right.T, known to be symmetric, to the lower triangle. `mirror` mends the upper one.

    torch has no symmetric product, so this skips most of the upper triangle by strips of columns. With
    keep=False, what `out` held is ignored.
    """
    for start, end in _strips(len(out)):
        out[start:, start:end].addmm_(left[start:], right[start:end].T, beta=int(keep), alpha=scale)
    return out


def mirror(out: Tensor) -> Tensor:
    """Fill in what `add_lower_product` skipped."""
    for start, end in _strips(len(out)):
        out[start:end, end:] = out[end:, start:end].T
    return out


def cholesky(matrix: Tensor, l2: float) -> Tensor:
    """The lower factor, read from the lower triangle and written over the matrix."""
    floor = _SMALLEST_PIVOT * matrix.diagonal()
    failed = matrix.new_empty((), dtype=torch.int32)
    torch.linalg.cholesky_ex(matrix.T, upper=True, out=(matrix.T, failed))  # LAPACK works in place only on columns
    if failed.any() | ~(matrix.diagonal().square() > floor).all():
        raise singular_hessian(l2)
    return matrix


def whitened(lower: Tensor, rows: Tensor, *, in_place: bool = False) -> Tensor:
    """rows @ lower^-T, by triangular solves: an explicit inverse of a Hessian's block loses five digits."""
    columns = rows.mT
    return torch.linalg.solve_triangular(lower, columns, upper=False, out=columns if in_place else None).mT


def largest_sizes(values: Tensor) -> Tensor:
    """The largest absolute value in each entry along the first axis."""
    flat = values.flatten(1)
    return flat.amax(1).maximum(-flat.amin(1))  # abs() would copy them


def singular_hessian(l2: float) -> InputError:
    return InputError(
        f"The Hessian is singular at l2={l2:g}: the features are constant, repeated, more than the examples or very "
        "large, or the classes are separable. Raise l2."
    )
