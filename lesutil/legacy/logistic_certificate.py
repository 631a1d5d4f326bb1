"""A linear classifier whose stability constants are proved by Lemma 4.1, and the bound on its risk that follows."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from lesutil.theory import formulas
from lesutil.theory.binary_task import Examples
from lesutil.theory.checks import CheckFailed
from lesutil.theory.evaluation import evaluate
from lesutil.theory.expressions import exact

_COMPONENTS = (8, 16, 32, 64)
_PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
_MARGINS = (0.03, 0.1, 0.2, 0.3, 0.5, 1.0)
NORM_SHARE = 0.1  # of delta, spent on bounding the mean feature norm


@dataclass(frozen=True)
class Embedding:
    """Whitened leading components and a constant, scaled, then clipped to the unit ball."""

    centre: Tensor
    axes: Tensor
    radius: float

    @staticmethod
    def of(features: Tensor, components: int) -> "Embedding":
        centre = features.mean(0)
        variances, axes = torch.linalg.eigh(features.T.cov())
        whitening = axes[:, -components:] / (variances[-components:] + 1e-6).sqrt()
        lengths = (((features - centre) @ whitening).square().sum(1) + 1).sqrt()
        return Embedding(centre, whitening, float(lengths.quantile(0.75)))

    def __call__(self, examples: Examples) -> Tensor:
        """Each embedded example times its sign, so that a product with the weights is the margin."""
        x = F.pad((examples.features - self.centre) @ self.axes, (0, 1), value=1.0)
        return examples.signs[:, None] * x / x.norm(dim=1, keepdim=True).clamp(min=self.radius)


@dataclass(frozen=True)
class Plan:
    """Every choice. It must not depend on the training sample."""

    embedding: Embedding
    penalty: float
    margin: float

    @property
    def M_beta(self) -> float:
        """Lemma 4.1 for training with slope 1, measured by a loss of slope 1 / margin."""
        return float(exact(formulas.LEMMA_4_1, sigma=1, kappa=1, kappa_i=1, m=1, lam=self.penalty)) / self.margin


@dataclass(frozen=True)
class Fit:
    weights: Tensor
    error: float  # a limit on the distance to the exact minimiser


def fit(x: Tensor, penalty: float, divisor: int | None = None) -> Fit:
    """Minimise the mean logistic loss of the margins x @ w, plus penalty times the squared norm of w."""
    weights = x.new_zeros(x.shape[1])
    share = 1 / (divisor or len(x))

    def objective() -> Tensor:
        margins = x @ weights
        weights.grad = 2 * penalty * weights - share * torch.sigmoid(-margins) @ x
        return penalty * weights.square().sum() - share * F.logsigmoid(margins).sum()

    search = torch.optim.LBFGS(
        [weights], max_iter=200, tolerance_grad=1e-10, tolerance_change=0, line_search_fn="strong_wolfe"
    )
    search.step(objective)
    objective()
    assert weights.grad is not None
    return Fit(weights.detach(), float(weights.grad.norm()) / (2 * penalty))


def ramp_losses(margins: Tensor, margin: float) -> Tensor:
    """1 for a wrong or undecided prediction, falling to 0 at `margin`."""
    return (1 - margins / margin).clamp(0, 1)


def hoeffding_term(n: int, delta: float) -> float:
    """How far the mean of n independent values in [0, 1] may fall below its expectation."""
    return math.sqrt(math.log(1 / delta) / (2 * n))


def stability_constants(plan: Plan, mean_norm: float, m: int, delta: float) -> dict[str, float]:
    """Arguments for `compare`. B and D are upper limits that fail with the share of delta that is held back."""
    average = plan.M_beta * min(1.0, mean_norm + hoeffding_term(m, NORM_SHARE * delta))
    return {"delta": (1 - NORM_SHARE) * delta, "M_l": 1.0, "M_beta": plan.M_beta, "B": average, "D": average}


def choose_plan(design: Examples, m: int, delta: float) -> Plan:
    """The plan on a fixed grid that promises the least bound by Theorem 2′ at size m, judged on the design part."""
    promises = []
    for components in _COMPONENTS:
        embedding = Embedding.of(design.features, components)
        x = embedding(design)
        margins = {penalty: x @ fit(x, penalty).weights for penalty in _PENALTIES}
        for penalty, margin in itertools.product(_PENALTIES, _MARGINS):
            plan = Plan(embedding, penalty, margin)
            constants = stability_constants(plan, float(x.norm(dim=1).mean()), m, delta)
            gap = float(evaluate(formulas.THEOREM_2_PRIME, m, {**constants, "eta": 1.0}))
            promises.append((float(ramp_losses(margins[penalty], margin).mean()) + gap, plan))
    return min(promises, key=lambda promise: promise[0])[1]


def refit_ratio(x: Tensor, plan: Plan, rows: int) -> float:
    """Over refits without each of the first rows: the largest change in any ramp loss, as a share of its bound."""
    full, norms = ramp_losses(x @ fit(x, plan.penalty).weights, plan.margin), x.norm(dim=1)
    ratios = []
    for i in range(rows):
        refitted = fit(torch.cat([x[:i], x[i + 1 :]]), plan.penalty, divisor=len(x))
        change = (ramp_losses(x @ refitted.weights, plan.margin) - full).abs()
        ratios.append((change * len(x) / (plan.M_beta * norms[i] * norms)).max())
    ratio = float(torch.stack(ratios).max())
    if not ratio <= 1:
        raise CheckFailed(f"A refit moved a loss by {ratio:.4g} times its bound from Lemma 4.1.")
    return ratio
