"""Slow and obvious references: dense autograd Hessians and plain refits."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional


@dataclass
class Case:
    model: nn.Linear
    train: tuple
    test: tuple
    loss: str
    l2: float

    @property
    def arguments(self):
        return {"model": self.model, "train": self.train, "test": self.test, "loss": self.loss, "l2": self.l2}

    def theta(self):
        return nn.utils.parameters_to_vector(self.model.parameters()).detach()

    def outputs(self, theta, x):
        size = self.model.weight.numel()
        return functional.linear(
            x, theta[:size].view_as(self.model.weight), theta[size:] if len(theta) > size else None
        )

    def losses(self, theta, examples):
        f, y = self.outputs(theta, examples[0]), examples[1]
        if self.loss == "cross_entropy":
            return functional.cross_entropy(f, y, reduction="none")
        if self.loss == "binary":
            return functional.binary_cross_entropy_with_logits(f[:, 0], y.double(), reduction="none")
        return ((f - y) ** 2).sum(1)

    def objective(self, without=None):
        kept = torch.ones(len(self.train[1]), dtype=torch.float64)
        if without is not None:
            kept[without] = 0
        return lambda theta: (kept * self.losses(theta, self.train)).mean() + self.l2 / 2 * theta @ theta

    def hessian(self, theta, without=None):
        return torch.func.jacrev(torch.func.grad(self.objective(without)))(theta)

    def newton_step(self, theta, without=None):
        gradient = torch.func.grad(self.objective(without))(theta)
        return -torch.linalg.pinv(self.hessian(theta, without), hermitian=True, rtol=1e-14) @ gradient

    def minimiser(self, theta, without=None):
        objective = self.objective(without)
        for _ in range(100):
            step = self.newton_step(theta, without)
            if step.norm() < 1e-10:
                break
            while objective(theta + step) > objective(theta) + 1e-13:
                step = step / 2
            theta = theta + step
        return theta

    def reference(self, method, rows=None, at=None, measure=None):
        at, measure = at or self.test, measure or self.losses
        rows = list(range(len(self.train[1])) if rows is None else rows)
        if method == "influence":
            theta = self.theta()
            own, others = torch.func.jacrev(self.losses)(theta, self.train), torch.func.jacrev(measure)(theta, at)
            hessian = self.hessian(theta)
            solved = torch.linalg.solve(hessian, others.T) if self.l2 else hessian.pinverse(1e-12) @ others.T
            return -own[rows] @ solved / len(own)
        theta = self.minimiser(self.theta())
        moved = [theta + self.newton_step(theta, i) if method == "newton" else self.minimiser(theta, i) for i in rows]
        return torch.stack([measure(theta, at) - measure(other, at) for other in moved])

    def fitted(self):
        nn.utils.vector_to_parameters(self.minimiser(self.theta()), self.model.parameters())
        return self


def _make_case(m=30, d=5, outputs=3, loss="cross_entropy", l2=1e-2, rank=None, bias=True, seed=0):
    draws = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=draws)

    mixing = torch.eye(d, dtype=torch.float64) if rank is None else normal(rank, d)
    truth = normal(d, outputs) / d**0.5

    def examples(n):
        x = normal(n, len(mixing)) @ mixing
        noisy = x @ truth + normal(n, outputs)
        return x, {"cross_entropy": noisy.argmax(1), "binary": (noisy[:, 0] > 0).long(), "squared": noisy}[loss]

    model = nn.Linear(d, outputs, bias=bias).double()
    for parameter in model.parameters():
        parameter.data = normal(*parameter.shape) / d**0.5
    return Case(model, examples(m), examples(11), loss, l2)


@pytest.fixture(scope="session")
def make_case():
    return _make_case


@pytest.fixture(scope="session")
def assert_within():
    def check(actual, expected, tolerance=1e-6):
        allowed = tolerance * float(expected.nan_to_num().abs().max())
        torch.testing.assert_close(actual, expected, rtol=0, atol=allowed, equal_nan=True)

    return check
