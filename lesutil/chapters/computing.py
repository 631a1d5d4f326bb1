"""The table and the figure of the benchmarks, from the record that `make bench` writes."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from lesutil.report.records import Record
from lesutil.report.style import WIDTH

_SHOWN_ELSEWHERE = ("widths", "attribution")  # by the start of a case's name: in the figure, and in that chapter


def benchmark_rows(record: Record) -> list[dict[str, Any]]:
    """One row for each contender. A case is named in its first row."""
    cases = [case for name, case in record.arrays.items() if not name.startswith(_SHOWN_ELSEWHERE)]
    shown, last_case = [], None
    for row in (row for case in cases for row in case["rows"]):
        shown.append(
            {
                "case": "" if row["case"] == last_case else row["case"],
                "contender": f"{row['contender']} (timed on {row['timed']})" if "timed" in row else row["contender"],
                "seconds": row["seconds"],
                "error": _error_text(row.get("error")),
                "memory, GB": f"{row['peak_gb']:.1f}" if "peak_gb" in row else "",
            }
        )
        last_case = row["case"]
    return shown


def _error_text(error: float | None) -> str:
    if error is None:
        return ""
    return f"{error:.0e}".replace("-", "−") if error else "0"


def width_against_seconds(record: Record) -> Figure:
    figure, ax = plt.subplots(figsize=(WIDTH, 3))
    for contender, lines in pd.DataFrame(record.arrays["widths"]["rows"]).groupby("contender", sort=False):
        ax.loglog(lines.seconds, lines.width, "o-", label=contender)
    ax.set(xlabel="seconds", ylabel="width of the 95% limits on $B$")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    ax.legend()
    return figure
