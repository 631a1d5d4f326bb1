"""The table and the figure of the benchmarks, from the records that `make bench` writes."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from lesutil.report.records import Record
from lesutil.report.style import WIDTH

# The large cases that the table shows. The record's others only guard against a slowing.
_LARGE_CASES = ("default_method", "influence", "scale", "step", "rerun_two_layer", "rerun_cnn", "rerun_pydvl", "book")
_SMALL = "small"
NOTICEABLE = 0.1  # seconds

Row = dict[str, Any]


def survey_lines(survey: Record) -> pd.DataFrame:
    """With `ratio`, our time over the other way's, and `growth`, our time over that of the small size."""
    lines = pd.DataFrame(survey.arrays.values()).astype({"its_seconds": float, "most": float, "error": float})
    small = lines[lines["size"] == _SMALL].set_index("work").seconds
    return lines.assign(ratio=lines.seconds / lines.its_seconds, growth=lines.seconds / lines.work.map(small))


def table_rows(lines: pd.DataFrame, benchmarks: Record) -> list[Row]:
    """The calls, the slowest method of a result, the commands, the targets, and then the large cases."""
    methods = lines[lines.part == "method"]
    slowest = methods[methods.work == methods.work[methods.seconds.idxmax()]]
    slowest = slowest.assign(work="the slowest method over all sizes: " + slowest.work)
    parts = [lines[lines.part == "call"], slowest, lines[lines.part == "command"], lines[lines.part == "target"]]
    rows = [_survey_row(same) for _, same in pd.concat(parts).groupby("work", sort=False)]
    for name in _LARGE_CASES:
        contenders = pd.DataFrame(benchmarks.arrays[name]["rows"])
        is_by_itself = contenders.contender.str.endswith(" rows")  # ours at another size
        rows += [_large_row(same) for _, same in contenders[~is_by_itself].groupby("case", sort=False)]
    return rows


def gpu_rows(lines: pd.DataFrame) -> list[Row]:
    rows = []
    for line in lines.to_dict("records"):
        note = f"target {_times(line['most'])}" if pd.notna(line["most"]) else _error(line["error"])
        rows.append(_row(f"on a GPU: {line['work']}", line["seconds"], line["beside"], _times(line["ratio"]), note))
    return rows


def _error(error: float) -> str:
    return f"error {error:.0e}".replace("-", "−") if error else "error 0"


def _survey_row(lines: pd.DataFrame) -> Row:
    small, *larger = lines.to_dict("records")
    note = ", ".join(f"{line['size']} {_times(line['growth'])}" for line in larger)
    if pd.notna(small["most"]):
        note = f"target {_times(small['most'])}"
    if small["part"] == "command":
        note += f"; alone, {small['its_seconds']:.1f} s"
    ends = dict.fromkeys(_times(ratio) for ratio in lines.ratio.agg(["min", "max"]).dropna())
    return _row(small["work"], small["seconds"], small["beside"] if ends else "", " to ".join(ends), note)


def _large_row(contenders: pd.DataFrame) -> Row:
    ours, *peers = contenders.to_dict("records")
    notes = []
    if "peak_gb" in ours:
        notes.append(f"{ours['peak_gb']:.1f} GB")
    if pd.notna(ours.get("error")):
        notes.append(_error(ours["error"]))
    if not peers:
        return _row(ours["case"], ours["seconds"], "", "", ", ".join(notes))
    best = min(peers, key=lambda peer: peer["seconds"])
    ratio = _times(ours["seconds"] / best["seconds"])
    return _row(ours["case"], ours["seconds"], best["contender"], ratio, ", ".join(notes))


def _row(work: str, seconds: float, beside: str, ratio: str, note: str) -> Row:
    return {"work": work, "seconds": seconds, "beside": beside, "our time over its": ratio, "note": note}


def _times(ratio: float) -> str:
    return f"×{float(f'{ratio:.2g}'):g}"


def shortfalls(lines: pd.DataFrame) -> Row:
    """Counts of lines: those that are noticeably slower than the plain way, and the targets that are missed."""
    compared = lines[lines.most.isna() & lines.ratio.notna()]
    targets = lines[lines.most.notna()]
    return {
        "compared": len(compared),
        "slower": int((compared.ratio > 1).sum()),
        "noticeably": int((compared.seconds - compared.its_seconds > NOTICEABLE).sum()),
        "targets": len(targets),
        "missed": int((targets.ratio > targets.most).sum()),
    }


def width_against_seconds(record: Record) -> Figure:
    figure, ax = plt.subplots(figsize=(WIDTH, 3))
    for contender, lines in pd.DataFrame(record.arrays["widths"]["rows"]).groupby("contender", sort=False):
        ax.loglog(lines.seconds, lines.width, "o-", label=contender)
    ax.set(xlabel="seconds", ylabel="width of the 95% limits on $B$")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    ax.legend()
    return figure
