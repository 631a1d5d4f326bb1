"""What a result says about itself, and when that means that it should not be trusted."""

from collections.abc import Mapping
from typing import Any

from lesutil.answers import count_right
from lesutil.estimators.evaluation import Evaluation
from lesutil.estimators.removal.problem import Problem

# Influence understates a point's effect by up to 1 / (1 - leverage); a Newton step fails only near 1.
_LEVERAGE_LIMITS = {"influence": 0.25, "newton": 0.9}
_GRADIENT_LIMIT = 0.01  # of the mean norm of an example's gradient


def gradient_facts(problem: Problem) -> dict[str, float]:
    """How far the weights given are from a minimiser, beside the scale to judge that by."""
    sizes = problem.residuals.norm(dim=1) * problem.train.features.norm(dim=1)
    return {"gradient_norm": float(problem.gradient().norm()), "example_gradient_norm": float(sizes.mean())}


def fit_facts(problem: Problem, evaluation: Evaluation) -> dict[str, float]:
    """The mean loss and, for a classifier, the share of right answers, at the weights that the values speak of."""
    facts = {}
    for name, points in (("train", problem.train), ("test", problem.test)):
        facts[f"{name}_loss"] = float(evaluation.losses(points.logits, points.labels).mean())
        if problem.loss != "squared":
            facts[f"{name}_accuracy"] = count_right(points.logits, points.labels) / len(points)
    return facts


def cautions(facts: Mapping[str, Any], leverage: float) -> list[str]:
    """Reasons to distrust the estimate, each with the method to use instead."""
    method, found = facts["method"], []
    if method == "influence" and facts["gradient_norm"] > _GRADIENT_LIMIT * facts["example_gradient_norm"]:
        found.append(
            f"The weights are not a minimiser (gradient norm {facts['gradient_norm']:.2g}), which the influence "
            "estimate assumes. method='newton' finishes the fit first."
        )
    is_exact = method == "retrain" or (method == "newton" and facts["loss"] == "squared")
    if not is_exact and leverage > _LEVERAGE_LIMITS[method]:
        better = "newton" if method == "influence" else "retrain"
        found.append(
            f"Leverage reaches {leverage:.3g}, so the {method} estimate is unsafe for the points that matter most. "
            f"Use method={better!r}, or measure the error with check()."
        )
    return found
