"""Examples' gradients in all the trained parameters, in the form in which their inner products are cheapest.

A layer's gradient is a sum over positions of outer(slope, input). With few positions it stays a `Product`, and
otherwise it is written out. An embedding's stays as `Lookups`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.device import block_size
from lesutil.base.errors import InputError
from lesutil.gradients.lookups import Lookups
from lesutil.gradients.per_example import Factors, RuleDoesNotApply, calls_with_rule, pulled_back
from lesutil.inputs.network import Network
from lesutil.inputs.rows import Inputs, Rows

_BATCH_BYTES = 48e6  # of a pass through the network on a CPU, so that it stays near the cache
_CHUNK = 512  # examples whose vectors are multiplied at once, where there is room


class Product(NamedTuple):
    slopes: Tensor  # examples x positions x outputs
    inputs: Tensor  # examples x positions x inputs, with a convolution's taps side by side

    @staticmethod
    def of(layer: Factors) -> "Product":
        taps, positions = layer.reads.shape
        if taps == 1 and torch.equal(layer.reads[0], torch.arange(layer.input_positions)):
            return Product(layer.slopes, layer.inputs)
        reads = layer.reads[(layer.reads >= 0).any(1)]  # a tap that meets only padding has no gradient
        padded = functional.pad(layer.inputs, (0, 0, 1, 0))
        patches = padded.index_select(1, (reads.T.flatten() + 1).to(padded.device))
        return Product(layer.slopes, patches.view(len(patches), positions, -1))

    @property
    def cost_as_it_is(self) -> int:
        """In multiplications, of one inner product."""
        _, positions, outputs = self.slopes.shape
        return positions**2 * (outputs + self.inputs.shape[2])

    @property
    def entries(self) -> int:
        return self.slopes.shape[2] * self.inputs.shape[2]

    def written_out(self) -> Tensor:
        return self.slopes.mT @ self.inputs

    def inner(self, other: "Product") -> Tensor:
        products = self.slopes.flatten(0, 1) @ other.slopes.flatten(0, 1).T
        products *= self.inputs.flatten(0, 1) @ other.inputs.flatten(0, 1).T
        if products.shape == (len(self.slopes), len(other.slopes)):
            return products
        return products.view(*self.slopes.shape[:2], *other.slopes.shape[:2]).sum((1, 3))


class Layers(NamedTuple):
    """A batch's gradients, as they come from the backward pass."""

    products: list[Product]
    lookups: list[Lookups]
    flat: Tensor  # examples x the parameters of all other kinds


class Vectors(NamedTuple):
    dense: Tensor  # examples x entries: the flat parameters, and then each layer that is written out
    products: list[Product]
    lookups: list[Lookups]

    @property
    def is_all_dense(self) -> bool:
        return not self.products and not self.lookups

    def inner(self, other: "Vectors") -> Tensor:
        return self.inner_of_the_rest(other).addmm_(self.dense, other.dense.T)

    def inner_of_the_rest(self, other: "Vectors") -> Tensor:
        """Without the dense entries."""
        total = self.dense.new_zeros(len(self.dense), len(other.dense))
        for ours, theirs in zip(self.products, other.products, strict=True):
            total += ours.inner(theirs)
        for our_table, their_table in zip(self.lookups, other.lookups, strict=True):
            total += our_table.inner(their_table)
        return total

    @staticmethod
    def joined(parts: Sequence["Vectors"]) -> "Vectors":
        if len(parts) == 1:
            return parts[0]
        by_layer = zip(*(part.products for part in parts), strict=True)
        products = [Product(*map(torch.cat, zip(*same, strict=True))) for same in by_layer]
        lookups = [Lookups.joined(same) for same in zip(*(part.lookups for part in parts), strict=True)]
        return Vectors(torch.cat([part.dense for part in parts]), products, lookups)


class Chunk(NamedTuple):
    places: Tensor  # among the examples that were asked for
    vectors: Vectors


class Jacobian:
    """From directions in the logits to gradients, at whatever weights the network holds."""

    def __init__(self, network: Network, *, converts: bool, has_one_shape: bool) -> None:
        """`converts` says that the network ends in probabilities, and that directions are in their logits."""
        self.network, self._converts = network, converts
        self._plan = calls_with_rule(network, is_wide=True, linear_only=not has_one_shape)
        count = len(network.samples)
        sample = self._layers(network.samples, torch.ones(count, network.output_shape.numel()))
        self.is_written_out = [
            each.cost_as_it_is > each.entries or (each.slopes.shape[1] > 1 and not has_one_shape)
            for each in sample.products
        ]
        vectors = self.vectors(sample)
        others = vectors.dense.shape[1] + sum(each.cost_as_it_is for each in vectors.lookups)
        self.numbers_each = others + _numel(vectors.products) // count
        self.cost_of_a_product = others + sum(each.cost_as_it_is for each in vectors.products)
        self._bytes_in_a_pass = network.dtype.itemsize * (_numel(sample.products) / count + self.numbers_each)

    def layers(self, side: Rows, rows: Tensor, directions: Tensor) -> Iterator[tuple[Tensor, Layers]]:
        """For these rows, each with its direction. They come in batches, with their places among the rows."""
        network = self.network
        bytes_each = (2 * network.bytes_a_row + self._bytes_in_a_pass) * network.growth(side) ** 2
        size = max(8, block_size(bytes_each, network.device, _BATCH_BYTES))
        for places, inputs in side.batches(size, rows):
            yield places, self._layers(inputs, directions[places])

    def vectors(self, layers: Layers) -> Vectors:
        pairs = list(zip(layers.products, self.is_written_out, strict=True))
        written = [product.written_out().flatten(1) for product, is_written_out in pairs if is_written_out]
        products = [product for product, is_written_out in pairs if not is_written_out]
        return Vectors(torch.cat([layers.flat, *written], 1), products, layers.lookups)

    def chunks(self, side: Rows, rows: Tensor, directions: Tensor) -> Iterator[Chunk]:
        """As `layers`, joined into chunks that are large enough to be multiplied quickly."""
        size = min(_CHUNK, block_size(self.network.dtype.itemsize * self.numbers_each, self.network.device, 200e6))
        places: list[Tensor] = []
        parts: list[Vectors] = []
        for more_places, layers in self.layers(side, rows, directions):
            places.append(more_places)
            parts.append(self.vectors(layers))
            if sum(map(len, places)) >= size:
                chunk, places, parts = Chunk(torch.cat(places), Vectors.joined(parts)), [], []
                yield chunk
        if parts:
            yield Chunk(torch.cat(places), Vectors.joined(parts))

    def _layers(self, inputs: Inputs, directions: Tensor) -> Layers:
        def residuals_of(outputs: Tensor) -> Tensor:
            towards = directions.to(outputs).view(outputs.shape)
            if not self._converts:
                return towards
            with torch.enable_grad():
                leaves = outputs.detach().requires_grad_()
                logits = self.network.ending.logits(leaves.reshape(len(leaves), -1))
                (residuals,) = torch.autograd.grad(logits, leaves, towards.view(logits.shape))
            return residuals

        try:
            gradients = pulled_back(self.network, self._plan, inputs, residuals_of, scales=False)
        except RuleDoesNotApply:
            raise InputError(
                "Some rows take another route through the model than others, as in a mixture of experts, and "
                "attribute cannot follow that. Use lesutil.rerun."
            ) from None
        dtype = self.network.dtype  # a layer under autocast gives another
        products = (Product.of(layer) for layer in gradients.factored.values())
        return Layers(
            products=[Product(each.slopes.to(dtype), each.inputs.to(dtype)) for each in products],
            lookups=[each._replace(slopes=each.slopes.to(dtype)) for each in gradients.looked_up.values()],
            flat=gradients.flat.to(dtype),
        )


def _numel(products: Sequence[Product]) -> int:
    return sum(each.slopes.numel() + each.inputs.numel() for each in products)
