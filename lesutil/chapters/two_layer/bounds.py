"""What the bounds say of the two-layer network, with elasticity and without, beside its true gap."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from lesutil.bounds import compare
from lesutil.chapters.two_layer.reruns import PAPER, RERUNS
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.style import COLOURS, WIDTH
from lesutil.report.tables import format_value
from lesutil.results.leave_one_out import LeaveOneOut


@dataclass(frozen=True)
class Constants:
    """What the bounds need of one training."""

    rows: int  # how many were rerun
    M_beta: float  # over test points
    own_beta: float  # the largest change to a row's own loss, which the theorems' M_beta covers too
    B: float
    D: float


def constants_of(result: LeaveOneOut, random_rows: int) -> Constants:
    """The constants of these reruns. Only the last `random_rows` are a uniform draw, so D is their mean."""
    found = result.constants()
    own = result.facts["m"] * result.self_values.abs()
    return Constants(len(own), found.M_beta, float(own.max()), found.B, float(own[-random_rows:].mean()))


def keep(run: Run, constants: Mapping[tuple[int, str], Constants], gaps: Mapping[int, Sequence[float]]) -> None:
    """Keep the constants of each size and loss, and each size's true gaps. Those at the run's own m are metrics."""
    lines = [{"m": m, "loss": loss, **asdict(found)} for (m, loss), found in sorted(constants.items())]
    run.frame("size", pd.DataFrame(lines))
    run.array("gap_sizes", list(gaps))
    run.array("gaps", list(gaps.values()))
    m = run.parameters["m"]
    clipped = by_size(run.snapshot(), "clipped").loc[m]
    for name in ("M_beta", "B", "D", "theorem_3", "theorem_3_worst_case", "theorem_3_1", "uniform_stability"):
        run.metric(f"clipped_{name}", clipped[name])
    run.metric("true_gap", pd.Series(gaps[m]).mean())


def evaluated(m: int, M_l: float, measured: Mapping[Any, Any]) -> dict[str, Any]:
    """The constants that the theorems take, and each bound at delta = 0.05."""
    M_beta = max(measured["M_beta"], measured["own_beta"])
    constants = {"M_beta": M_beta, "B": measured["B"], "D": measured["D"]}
    elastic = compare(m=m, M_l=M_l, **constants)
    worst_case = compare(m=m, M_l=M_l, M_beta=M_beta, B=M_beta, D=M_beta)
    return constants | {
        "theorem_3": elastic["theorem_3"].value,
        "theorem_3_worst_case": worst_case["theorem_3"].value,
        "theorem_3_1": elastic["theorem_3_1"].value,
        "theorem_3_1_applies": elastic["theorem_3_1"].conditions_hold,
        "uniform_stability": elastic["uniform_stability"].value,
    }


def by_source(record: Record) -> pd.DataFrame:
    """In the squared loss, a line for the paper's estimate and one for the reruns, from the medians over seeds."""
    lines = {}
    for source, prefix in {PAPER: "", RERUNS: "rerun_"}.items():
        measured = {name: record.metrics[prefix + name] for name in ("M_beta", "own_beta", "B", "D")}
        lines[source] = evaluated(record.parameters["m"], record.metrics["M_l"], measured)
    return pd.DataFrame.from_dict(lines, orient="index")


def by_size(record: Record, loss: str) -> pd.DataFrame:
    """In the "squared" or the "clipped" loss, a line for each size m, from the first seed's reruns."""
    M_l = {"squared": record.metrics["M_l"], "clipped": record.parameters["clip_at"]}[loss]
    measured = record.frame("size")
    lines = {}
    for line in measured[measured.loss == loss].to_dict("records"):
        lines[line["m"]] = {"rows": line["rows"], **evaluated(line["m"], M_l, line)}
    return pd.DataFrame.from_dict(lines, orient="index")


def true_gaps(record: Record) -> pd.DataFrame:
    """In the clipped loss, a column for each size m and a line for each fresh training set."""
    return pd.DataFrame(record.floats("gaps").T, columns=record.arrays["gap_sizes"])


def against_size(record: Record) -> Figure:
    """In the clipped loss, each bound against m. The dashed lines know only the worst case."""
    table, M_l = by_size(record, "clipped"), record.parameters["clip_at"]
    figure, ax = plt.subplots(figsize=(WIDTH, 4.2))
    published, ours = {"color": COLOURS[1], "marker": "s"}, {"color": COLOURS[0], "marker": "o"}
    without = {"linestyle": "--", "markerfacecolor": "white"}
    ax.loglog(table.uniform_stability, label="uniform stability", **published, **without)
    ax.loglog(table.theorem_3_1, label="Theorem 3.1", **published)
    ax.loglog(table.theorem_3_worst_case, label="Theorem 3, worst case alone", **ours, **without)
    ax.loglog(table.theorem_3, label="Theorem 3", **ours)
    ax.loglog(true_gaps(record).max(), "kx:", label="largest true gap")
    top = max(ax.get_ylim()[1], 2 * M_l)
    ax.axhspan(M_l, top, color="0.9", zorder=0)
    ax.set(xlabel="training points $m$", ylabel="gap", ylim=(None, top))
    ax.set_xticks(table.index, [f"{m:,}" for m in table.index])
    ax.set_xticks([], minor=True)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def source_rows(record: Record) -> list[dict[str, Any]]:
    return [{"constants from": source, **_cells(line)} for source, line in by_source(record).iterrows()]


def size_rows(record: Record) -> list[dict[str, Any]]:
    largest_gaps = true_gaps(record).max().to_dict()
    return [
        {"m": m, "rows rerun": line["rows"], **_cells(line), "largest true gap": largest_gaps[m]}
        for m, line in by_size(record, "clipped").iterrows()
    ]


def _cells(line: pd.Series) -> dict[str, Any]:
    published = format_value(line["theorem_3_1"])
    if not line["theorem_3_1_applies"]:
        published += " *"
    return {
        "M_β": line["M_beta"],
        "B": line["B"],
        "D": line["D"],
        "uniform stability": line["uniform_stability"],
        "Theorem 3.1": published,
        "Theorem 3, worst case alone": line["theorem_3_worst_case"],
        "Theorem 3": line["theorem_3"],
    }
