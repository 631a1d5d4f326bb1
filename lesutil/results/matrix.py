"""A train x test matrix that is held whole only when it is small or asked for."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.base.device import require_memory, workspace

HELD_BYTES = 256e6  # a matrix up to this size is computed at once and kept
CACHED_NUMBERS = 2**18  # a block of so many stays in the cache, and its copies need no fresh pages


class Block(NamedTuple):
    values: Tensor  # rows x test points: the loss with the row, minus the loss without it
    self_values: Tensor | None = None  # the same for each row's own loss
    extras: Mapping[str, Tensor] | None = None  # anything else that it has for each row, by name


def is_small(rows: int, tests: int) -> bool:
    return 8 * rows * tests <= HELD_BYTES


def require_room(shape: tuple[int, int]) -> None:
    work = f"Holding all {shape[0]:,} x {shape[1]:,} values"
    require_memory(8 * shape[0] * shape[1], torch.device("cpu"), work, "Pass rows= for some rows.")


class Matrix:
    """Given as blocks of consecutive rows, in float64, each on any device."""

    def __init__(self, shape: tuple[int, int], compute_blocks: Callable[[], Iterator[Block]]) -> None:
        self.shape = shape
        self.by_row: dict[str, Tensor] = {}  # the blocks' extras and "self_values", known after one pass
        self._compute_blocks: Callable[[], Iterator[Block]] | None = compute_blocks
        self._whole: Tensor | None = None
        self._has_had_a_pass = False

    @staticmethod
    def of(values: Tensor) -> "Matrix":
        """One that is held from the start."""
        matrix = Matrix((len(values), values.shape[1]), lambda: iter(()))
        matrix._whole, matrix._compute_blocks = values.to("cpu", torch.float64), None
        return matrix

    @property
    def is_held(self) -> bool:
        return self._whole is not None

    def __getstate__(self) -> dict[str, object]:
        self.whole()  # what computes the blocks cannot be pickled
        return vars(self)

    def blocks(self) -> Iterator[Tensor]:
        if self._compute_blocks is None:
            yield from self.whole().split(max(1, 2**22 // self.shape[1]))
            return
        by_row: dict[str, list[Tensor]] = defaultdict(list)
        for block in self._compute_blocks():
            if block.values.shape[1] != self.shape[1]:
                raise ValueError(
                    f"A block needs {self.shape[1]} columns, one a test point, not {block.values.shape[1]}."
                )
            for name, extra in (block.extras or {}).items():
                by_row[name].append(extra)
            if block.self_values is not None:
                by_row["self_values"].append(block.self_values)
            yield block.values
        self.by_row = {name: torch.cat(parts) for name, parts in by_row.items()}
        self._has_had_a_pass = True

    def gather_by_row(self) -> dict[str, Tensor]:
        """`by_row`, after a pass if there has been none."""
        if not self.is_held and not self._has_had_a_pass:
            with torch.inference_mode(False):
                deque(self.blocks(), maxlen=0)
        return self.by_row

    def entries(self, lines: Tensor, columns: Tensor) -> Tensor:
        """The values at these places, without holding the matrix."""
        found, start = torch.empty(len(lines), dtype=torch.float64), 0
        for block in self.blocks():
            is_here = (start <= lines) & (lines < start + len(block))
            found[is_here] = block.cpu()[lines[is_here] - start, columns[is_here]]
            start += len(block)
        return found

    def columns(self, points: Sequence[int]) -> Tensor:
        """Every row's values at these test points, without holding the matrix."""
        with torch.inference_mode(False):
            return torch.cat([block[:, list(points)].cpu() for block in self.blocks()])

    def whole(self) -> Tensor:
        """Every value, on the CPU."""
        if self._whole is None:
            require_room(self.shape)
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
