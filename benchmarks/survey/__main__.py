"""Time the survey's lines, and write each to the book's record as it is measured. Keep the machine idle meanwhile."""

import argparse
import datetime
import time
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import torch

from benchmarks.survey import calls, commands, methods, targets
from benchmarks.survey.lines import measure
from lesutil import UnsafeEstimateWarning
from lesutil.base.device import describe_device
from lesutil.report import records
from lesutil.report.provenance import git_commit, versions

LINES = {line.name: line for part in (calls, methods, targets, commands) for line in part.lines()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the lines whose names have all of these")
    parser.add_argument("--repeats", type=int, default=5, help="a line keeps the median of so many calls (default: 5)")
    parser.add_argument("--resume", action="store_true", help="skip lines that have these repeats at this commit")
    parser.add_argument("--out", type=Path, default=records.record_path("survey"), help="another file than the book's")
    asked = parser.parse_args()
    names = [name for name in LINES if all(word in name for word in asked.words)]
    if not names:
        parser.error("No line's name has all these words. The names are:\n" + "\n".join(LINES))
    if asked.repeats < 1:
        parser.error("--repeats must be at least 1.")

    warnings.simplefilter("ignore", UnsafeEstimateWarning)
    matplotlib.use("agg")
    measured = records.read(asked.out).arrays if asked.out.exists() else {}
    # Kept with each line, since the lines of one record may come from several runs.
    setting = {"commit": git_commit(), "device": describe_device(torch.device("cpu")), "repeats": asked.repeats}
    for name in names:
        if asked.resume and setting.items() <= measured.get(name, {}).items():
            continue
        started = time.perf_counter()
        measured[name] = measure(LINES[name], asked.repeats) | setting
        measured[name]["seconds_in_all"] = time.perf_counter() - started
        _write(asked.out, measured, setting)
        print(name, _in_words(measured[name]), flush=True)


def _write(path: Path, measured: dict[str, Any], setting: dict[str, Any]) -> None:
    ordered = {name: measured[name] for name in LINES if name in measured}
    provenance = {
        "data": "Gaussian classes",
        "data_hash": None,
        "device": setting["device"],
        "versions": versions(),
        "commit": setting["commit"],
        "date": datetime.date.today().isoformat(),
        "seconds": round(sum(line["seconds_in_all"] for line in ordered.values())),
        "cached_seconds": 0,
    }
    records.Record("survey", {"profile": "paper"}, {}, provenance, ordered).write(path, arrays=True)


def _in_words(line: dict[str, Any]) -> str:
    words = f"{line['seconds']:.3g} s"
    if line["beside"]:
        words += f", or {line['seconds'] / line['its_seconds']:.2g} times {line['its_seconds']:.3g} s"
    if line["error"] is not None:
        words += f", error {line['error']:.0e}"
    return words


if __name__ == "__main__":
    main()
