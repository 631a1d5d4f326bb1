"""The plain ways: what a user would write without lesutil."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from scipy import stats
from sklearn.base import clone
from sklearn.neighbors import NearestCentroid
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from benchmarks.leave_one_out import Case

Pair = tuple[Tensor, Tensor]


def influence(case: Case) -> Tensor:
    """The whole Hessian by one product, and its Cholesky factor."""
    weights = torch.cat([case.head.weight, case.head.bias[:, None]], 1).detach()

    def parts(side: Pair) -> tuple[Tensor, Tensor, Tensor]:
        x = functional.pad(side[0], (0, 1), value=1.0)
        p = (x @ weights.T).softmax(1)
        residuals = p - functional.one_hot(side[1], len(weights))
        return x, p, (residuals[:, :, None] * x[:, None]).flatten(1)

    (x, p, gradients), (_, _, test_gradients) = parts(case.train), parts(case.test)
    weighted = p[:, :, None] * x[:, None]
    hessian = torch.block_diag(*(weighted.permute(1, 2, 0) @ x)) - weighted.flatten(1).T @ weighted.flatten(1)
    lower = torch.linalg.cholesky(hessian / len(x) + case.l2 * torch.eye(len(hessian), dtype=x.dtype))
    return -gradients @ torch.cholesky_solve(test_gradients.T, lower) / len(x)


def gradient_products(model: nn.Module, train: Pair, test: Pair, lr: float) -> Tensor:
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(torch.func.functional_call(model, weights, x[None]), y[None])

    def gradients(side: Pair) -> Tensor:
        each = torch.vmap(torch.func.grad(loss), (None, 0, 0))(weights, *side)
        return torch.cat([part.flatten(1) for part in each.values()], 1)

    return -lr * gradients(train) @ gradients(test).T


def fitted_losses(estimator: Any, train: Pair, test: Pair, without: Any) -> Tensor:
    x, y = (np.delete(part.numpy(), without, 0) for part in train)
    probabilities = clone(estimator).fit(x, y).predict_proba(test[0].numpy())
    return functional.nll_loss(torch.from_numpy(probabilities).log(), test[1], reduction="none")


def loop_of_fits(estimator: Any, train: Pair, test: Pair, removals: Iterable[Any]) -> Tensor:
    whole = fitted_losses(estimator, train, test, [])
    return whole - torch.stack([fitted_losses(estimator, train, test, rows) for rows in removals])


def script(model: nn.Module, epochs: int, batch_size: int) -> Callable[[Dataset, int], nn.Module]:
    """An ordinary training script."""

    def fit(dataset: Dataset, seed: int) -> nn.Module:
        learner = copy.deepcopy(model)
        optimizer = torch.optim.SGD(learner.parameters(), 0.1)
        for _ in range(epochs):
            for x, y in DataLoader(dataset, batch_size, shuffle=True):
                optimizer.zero_grad()
                functional.cross_entropy(learner(x), y).backward()
                optimizer.step()
        return learner

    return fit


def held_out_limit(features: Tensor, labels: Tensor) -> float:
    """Class means on four fifths of the rows, and the binomial limit on their error from the rest."""
    x, y, held = features.numpy(), labels.numpy(), len(labels) // 5
    mistakes = (NearestCentroid().fit(x[held:], y[held:]).predict(x[:held]) != y[:held]).sum()
    return stats.beta.ppf(0.95, mistakes + 1, held - mistakes)


def class_means(values: Tensor, train_labels: Tensor, test_labels: Tensor) -> Tensor:
    rows, columns = (functional.one_hot(labels).double() for labels in (train_labels, test_labels))
    return (rows / rows.sum(0)).T @ values.abs() @ (columns / columns.sum(0))
