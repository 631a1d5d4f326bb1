"""One exact Newton step for each removed point, from a rank-C update of the full Hessian's factor."""

import copy

import torch
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.estimators.last_layer.hessian import Factor, leverages
from lesutil.estimators.last_layer.problem import Problem


class Downdate:
    """The inverse Hessians of a block of problems, each without one training point, at the full minimiser.

    With W_i the whitened Jacobian and A_i the curvature of point i, H_-i^-1 = F^T (I + W_i^T N_i W_i) F, where
    N_i = (I - A_i M_i)^-1 A_i / m.
    """

    def __init__(self, problem: Problem, factor: Factor, rows: Tensor) -> None:
        self.problem, self.factor, self.rows = problem, factor, rows
        m, outputs, _ = problem.shape
        self.jacobians = factor.jacobians(rows)
        coupling = self.jacobians @ self.jacobians.mT / m
        self.leverages = leverages(problem, rows, coupling)
        if self.leverages.max() > 1 - 1e-13:
            raise InputError(
                f"Without training row {int(rows[self.leverages.argmax()])}, the Hessian is singular at "
                f"l2={problem.l2:g}: no other row has a feature that it has. Raise l2."
            )
        roots = problem.curvature_roots(rows)
        curvature = roots @ roots.mT
        kept = torch.eye(outputs, dtype=coupling.dtype, device=coupling.device) - curvature @ coupling
        # One solve gives N_i and, from the last column, the Newton step's weights on the rows of W_i.
        solved = torch.linalg.solve(kept, torch.cat([curvature, problem.residuals[rows, :, None]], 2)) / m
        self.corrections, pushes = solved[..., :-1], solved[..., -1:]
        # The change of the weights for each removed point, k x C x d.
        self.newton_steps = factor.unwhiten((pushes.mT @ self.jacobians)[:, 0])

    def only(self, places: Tensor) -> "Downdate":
        """The same for some of the block's rows."""
        some = copy.copy(self)
        for name in ("rows", "jacobians", "leverages", "corrections", "newton_steps"):
            setattr(some, name, getattr(self, name)[places])
        return some
