"""The exact inverse of the Hessian, by whichever route suits the problem's size."""

from typing import Protocol

import torch
from torch import Tensor

from lesutil.device import block_size, free_memory, require_memory
from lesutil.estimators.removal.dense import DenseFactor
from lesutil.estimators.removal.problem import Problem
from lesutil.estimators.removal.woodbury import WoodburyFactor
from lesutil.progress import track

# Woodbury's S comes from a cancellation that costs digits as |x|^2 / l2 grows. Up to here, seven are left.
_WOODBURY_CONDITION = 1e12


class Factor(Protocol):
    """A matrix F with H^-1 = F^T F, on weights that sum to zero over classes if the loss is a softmax's."""

    size: int  # of a whitened vector

    def whiten(self, vectors: Tensor) -> Tensor:
        """F v for each of k x C x d vectors: k x size."""

    def whiten_gradients(self, residuals: Tensor, features: Tensor) -> Tensor:
        """The same for the gradients of examples."""

    def unwhiten(self, vectors: Tensor) -> Tensor:
        """F^T w for each of k x size vectors: k x C x d."""

    def jacobians(self, rows: Tensor) -> Tensor:
        """The whitened gradient of each logit of these training rows: k x C x size."""


def _route_bytes(m: int, outputs: int, d: int, softmax: bool) -> dict[str, float]:
    """Peak memory of each route that serves this loss, the faster first."""
    d = min(d, m)
    dense = {"dense": 8.0 * 3 * ((outputs - softmax) * d) ** 2}
    if not softmax:
        return dense
    woodbury = {"woodbury": 8.0 * (6 * m**2 + outputs * d * (3 * m + d))}
    return woodbury | dense if m < (outputs - 1) * d / 2 else dense | woodbury


def require_some_route(m: int, outputs: int, d: int, softmax: bool, device: torch.device) -> None:
    """Refuse a problem that fits neither route. It needs only the sizes, so it can run before the features exist."""
    work = f"The exact Hessian of {m:,} examples, {d:,} features and {outputs:,} outputs"
    need = min(_route_bytes(m, outputs, d, softmax).values()) + 16 * m * d
    require_memory(need, device, work, "Use fewer training examples, or fewer features (by PCA, for one).")


def choose_route(problem: Problem) -> str:
    features = problem.train.features
    routes = _route_bytes(*problem.shape, problem.is_softmax)
    if float(torch.linalg.norm(features)) ** 2 / len(features) >= _WOODBURY_CONDITION * problem.l2:
        routes.pop("woodbury", None)
    for route, need in routes.items():
        if need <= free_memory(features.device):
            return route
    work = f"At l2={problem.l2:g}, the exact Hessian"
    require_memory(min(routes.values()), features.device, work, "Raise l2, or use fewer or smaller features.")
    return min(routes, key=routes.__getitem__)


def factorise(problem: Problem) -> Factor:
    return WoodburyFactor(problem) if choose_route(problem) == "woodbury" else DenseFactor(problem)


def row_blocks(rows: Tensor, bytes_each: float, cpu_budget: float = 64e6) -> tuple[Tensor, ...]:
    """The rows in blocks whose size is a power of two, so that cached blocks are found again as free memory varies."""
    return rows.split(1 << (block_size(bytes_each, rows.device, cpu_budget).bit_length() - 1))


def couplings(problem: Problem, factor: Factor, rows: Tensor) -> Tensor:
    """M_i = J_i H^-1 J_i^T / m for each row, C x C: how a push on its logits comes back to them."""
    blocks = row_blocks(rows, 8 * problem.shape[1] * factor.size)
    jacobians = (factor.jacobians(block) for block in track(blocks, "leverage"))
    return torch.cat([jacobian @ jacobian.mT for jacobian in jacobians]) / len(problem.train)


def leverages(problem: Problem, rows: Tensor, coupling: Tensor) -> Tensor:
    """The largest share of the curvature, in any direction, that each row supplies by itself."""
    roots = problem.curvature_roots(rows)
    return torch.linalg.eigvalsh(roots.mT @ coupling @ roots)[:, -1]
