"""What `rerun` needs of an algorithm."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

Outputs = tuple[Any, Any]  # of one run, as arrays: at training rows, and at every test point
Job = Callable[[], list[Outputs]]  # it may be sent to another process


class Algorithm:
    trained: str  # in words
    met_a_zero = False  # among the probabilities that `as_logits` was given

    def whole(self, seed: int) -> Outputs:
        """The run on all the rows, with its outputs at all of them."""
        raise NotImplementedError

    def jobs(self, rows: Tensor, seed: int, workers: int) -> list[tuple[Tensor, Job]]:
        """The runs without each of these rows, in groups. Each run gives its outputs at the row that it lacked."""
        raise NotImplementedError

    def key(self) -> object:
        """All that the runs depend on, apart from the examples. None keeps them out of the cache."""
        raise NotImplementedError

    def facts(self) -> dict[str, object]:
        return {}

    def as_logits(self, outputs: Tensor) -> Tensor:
        """From what a run gave to what the loss takes."""
        return outputs
