"""A train x test matrix that is held whole only when it is small or asked for."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lesutil.device import require_memory, workspace

HELD_BYTES = 256e6  # a matrix up to this size is computed at once and kept


class Matrix:
    """Given as blocks of consecutive rows, in float64, on any device."""

    def __init__(self, shape: tuple[int, int], compute_blocks: Callable[[], Iterator[Tensor]]) -> None:
        self.shape = shape
        self._compute_blocks: Callable[[], Iterator[Tensor]] | None = compute_blocks
        self._whole: Tensor | None = None

    @staticmethod
    def of(values: Tensor) -> "Matrix":
        matrix = Matrix((len(values), values.shape[1]), lambda: iter(()))
        matrix._whole, matrix._compute_blocks = values.to("cpu", torch.float64), None
        return matrix

    @property
    def bytes(self) -> int:
        return 8 * self.shape[0] * self.shape[1]

    @property
    def is_held(self) -> bool:
        return self._whole is not None

    def blocks(self) -> Iterator[Tensor]:
        if self._compute_blocks is not None:
            return self._compute_blocks()
        return iter(self.whole().split(max(1, 2**22 // self.shape[1])))

    def whole(self) -> Tensor:
        """Every value, on the CPU."""
        if self._whole is None:
            require_memory(
                self.bytes,
                torch.device("cpu"),
                f"Holding all {self.shape[0]:,} x {self.shape[1]:,} values",
                "by_class, constants and top work without them; or pass rows= for some rows.",
            )
            with torch.inference_mode(False):
                whole, done = workspace(*self.shape, device=torch.device("cpu")), 0
                for block in self.blocks():
                    if len(block) == len(whole):
                        whole = block.cpu().contiguous()
                    else:
                        whole[done : done + len(block)] = block
                    done += len(block)
            self._whole, self._compute_blocks = whole, None  # lets go of the factors behind the blocks
        return self._whole
