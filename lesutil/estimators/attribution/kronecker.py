"""The bulk of the curvature: two factors for each layer (Martens and Grosse, 2015), and a diagonal for the rest."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.estimators.attribution.factor import Factor
from lesutil.estimators.attribution.vectors import Layers, Product, Vectors


class Pair(NamedTuple):
    """A layer's block of a matrix is the Kronecker product of these."""

    of_slopes: Factor
    of_inputs: Factor


class InversePair(NamedTuple):
    of_slopes: Tensor
    times_inputs: Callable[[Tensor], Tensor]
    inputs: int  # how many the layer has


class Inverse(NamedTuple):
    diagonal: Tensor
    written_out: list[InversePair]
    of_products: list[InversePair]
    of_tables: list[Tensor]

    def times(self, vectors: Vectors) -> Vectors:
        """A `Product` stays one, which is why the damping is shared out between a layer's two factors."""
        sizes = [len(self.diagonal), *(len(pair.of_slopes) * pair.inputs for pair in self.written_out)]
        flat, *layers = vectors.dense.split(sizes, 1)
        dense = [flat * self.diagonal]
        for layer, pair in zip(layers, self.written_out, strict=True):
            half_solved = pair.times_inputs(layer.reshape(-1, pair.inputs)).view(len(layer), -1, pair.inputs)
            dense.append((pair.of_slopes @ half_solved).flatten(1))
        products = [
            Product(each.slopes @ pair.of_slopes, pair.times_inputs(each.inputs))
            for each, pair in zip(vectors.products, self.of_products, strict=True)
        ]
        lookups = [each.times(table) for each, table in zip(vectors.lookups, self.of_tables, strict=True)]
        return Vectors(torch.cat(dense, 1), products, lookups)


class Kronecker(NamedTuple):
    diagonal: Tensor
    layers: list[Pair]
    tables: list[Tensor]  # for each embedding, the diagonal in the shape of its table

    @staticmethod
    def of(batches: Iterable[Layers]) -> "Kronecker":
        """Fit the sum of outer(g, g) over these gradients."""
        diagonal = torch.zeros(())
        layers: list[Pair] = []
        tables: dict[int, Tensor] = {}
        for batch in batches:
            for place, lookups in enumerate(batch.lookups):
                tables[place] = tables.get(place, 0) + lookups.squares()
            diagonal = diagonal + batch.flat.square().sum(0)
            for place, product in enumerate(batch.products):
                slopes, inputs = _weighted(product)
                if place == len(layers):
                    layers.append(Pair(Factor(slopes), Factor(inputs)))
                else:
                    layers[place].of_slopes.add(slopes)
                    layers[place].of_inputs.add(inputs)
        for layer in layers:
            layer.of_inputs.divide_by(layer.of_slopes.trace().clamp(min=torch.finfo(diagonal.dtype).tiny))
        return Kronecker(diagonal, layers, list(tables.values()))

    @property
    def mean_eigenvalue(self) -> Tensor:
        trace = self.diagonal.sum() + sum(table.sum() for table in self.tables)
        trace += sum(left.trace() * right.trace() for left, right in self.layers)
        size = len(self.diagonal) + sum(table.numel() for table in self.tables)
        size += sum(left.width * right.width for left, right in self.layers)
        return trace / size

    def inverse(self, damping: float, is_written_out: Sequence[bool]) -> Inverse:
        """With a ridge of `damping` times the mean eigenvalue."""
        ridge = damping * self.mean_eigenvalue.clamp(min=1e-20)
        layers = list(zip((_damped_inverse(layer, ridge) for layer in self.layers), is_written_out, strict=True))
        return Inverse(
            diagonal=1 / (self.diagonal + ridge),
            written_out=[layer for layer, is_written in layers if is_written],
            of_products=[layer for layer, is_written in layers if not is_written],
            of_tables=[1 / (table + ridge) for table in self.tables],
        )


def _weighted(product: Product) -> tuple[Tensor, Tensor]:
    """Each position's slope and input. An input counts as much as its slope is large, so that the trace is right."""
    slopes = product.slopes.flatten(0, 1)
    return slopes, product.inputs.flatten(0, 1) * slopes.norm(dim=1, keepdim=True)


def _damped_inverse(layer: Pair, ridge: Tensor) -> InversePair:
    """The two ridges multiply to `ridge`, and each is the same share of its factor's mean eigenvalue."""
    left_mean, right_mean = ((factor.trace() / factor.width).clamp(min=1e-15) for factor in layer)
    balance = (left_mean / right_mean).sqrt()
    return InversePair(
        of_slopes=layer.of_slopes.dense_inverse(ridge.sqrt() * balance),
        times_inputs=layer.of_inputs.inverse(ridge.sqrt() / balance),
        inputs=layer.of_inputs.width,
    )
