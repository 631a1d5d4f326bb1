"""The folder that Sphinx reads: prose pages, today's text of each notebook with its outputs, and generated tables."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from lesutil.report import records
from lesutil.runner.book.colab import colab_address
from lesutil.runner.book.contents import Contents
from lesutil.runner.book.generated import parameter_tables, run_table
from lesutil.runner.book.myst import to_myst
from lesutil.runner.book.runs import BookRun
from lesutil.runner.execute.folds import with_folds
from lesutil.runner.execute.notebooks import THIS_RUN, Notebook

_FOLDS = {"parameters": "parameters", "hide-cell": "solution", "hide-input": "code"}  # what each tag's fold holds


def stage_book(root: Path, contents: Contents, runs: Sequence[BookRun], stage: Path) -> None:
    shutil.copytree(root / "book", stage / "book", copy_function=shutil.copyfile)
    shutil.copyfile(root / "_config.yml", stage / "_config.yml")
    contents.write(stage)
    (stage / "notebooks").mkdir()
    for run in runs:
        nbformat.write(_page(run, root), stage / "notebooks" / f"{run.notebook.name}.ipynb")

    scripts = [root / f"{page}.py" for page in Contents.read(root).pages]
    names = [*(script.stem for script in scripts), *records.setup_files(root)]
    recorded = {name: records.record_path(name, root) for name in names}
    fragments = {
        "_parameter_tables": parameter_tables(Notebook.read(script) for script in scripts if script.exists()),
        "_build_runs": run_table({run.notebook.name: run.record for run in runs}),
        "_recorded_runs": run_table({name: records.read(path) for name, path in recorded.items() if path.exists()}),
    }
    for name, text in fragments.items():
        (stage / "book" / f"{name}.md").write_text(text, encoding="utf-8")


def _page(run: BookRun, root: Path) -> NotebookNode:
    page = run.notebook.node()
    page.metadata.language_info = run.executed.metadata.language_info
    cells = [cell for cell in page.cells if cell.cell_type == "code"]
    executed = [c for c in run.executed.cells if c.cell_type == "code" and "injected-parameters" not in c.metadata.tags]
    for cell, done in zip(cells, executed, strict=True):
        cell.execution_count, cell.outputs = done.execution_count, done.outputs
        for output in cell.outputs:
            output.get("data", {}).pop("application/vnd.plotly.v1+json", None)  # JupyterLab's form of a slider
    for cell in page.cells:
        cell.metadata.pop("jupyter", None)
        if held := next((name for tag, name in _FOLDS.items() if tag in cell.metadata.get("tags", ())), None):
            cell.metadata.mystnb = {"code_prompt_show": f"Show the {held}", "code_prompt_hide": f"Hide the {held}"}
        if cell.cell_type == "markdown":
            cell.source = to_myst(cell.source)
    title, _, rest = page.cells[0].source.partition("\n")
    page.cells[0].source = f"{title}\n\n{{.lesutil-command}}\n{_how_to_run(run.notebook.name, root)}\n\n{rest}"
    page.cells = with_folds(page.cells, hidden=THIS_RUN)
    return page


def _how_to_run(name: str, root: Path) -> str:
    """The line under a chapter's title."""
    line = f"Run this chapter with `lesutil run {name}`"
    if records.record_path(name, root).exists():
        line += ", and add `--profile paper` for the size of its recorded run"
    line += ". See [Running](../book/running.md)." if (root / "book/running.md").exists() else "."
    address = colab_address(name)
    return f"{line} {{bdg-link-primary}}`Open in Colab <{address}>`" if address else line
