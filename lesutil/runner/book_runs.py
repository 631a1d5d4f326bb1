"""The executed notebooks of a build."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from lesutil.device import resolve_device
from lesutil.report import records
from lesutil.report.folder import RunFolder
from lesutil.runner import reuse
from lesutil.runner.downloads import settle_data, settle_weights
from lesutil.runner.execution import execute, read_results
from lesutil.runner.notebooks import Notebook


@dataclass(frozen=True)
class BookRun:
    notebook: Notebook
    executed: NotebookNode
    record: records.Record


def run_notebooks(notebooks: Sequence[Notebook], settings: Mapping[str, Any], root: Path, out: Path) -> list[BookRun]:
    """Each notebook's run, new or reused, in out/NAME. `settings` go to the notebooks that declare them."""
    parameters = [notebook.declared_among(settings) for notebook in notebooks]
    for notebook in notebooks:
        resolve_device(notebook.device(notebook.declared_among(settings)))
        RunFolder(out / notebook.name).require_free(notebook.outputs)
    data = settle_data(notebooks, settings)
    settle_weights(notebooks, settings)
    runs = []
    for number, (notebook, values) in enumerate(zip(notebooks, parameters, strict=True), 1):
        folder, key = RunFolder(out / notebook.name), reuse.run_key(notebook, values, data, root)
        unchanged = reuse.kept_key(folder) == key
        print(f"[{number}/{len(notebooks)}] {notebook.name}{': unchanged' * unchanged}", file=sys.stderr)
        if not unchanged:
            started = time.perf_counter()
            execute(notebook, values, folder.path, terminal=sys.stderr)
            print(f"  done in {time.perf_counter() - started:.0f} s", file=sys.stderr)
        record = read_results(notebook, folder.path)
        if not unchanged:
            reuse.keep_key(folder, key, record, data)
        runs.append(BookRun(notebook, nbformat.read(folder.path / f"{notebook.name}.ipynb", as_version=4), record))
    return runs
