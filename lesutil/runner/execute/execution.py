"""Running one notebook with papermill."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import nbformat
from nbformat import NotebookNode
from papermill.parameterize import parameterize_notebook

from lesutil.base.errors import InputError, is_disk_full
from lesutil.report import records
from lesutil.report.folder import RESULTS, RunFolder
from lesutil.report.notebook_folder import HELD
from lesutil.runner.errors import Failure
from lesutil.runner.execute.cleaning import clean_outputs
from lesutil.runner.execute.kernel import run_cells
from lesutil.runner.execute.notebooks import Notebook
from lesutil.runner.execute.page import standalone_page


def execute(
    notebook: Notebook,
    parameters: Mapping[str, Any],
    out: Path,
    *,
    terminal: TextIO | None = None,
    environment: Mapping[str, str] | None = None,
    is_cancelled: Callable[[], bool] = lambda: False,
    has_page: bool = False,
) -> NotebookNode:
    """Run with checked parameters, and leave the executed copy and the results in `out`, and its page if asked.

    Section headings, progress bars and warnings go to `terminal` as they come. A run that is refused or interrupted
    leaves `out` as it was.
    """
    if parameters.get("device", "cpu") not in ("cpu", "auto"):
        from lesutil.base.device import resolve_device  # it imports torch, which the kernel will do again

        resolve_device(parameters["device"])
    folder, copy = RunFolder(out), f"{notebook.name}.ipynb"
    if (out / copy).exists() and notebook.path.exists() and (out / copy).samefile(notebook.path):
        raise InputError(f"The executed notebook would overwrite {out / copy}. Choose another --out folder.")

    node = notebook.node()
    node.metadata.papermill = {}
    if parameters:
        node = parameterize_notebook(node, dict(parameters))
    for cell in node.cells:
        cell.metadata.papermill = {}
    variables = {**(environment or {}), **dict.fromkeys(("LESUTIL_OUT", HELD), str(out.resolve()))}
    with folder.replacing(notebook.outputs):
        try:
            try:
                run_cells(node, variables, terminal, is_cancelled)
            finally:
                _adopt_results(folder)
            _raise_for_errors(node, notebook.name, out / copy)
        except Failure:
            folder.remove(RESULTS)
            _save(node, folder, copy)
            raise
        _save(node, folder, copy)
        if has_page:
            if folder.foreign([page := f"{notebook.name}.html"]):  # users export notebooks to this very name
                print(f"lesutil: {out / page} is yours, so the run's page is not written.", file=terminal)
            else:
                record = read_results(notebook, out) if (out / "record.json").exists() else None
                folder.write(page, standalone_page(node, notebook.title, record, notebook.name))
    return node


def _adopt_results(folder: RunFolder) -> None:
    """A notebook may write its results by hand."""
    for name in folder.foreign(RESULTS):
        with suppress(InputError):
            records.read(folder.path / name)
            folder.adopt(name)


def _save(node: NotebookNode, folder: RunFolder, name: str) -> None:
    clean_outputs(node, folder.path)
    with folder.writing(name) as partial:
        nbformat.write(node, partial)


def read_results(notebook: Notebook, out: Path) -> records.Record:
    if not (out / "record.json").exists():
        raise Failure(f"{notebook.name} wrote no results. End it with run.finish().")
    return records.read(out / "record.json")


def _raise_for_errors(node: NotebookNode, name: str, copy: Path) -> None:
    for cell in node.cells:
        for error in (output for output in cell.get("outputs", ()) if output.output_type == "error"):
            if error.ename == InputError.__name__:
                raise InputError(error.evalue)
            if error.ename == KeyboardInterrupt.__name__:
                raise KeyboardInterrupt
            number = re.match(r"\[Errno (\d+)\] (.*)", error.evalue)
            if number and is_disk_full(full := OSError(int(number[1]), number[2])):
                raise full
            traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback))
            raise Failure(f"{name} failed with {error.ename}: {error.evalue}\n{traceback}\nThe run so far is in {copy}")
        if cell.cell_type == "code" and cell.source.strip() and cell.execution_count is None:
            raise Failure(f"{name} has a cell that was not executed:\n{cell.source}")
