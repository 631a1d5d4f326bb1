"""One exact Newton step for each removed point, from a rank-C update of the full Hessian's factor."""

import copy

import torch
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.estimators.last_layer.factor import Factor
from lesutil.estimators.last_layer.hessian import curvature_shares, leverages
from lesutil.estimators.last_layer.problem import Problem


class Downdate:
    """The inverse Hessians of a block of problems, each without one training point, at the full minimiser.

    With W_i the whitened Jacobian and Q_i Q_i^T the curvature of point i, H_-i^-1 = F^T (I + W_i^T N_i W_i / m) F,
    where N_i = Q_i (I - S_i)^-1 Q_i^T.
    """

    def __init__(self, problem: Problem, factor: Factor, rows: Tensor) -> None:
        self.problem, self.factor, self.rows = problem, factor, rows
        m, outputs, _ = problem.shape
        self._jacobians = factor.jacobians(rows)
        coupling = self._jacobians.products() / m
        roots = problem.curvature_roots(rows)
        shares = curvature_shares(roots, coupling)
        self.leverages = leverages(shares)
        kept, failures = torch.linalg.cholesky_ex(torch.eye(outputs, dtype=shares.dtype, device=rows.device) - shares)
        if self.leverages.max() > 1 - 1e-13 or failures.any():
            raise InputError(
                f"Without training row {int(rows[self.leverages.argmax()])}, the Hessian is singular at "
                f"l2={problem.l2:g}: no other row has a feature that it has. Raise l2."
            )
        self._roots, self._kept = roots, kept
        residuals = problem.residuals[rows]
        pushes = (residuals + self._corrected((residuals[:, None] @ coupling)[:, 0])) / m
        # The change of the weights for each removed point, k x C x d.
        self.newton_steps = factor.unwhiten(self._jacobians.combined(pushes))

    def solve(self, vectors: Tensor) -> Tensor:
        """H_-i^-1 v_i, for k x C x d vectors."""
        white = self.factor.whiten(vectors)
        pushes = self._corrected(self._jacobians.times(white)) / len(self.problem.train)
        solved = self.factor.unwhiten(white + self._jacobians.combined(pushes)).contiguous()
        if self.problem.is_softmax:
            solved -= solved.mean(1, keepdim=True)
        return solved

    def only(self, places: Tensor) -> "Downdate":
        """The same for some of the block's rows, given in order."""
        if len(places) == len(self.rows):
            return self
        some = copy.copy(self)
        for name in ("rows", "leverages", "_roots", "_kept", "newton_steps"):
            setattr(some, name, getattr(self, name)[places])
        some._jacobians = self._jacobians.only(places)
        return some

    def _corrected(self, moves: Tensor) -> Tensor:
        """N_i times each row's move of its logits, k x C."""
        solved = torch.cholesky_solve((moves[:, None] @ self._roots).mT, self._kept)
        return (solved.mT @ self._roots.mT)[:, 0]
