"""Finding and reading notebooks, without running them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lesutil.base.checkout import source_root
from lesutil.base.errors import InputError, unknown_name
from lesutil.report.folder import RESULTS
from lesutil.report.meanings import Meaning, declared_meanings, meanings_in_the_manual
from lesutil.report.parameters import Parameter, declared_parameters, read_parameters
from lesutil.report.records import RECORDED_PREFIX
from lesutil.runner.errors import Failure

if TYPE_CHECKING:  # jupytext and nbformat take seconds to import, which `lesutil list` need not wait for
    from nbformat import NotebookNode

RECORDED, THIS_RUN, ASIDE = "recorded", "this-run", "aside"  # tags, which folds.py explains
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
_SAVED_AS = {
    "figure": ("figures/{}.png", "figures/{}.pdf"),
    "slider": ("figures/{}.json",),
    "table": ("tables/{}.csv", "tables/{}.tex"),
}


@dataclass(frozen=True)
class Notebook:
    """A notebook's cells, held in memory so that it can travel to a worker with no shared disk."""

    path: Path
    cells: tuple[tuple[str, str, tuple[str, ...]], ...]  # each cell's type, source and tags

    @staticmethod
    def skim(path: Path) -> "Notebook":
        """Enough of one of the book's own scripts for its title, parameters and metrics."""
        text = path.read_text(encoding="utf-8")
        title = re.findall(r"^# (# .*)", text, re.MULTILINE)[0]
        (cell,) = re.findall(r'^# %% tags=\["parameters".*?\n(.*?)^# %%', text, re.MULTILINE | re.DOTALL)
        metrics = re.findall(r'^# %% \[markdown\] tags=\[[^]]*"metrics".*\n((?:#(?! %%).*\n)*)', text, re.MULTILINE)
        meanings = ("markdown", re.sub(r"^# ?", "", "".join(metrics), flags=re.MULTILINE), ("metrics",))
        return Notebook(path, (("markdown", title, ()), ("code", cell, ("parameters",)), meanings))

    @staticmethod
    def read(path: Path) -> "Notebook":
        import jupytext
        import nbformat

        try:
            node = jupytext.reads(path.read_text(encoding="utf-8-sig"), fmt=path.suffix)
        except OSError as error:
            raise InputError(f"The notebook {path} cannot be read: {error.strerror}.") from None
        except (ValueError, AttributeError, nbformat.ValidationError) as error:
            raise InputError(f"{path} is not a notebook: {error}") from None
        cells = [(cell.cell_type, cell.source, tuple(cell.metadata.get("tags", ()))) for cell in node.cells]
        return Notebook(path, tuple(cell for cell in cells if "injected-parameters" not in cell[2]))

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def title(self) -> str:
        lines = (line for kind, source, _ in self.cells if kind == "markdown" for line in source.splitlines())
        return next((line[2:] for line in lines if line.startswith("# ")), self.name)

    @property
    def code(self) -> list[str]:
        return [source for kind, source, _ in self.cells if kind == "code"]

    @property
    def parameters(self) -> dict[str, Parameter]:
        return declared_parameters(next((source for _, source, tags in self.cells if "parameters" in tags), ""))

    @property
    def meanings(self) -> list[Meaning]:
        """Of its metrics. A copy of a chapter has that chapter's, as long as it starts its run under that name."""
        own = declared_meanings("\n\n".join(source for _, source, tags in self.cells if "metrics" in tags))
        started = re.search(r"""\bstart\(\s*["'](\w+)["']""", "\n".join(self.code))
        return own or meanings_in_the_manual(started[1] if started else self.name)

    @property
    def outputs(self) -> list[str]:
        """The files that a run will write, as far as its code spells their names out."""
        calls = re.findall(r"""\brun\.(figure|slider|table)\(\s*["']([^"']+)["']""", "\n".join(self.code))
        if any(RECORDED in tags for _, _, tags in self.cells):
            calls += [(kind, RECORDED_PREFIX + name) for kind, name in calls]
        shown = (pattern.format(name) for kind, name in calls for pattern in _SAVED_AS[kind])
        return [f"{self.name}.ipynb", *RESULTS, "arrays.npz", *shown]

    def without(self, tag: str) -> "Notebook":
        return replace(self, cells=tuple((kind, source, tags) for kind, source, tags in self.cells if tag not in tags))

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return read_parameters(self.parameters, given)

    def device(self, given: Mapping[str, Any]) -> str:
        """The device that a run with these parameters asks for."""
        declared = self.parameters.get("device")
        return str(given.get("device") or (declared and declared.default) or "auto")

    def declared_among(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a whole build's settings that are set and that this notebook has, checked."""
        declared = self.parameters
        return self.checked({name: value for name, value in settings.items() if name in declared and value is not None})

    def node(self) -> "NotebookNode":
        """A new Jupyter notebook with these cells and no outputs."""
        import nbformat

        cells = [
            getattr(nbformat.v4, f"new_{kind}_cell")(source, id=f"cell-{i}", metadata=_metadata(tags))
            for i, (kind, source, tags) in enumerate(self.cells)
        ]
        return nbformat.v4.new_notebook(cells=cells, metadata=nbformat.from_dict({"kernelspec": _KERNEL}))

    def check_pair(self) -> None:
        twin = self.path.with_suffix(".ipynb")
        if not twin.exists() or Notebook.read(twin).cells != self.cells:
            raise Failure(f"{self.path} and {twin.name} are out of step. Run: jupytext --sync {self.path}")


def _metadata(tags: tuple[str, ...]) -> dict[str, Any]:
    """JupyterLab folds the code that the book folds. It shows a reader's own run, so it folds the record too."""
    folds = {
        "source_hidden": bool({"hide-input", "remove-input", "hide-cell", "remove-cell", RECORDED} & set(tags))
        and "parameters" not in tags,
        "outputs_hidden": "hide-cell" in tags or RECORDED in tags,
    }
    return {"tags": list(tags), **({"jupyter": folds} if any(folds.values()) else {})}


def notebook_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted((source_root() / "notebooks").glob("*.py"))}


def find_notebook(name: str) -> Notebook:
    """One of the book's notebooks by its name, or any notebook by the path of its .py or .ipynb."""
    if Path(name).suffix in (".py", ".ipynb"):
        return Notebook.read(Path(name).expanduser())
    paths = notebook_paths()
    if name not in paths:
        raise unknown_name("notebook", name, paths)
    return Notebook.read(paths[name])
