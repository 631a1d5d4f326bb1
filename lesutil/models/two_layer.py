"""Appendix B's two-layer network: its data, its loss bound, and its influence estimates over all parameters."""

from dataclasses import dataclass

import sympy
import torch
from torch import Tensor, nn

from lesutil.cache import NO_CACHE, Cache
from lesutil.device import block_size, require_memory
from lesutil.errors import InputError
from lesutil.seeds import generator

BETA_BINS = torch.logspace(-6, 6, 97, dtype=torch.float64)
_HISTOGRAM_COLUMNS = 500


class TwoLayer(nn.Module):
    """f(x) = (1/k) sum_r a_r relu(W_r . x), with every weight drawn from U[-1, 1]."""

    def __init__(self, inputs: int, hidden: int, seed: int) -> None:
        super().__init__()
        require_sizes(0, 0, inputs, hidden, torch.device("cpu"))
        weights = 2 * torch.rand(hidden, inputs + 1, dtype=torch.float64, generator=generator(seed, "weights")) - 1
        self.W, self.a = nn.Parameter(weights[:, :-1].clone()), nn.Parameter(weights[:, -1].clone())

    def forward(self, x: Tensor) -> Tensor:
        return (torch.relu(x @ self.W.T) @ self.a / len(self.a))[:, None]

    def largest_weight(self) -> float:
        return max(float(parameter.detach().abs().max()) for parameter in self.parameters())


def draw_examples(m: int, inputs: int, seed: int, split: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """Half with y = 1 and x in U[-0.5, 1]^d, half with y = -1 and x in U[-1, 0.5]^d."""
    require_sizes(m, m, inputs, 1, device)
    y = 1 - 2 * (torch.arange(m, dtype=torch.float64) % 2)
    x = 1.5 * torch.rand(m, inputs, dtype=torch.float64, generator=generator(seed, split)) - 0.75 + 0.25 * y[:, None]
    return x.to(device), y.to(device)


def loss_bound() -> sympy.Expr:
    """M_l in terms of d, k and lambda, when every weight and input lies in [-1, 1]."""
    d, k, l2 = sympy.symbols("d k lambda", positive=True)
    r, j = sympy.symbols("r j", integer=True)
    largest_output = sympy.summation(sympy.summation(1, (j, 1, d)), (r, 1, k)) / k
    return (largest_output + 1) ** 2 + l2 / 2 * (k * d + k)


def gradients(model: TwoLayer, examples: tuple[Tensor, Tensor], l2: float) -> Tensor:
    """The gradient of each example's loss, penalty included, with W's entries before a's."""
    jacobian, residual, _ = _linearise(model, examples)
    return jacobian.mul_(2 * residual[:, None]).add_(l2 * torch.cat([model.W.flatten(), model.a]).detach())


def hessian(model: TwoLayer, examples: tuple[Tensor, Tensor], l2: float) -> Tensor:
    """The Hessian of the mean loss: Gauss-Newton, plus the only second derivatives of f, between W_r and a_r."""
    jacobian, residual, active = _linearise(model, examples)
    m, (k, d) = len(residual), model.W.shape
    matrix = jacobian.T @ jacobian * (2 / m)
    mixed = torch.block_diag(*((active.T * residual) @ examples[0] * (2 / (m * k))))
    matrix[k * d :, : k * d] += mixed
    matrix[: k * d, k * d :] += mixed.T
    matrix.diagonal().add_(l2)
    return matrix


@torch.no_grad()
def _linearise(model: TwoLayer, examples: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    x, y = examples
    hidden = torch.relu(x @ model.W.T) / len(model.a)
    active = (hidden > 0).to(x.dtype)
    by_w = (active * model.a / len(model.a))[:, :, None] * x[:, None, :]
    return torch.cat([by_w.flatten(1), hidden], 1), hidden @ model.a - y, active


@dataclass(frozen=True)
class Beta:
    """Summaries of beta(z_i, z) = |g(z_i) . H^-1 g(z)| over every training point z_i and test point z."""

    largest: Tensor
    train_means: Tensor  # for each training point, over the test points
    test_means: Tensor  # for each test point, over the training points
    diagonal: Tensor  # beta(z_i, z_i)
    histogram: Tensor  # counts in BETA_BINS, over every training point and the first test points
    eigenvalues: Tensor  # of H

    def constants(self) -> dict[str, float]:
        return {"M_beta": float(self.largest), "B": float(self.train_means.max()), "D": float(self.diagonal.mean())}


def require_sizes(m: int, tests: int, inputs: int, hidden: int, device: torch.device, seeds: int = 1) -> None:
    """Refuse sizes whose examples, Hessian and gradients cannot be held."""
    size = hidden * (inputs + 1)
    numbers = size * (4 * size + 3 * m + 3 * tests) + seeds * ((m + tests) * (inputs + 3) + 2 * size)
    work = f"The Hessian and gradients of {size:,} parameters at {m:,} examples"
    require_memory(8 * (numbers + 2 * m * min(tests, _HISTOGRAM_COLUMNS)), device, work, "Lower m, inputs or hidden.")


def measure_beta(
    model: TwoLayer, train: tuple[Tensor, Tensor], test: tuple[Tensor, Tensor], l2: float, cache: Cache = NO_CACHE
) -> Beta:
    device, tests = train[0].device, len(test[1])
    require_sizes(len(train[1]), tests, model.W.shape[1], len(model.a), device)

    def compute() -> dict[str, Tensor]:
        # H is indefinite, so it has no Cholesky factor; its eigenvectors serve as well, and show the signs.
        eigenvalues, vectors = torch.linalg.eigh(hessian(model, train, l2))
        if eigenvalues.abs().min() < 1e-14 * eigenvalues.abs().max():
            raise InputError(f"The Hessian is singular at l2={l2:g}. Raise l2.")
        own, others = gradients(model, train, l2), gradients(model, test, l2)
        solved = own @ ((vectors / eigenvalues) @ vectors.T)
        maxima, train_means, test_sums, sample = [], [], others.new_zeros(tests), []
        for block in solved.split(block_size(8 * tests, device)):
            beta = (block @ others.T).abs_()
            maxima.append(beta.max())
            train_means.append(beta.mean(1))
            test_sums += beta.sum(0)
            sample.append(beta[:, :_HISTOGRAM_COLUMNS].flatten().cpu())
        measured = {
            "largest": torch.stack(maxima).max(),
            "train_means": torch.cat(train_means),
            "test_means": test_sums / len(own),
            "diagonal": (solved * own).sum(1).abs(),
            "histogram": torch.histogram(torch.cat(sample), BETA_BINS).hist,
            "eigenvalues": eigenvalues,
        }
        return {name: values.cpu() for name, values in measured.items()}

    return Beta(**cache.get("two_layer", (model, train, test, l2, device.type), compute))
