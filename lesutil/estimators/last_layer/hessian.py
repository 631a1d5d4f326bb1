"""The exact inverse of the Hessian, by whichever route suits the problem's size."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lesutil.base.device import block_size, free_memory, require_memory
from lesutil.base.progress import track
from lesutil.estimators.last_layer.dense import DenseFactor
from lesutil.estimators.last_layer.factor import Factor
from lesutil.estimators.last_layer.problem import Points, Problem
from lesutil.estimators.last_layer.woodbury import WoodburyFactor

# Woodbury's S comes from a cancellation that costs digits as |x|^2 / l2 grows. Up to here, seven are left.
_WOODBURY_CONDITION = 1e12
_CORE_CACHE = 3e6  # bytes
_COPIES = 4  # of the logits, that a loss may hold at a time
_MOST_ROWS = 16_384  # cuSOLVER is reported to fail on batches of over about 31,000 matrices


def choose_route(problem: Problem, *, is_influence: bool = False) -> str:
    """The fastest route that keeps enough digits and fits in memory."""
    features = problem.train.features
    routes = problem.sizes(is_influence).route_bytes()
    mean_square_norm = float(torch.linalg.norm(features)) ** 2 / len(features)
    if mean_square_norm >= _WOODBURY_CONDITION * problem.l2:
        routes.pop("woodbury", None)
    for route, need in routes.items():
        if need <= free_memory(features.device):
            return route
    work = f"At l2={problem.l2:g}, the exact Hessian"
    require_memory(min(routes.values()), features.device, work, "Raise l2, or use fewer or smaller features.")
    return min(routes, key=routes.__getitem__)


def factorise(problem: Problem, route: str | None = None) -> Factor:
    if route is None:
        route = choose_route(problem)
    return WoodburyFactor(problem) if route == "woodbury" else DenseFactor(problem)


def block_rows(bytes_each: float, device: torch.device, cpu_budget: float = 64e6, promised: float = 0) -> int:
    """How many rows to take at once: a power of two, which kernels prefer, and which free memory seldom changes."""
    most = min(block_size(bytes_each, device, cpu_budget, promised=promised), _MOST_ROWS)
    return 2 ** (most.bit_length() - 1)


def steps_at_once(points: Points) -> int:
    """For how many steps of the weights to hold these points' logits at a time.

    On a CPU so few that they stay in the cores' caches, unless the features, which each product reads, are larger.
    """
    budget = max(_CORE_CACHE * torch.get_num_threads(), points.features.nbytes)
    return block_size(_COPIES * points.logits.nbytes, points.logits.device, _COPIES * budget)


def couplings(problem: Problem, factor: Factor, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of the rows, with M_i = J_i H^-1 J_i^T / m for each, C x C: how a push on its logits comes back."""
    _, outputs, _ = problem.shape
    size = block_rows(8 * outputs * factor.size, rows.device)
    for block in track(rows.split(size), "leverage"):
        yield block, factor.jacobians(block).products() / len(problem.train)


def curvature_shares(roots: Tensor, coupling: Tensor) -> Tensor:
    """S_i = Q_i^T M_i Q_i. Its eigenvalues are the shares of the curvature that row i supplies by itself."""
    return roots.mT @ coupling @ roots


def leverages(shares: Tensor) -> Tensor:
    """A lower bound on each row's largest share. The largest of them is exact.

    A largest eigenvalue lies between the largest diagonal entry and the Frobenius norm, which rules most rows out.
    """
    bounds = shares.diagonal(dim1=1, dim2=2).amax(1)
    may_be_largest = torch.linalg.matrix_norm(shares) >= bounds.max()
    bounds[may_be_largest] = torch.linalg.eigvalsh(shares[may_be_largest])[:, -1]
    return bounds
