"""Appendix B's two-layer network: its data, its loss bound, and its influence estimates over all parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor, nn

from lesutil.base.cache import NO_CACHE, Cache
from lesutil.base.device import require_memory
from lesutil.base.seeds import generator
from lesutil.chapters.two_layer.all_layers import AllLayerInfluence
from lesutil.estimators.core import measure
from lesutil.inputs.arguments import checked_name
from lesutil.inputs.setup import Setup, measuring, prepare
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import Block

Pair = tuple[Tensor, Tensor]
Weights = dict[str, Tensor]
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}  # none makes a number larger, so M_l holds for each
BETA_BINS = torch.logspace(-6, 6, 97, dtype=torch.float64)
_HISTOGRAM_COLUMNS = 500
_MOST_GATHERED = 2  # weights fetched for the units in doubt, as a multiple of all the units that a batch has


class TwoLayer(nn.Module):
    """f(x) = (1/k) sum_r a_r activation(W_r . x), with every weight drawn from U[-1, 1]."""

    def __init__(self, inputs: int, hidden: int, seed: int, activation: str = "relu") -> None:
        super().__init__()
        require_sizes(0, 0, inputs, hidden, torch.device("cpu"))
        weights = 2 * torch.rand(hidden, inputs + 1, dtype=torch.float64, generator=generator(seed, "weights")) - 1
        self.W, self.a = nn.Parameter(weights[:, :-1].clone()), nn.Parameter(weights[:, -1].clone())
        self.activation = ACTIVATIONS[checked_name(activation, "activation", ACTIVATIONS)]()

    def forward(self, x: Tensor) -> Tensor:
        return (self.activation(x @ self.W.T) @ self.a / len(self.a))[:, None]

    def stacked_outputs(
        self, weights: Weights, keep: Tensor, x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], Weights]] | None:
        """Many ReLU networks at once, for `rerun`, which uses this only after it has matched `forward`.

        Reruns stay close together, so a unit is nearly always on in all of them, or off in all. One product serves
        those cases, and the few others are worked out for each network. If they are many, this returns None.
        """
        first, second = weights["W"].movedim(0, -1), weights["a"].T / len(self.a)  # networks on the last axis
        low, high = first.amin(2), first.amax(2)
        middle, reach = x @ (high + low).T, x.abs() @ (high - low).T  # of twice a unit's input, over the networks
        points, units = (middle.abs() <= reach).nonzero().T
        if len(points) * x.shape[1] > _MOST_GATHERED * middle.numel():
            return None
        shared = ((middle > reach).to(x.dtype)[:, :, None] * x[:, None]).flatten(1)
        unsure = (x[points, None] @ first.index_select(0, units))[:, 0].relu_()
        outputs = shared @ (first * second[:, None]).flatten(0, 1)
        outputs.index_add_(0, points, unsure * second.index_select(0, units))

        def pull_back(slopes: Tensor) -> Weights:
            slopes = slopes[:, :, 0].T.contiguous()
            pulled = (shared.T @ slopes).view(first.shape)
            pulled.index_add_(0, units, x[points, :, None] * (unsure.sign() * slopes.index_select(0, points))[:, None])
            for_second = (pulled * first).sum(1).div_(len(self.a))
            return {"a": for_second.T, "W": pulled.mul_(second[:, None]).movedim(-1, 0)}

        return outputs.T[:, :, None], pull_back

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


def largest_loss(inputs: int, hidden: int, l2: float) -> float:
    bound, sizes = loss_bound(), {"d": inputs, "k": hidden, "lambda": l2}
    return float(bound.subs({symbol: sizes[str(symbol)] for symbol in bound.free_symbols}))


def second_derivatives(model: TwoLayer, examples: tuple[Tensor, Tensor]) -> Tensor:
    """What the Hessian of the mean squared error has beyond Gauss-Newton, with W's entries before a's."""
    (x, y), (k, d) = examples, model.W.shape
    weights = torch.cat([model.W.flatten(), model.a]).detach().requires_grad_()
    with torch.enable_grad():
        outputs = torch.func.functional_call(model, {"W": weights[:-k].view(k, d), "a": weights[-k:]}, x)[:, 0]
        (slope,) = torch.autograd.grad(outputs @ (outputs - y).detach() * (2 / len(y)), weights, create_graph=True)

    def times(directions: Tensor) -> Tensor:
        return torch.stack([torch.autograd.grad(slope, weights, v, retain_graph=True)[0] for v in directions.double()])

    # No unit's output depends on another's weights, so one product serves the same weight of every unit.
    units, places = (
        torch.cat([part[:, :-1].flatten(), part[:, -1]]).to(x.device)
        for part in torch.meshgrid(torch.arange(k), torch.arange(d + 1), indexing="ij")
    )
    matrix = times(places == torch.arange(d + 1, device=x.device)[:, None])[places] * (units[:, None] == units)
    trial = weights.detach().cos()[None]
    return matrix if torch.allclose(trial @ matrix, times(trial)) else times(torch.eye(len(weights), device=x.device))


@dataclass(frozen=True)
class Beta:
    """Summaries of beta(z_i, z) = |g(z_i) . H^-1 g(z)| over every training point z_i and test point z."""

    stability: dict[str, float]  # M_beta, B and D
    train_maxima: Tensor  # for each training point, over the test points
    train_means: Tensor
    test_means: Tensor  # for each test point, over the training points
    diagonal: Tensor  # beta(z_i, z_i)
    histogram: Tensor  # counts in BETA_BINS, over every training point and the first test points
    eigenvalues: Tensor  # of H

    def constants(self) -> dict[str, float]:
        return dict(self.stability)


def require_sizes(m: int, tests: int, inputs: int, hidden: int, device: torch.device, seeds: int = 1) -> None:
    """Refuse sizes whose examples, Hessian and gradients cannot be held."""
    size = hidden * (inputs + 1)
    numbers = size * (6 * size + 3 * m + 3 * tests) + seeds * ((m + tests) * (inputs + 3) + 2 * size)
    work = f"The Hessian and gradients of {size:,} parameters at {m:,} examples"
    require_memory(8 * (numbers + 2 * m * min(tests, _HISTOGRAM_COLUMNS)), device, work, "Lower m, inputs or hidden.")


@measuring()
def _estimator(
    model: TwoLayer, train: Pair, test: Pair, l2: float, damping: float | None, rows: Tensor | None
) -> tuple[Setup, "_Watched"]:
    require_sizes(len(train[1]), len(test[1]), model.W.shape[1], len(model.a), train[0].device)
    setup = prepare(model, train, test, loss="squared", rows=rows, device=train[0].device)
    if damping is None:
        return setup, _Watched(setup, l2, second_derivatives(model, train))
    return setup, _Watched(setup, l2, damping * torch.eye(model.W.numel() + len(model.a)).to(train[0]))


def influence(
    model: TwoLayer, train: Pair, test: Pair, l2: float, *, damping: float | None = None, rows: Tensor | None = None
) -> LeaveOneOut:
    """The paper's estimate, with the true Hessian; or, given a damping, with Gauss-Newton plus that much."""
    return measure(*_estimator(model, train, test, l2, damping, rows))


def measure_beta(
    model: TwoLayer, train: Pair, test: Pair, l2: float, cache: Cache = NO_CACHE, *, damping: float | None = None
) -> Beta:
    """The same for every pair. Only these summaries are kept, since the matrix is large and quick to make again."""

    def compute() -> dict[str, Any]:
        setup, estimator = _estimator(model, train, test, l2, damping, None)
        result, m = measure(setup, estimator), len(train[1])
        found = {"stability": dict(result.constants()), "diagonal": m * result.self_values.abs()}
        maxima, means, sums, sample = (torch.cat(parts) for parts in zip(*estimator.seen, strict=True))
        found |= {"train_maxima": m * maxima, "train_means": m * means, "test_means": sums.sum(0)}
        return found | {
            "histogram": torch.histogram(m * sample, BETA_BINS).hist,
            "eigenvalues": estimator.eigenvalues.cpu(),
        }

    return Beta(**cache.get("two_layer", (model, train, test, l2, damping, train[0].device.type), compute))


class _Watched(AllLayerInfluence):
    """Notes what the chapter draws as the blocks go by."""

    def __init__(self, setup: Setup, l2: float, extra: Tensor) -> None:
        super().__init__(setup, l2, extra)
        self.seen: list[list[Tensor]] = []

    def block(self, rows: Tensor) -> Block:
        block = super().block(rows)
        size = block.values.abs()
        parts = size.amax(1), size.mean(1), size.sum(0)[None], size[:, :_HISTOGRAM_COLUMNS].flatten()
        self.seen.append([part.to("cpu", copy=True) for part in parts])
        return block
