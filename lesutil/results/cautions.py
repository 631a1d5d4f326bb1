"""When a last-layer estimate should not be trusted."""

from collections.abc import Mapping
from typing import Any

_GRADIENT_LIMIT = 0.01  # of the mean norm of an example's gradient
# Influence understates a point's effect by up to 1 / (1 - leverage); a Newton step fails only near 1.
_LEVERAGE_LIMITS = {"influence": 0.25, "newton": 0.9}


def is_unfinished(facts: Mapping[str, Any]) -> bool:
    """Whether these are the facts of an influence estimate that was taken away from a minimiser."""
    limit = _GRADIENT_LIMIT * facts.get("example_gradient_norm", 0)
    return facts.get("method") == "influence" and facts.get("gradient_norm", 0) > limit


def cautions(facts: Mapping[str, Any], leverage: float) -> list[str]:
    """Reasons to distrust the estimate, each with the method to use instead."""
    method, found = facts["method"], []
    if is_unfinished(facts):
        found.append(
            f"The weights are not a minimiser (gradient norm {facts['gradient_norm']:.2g}), which the influence "
            "estimate assumes. method='newton' finishes the fit first."
        )
    is_exact = method == "retrain" or (method == "newton" and facts["loss"] in ("squared", "MSELoss"))
    if not is_exact and leverage > _LEVERAGE_LIMITS[method]:
        better = "newton" if method == "influence" else "retrain"
        found.append(
            f"Leverage reaches {leverage:.3g}, so the {method} estimate is unsafe for the points that matter most. "
            f"Use method={better!r}, or measure the error with check()."
        )
    return found
