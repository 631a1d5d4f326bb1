"""Inner products of per-example gradients, one parameter at a time. The book's chapter on computing derives them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.device import block_size
from lesutil.base.progress import track
from lesutil.gradients.per_example import Factors, Gradients

PIECE = 2**14  # entries of a weight's gradient that are written out at once, for each example
_LOOKUP_COST = 30  # adding one number from memory takes about as long as this many multiply-adds in a matmul


def inner_products(left: Sequence[Gradients], right: Sequence[Gradients]) -> Tensor:
    """The inner product of every gradient on the left with every one on the right, in float64."""
    total = torch.cat([torch.cat([ours.flat @ theirs.flat.T for theirs in right], 1) for ours in left]).double()
    # Fresh memory costs more than filling it, so every layer writes its pieces in the same two buffers.
    buffers = [left[0].flat.new_empty(count * PIECE) for count in total.shape]
    for name in track(list(left[0].factored), "layers"):
        ours = [batch.factored[name] for batch in left]
        theirs = [batch.factored[name] for batch in right]
        longest = max((*ours, *theirs), key=lambda layer: layer.input_positions)
        if any(layer.input_positions < longest.input_positions for layer in (*ours, *theirs)):
            ours = [_lengthened(layer, longest) for layer in ours]
            theirs = [_lengthened(layer, longest) for layer in theirs]
        if cost_by_positions(ours[0]) < cost_by_entries(ours[0]):
            total += by_positions(ours, theirs)
        else:
            total += by_entries(ours, theirs, buffers)
    left_scale = torch.cat([batch.scale for batch in left])
    right_scale = torch.cat([batch.scale for batch in right])
    return total.mul_(left_scale[:, None]).mul_(right_scale)


def _lengthened(layer: Factors, longest: Factors) -> Factors:
    """A linear layer's factors for shorter rows, with positions added whose gradient is zero."""
    more = (0, 0, 0, longest.input_positions - layer.input_positions)
    return Factors(functional.pad(layer.inputs, more), functional.pad(layer.slopes, more), longest.reads)


def live_taps(layer: Factors) -> Tensor:
    """`reads`, without the taps that meet only padding: their gradient is zero."""
    return layer.reads[(layer.reads >= 0).any(1)]


def cost_by_entries(layer: Factors) -> int:
    """The multiply-adds that `by_entries` takes for one pair of examples."""
    return len(live_taps(layer)) * layer.input_channels * layer.output_channels


def cost_by_positions(layer: Factors, lookup_cost: int = _LOOKUP_COST) -> int:
    """The same for `by_positions`."""
    of_inputs = layer.input_positions**2 * layer.input_channels
    of_slopes = layer.output_positions**2 * layer.output_channels
    lookups = int((layer.reads >= 0).sum(1).square().sum())
    return of_inputs + of_slopes + lookup_cost * lookups


def by_entries(left: Sequence[Factors], right: Sequence[Factors], buffers: Sequence[Tensor]) -> Tensor:
    """Write the gradients out, a piece of the weight at a time, and multiply them."""
    layer = left[0]  # every batch has the same geometry
    inputs, outputs = layer.input_channels, layer.output_channels
    left_buffer, right_buffer = buffers
    total = left_buffer.new_zeros(len(left_buffer) // PIECE, len(right_buffer) // PIECE)
    # A piece is as near to a square as the weight allows, and takes as many taps as then fit.
    columns = min(inputs, PIECE // min(outputs, math.isqrt(PIECE)))
    rows = min(outputs, PIECE // columns)
    for taps in live_taps(layer).split(PIECE // (rows * columns)):
        for row in range(0, outputs, rows):
            for column in range(0, inputs, columns):
                piece = (taps, slice(row, row + rows), slice(column, column + columns))
                total.addmm_(_write_piece(left, *piece, left_buffer), _write_piece(right, *piece, right_buffer).T)
    return total


def _write_piece(batches: Sequence[Factors], taps: Tensor, rows: slice, columns: slice, buffer: Tensor) -> Tensor:
    """Write one piece of every example's gradient into the buffer, and return it as examples x entries."""
    count, device = len(buffer) // PIECE, buffer.device
    height = batches[0].slopes[..., rows].shape[2]
    width = len(taps) * batches[0].inputs[..., columns].shape[2]
    written = buffer[: count * height * width].view(count, height, width)
    under_taps = (taps.T.flatten() + 1).to(device)  # position 0 will be the padding
    step = block_size(buffer.element_size() * taps.shape[1] * width, device, cpu_budget=1e6)
    done = 0
    for batch in batches:
        for inputs, slopes in zip(batch.inputs.split(step), batch.slopes.split(step), strict=True):
            patches = functional.pad(inputs[..., columns], (0, 0, 1, 0)).index_select(1, under_taps)
            patches = patches.view(len(inputs), -1, width)
            torch.bmm(slopes[..., rows].mT, patches, out=written[done : done + len(inputs)])
            done += len(inputs)
    return written.flatten(1)


def by_positions(left: Sequence[Factors], right: Sequence[Factors]) -> Tensor:
    """Multiply the inputs at every two positions, and the slopes too; then add up the products that share a tap."""
    layer = left[0]  # every batch has the same geometry
    reads, device = layer.reads, layer.inputs.device
    sources, positions = layer.input_positions, layer.output_positions
    # For each two output positions, the pairs of input positions that lie under the same tap.
    both_inside = (reads.T[:, None] >= 0) & (reads.T >= 0)
    pairs = (reads.T[:, None] * sources + reads.T)[both_inside].to(device)
    sizes = both_inside.sum(2).flatten().to(device)
    their_inputs = torch.cat([batch.inputs.transpose(0, 1) for batch in right], 1)
    their_slopes = torch.cat([batch.slopes.transpose(0, 1) for batch in right], 1)
    count = their_inputs.shape[1]
    step = block_size(their_inputs.element_size() * count * (sources**2 + 2 * positions**2), device, cpu_budget=32e6)
    parts = []
    for batch in left:
        for inputs, slopes in zip(batch.inputs.split(step), batch.slopes.split(step), strict=True):
            of_inputs = (inputs.flatten(0, 1) @ their_inputs.flatten(0, 1).T).view(-1, count)
            of_slopes = (slopes.flatten(0, 1) @ their_slopes.flatten(0, 1).T).view(-1, count)
            # embedding_bag adds up each run of `lengths` rows, with no copy of them.
            index = (torch.arange(len(inputs), device=device)[:, None] * sources**2 + pairs).flatten()
            lengths = sizes.repeat(len(inputs))
            of_patches = functional.embedding_bag(index, of_inputs, lengths.cumsum(0) - lengths, mode="sum")
            parts.append(of_patches.mul_(of_slopes).view(len(inputs), -1, count).sum(1))
    return torch.cat(parts)
