"""What `leave_one_out` will hold and compute, from the sizes alone, so that it is known before any work."""

from typing import NamedTuple

import torch

from lesutil.base.device import require_memory
from lesutil.results.matrix import is_small

GLANCE = 16  # one training row in so many shows of most refits that they have not ended
_FEW_FEATURES = 32


class Sizes(NamedTuple):
    m: int
    tests: int
    outputs: int
    features: int
    is_softmax: bool
    is_influence: bool = False  # which holds a whitened gradient for every test point
    is_plain: bool = True  # no class weights or smoothing

    @property
    def is_one_piece(self) -> bool:
        """Whether influence on the Woodbury route makes its whole matrix at once."""
        return self.is_influence and self.is_plain and is_small(self.m, self.tests)

    def route_bytes(self) -> dict[str, float]:
        """For each route that serves this loss, the faster first: its peak beyond the features and the blocks."""
        m, n, outputs, d = self.m, self.tests, self.outputs, min(self.features, self.m)
        whitened_tests = n if self.is_influence else 0
        size = (outputs - 1) * d if self.is_softmax else outputs * d
        # The factor, and its inverse with the identity that it is solved from; then one row's work at the least.
        dense = 3 * size**2 + whitened_tests * size + min(m, 4096) * d
        one_row = 32 * outputs * (outputs * d + m + n) + 8 * (m + n) * outputs
        if not self.is_softmax:
            return {"dense": 8.0 * (dense + one_row)}

        factor = 2 * m**2 + outputs * d * (4 * m + d)
        if self.is_one_piece:
            woodbury = max(factor, 4 * m * (m + n) + (2 * m + n + d) * d)
        else:
            woodbury = factor + whitened_tests * (outputs * d + m)
        numbers = {"woodbury": woodbury, "dense": dense}
        by_speed = ("woodbury", "dense") if m < size / 2 else ("dense", "woodbury")
        return {route: 8.0 * (numbers[route] + one_row) for route in by_speed}

    def holds_jacobians(self, route: str) -> bool:
        """Whether a row's whitened Jacobian is written out. It pays, unless outputs are many and features few."""
        return route != "dense" or self.features > min(_FEW_FEATURES, 2 * self.outputs)

    def refit_bytes(self, route: str) -> float:
        """What each row of a block adds, for a Newton step or a refit."""
        outputs, d = self.outputs, min(self.features, self.m)
        whitened = outputs * d + (self.m if route == "woodbury" else 0)
        jacobians = 4 * outputs * whitened if self.holds_jacobians(route) else 0
        matrices, history = 8 * outputs**2, 32 * outputs * d
        glance = outputs * self.m / GLANCE
        return 8.0 * (jacobians + matrices + history + glance + 4 * self.tests)

    def feature_bytes(self) -> float:
        """The features and their batches; with more features than rows, also the projection on the rows' span."""
        m, n, d = self.m, self.tests, self.features
        projection = m * (2 * d + 2 * m + n) if d > m else 0
        return 8.0 * (2 * (m + n) * d + projection)

    def require(self, device: torch.device, held: float = 0) -> None:
        """Refuse a problem that fits neither route, beside `held` bytes that the caller is yet to take."""
        work = (
            f"The exact Hessian of {self.m:,} examples, {self.features:,} features and {self.outputs:,} outputs, "
            f"with {self.tests:,} test points,"
        )
        need = min(self.route_bytes().values()) + self.feature_bytes() + held
        require_memory(need, device, work, "Use fewer examples, or fewer features (by PCA, for one).")

    def operations(self, rows: int, method: str) -> float:
        """A rough count of the operations: a fit takes some 15 factorisations, and a refit some 20 iterations."""
        m, n, outputs, d = self.m, self.tests, self.outputs, min(self.features, self.m)
        size = outputs * d
        dense = m * size**2 + size**3 / 3
        woodbury = outputs * d * (2 * m * (m + d) + d * d / 3) + m**3 / 3
        factor = min(dense, woodbury)
        solve = min(size**2, size * (d + 2 * m))
        if method == "influence":
            return factor + (rows + n) * solve + 2.0 * rows * n * size
        newton_step = 2 * solve + 2 * size * n
        refit = 20 * (2 * solve + 4 * size * m) if method == "retrain" else 0
        return 15 * factor + rows * (newton_step + refit)
