"""Running a notebook at every point of a grid, through Dask."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, Future, LocalCluster, as_completed

from lesutil.base.device import resolve_device, usable_gpus
from lesutil.base.errors import InputError
from lesutil.data.settling import settling
from lesutil.report.folder import RunFolder
from lesutil.report.records import Record
from lesutil.runner.errors import Failure
from lesutil.runner.execute import reuse
from lesutil.runner.execute.downloads import settle_data
from lesutil.runner.execute.execution import read_results
from lesutil.runner.execute.notebooks import Notebook
from lesutil.runner.sweep.grid import Grid, grid_points
from lesutil.runner.sweep.plot import PLOTS, View, write_plot
from lesutil.runner.sweep.tables import LABELS, POINTS, SEEDS, PointResult, write_labels, write_tables
from lesutil.runner.sweep.worker import Outcome, run_point, thread_settings

_CONNECT_SECONDS = 10


def sweep(
    notebook: Notebook,
    fixed: Mapping[str, Any],
    grid: Grid,
    out: Path,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    view: View | None = None,
) -> None:
    """Leave each point's run in out/points, and the tables and the plot in `out`. Fails at the end if a point did."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}.")
    (view := view or View()).check(list(grid))
    points, report, results = grid_points(grid), RunFolder(out), {}
    folders = {name: RunFolder(out / "points" / name) for name in points}
    with report.held(), settling():
        report.require_free([POINTS, SEEDS, LABELS, *PLOTS])
        for folder in folders.values():
            folder.require_free(notebook.outputs)
        if not scheduler and "data" not in grid:
            settle_data([notebook], fixed)
        device = notebook.device({**fixed, **next(iter(points.values()))})
        with _connect(scheduler) if scheduler else _start_cluster(workers, device, len(points)) as client:
            submit = partial(client.submit, run_point, notebook, threads=thread_settings(), pure=False)
            waiting = {
                submit({**fixed, **point}, reuse.kept_key(folders[name])): name for name, point in points.items()
            }
            print(f"Sweeping {notebook.name} over {len(points)} points", file=sys.stderr)
            try:
                for future in as_completed(list(waiting)):
                    name = waiting.pop(future)
                    record, error, state = _receive(notebook, _outcome(future), folders[name])
                    results[name] = PointResult(name, points[name], record, error)
                    # After each point, so that `lesutil plot` can draw a sweep that was stopped.
                    write_tables([results[each] for each in points if each in results], report)
                    write_labels(notebook, list(results.values()), report)
                    print(f"[{len(results)}/{len(points)}] {name}: {state}", file=sys.stderr, flush=True)
            finally:
                client.cancel(list(waiting))  # each worker then ends its kernel
        report.clear()
        write_tables([results[name] for name in points], report)
        write_labels(notebook, list(results.values()), report)
        print(out / POINTS)
        try:
            write_plot(report, view)
        except InputError as error:
            raise InputError(f"{error} The results are saved, and `lesutil plot` draws them.") from None
    if failed := [name for name in points if results[name].error]:
        raise Failure(f"{len(failed)} of {len(points)} points failed: {', '.join(failed)}. A rerun tries only those.")


def _receive(notebook: Notebook, outcome: Outcome, folder: RunFolder) -> tuple[Record | None, str, str]:
    """Save a point's files. Returns its record, its error, and what to say of it."""
    try:
        if outcome.files:
            with folder.replacing(outcome.files):
                for name, content in outcome.files.items():  # in the order of writing, so the key comes last
                    folder.write(name, content)
    except InputError as error:
        outcome = Outcome(error=str(error))
    if outcome.error:
        return None, outcome.error, f"failed: {outcome.error}"
    record, state = read_results(notebook, folder.path), "skipped, finished earlier" if outcome.skipped else "done"
    return record, "", "\n  ".join([state, *record.cautions()])


def _connect(address: str) -> Client:
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    if not client.nthreads():
        print(f"The scheduler has no workers yet. Start one with: dask worker {address}", file=sys.stderr)
    return client


@contextmanager
def _start_cluster(workers: int | None, device: str, points: int) -> Iterator[Client]:
    chosen = resolve_device(device)
    places = CPU_COUNT if chosen.type == "cpu" else len(usable_gpus()) if device in ("auto", "cuda") else 1
    # Threads are enough, since each point has a kernel of its own. Every port is on loopback.
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=min(points, workers or places),
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        yield client


def _outcome(future: Future) -> Outcome:
    try:
        return future.result()
    except Exception as error:  # the cluster's own failures, such as a point that kills every worker that it meets
        return Outcome(error=f"{type(error).__name__}: {error}".splitlines()[0])
    finally:
        future.release()
