"""What each route to the Hessian's inverse gives."""

from typing import Protocol

from torch import Tensor


class Jacobians(Protocol):
    """W_i = J_i F^T for a block of k training rows: the whitened gradient of each logit, C x size."""

    def products(self) -> Tensor:
        """W_i W_i^T: k x C x C."""

    def times(self, vectors: Tensor) -> Tensor:
        """W_i w_i: from k x size to k x C."""

    def combined(self, pushes: Tensor) -> Tensor:
        """W_i^T c_i: from k x C to k x size."""

    def only(self, places: Tensor) -> "Jacobians":
        """Those of some of the block's rows."""


class Factor(Protocol):
    """A matrix F with H^-1 = F^T F, on weights that sum to zero over classes if the loss is a softmax's."""

    size: int  # of a whitened vector

    def whiten(self, vectors: Tensor) -> Tensor:
        """F v for each of k x C x d vectors: k x size."""

    def whiten_gradients(self, residuals: Tensor, features: Tensor) -> Tensor:
        """The same for the gradients of examples."""

    def unwhiten(self, vectors: Tensor) -> Tensor:
        """F^T w for each of k x size vectors: k x C x d."""

    def jacobians(self, rows: Tensor) -> Jacobians:
        """The whitened gradient of each logit of these training rows."""
