"""Measure the named lines, or all of them, and write them to book/records/attribution. It uses one thread."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from benchmarks.attribution import scores, sizes
from benchmarks.attribution.problems import PROBLEMS
from lesutil.base.device import describe_device
from lesutil.report.provenance import git_commit

_FOLDER = Path("book/records/attribution")


class Line(NamedTuple):
    table: str
    name: str
    measure: Callable[[], dict[str, Any]]


LINES = [
    *(Line("scores", name, lambda make=make: scores.beside_the_peers(make())) for name, make in PROBLEMS.items()),
    Line("matrix", "digits, ReLU network", partial(scores.matrix_errors, runs=30)),
    *(Line("sizes", f"{name}, {m:,} rows", partial(sizes.time_and_memory, name, m)) for name, m in sizes.SIZES),
]


def _keep(line: Line, measured: dict[str, Any]) -> None:
    """Replace this line of its table, and leave the others."""
    path = _FOLDER / f"{line.table}.csv"
    kept = pd.read_csv(path, index_col="name", dtype={"commit": str}).to_dict("index") if path.exists() else {}
    kept[line.name] = measured | {"commit": git_commit(), "device": describe_device(torch.device("cpu"))}
    in_order = {each.name: kept[each.name] for each in LINES if each.name in kept}
    _FOLDER.mkdir(parents=True, exist_ok=True)
    pd.DataFrame.from_dict(in_order, "index").to_csv(path, index_label="name", float_format="%.4g")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the lines whose table or name has one of these")
    words = parser.parse_args().words or [""]
    chosen = [line for line in LINES if any(word in f"{line.table} {line.name}" for word in words)]
    if not chosen:
        parser.error(f"the lines are: {'; '.join(line.name for line in LINES)}")
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that measure memory
    for line in chosen:
        measured = line.measure()
        print(line.name, measured, flush=True)
        _keep(line, measured)


main()
