"""Everything that is asked of a matrix short of its values, gathered in one pass over its blocks."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, product
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.inputs.labels import Classes
from lesutil.results.matrix import CACHED_NUMBERS, Matrix


@dataclass(frozen=True)
class Summary:
    row_mean: Tensor  # of the absolute values
    row_max: Tensor
    row_effect: Tensor  # the mean of the signed values
    top_values: Tensor  # the signed values of largest size, largest first
    top_positions: Tensor  # in the flattened matrix
    class_level: dict[tuple[str, bool], Tensor]  # by (stat, signed); NaN where a class has no example


def summarise(matrix: Matrix, classes: Classes | None, top: int) -> Summary:
    """Make one pass over the matrix. The means and maxima by class are gathered only if there are `classes`."""
    means, maxima, effects, done = [], [], [], 0
    by_test_class: dict[tuple[str, bool], list[Tensor]] = defaultdict(list)
    leading = _Leading(torch.empty(0, dtype=torch.float64), torch.empty(0, dtype=torch.int64))
    for block in chain.from_iterable(map(_in_pieces, matrix.blocks())):
        sizes = block.abs()
        largest = sizes.amax(1)
        means.append(sizes.mean(1).cpu())
        maxima.append(largest.cpu())
        effects.append(block.mean(1).cpu())
        leading = leading.joined(block, largest, done, top)
        if classes is not None:
            for stat, signed in product(("mean", "max"), (False, True)):
                reduced = _by_label(block if signed else sizes, classes.test, len(classes.names), stat)
                by_test_class[stat, signed].append(reduced.cpu())
        done += len(block)
    class_level = {}
    if classes is not None:
        for (stat, signed), parts in by_test_class.items():
            class_level[stat, signed] = _by_label(torch.cat(parts).T, classes.train, len(classes.names), stat).T
    return Summary(torch.cat(means), torch.cat(maxima), torch.cat(effects), *leading, class_level)


def _in_pieces(block: Tensor) -> tuple[Tensor, ...]:
    """On a CPU, so few rows at a time that the passes over them stay in the cache."""
    return block.split(max(1, CACHED_NUMBERS // block.shape[1])) if block.device.type == "cpu" else (block,)


class _Leading(NamedTuple):
    """The values of largest size so far, largest first, with their positions in the flattened matrix."""

    values: Tensor
    positions: Tensor

    def joined(self, block: Tensor, row_maxima: Tensor, first_row: int, top: int) -> "_Leading":
        """The `top` largest of these and of the block's."""
        width = block.shape[1]
        rows = row_maxima.topk(min(top, len(block))).indices  # the largest values lie in these
        if len(self.values) == top:
            rows = rows[row_maxima[rows] > self.values[-1].abs()]
        best = block[rows].abs().flatten().topk(min(top, len(rows) * width)).indices
        row, column = rows[best // width], best % width
        values = torch.cat([self.values, block[row, column].cpu()])
        positions = torch.cat([self.positions, ((first_row + row) * width + column).cpu()])
        kept = values.abs().argsort(descending=True, stable=True)[:top]
        return _Leading(values[kept], positions[kept])


def _by_label(values: Tensor, labels: Tensor, count: int, stat: str) -> Tensor:
    """The mean or the maximum of the columns that share each label."""
    index, shape = labels.to(values.device).expand_as(values), (len(values), count)
    if stat == "mean":  # scatter_reduce would count the columns again for every row, at six times the cost
        members = torch.bincount(labels, minlength=count).to(values.device)
        return values.new_zeros(shape).scatter_add_(1, index, values) / members
    return values.new_full(shape, torch.nan).scatter_reduce_(1, index, values, "amax", include_self=False)
