"""What one trained network predicts: the change in each test point's margin, if a training row is removed.

That is -g(z)' (H + ridge)^-1 g(i), where g(z) is the margin's gradient and g(i) that of the row's push. H is the sum of
outer(w, w) over the gradients w of the rows' directions of curvature. A sample of them, with all the stiffest, is kept
*exactly*, by Woodbury's identity. Kronecker factors stand for the others, the *bulk*.

The sample is weighted to stand for all the directions, so the bulk counts twice. That predicts better than counting it
once, and the calibration takes care of the scale.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.base.device import block_size
from lesutil.base.seeds import generator
from lesutil.estimators.attribution.factor import root_with_ridge
from lesutil.estimators.attribution.kronecker import Inverse, Kronecker
from lesutil.estimators.attribution.link import Directions
from lesutil.estimators.attribution.vectors import Chunk, Jacobian, Vectors
from lesutil.inputs.rows import Rows

_MOST_EXACT = 2000  # directions
_CHEAP_MULTIPLICATIONS = 4e9  # for the inner products between them: so many are always worth it
_MOST_MULTIPLICATIONS = 1e12
HELD_BYTES = 1e9  # for their gradients, and as much again for the test points'
_SAMPLED = 500  # other directions, from which the Kronecker factors are fitted


class _Exact(NamedTuple):
    """The directions that are kept exactly."""

    solved: list[Vectors]  # their gradients times the bulk's inverse, a chunk at a time
    root: Tensor  # of the identity plus their inner products under that inverse

    def inner(self, vectors: Vectors) -> Tensor:
        return torch.cat([vectors.inner(chunk) for chunk in self.solved], 1)


class Prediction:
    """For the weights that the network holds now, which must stay while this is used."""

    def __init__(self, jacobian: Jacobian, train: Rows, curvature: Directions, seed: int) -> None:
        self._jacobian, self._train = jacobian, train
        network = jacobian.network
        self._room = block_size(network.dtype.itemsize * jacobian.numbers_each, network.device, HELD_BYTES)
        count = min(_count_of_exact(len(train), jacobian.cost_of_a_product), self._room, len(curvature.rows) // 2)
        draws = generator(seed, "directions")
        self.directions, others = drawn(curvature, max(count, 1), draws)
        others, _ = drawn(others, _SAMPLED, draws)
        self.bulk = Kronecker.of(layers for _, layers in jacobian.layers(train, others.rows, others.vectors))

    def margin_changes(self, pushes: Tensor, test: Rows, readouts: Tensor, damping: float) -> Tensor:
        """Training rows x test points, on the CPU."""
        inverse = self.bulk.inverse(damping, self._jacobian.is_written_out)
        exact = self._exact(inverse)
        changes = torch.empty(len(pushes), len(test), dtype=self._jacobian.network.dtype)
        for points in torch.arange(len(test)).split(self._room):  # each takes a pass over the training rows
            tests = self._jacobian.chunks(test, points, readouts[points])
            solved = [_Solved.of(chunk, inverse, exact) for chunk in tests]
            columns = points[torch.cat([each.places for each in solved])]
            for rows, vectors in self._jacobian.chunks(self._train, torch.arange(len(pushes)), pushes):
                changes[rows[:, None], columns] = -_inner(vectors, solved, exact).cpu()
        return changes

    def _exact(self, inverse: Inverse) -> _Exact:
        count, network = len(self.directions.rows), self._jacobian.network
        gram = torch.zeros(count, count, dtype=network.dtype, device=network.device)
        solved: list[Vectors] = []
        end = 0
        for places, vectors in self._jacobian.chunks(self._train, self.directions.rows, self.directions.vectors):
            solved.append(inverse.times(vectors))
            start, end = end, end + len(places)
            gram[start:end, :end] = torch.cat([vectors.inner(chunk) for chunk in solved], 1)  # the lower triangle
        return _Exact(solved, root_with_ridge(gram, 1.0))


class _Solved(NamedTuple):
    """Some test points' gradients times the whole inverse: the bulk's, less a mixture of the exact directions.

    In the dense entries that mixture is taken off at once. A sum of products or of lookups is larger, so it waits.
    """

    places: Tensor
    vectors: Vectors
    mixture: Tensor  # exact directions x test points

    @staticmethod
    def of(chunk: Chunk, inverse: Inverse, exact: _Exact) -> "_Solved":
        mixture = torch.cholesky_solve(exact.inner(chunk.vectors).T, exact.root)
        vectors = inverse.times(chunk.vectors)
        shares = mixture.split([len(each.dense) for each in exact.solved])
        for share, solved in zip(shares, exact.solved, strict=True):
            vectors.dense.addmm_(share.T, solved.dense, alpha=-1)
        return _Solved(chunk.places, vectors, mixture)


def _inner(rows: Vectors, tests: list[_Solved], exact: _Exact) -> Tensor:
    total = torch.cat([rows.inner(each.vectors) for each in tests], 1)
    if not rows.is_all_dense:
        with_exact = torch.cat([rows.inner_of_the_rest(chunk) for chunk in exact.solved], 1)
        total -= torch.cat([with_exact @ each.mixture for each in tests], 1)
    return total


def _count_of_exact(rows: int, cost_of_a_product: int) -> int:
    """A quarter as many as the rows, or more while they cost next to nothing."""
    fewest = int((_CHEAP_MULTIPLICATIONS / cost_of_a_product) ** 0.5)
    most = int((_MOST_MULTIPLICATIONS / cost_of_a_product) ** 0.5)
    return min(max(rows // 4, fewest), most, _MOST_EXACT)


def drawn(directions: Directions, count: int, draws: torch.Generator) -> tuple[Directions, Directions]:
    """A sample whose sum of outer(v, v) is on average that of all the directions, and the others as they were.

    This is priority sampling (Duffield, Lund and Thorup, 2007). A direction above some size is always taken. A smaller
    one is taken with a chance in proportion to its size, and is weighted up by that chance.
    """
    sizes = directions.sizes
    priorities = sizes / (1 - torch.rand(len(sizes), generator=draws, dtype=sizes.dtype))
    order = priorities.argsort(descending=True, stable=True)
    sample, others = directions.of(order[:count]), directions.of(order[count:])
    if len(others.rows) == 0:
        return sample, others
    weights = (priorities[order[count]] / sample.sizes.clamp(min=1e-300)).clamp(min=1)
    return Directions(sample.rows, sample.vectors * weights.sqrt()[:, None]), others
