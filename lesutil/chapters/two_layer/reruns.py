"""The two-layer network's reruns beside its estimates: which rows to rerun, and how the two compare."""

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
from lesutil.chapters.two_layer.network import Beta
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.style import COLOURS, WIDTH
from lesutil.report.tables import spread
from lesutil.results.constants import correlation, relative_error
from lesutil.results.leave_one_out import LeaveOneOut

RERUNS, PAPER, DAMPED = SOURCES = ("reruns", "the paper's estimate", "damped by 1/T")
_SCORES = ("M_beta", "B", "correlation", "error")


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
        ax.tick_params(which="minor", labelbottom=False)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def time_summary(record: Record) -> pd.DataFrame:
    """For each training time: the reruns' B, the paper's estimate over that, and the estimate of least error."""
    table = by_time(record)
    summary = table[table.source == RERUNS].set_index("time")[["B"]]
    best = table[table.source != RERUNS].sort_values("error").groupby("time").source.first()
    return summary.assign(overstated=overstated(table, "B"), best=best)


def time_rows(record: Record) -> list[dict[str, Any]]:
    return [
        {"T": time, "B by reruns": line.B, "the paper's estimate, over that": line.overstated, "least error": line.best}
        for time, line in time_summary(record).iterrows()
    ]
