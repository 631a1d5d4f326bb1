"""The benchmark table, from the record that `make bench` writes."""

from typing import Any

from lesutil.report.records import Record
from lesutil.report.tables import format_value


def settings(record: Record) -> dict[str, str]:
    """The commits of the cases, and the matmul rates that their shares refer to."""
    cases = record.arrays.values()
    with_share = [case for case in cases if any("share" in row for row in case["rows"])]
    rates = {
        name: " or ".join(sorted({f"{case[name]:.0f}" for case in with_share}))
        for name in ("gflops_float64", "gflops_float32")
    }
    return {"commit": " and ".join(dict.fromkeys(case["commit"] for case in cases)), **rates}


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
                "times ours": "" if is_first else format_value(row["seconds"] / ours[row["case"]]),
                "error": "" if row.get("error") is None else f"{row['error']:.0e}".replace("-", "−"),
                "GB, peak (working)": memory or "",
                "matmul share": f"{row['share']:.0%}" if "share" in row else "",
            }
        )
    return shown
