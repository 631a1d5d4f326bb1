"""What the bounds say of the two-layer network, with elasticity and without, beside its true gap."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from lesutil.bounds import compare
from lesutil.report.records import Record
from lesutil.report.run import Run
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
    found, own = result.constants(), result.facts["m"] * result.self_values.abs()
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


def evaluated(m: int, M_l: float, M_beta: float, B: float, D: float) -> dict[str, float]:
    """Each bound at delta = 0.05. From the worst case alone, nothing is known of B and D but that M_beta caps them."""
    elastic = compare(m=m, M_l=M_l, M_beta=M_beta, B=B, D=D)
    worst_case = compare(m=m, M_l=M_l, M_beta=M_beta, B=M_beta, D=M_beta)
    return {
        "theorem_3": elastic["theorem_3"].value,
        "theorem_3_worst_case": worst_case["theorem_3"].value,
        "theorem_3_1": elastic["theorem_3_1"].value,
        "theorem_3_1_applies": elastic["theorem_3_1"].conditions_hold,
        "uniform_stability": elastic["uniform_stability"].value,
    }


def by_size(record: Record, loss: str) -> pd.DataFrame:
    """A line for each size m, with the constants that the theorems take and the bounds that they give."""
    M_l = record.parameters["clip_at"] if loss == "clipped" else record.metrics["M_l"]
    measured = record.frame("size")
    lines = {}
    for line in measured[measured.loss == loss].to_dict("records"):
        constants = {"M_l": M_l, "M_beta": max(line["M_beta"], line["own_beta"]), "B": line["B"], "D": line["D"]}
        lines[line["m"]] = {"rows": line["rows"], **constants, **evaluated(line["m"], **constants)}
    return pd.DataFrame.from_dict(lines, orient="index")
