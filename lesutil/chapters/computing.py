"""The tables of benchmarks and targets, from the record that `make bench` writes."""

from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from lesutil.report.records import Record
from lesutil.report.style import WIDTH
from lesutil.report.tables import format_value

_KINDS = {
    "matrix products": "products",
    "solves and factorisations": "solves",
    "other operations": "other",
    "Python": "Python",
}


def settings(record: Record) -> dict[str, str]:
    """The matmul rates that the cases' shares refer to."""
    cases = record.arrays.values()
    with_share = [case for case in cases if any("share" in row for row in case["rows"])]
    rates = {name: [round(case[name]) for case in with_share] for name in ("gflops_float64", "gflops_float32")}
    return {name: " to ".join(map(str, sorted({min(each), max(each)}))) for name, each in rates.items()}


def benchmark_rows(record: Record) -> list[dict[str, Any]]:
    """One row for each contender. A case's first contender is ours, and the others' times are relative to it."""
    shown = []
    ours: dict[str, float] = {}
    for row in (row for case in record.arrays.values() for row in case["rows"]):
        is_first = row["case"] not in ours
        ours.setdefault(row["case"], row["seconds"])
        memory = "peak_gb" in row and f"{row['peak_gb']:.2f} ({row['working_gb']:.2f})"
        shown.append(
            {
                "case": row["case"] if is_first else "",
                "contender": row["contender"] + (f" (timed on {row['timed']})" if "timed" in row else ""),
                "seconds": row["seconds"],
                "range": "{:.3g} to {:.3g}".format(*(row["seconds"] * end for end in row["range"]))
                if "range" in row
                else "",
                "times the first": "" if is_first else format_value(row["seconds"] / ours[row["case"]]),
                "error": "" if row.get("error") is None else f"{row['error']:.0e}".replace("-", "−"),
                "GB, peak (working)": memory or "",
                "matmul share": f"{row['share']:.0%}" if "share" in row else "",
            }
        )
    return shown


class Target(NamedTuple):
    name: str
    measured: float
    limit: float
    unit: str = " times"
    is_ceiling: bool = False

    @property
    def is_met(self) -> bool:
        return self.measured <= self.limit if self.is_ceiling else self.measured >= self.limit


def targets(record: Record) -> list[Target]:
    rows = {name: case["rows"] for name, case in record.arrays.items()}

    def ratio(case: str, first: int = 0) -> float:
        return rows[case][first + 1]["seconds"] / rows[case][first]["seconds"]

    summaries, most_reruns = rows["scale"][-1], rows["rerun_two_layer"][-1]
    return [
        Target("reruns of the two-layer network, against a loop", ratio("rerun_two_layer"), 8),
        Target("reruns of an MLP, against a loop", ratio("rerun_mlp"), 15),
        Target("reruns of an MLP on many seeds, against a loop", ratio("rerun_own_seeds"), 30),
        Target("reruns of the BatchNorm network, against a loop", ratio("rerun_batch_norm"), 2),
        Target("reruns of the CNN, against a loop", ratio("rerun_cnn"), 3),
        Target("reruns of an SVM in two processes, against a loop", ratio("rerun_svm"), 1.7),
        Target("the same, against one process of pyDVL", ratio("rerun_pydvl"), 1.7),
        Target("the same, against two of pyDVL", ratio("rerun_pydvl") * ratio("rerun_pydvl", 1), 1),
        Target("time of tiny reruns with a cache, against without", ratio("rerun_cache"), 1.3, is_ceiling=True),
        Target("time of lesutil list, against import torch", ratio("start_up"), 0.25, is_ceiling=True),
        Target("leave_one_out's default, against scikit-learn", ratio("default_method"), 50),
        Target("time for ten times the rows", ratio("rerun_two_layer", 2), 11, is_ceiling=True),
        Target("memory for 1,000 reruns", most_reruns["peak_gb"], 2, " GB", is_ceiling=True),
        Target("exact SGD steps, against a loop", ratio("exact_step"), 7),
        Target("influence, against dattri", ratio("influence"), 22),
        Target("summaries of 50,000 x 10,000: matmul share", 100 * summaries["share"], 70, "%"),
        Target("the same: memory", summaries["peak_gb"], 2.5, " GB", is_ceiling=True),
        Target("time to train a head with one core busy, against idle", ratio("busy"), 2, is_ceiling=True),
        Target("the quick book, from a cold cache", rows["book"][0]["seconds"] / 60, 12, " min", is_ceiling=True),
    ]


def target_rows(record: Record) -> list[dict[str, str]]:
    return [
        {
            "case": target.name,
            "target": f"at {'most' if target.is_ceiling else 'least'} {target.limit}{target.unit}",
            "measured": f"{target.measured:.3g}{target.unit}",
            "verdict": "met" if target.is_met else "missed",
        }
        for target in targets(record)
    ]


def width_against_seconds(record: Record) -> Figure:
    figure, ax = plt.subplots(figsize=(WIDTH, 3))
    for contender, lines in pd.DataFrame(record.arrays["widths"]["rows"]).groupby("contender", sort=False):
        ax.loglog(lines.seconds, lines.width, "o-", label=contender)
    ax.set(xlabel="seconds", ylabel="width of the 95% limits on $B$")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    ax.legend()
    return figure


def profile_rows(record: Record) -> list[dict[str, str]]:
    """Where the time goes, and the gain over the first peer: as it is, with its arithmetic alone, and at full rate."""
    shown = []
    for ours, peer, *_ in (case["rows"] for case in record.arrays.values() if "profile" in case["rows"][0]):
        gain, profile = peer["seconds"] / ours["seconds"], ours["profile"]
        kernels = profile["matrix products"] + profile["solves and factorisations"]
        gains = {"gain": gain, "kernels alone": gain / kernels, "limit": gain / ours["share"]}
        shown.append(
            {"case": ours["case"]}
            | {heading: f"{profile[kind]:.0%}" for kind, heading in _KINDS.items()}
            | {name: f"{times:.3g}×" for name, times in gains.items()}
        )
    return shown
