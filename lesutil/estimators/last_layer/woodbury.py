"""The route for few examples: a softmax's Hessian is block diagonal minus rank m.

With B_c = X^T diag(p_c) X / m + l2 I = L_c L_c^T, Z_c = X L_c^-T and U = [diag(p_c) Z_c / sqrt(m)] over classes c,
H = L (I - U^T U) L^T, and by Woodbury's identity its inverse needs only S = I - U U^T, which is m x m.
"""

import torch
from torch import Tensor

from lesutil.base.progress import track
from lesutil.estimators.last_layer.jacobians import Held
from lesutil.estimators.last_layer.linalg import add_lower_product, cholesky, whitened
from lesutil.estimators.last_layer.problem import Problem, outer_rows


def class_factor(problem: Problem, weighted: Tensor, out: Tensor) -> Tensor:
    """L_c, given diag(p_c) X / sqrt(m). It is written to `out`, which is d x d."""
    add_lower_product(out, weighted.T, problem.train.features.T, len(weighted) ** -0.5, keep=False)
    out.diagonal().add_(problem.l2)
    return cholesky(out, problem.l2)


class WoodburyFactor:
    """F = [I; V] L^-1, where V is U whitened by S's Cholesky factor. It has C d + m rows."""

    def __init__(self, problem: Problem) -> None:
        features = problem.train.features
        m, classes, d = problem.shape
        self.size = classes * d + m
        self._lowers = features.new_empty(classes, d, d)
        self._z = features.new_empty(m, classes, d)
        q = problem.curvatures[:, :, None] / m**0.5
        for c in track(range(classes), "class blocks"):
            lower = class_factor(problem, features * q[:, c], out=self._lowers[c])
            self._z[:, c] = whitened(lower, features)
        # A class weight s scales a row's curvature, so B_c takes s p and U takes its root times p.
        scales = problem.curvatures.sum(1).clamp(min=1e-300)[:, None, None]
        u = (self._z * (q / scales.sqrt())).flatten(1)
        schur = add_lower_product(features.new_zeros(m, m), u, u, -1)
        schur.diagonal().add_(1)
        self._v = whitened(cholesky(schur, problem.l2), u.T).T

    def whiten(self, vectors: Tensor) -> Tensor:
        blocks = whitened(self._lowers, vectors.transpose(0, 1)).transpose(0, 1).flatten(1)
        return torch.cat([blocks, blocks @ self._v.T], 1)

    def whiten_gradients(self, residuals: Tensor, features: Tensor) -> Tensor:
        return self.whiten(outer_rows(residuals, features))

    def unwhiten(self, vectors: Tensor) -> Tensor:
        m, classes, d = self._z.shape
        blocks = torch.addmm(vectors[:, :-m], vectors[:, -m:], self._v).view(-1, classes, d)
        return torch.linalg.solve_triangular(self._lowers.mT, blocks.permute(1, 2, 0), upper=True).permute(2, 0, 1)

    def jacobians(self, rows: Tensor) -> Held:
        m, classes, d = self._z.shape
        z = self._z[rows]
        jacobians = z.new_zeros(len(z), classes, self.size)
        for c in range(classes):
            jacobians[:, c, c * d : (c + 1) * d] = z[:, c]
            jacobians[:, c, -m:] = z[:, c] @ self._v[:, c * d : (c + 1) * d].T
        return Held(jacobians)
