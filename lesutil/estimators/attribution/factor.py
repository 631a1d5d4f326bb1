"""One Kronecker factor: the sum of outer(v, v) over some vectors, and its inverse with a ridge."""

from collections.abc import Callable

import torch
from torch import Tensor


class Factor:
    """While the vectors are few beside their width, it keeps them, and never forms the matrix.

    A dense layer after a convolution may have ten thousand inputs, and that matrix would take a minute to invert.
    """

    def __init__(self, vectors: Tensor) -> None:
        self.width = vectors.shape[1]
        self._vectors = vectors[:0]
        self._matrix: Tensor | None = None
        self.add(vectors)

    def add(self, vectors: Tensor) -> None:
        if self._matrix is not None:
            self._matrix.addmm_(vectors.T, vectors)
            return
        self._vectors = torch.cat([self._vectors, vectors])
        if 2 * len(self._vectors) > self.width:
            self._matrix, self._vectors = self.matrix(), vectors[:0].clone()

    def matrix(self) -> Tensor:
        return self._vectors.T @ self._vectors if self._matrix is None else self._matrix.clone()

    def trace(self) -> Tensor:
        return self._vectors.square().sum() if self._matrix is None else self._matrix.trace()

    def divide_by(self, number: Tensor) -> None:
        if self._matrix is None:
            self._vectors /= number.sqrt()
        else:
            self._matrix /= number

    def dense_inverse(self, ridge: Tensor) -> Tensor:
        return torch.cholesky_inverse(root_with_ridge(self.matrix(), ridge))

    def inverse(self, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        """A function that multiplies a tensor's last axis by the inverse."""
        if self._matrix is not None:
            inverse = self.dense_inverse(ridge)
            return lambda rows: rows @ inverse
        # By Woodbury's identity.
        root = root_with_ridge(self._vectors @ self._vectors.T, ridge)
        basis = torch.linalg.solve_triangular(root, self._vectors, upper=False)
        return lambda rows: (rows - rows @ basis.T @ basis) / ridge


def root_with_ridge(matrix: Tensor, ridge: Tensor | float) -> Tensor:
    """The Cholesky factor, from the lower triangle. It overwrites the matrix, and adds enough to outweigh rounding."""
    rounding = 4 * torch.finfo(matrix.dtype).eps * matrix.trace() / len(matrix) ** 0.5
    matrix.diagonal().add_(ridge + rounding)
    return torch.linalg.cholesky(matrix)
