"""One network's prediction, by value, against a dense solve in float64."""

import pytest
import torch
from torch import nn

from lesutil.base.seeds import seeded
from lesutil.estimators import prepare
from lesutil.estimators.attribution import prediction, vectors
from lesutil.estimators.attribution.factor import Factor
from lesutil.estimators.attribution.link import Directions, Link, _of_a_softmax
from lesutil.estimators.attribution.prediction import Prediction, drawn
from lesutil.estimators.attribution.vectors import Jacobian
from lesutil.gradients.lookups import Lookups
from lesutil.inputs.setup import measuring


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(7, 4, padding_idx=0), nn.Embedding(3, 4)
        self.layer, self.head = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), nn.Linear(4, 3)

    def forward(self, tokens):
        places = torch.arange(3, device=tokens.device)[None]
        return self.head(self.layer(self.words(tokens) + self.places(places)).mean(1))


class Tied(nn.Module):
    """One table is looked up twice, and another is also the weight of the last layer."""

    def __init__(self):
        super().__init__()
        self.twice, self.tied = nn.Embedding(7, 4), nn.Embedding(7, 4)

    def forward(self, tokens):
        words = (self.twice(tokens) * self.twice(tokens.flip(1)) + self.tied(tokens)).mean(1)
        return nn.functional.linear(words.tanh(), self.tied.weight)[:, :3]


def convolutional():
    layers = [
        nn.Conv2d(2, 3, 3, padding=1),
        nn.BatchNorm2d(3),
        nn.Tanh(),
        nn.Conv2d(3, 3, 2, groups=3),
        nn.GroupNorm(1, 3),
    ]
    return nn.Sequential(*layers, nn.Conv2d(3, 24, (3, 2)), nn.Tanh(), nn.Flatten(), nn.Linear(48, 3))


MODELS = {
    "dense": (lambda: nn.Sequential(nn.Linear(5, 6), nn.LayerNorm(6), nn.Tanh(), nn.Linear(6, 3)), (5,)),
    "wide": (lambda: nn.Sequential(nn.Linear(100, 2), nn.Tanh(), nn.Linear(2, 3)), (100,)),
    "convolutional": (convolutional, (2, 4, 4)),
    "attention": (Text, None),
    "tied": (Tied, None),
}


def set_up(name):
    build, shape = MODELS[name]
    with seeded(0, "problem"):
        x = torch.randint(7, (30, 3)) if shape is None else torch.randn(30, *shape)
        y = torch.arange(30) % 3
        return prepare(build(), (x[:24], y[:24]), (x[24:], y[24:]), device="cpu")


def plain_gradients(network, side, rows, directions):
    with torch.enable_grad():
        totals = [(network(one)[0] * along).sum() for one, along in zip(side.singly(rows), directions, strict=True)]
        each = [torch.autograd.grad(total, [*network.trainable.values()]) for total in totals]
    return torch.stack([torch.cat([part.flatten() for part in parts]) for parts in each])


def written_out(jacobian, side, rows, directions):
    """In the order of the Kronecker factors: the flat parameters, the embeddings, and then each layer."""
    ((_, layers),) = jacobian.layers(side, rows, directions)
    others = [each.written_out().flatten(1) for each in (*layers.lookups, *layers.products)]
    return torch.cat([layers.flat, *others], 1)


@pytest.mark.parametrize("name", MODELS)
@measuring()
def test_every_parameter_counts_in_the_inner_products(name):
    setup, rows = set_up(name), torch.arange(24)
    directions = torch.randn(24, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    (chunk,) = Jacobian(setup.network, converts=False, has_one_shape=True).chunks(setup.train.inputs, rows, directions)
    plain = plain_gradients(setup.network, setup.train.inputs, rows, directions)
    torch.testing.assert_close(chunk.vectors.inner(chunk.vectors), plain @ plain.T)


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize("name", MODELS)
@measuring()
def test_the_changes_equal_a_dense_solve(name, in_pieces, monkeypatch):
    setup = set_up(name)
    network, train, test, rows = setup.network, setup.train.inputs, setup.test.inputs, torch.arange(24)
    logits, link = network.outputs(train), Link(setup, network.outputs(test)[None])
    jacobian, history = Jacobian(network, converts=False, has_one_shape=True), torch.stack([logits, 2 * logits])
    with monkeypatch.context() as patch:
        if in_pieces:  # two passes over the training rows, in three chunks each
            patch.setattr(prediction, "HELD_BYTES", 4.5 * 8 * jacobian.numbers_each)
            patch.setattr(vectors, "_BATCH_BYTES", 1)
            patch.setattr(vectors, "_CHUNK", 8)
        predicted = Prediction(jacobian, train, link.curvature(history, rows), seed=0)
        found = predicted.margin_changes(link.pushes(history), test, link.readouts(0), damping=0.5)

    ridge, blocks = 0.5 * predicted.bulk.mean_eigenvalue, []
    for pair in predicted.bulk.layers:
        left, right = (factor.matrix() for factor in pair)
        share = (left.diagonal().mean() / right.diagonal().mean() * ridge).sqrt()
        blocks.append(torch.kron(left + share * torch.eye(len(left)), right + ridge / share * torch.eye(len(right))))
    exact = written_out(jacobian, train, *predicted.directions)
    diagonal = torch.cat([predicted.bulk.diagonal, *(table.flatten() for table in predicted.bulk.tables)])
    curvature = exact.T @ exact + torch.block_diag((diagonal + ridge).diag(), *blocks)
    pushes = nn.functional.one_hot(setup.train.labels) - history.softmax(2).mean(0)
    solved = torch.linalg.solve(curvature, written_out(jacobian, test, torch.arange(6), link.readouts(0)).T)
    torch.testing.assert_close(found, -written_out(jacobian, train, rows, pushes) @ solved)


@measuring()
def test_the_factors_are_exact_for_a_linear_regression():
    x = torch.randn(30, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    setup = prepare(nn.Linear(4, 1, bias=False), (x[:24], x[:24, 0]), (x[24:], x[24:, 0]), loss="squared", device="cpu")
    network, train, test = setup.network, setup.train.inputs, setup.test.inputs
    history, link = network.outputs(train)[None], Link(setup, network.outputs(test)[None])
    jacobian = Jacobian(network, converts=False, has_one_shape=True)
    predicted = Prediction(jacobian, train, link.curvature(history, torch.arange(24)), seed=0)
    rows, vectors = predicted.directions
    weights = torch.ones(24, 1, dtype=torch.float64).index_copy(0, rows, vectors**2 / 2)
    influence = (history[0] - x[:24, :1]) * x[:24] @ torch.linalg.solve(x[:24].T @ (weights * x[:24]), x[24:].T)
    torch.testing.assert_close(predicted.margin_changes(link.pushes(history), test, link.readouts(0), 1e-18), influence)


def test_a_sample_of_directions_stands_for_all_and_keeps_the_stiffest_as_it_is():
    draws = torch.Generator().manual_seed(0)
    vectors = torch.randn(40, 2, generator=draws, dtype=torch.float64)
    vectors[0], vectors[1] = 100, 0
    samples = [drawn(Directions(torch.arange(40), vectors), 10, draws) for _ in range(2000)]
    for sample, others in samples[:20]:
        assert sorted([*sample.rows.tolist(), *others.rows.tolist()]) == list(range(40))
        assert sample.vectors[sample.rows == 0].tolist() == [[100, 100]]
    mean = torch.stack([sample.vectors.T @ sample.vectors for sample, _ in samples]).mean(0)
    torch.testing.assert_close(mean, vectors.T @ vectors, atol=1.5, rtol=0)  # without the weights it is off by over 15


@pytest.mark.parametrize("batches", [1, 3, 8])
def test_a_factor_is_inverted_alike_from_few_vectors_and_from_many(batches):
    vectors = torch.randn(4 * batches, 30, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    factor = Factor(vectors[:4])
    for batch in vectors.split(4)[1:]:
        factor.add(batch)
    factor.divide_by(torch.tensor(3.0, dtype=torch.float64))
    identity = torch.eye(30, dtype=torch.float64)
    expected = torch.linalg.inv(vectors.T @ vectors / 3 + 0.5 * identity)
    torch.testing.assert_close(factor.inverse(torch.tensor(0.5))(identity), expected)


def test_lookups_act_as_their_gradients_written_out(monkeypatch):
    monkeypatch.setattr("lesutil.gradients.lookups._TABLE_BYTES", 1)  # the 40 examples come in three parts
    with seeded(0, "lookups"):
        batches = [Lookups(torch.randint(90, (20, n)), torch.randn(20, n, 3).double(), 90) for n in (2, 30)]
    both, plain = Lookups.joined(batches), torch.cat([batch.written_out() for batch in batches])
    torch.testing.assert_close(both.inner(both), plain.flatten(1) @ plain.flatten(1).T)
    torch.testing.assert_close(both.squares(), plain.square().sum(0))
    torch.testing.assert_close(both.times(plain[-1]).written_out(), plain * plain[-1])


def test_a_softmaxs_directions_sum_to_its_curvature():
    chances = (4 * torch.randn(1, 5, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)).softmax(2)
    directions, p = _of_a_softmax(chances), chances[0]
    torch.testing.assert_close(directions.mT @ directions, p.diag_embed() - p[:, :, None] * p[:, None])


@measuring()
def test_a_margins_change_becomes_the_change_in_the_loss():
    setup = set_up("dense")
    logits = setup.network.outputs(setup.test.inputs)
    changes = torch.linspace(-3, 3, 12, dtype=torch.float64).view(2, 6)
    moved = logits + changes[..., None] * nn.functional.one_hot(setup.test.labels)
    expected = setup.loss(logits, setup.test.labels) - setup.loss(moved, setup.test.labels)
    torch.testing.assert_close(Link(setup, logits[None]).changes_in_loss(changes), expected)
