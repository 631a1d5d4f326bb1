"""The bulk of the curvature: two factors for each layer (Martens and Grosse, 2015), and a diagonal for the rest."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.estimators.attribution.vectors import Layers, Product, Vectors


class Pair(NamedTuple):
    """A layer's block of a matrix is the Kronecker product of these."""

    of_slopes: Tensor
    of_inputs: Tensor


class Inverse(NamedTuple):
    diagonal: Tensor
    written_out: list[Pair]
    of_products: list[Pair]

    def times(self, vectors: Vectors) -> Vectors:
        """A `Product` stays one, which is why the damping is shared out between a layer's two factors."""
        sizes = [len(self.diagonal), *(len(left) * len(right) for left, right in self.written_out)]
        flat, *layers = vectors.dense.split(sizes, 1)
        dense = [flat * self.diagonal]
        for layer, (left, right) in zip(layers, self.written_out, strict=True):
            dense.append((left @ (layer.reshape(-1, len(right)) @ right).view(len(layer), len(left), -1)).flatten(1))
        pairs = zip(vectors.products, self.of_products, strict=True)
        products = [Product(each.slopes @ left, each.inputs @ right) for each, (left, right) in pairs]
        return Vectors(torch.cat(dense, 1), products)


class Kronecker(NamedTuple):
    diagonal: Tensor
    layers: list[Pair]

    @staticmethod
    def of(batches: Iterable[Layers]) -> "Kronecker":
        """Fit the sum of outer(g, g) over these gradients."""
        diagonal = torch.zeros(())
        sums: list[Pair] = []
        for batch in batches:
            diagonal = diagonal + batch.flat.square().sum(0)
            terms = [_sums_of(product) for product in batch.products]
            sums = [Pair(*map(torch.add, old, new)) for old, new in zip(sums, terms, strict=True)] if sums else terms
        tiny = torch.finfo(diagonal.dtype).tiny
        return Kronecker(diagonal, [Pair(left, right / left.trace().clamp(min=tiny)) for left, right in sums])

    @property
    def mean_eigenvalue(self) -> Tensor:
        trace = self.diagonal.sum() + sum(left.trace() * right.trace() for left, right in self.layers)
        return trace / (len(self.diagonal) + sum(len(left) * len(right) for left, right in self.layers))

    def inverse(self, damping: float, is_written_out: Sequence[bool]) -> Inverse:
        """With a ridge of `damping` times the mean eigenvalue."""
        ridge = damping * self.mean_eigenvalue.clamp(min=1e-20)
        layers = list(zip((_damped_inverse(layer, ridge) for layer in self.layers), is_written_out, strict=True))
        return Inverse(
            diagonal=1 / (self.diagonal + ridge),
            written_out=[layer for layer, is_written in layers if is_written],
            of_products=[layer for layer, is_written in layers if not is_written],
        )


def _sums_of(product: Product) -> Pair:
    """Each position's input counts as much as its slope is large, so that the trace is right."""
    slopes = product.slopes.flatten(0, 1)
    inputs = product.inputs.flatten(0, 1) * slopes.norm(dim=1, keepdim=True)
    return Pair(slopes.T @ slopes, inputs.T @ inputs)


def _damped_inverse(layer: Pair, ridge: Tensor) -> Pair:
    """The two ridges multiply to `ridge`, and each is the same share of its factor's mean eigenvalue."""
    left_mean, right_mean = (factor.diagonal().mean().clamp(min=1e-15) for factor in layer)
    balance = (left_mean / right_mean).sqrt()
    return Pair(_inverse(layer.of_slopes, ridge.sqrt() * balance), _inverse(layer.of_inputs, ridge.sqrt() / balance))


def _inverse(factor: Tensor, ridge: Tensor) -> Tensor:
    return torch.cholesky_inverse(root_with_ridge(factor.clone(), ridge))


def root_with_ridge(matrix: Tensor, ridge: Tensor | float) -> Tensor:
    """The Cholesky factor, from the lower triangle. It overwrites the matrix, and adds enough to outweigh rounding."""
    rounding = 4 * torch.finfo(matrix.dtype).eps * matrix.trace() / len(matrix) ** 0.5
    matrix.diagonal().add_(ridge + rounding)
    return torch.linalg.cholesky(matrix)
