"""Two ways to keep the whitened Jacobians of a block of training rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lesutil.estimators.last_layer.factor import Factor
from lesutil.estimators.last_layer.linalg import whitened


@dataclass(frozen=True)
class Held:
    """Written out. With many features, reading them costs much less than a solve with the factor."""

    matrices: Tensor

    def products(self) -> Tensor:
        return self.matrices @ self.matrices.mT

    def times(self, vectors: Tensor) -> Tensor:
        return (vectors[:, None] @ self.matrices.mT)[:, 0]

    def combined(self, pushes: Tensor) -> Tensor:
        return (pushes[:, None] @ self.matrices)[:, 0]

    def only(self, places: Tensor) -> "Held":
        return Held(self.matrices[places])


@dataclass(frozen=True)
class Implied:
    """Never written out. With few features, a solve costs less than reading C x size numbers for each row."""

    factor: Factor
    angles: "ClassAngles"
    features: Tensor

    def products(self) -> Tensor:
        return self.angles.products(self.features)

    def times(self, vectors: Tensor) -> Tensor:
        return (self.factor.unwhiten(vectors) @ self.features[:, :, None])[:, :, 0]

    def combined(self, pushes: Tensor) -> Tensor:
        return self.factor.whiten_gradients(pushes, self.features)

    def only(self, places: Tensor) -> "Implied":
        return replace(self, features=self.features[places])


class ClassAngles:
    """Gives W_i W_i^T in (C d)^2 operations a row, where the product itself takes C^3 d.

    Write the columns of F for class a as U_a R_a, with U_a orthonormal. Then entry a, b is z_a^T (U_a^T U_b) z_b,
    with z_a = R_a x. The same sum over the blocks of H^-1 itself would lose twice as many digits.
    """

    def __init__(self, lower: Tensor, basis: Tensor) -> None:
        size, count = len(lower), basis.shape[1]
        columns = whitened(lower, torch.eye(size, dtype=lower.dtype, device=lower.device))
        directions, self._triangles = torch.linalg.qr(columns.unflatten(0, (count, -1)).mT)
        del columns
        directions = directions.mT.flatten(0, 1)
        self._cosines = directions @ directions.T
        self._basis = basis

    def products(self, features: Tensor) -> Tensor:
        z = self._triangles @ features.T  # the rows come last, which vectorises best
        count, d, k = z.shape
        products = z.new_empty(count, count, k)
        for a in range(count):
            turned = self._cosines[a * d :, a * d : (a + 1) * d] @ z[a]
            products[a, a:] = products[a:, a] = turned.view(-1, d, k).mul_(z[a:]).sum(1)
        return self._basis @ products.permute(2, 0, 1).contiguous() @ self._basis.T
