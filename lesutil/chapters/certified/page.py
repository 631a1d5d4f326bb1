"""Every certificate for one task, kept in the run's record, and what the chapter draws from such a record."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from lesutil.bounds import compare
from lesutil.chapters.certified.image_tasks import Task
from lesutil.chapters.certified.rivals import Limit, rival_limits
from lesutil.data.images import ImageData, standardise
from lesutil.models.features import extract
from lesutil.report.class_maps import class_map_panels
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.theory.certificates import certificates, design
from lesutil.theory.checks import certificate_checks

BEST, WORST_CASE = "Class means, Theorem 5′(b)", "Class means, Theorem 5′(b), worst case only"
_FROM_BETA, _SOFTMAX = "Class means, Theorem 5′(a)", "Softmax regression, Theorem 5"
_BLOCK = 5000  # images to a cache entry, so that an interrupted run resumes


def at_most(limit: float) -> str:
    """A limit on a share. It is rounded up, so that it still holds."""
    return f"{math.ceil(1000 * min(limit, 1)) / 1000:.3f}"


def training_features(body: nn.Module, data: ImageData, run: Run) -> Tensor:
    blocks = data.train.images.split(_BLOCK)
    return torch.cat([extract(body, standardise(block.to(run.device)), run.cache) for block in blocks])


def headline(
    run: Run, task: Task, plan: design.Plan, weights: Tensor, delta: float
) -> tuple[dict[str, tuple[float, float]], float]:
    """Keep the metrics of the chapter's classifier. Returns the limits as (loss, allowance), and the test error."""
    (features, y), (tests, answers), omega = task.train, task.test, plan.omega
    x, scores, m = plan.embedding(features), plan.embedding(tests) @ weights, len(y)
    margin, spread = certificates.margins(x @ weights, y), certificates.spread_limit(x, delta)
    loss, error = certificates.ramp_loss(margin, omega), certificates.error_rate(scores, answers)
    _, wide = design.best_omega(plan.embedding(task.design.features), task.design.labels, 2, m, delta, elastic=False)
    uniform = compare(m=m, delta=delta, M_l=1, M_beta=1 / omega, B=1 / omega)["uniform_stability"].value

    def bar(terms: certificates.Terms) -> tuple[float, float]:
        return terms.pop(certificates.TRAINING_LOSS), sum(terms.values())

    bars = {
        ("certified", "Theorem 5′(b)"): bar(certificates.class_mean_terms(margin, omega, spread, delta)),
        ("from_beta", "Theorem 5′(a)"): bar(certificates.class_mean_terms_from_beta(margin, omega, spread, delta)),
        ("worst_case_only", "(b), worst case only"): bar(certificates.class_mean_terms(margin, wide, None, delta)),
        ("uniform_stability", "The bound of 2002"): (loss, uniform),
        ("held_out_bound", "Held-out Hoeffding"): (error, certificates.hoeffding_term(len(answers), delta)),
    }
    metrics = {name: sum(parts) for (name, _), parts in bars.items()}
    metrics |= {
        "m": m,
        "held_out": len(answers),
        "design_size": len(task.design.labels),
        "components": plan.embedding.components,
        "penalty": plan.penalty,
        "margin": omega,
        "M_beta": 1 / omega,
        "B_over_M_beta": spread,
        "refit_ratio": certificate_checks.refit_ratio(x, y, 2, omega, rows=5),
        "training_loss": loss,
        "test_error": error,
        "measured_gap": certificates.ramp_loss(certificates.margins(scores, answers), omega) - loss,
        "gap_bound": metrics["certified"] - loss,
        "solver_term": 0.0,  # class means need no solver
    }
    for name, value in metrics.items():
        run.metric(name, value)
    return {title: parts for (_, title), parts in bars.items()}, error


def certify_task(task: Task, delta: float) -> dict[str, Any]:
    """The limits by title, and the plan and the proved beta's class map for the class means."""
    (features, y), (tests, answers), whole = task.train, task.test, design.Embedding.of(task.design.features)
    setting = (*task.design, task.classes, len(y), delta)

    def limit(terms: certificates.Terms, plan: design.Plan, weights: Tensor) -> Limit:
        return Limit(sum(terms.values()), certificates.error_rate(plan.embedding(tests) @ weights, answers))

    def trained(plan: design.Plan) -> tuple[Tensor, Tensor, Tensor]:
        x = plan.embedding(features)
        weights = certificates.class_means(x, y, task.classes)
        return x, weights, certificates.margins(x @ weights, y)

    plan, plain = (design.plan_class_means(whole, *setting, elastic) for elastic in (True, False))
    _, weights, margin = trained(plain)
    worst = limit(certificates.class_mean_terms(margin, plain.omega, None, delta), plain, weights)
    x, weights, margin = trained(plan)
    spread, smooth = certificates.spread_limit(x, delta), design.plan_softmax(plan.embedding, *setting)
    fit = certificates.softmax_fit(x, y, task.classes, smooth.penalty)
    softmax = certificates.softmax_terms(x, y, fit, smooth.penalty, smooth.omega, spread, delta)
    limits = {
        BEST: limit(certificates.class_mean_terms(margin, plan.omega, spread, delta), plan, weights),
        _FROM_BETA: limit(certificates.class_mean_terms_from_beta(margin, plan.omega, spread, delta), plan, weights),
        WORST_CASE: worst,
        _SOFTMAX: limit(softmax, smooth, fit.weights),
    } | rival_limits(task, whole, delta)
    return {
        "limits": limits,
        "plans": [len(y), plan.embedding.components, 1 / plan.omega, spread, smooth.penalty],
        "inside": [plan.is_inside, smooth.is_inside],
        "beta_maps": _class_map(plan.embedding(task.design.features).cpu(), task.design_classes, plan.omega),
    }


def _class_map(x: Tensor, classes: Tensor, omega: float) -> np.ndarray:
    """Between the even and the odd rows, so that no image meets itself."""
    count = int(classes.max()) + 1
    shares = [certificates.indicators(classes[half::2], count).double() for half in (0, 1)]
    removed, tested = (share / share.sum(0) for share in shares)
    return (removed.T @ certificates.proved_beta(x[::2], x[1::2], omega) @ tested).numpy()


def keep(run: Run, results: dict[str, dict[str, Any]]) -> None:
    run.array("tasks", list(results))
    run.array("titles", list(next(iter(results.values()))["limits"]))
    run.array("limits", [list(result["limits"].values()) for result in results.values()])
    for name in ("plans", "inside", "beta_maps"):
        run.array(name, [result[name] for result in results.values()])
    for name, result in zip(("pretrained_two", "pretrained_all"), list(results.values())[1:], strict=False):
        for title, suffix in ((BEST, "certified"), (WORST_CASE, "worst_case_only")):
            run.metric(f"{name}_{suffix}", result["limits"][title].value)


def limits_by_task(record: Record) -> Iterable[tuple[str, dict[str, Limit]]]:
    for task, rows in zip(record.arrays["tasks"], record.arrays["limits"], strict=True):
        yield task, {title: Limit(*row) for title, row in zip(record.arrays["titles"], rows, strict=True)}


def limit_rows(record: Record, first: int | None = None) -> list[dict[str, Any]]:
    """With a column for each task, or for the first few."""
    tasks = dict(islice(limits_by_task(record), first))
    return [
        {"limit (test error)": title}
        | {task: f"{at_most(limits[title].value)} ({limits[title].test_error:.3f})" for task, limits in tasks.items()}
        for title in record.arrays["titles"]
    ]


def plan_rows(record: Record) -> list[dict[str, Any]]:
    heads = (
        "m",
        "components",
        "1/ω",
        "limit on B/Mβ",
        "λ of softmax",
        "class means inside grid",
        "softmax inside grid",
    )
    rows = []
    for task, plan, inside in zip(*(record.arrays[name] for name in ("tasks", "plans", "inside")), strict=True):
        m, components, steepness, spread, penalty = plan
        cells = [int(m), int(components), steepness, float(at_most(spread)), penalty, *inside]
        rows.append({"task": task} | dict(zip(heads, cells, strict=True)))
    return rows


def beta_maps(record: Record, measured: Record) -> Figure:
    """The proved beta of the first and last task, over influence estimates where these are for the same classes."""
    names, tasks = record.arrays["class_names"], record.arrays["tasks"]
    maps = {f"proved: {tasks[place]}": record.floats("beta_maps")[place] for place in (0, -1)}
    if names == measured.arrays["class_names"]:
        m = measured.parameters["per_class"] * len(names)
        for key, title in (("linear", "linear model"), ("pretrained", "pretrained ResNet-18")):
            maps[f"estimated: {title}"] = m * measured.floats(f"{key}_absolute")
    return class_map_panels(maps, names, columns=2, label="mean β")


def term_rows() -> list[dict[str, Any]]:
    """For each term of each certificate, the sample that needs it."""

    def cell(theorem: str, term: str) -> str | None:
        if term not in certificate_checks.witnesses()[0].terms[theorem]:
            return None
        found = certificate_checks.violation(theorem, term)
        return f"{found[0].name}: {found[1]:.4f} < {found[0].error:g}" if found else "proof alone"

    terms = certificate_checks.witnesses()[0].terms[certificate_checks.THEOREMS[0]]
    return [{"term deleted": term} | {name: cell(name, term) for name in certificate_checks.THEOREMS} for term in terms]
