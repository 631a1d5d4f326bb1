"""The two-layer network's reruns beside its estimates: which rows to rerun, and what to say of them."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from lesutil.base.seeds import generator
from lesutil.bounds import compare
from lesutil.chapters.two_layer.network import Beta
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.style import COLOURS, WIDTH
from lesutil.report.tables import format_value, spread
from lesutil.results.constants import correlation, relative_error
from lesutil.results.leave_one_out import LeaveOneOut

RERUNS, PAPER, DAMPED = SOURCES = ("reruns", "the paper's estimate", "damped by 1/T")
BOUNDS = {
    "theorem_3_1": "Theorem 3.1",
    "uniform_stability": "uniform stability",
    "theorem_3": "Theorem 3",
}
_SCORES = ("M_beta", "B", "correlation", "error")
_CONSTANTS = ("M_beta", "B", "D")


def likely_largest(estimates: Sequence[Beta], count: int) -> Tensor:
    """The top rows of every ranking in turn: each estimate's largest, mean and own beta. One ranking can miss."""
    scores = [score for beta in estimates for score in (beta.train_maxima, beta.train_means, beta.diagonal)]
    rankings = [score.argsort(descending=True, stable=True)[:count].tolist() for score in scores]
    return torch.tensor(list(dict.fromkeys(chain(*zip(*rankings, strict=True))))[:count])


def at_random(m: int, count: int, seed: int) -> Tensor:
    return torch.randperm(m, generator=generator(seed, "rows to rerun"))[:count]


def _scores(results: Mapping[str, LeaveOneOut]) -> list[list[float]]:
    """For each source: M_beta, B, and its correlation with the reruns and error against them."""
    truth = results[RERUNS].values
    return [
        [s.constants().M_beta, s.constants().B, correlation(s.values, truth), relative_error(s.values, truth)]
        for s in results.values()
    ]


def keep_reruns(run: Run, seeds: Sequence[Mapping[str, LeaveOneOut]], random_rows: int) -> None:
    """Each result's last rows are the random ones, which alone may be averaged for D."""
    scores, m = np.array([_scores(results) for results in seeds]), run.parameters["m"]
    truths = [results[RERUNS] for results in seeds]
    own = [m * truth.self_values.abs() for truth in truths]
    found: dict[str, Any] = {"M_beta": scores[:, 0, 0], "B": scores[:, 0, 1]}
    found["D"] = [float(each[-random_rows:].mean()) for each in own]
    found |= {"own_beta": [float(each.max()) for each in own], "M_beta_over_B": scores[:, 0, 0] / scores[:, 0, 1]}
    found["gap"] = [truth.facts["test_loss"] - truth.facts["train_loss"] for truth in truths]
    run.frame("rerun", pd.DataFrame(found), medians=True)
    run.array("rerun_scores", scores)  # seed x SOURCES x score
    run.array("rerun_rows", [len(own[0]) - random_rows, random_rows])
    run.array("rerun_row_maxima", torch.stack([m * s.values.abs().amax(1) for s in seeds[0].values()]))
    run.array("rerun_row_means", torch.stack([m * s.values.abs().mean(1) for s in seeds[0].values()]))


def keep_times(run: Run, times: Mapping[float, Mapping[str, LeaveOneOut]]) -> None:
    run.array("times", list(times))
    run.array("time_sources", list(next(iter(times.values()))))
    run.array("time_scores", [_scores(results) for results in times.values()])


def by_seed(record: Record) -> pd.DataFrame:
    """A line for each seed and source of values."""
    return record.tidy("rerun_scores", _SCORES, seed=None, source=SOURCES)


def by_time(record: Record) -> pd.DataFrame:
    """A line for each training time and source of values."""
    return record.tidy("time_scores", _SCORES, time=record.arrays["times"], source=record.arrays["time_sources"])


def overstated(table: pd.DataFrame, constant: str) -> np.ndarray:
    """The paper's estimate over the reruns', for each seed or time."""
    return np.divide(*(table[constant][table.source == source].to_numpy() for source in (PAPER, RERUNS)))


def score_rows(record: Record) -> list[dict[str, Any]]:
    return [
        {"values from": source, "M_β": spread(seeds.M_beta), "B": spread(seeds.B)}
        | {"correlation": spread(seeds.correlation, ".2f"), "error, %": spread(100 * seeds.error, ",.0f")}
        for source, seeds in by_seed(record).groupby("source", sort=False)
    ]


def score_sentence(record: Record) -> str:
    (likely, random), table = record.arrays["rerun_rows"], by_seed(record)
    largest, mean = (format_value(record.metrics[f"rerun_{name}"]) for name in ("M_beta", "B"))
    over = [format_value(np.median(overstated(table, name))) for name in ("M_beta", "B")]
    count, agreement = table.seed.nunique(), table.groupby("source").correlation.median()
    seeds = "one seed" if count == 1 else f"each of {count} seeds (we give medians)"
    return (
        f"For {seeds}, we reran {likely} likely rows and {random} random ones. The reruns give $M_\\beta$ = {largest} "
        f"and $B$ = {mean}, and the seeds' median ratio is {format_value(record.metrics['rerun_M_beta_over_B'])}. "
        f"On the same rows, the paper's estimate is {over[0]} and {over[1]} times these. Its correlation with the "
        f"reruns is {agreement[PAPER]:.2f}, and the damped estimate's is {agreement[DAMPED]:.2f}."
    )


def against_reruns(record: Record) -> Figure:
    """Each row's largest and mean beta by the two estimates, against the same by reruns, for the first seed."""
    figure, axes = plt.subplots(1, 2, figsize=(WIDTH, 3.3))
    for ax, kind, title in zip(axes, ("maxima", "means"), ("largest", "mean"), strict=True):
        truth, *estimates = record.floats(f"rerun_row_{kind}")
        for label, estimate, marker in zip(SOURCES[1:], estimates, "x.", strict=True):
            ax.loglog(truth, estimate, marker, markersize=4, label=label)
        ax.loglog(*2 * [[truth.min(), truth.max()]], "k:", linewidth=1, label="equal")
        ax.set(title=rf"{title} $\beta$ of a row", xlabel="by reruns")
        ax.tick_params(which="minor", labelbottom=False, labelleft=False)
    axes[0].set_ylabel("estimated")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def against_time(record: Record) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(WIDTH, 3.4))
    for place, (source, lines) in enumerate(by_time(record).groupby("source", sort=False)):
        colour = ("black", *COLOURS)[place]
        style = {"color": colour, "marker": "ox.^v"[place], "linestyle": "-" if source in SOURCES else ":"}
        axes[0].loglog(lines.time, lines.B, label=source, **style)
        if place:
            axes[1].loglog(lines.time, 100 * lines.error, **style)
    for ax, label in zip(axes, (r"largest mean $\beta$ on these rows", "error against reruns, %"), strict=True):
        ax.set(xlabel="training time $T$", ylabel=label)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def time_sentence(record: Record) -> str:
    table = by_time(record)
    times, truth, over = table.time.unique(), table.B[table.source == RERUNS].to_numpy(), overstated(table, "B")
    best = table[table.source != RERUNS].sort_values(["time", "error"]).groupby("time").source.first().tolist()
    others = "".join(f" At $T$ = {t:,.0f}, the best is {b}." for t, b in zip(times, best, strict=True) if b != DAMPED)
    return (
        f"As $T$ goes from {times[0]:,.0f} to {times[-1]:,.0f}, the reruns' $B$ on these rows goes from "
        f"{truth[0]:.2f} to {truth[-1]:.2f}. The paper's estimate goes from {format_value(over[0])} times that to "
        f"{format_value(over[-1])} times. Damping by $1/T$ has the smallest error at {best.count(DAMPED)} of the "
        f"{len(times)} training times.{others}"
    )


def _bounds(record: Record, M_beta: float, B: float, D: float) -> Mapping[str, Any]:
    return compare(m=record.parameters["m"], M_l=record.metrics["M_l"], M_beta=max(M_beta, B, D), B=B, D=D)


def _constants(record: Record, prefix: str) -> list[float]:
    M_beta, B, D = (record.metrics[prefix + name] for name in _CONSTANTS)
    return [max(M_beta, record.metrics.get(f"{prefix}own_beta", 0)), B, D]


def bound_rows(record: Record) -> list[dict[str, Any]]:
    rows = []
    for source, prefix in ((PAPER, ""), (RERUNS, "rerun_")):
        found = _bounds(record, *(constants := _constants(record, prefix)))
        row = {"constants from": source, **dict(zip(("M_β", "B", "D"), constants, strict=True))}
        marked = {k: format_value(bound.value) + " *" * (not bound.conditions_hold) for k, bound in found.items()}
        rows.append(row | {title: marked[name] for name, title in BOUNDS.items()})
    return rows


def what_elasticity_adds(record: Record) -> dict[str, float]:
    """Theorem 3 at the reruns' constants: from the worst case alone, with the averages, and with no sensitivity."""
    M_beta, B, D = _constants(record, "rerun_")
    cases = {"uniform": (M_beta, M_beta, M_beta), "elastic": (M_beta, B, D), "floor": (0, 0, 0)}
    return {name: _bounds(record, *constants)["theorem_3"].value for name, constants in cases.items()}


def bound_sentence(record: Record) -> str:
    found, gap = what_elasticity_adds(record), record.metrics["rerun_gap"]
    verdict = "**Every one of these bounds is useless here.** " * (found["elastic"] >= 1)
    return (
        f"{verdict}Predicting 0 everywhere has a loss of 1, and the gap that we observe is {gap:.1g}. Theorem 3 gives "
        f"{found['uniform']:.2f} from uniform stability alone, and {found['elastic']:.2f} with elasticity. It would "
        f"give {found['floor']:.2f} if no point had any effect at all."
    )
