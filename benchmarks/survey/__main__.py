"""Time the survey's lines, and write each to the book's record as it is measured. Keep the machine idle meanwhile."""

import argparse
import datetime
import os
import time
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import torch

from benchmarks.survey import calls, commands, gpu, methods, targets
from benchmarks.survey.lines import measure
from lesutil import UnsafeEstimateWarning
from lesutil.base.device import describe_device, resolve_device
from lesutil.report import records
from lesutil.report.provenance import git_commit, versions

LINES = {line.name: line for part in (calls, methods, targets, commands) for line in part.lines()}
GPU_LINES = {line.name: line for line in gpu.lines()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the lines whose names have all of these")
    parser.add_argument("--repeats", type=int, default=5, help="a line keeps the median of so many calls (default: 5)")
    parser.add_argument("--resume", action="store_true", help="skip lines that have these repeats at this commit")
    parser.add_argument("--gpu", action="store_true", help="the lines for a GPU, which have a record of their own")
    parser.add_argument("--out", type=Path, help="another file than the book's")
    asked = parser.parse_args()
    lines = GPU_LINES if asked.gpu else LINES
    out = asked.out or records.record_path("gpu_survey" if asked.gpu else "survey")
    names = [name for name in lines if all(word in name for word in asked.words)]
    if not names:
        parser.error("No line's name has all these words. The names are:\n" + "\n".join(lines))
    if asked.repeats < 1:
        parser.error("--repeats must be at least 1.")

    warnings.simplefilter("ignore", UnsafeEstimateWarning)
    matplotlib.use("agg")
    device = describe_device(torch.device("cpu"))
    if asked.gpu:
        device = f"{describe_device(resolve_device('cuda'))}, beside a {device}"
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or the calls would take a GPU, and the plain ways would not
    measured = records.read(out).arrays if out.exists() else {}
    # Kept with each line, since the lines of one record may come from several runs.
    setting = {"commit": git_commit(), "device": device, "repeats": asked.repeats}
    for name in names:
        if asked.resume and setting.items() <= measured.get(name, {}).items():
            continue
        started = time.perf_counter()
        measured[name] = measure(lines[name], asked.repeats) | setting
        measured[name]["seconds_in_all"] = time.perf_counter() - started
        _write(out, {each: measured[each] for each in lines if each in measured}, setting)
        print(name, _in_words(measured[name]), flush=True)


def _write(path: Path, ordered: dict[str, Any], setting: dict[str, Any]) -> None:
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
