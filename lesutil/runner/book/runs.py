"""The executed notebooks of a build."""

import itertools
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import nbformat
import torch
from nbformat import NotebookNode

from lesutil.base.device import free_memory, resolve_device
from lesutil.report import records
from lesutil.report.folder import RunFolder
from lesutil.runner.execute import reuse
from lesutil.runner.execute.downloads import settle_data, settle_weights
from lesutil.runner.execute.execution import execute, read_results
from lesutil.runner.execute.notebooks import Notebook

_MOST_KERNELS, _KERNEL_BYTES = 4, 3.5e9


@dataclass(frozen=True)
class BookRun:
    notebook: Notebook
    executed: NotebookNode
    record: records.Record


def run_notebooks(notebooks: Sequence[Notebook], settings: Mapping[str, Any], root: Path, out: Path) -> list[BookRun]:
    """Each notebook's run, new or reused, in out/NAME. `settings` go to the notebooks that declare them."""
    for notebook in notebooks:
        resolve_device(notebook.device(notebook.declared_among(settings)))
        RunFolder(out / notebook.name).require_free(notebook.outputs)
    data = settle_data(notebooks, settings)
    if not settle_weights(notebooks, settings):  # by name, so that the page says what it measured
        settings = {"backbone": "untrained", **settings}
    numbers, has_stopped = itertools.count(1), threading.Event()

    def run(notebook: Notebook, *, alone: bool) -> BookRun:
        values = notebook.declared_among(settings)
        folder, key = RunFolder(out / notebook.name), reuse.run_key(notebook, values, data, root)
        unchanged = reuse.kept_key(folder) == key
        state = ": unchanged" if unchanged else ""
        sys.stderr.write(f"[{next(numbers)}/{len(notebooks)}] {notebook.name}{state}\n")
        if not unchanged:
            started = time.perf_counter()
            terminal, threads = (sys.stderr, None) if alone else (None, {"OMP_NUM_THREADS": "1"})
            execute(
                notebook, values, folder.path, terminal=terminal, environment=threads, is_cancelled=has_stopped.is_set
            )
            print(f"  {notebook.name} done in {time.perf_counter() - started:.0f} s", file=sys.stderr)
        record = read_results(notebook, folder.path)
        if not unchanged:
            reuse.keep_key(folder, key, record, data)
        if unchanged or not alone:  # its kernel did not write to the terminal
            sys.stderr.writelines(f"  {notebook.name}: {each}\n" for each in record.cautions())
        return BookRun(notebook, nbformat.read(folder.path / f"{notebook.name}.ipynb", as_version=4), record)

    # Small runs gain little from a second thread, so on a CPU they go side by side. Those that train go first.
    is_large = (
        any(resolve_device(each.device(each.declared_among(settings))).type != "cpu" for each in notebooks)
        or str(settings.get("profile")).lower() == "paper"
    )
    shared = [notebook for notebook in notebooks if not is_large or "device" not in notebook.parameters]
    shared.sort(key=lambda notebook: "device" not in notebook.parameters)
    kernels = min(_MOST_KERNELS, joblib.cpu_count(), max(1, int(free_memory(torch.device("cpu")) / _KERNEL_BYTES)))
    with ThreadPoolExecutor(kernels) as pool:
        try:
            futures = [pool.submit(run, notebook, alone=min(len(shared), kernels) == 1) for notebook in shared]
            done = {finished.notebook: finished for finished in (future.result() for future in as_completed(futures))}
        except BaseException:
            has_stopped.set()
            pool.shutdown(cancel_futures=True)
            raise
    return [done.get(notebook) or run(notebook, alone=True) for notebook in notebooks]
