"""What a notebook's run may read, as far as its code and its parameters tell."""

import ast
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from lesutil.runner.execute.notebooks import Notebook

_THEME = ("_static", "_templates")


def imported_names(notebook: Notebook) -> list[str]:
    """The full name of all that the notebook imports, and of the modules that it comes from."""
    names: set[str] = set()
    for node in _nodes(notebook):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return sorted(names)


def book_files(root: Path) -> list[Path]:
    """Every file under book/ but its pages and their theme: the records and the proofs, for example."""
    book = root / "book"
    files = (path for path in book.rglob("*") if path.is_file() and path.suffix not in (".md", ".bib"))
    return sorted(path for path in files if path.relative_to(book).parts[0] not in _THEME)


def named_files(notebook: Notebook, parameters: Mapping[str, Any]) -> list[Path]:
    """The user's files: those that a parameter or a string in the code names, and modules in the working folder."""
    strings = [node.value for node in _nodes(notebook) if isinstance(node, ast.Constant)]
    modules = [name.replace(".", "/") + ".py" for name in imported_names(notebook) if not name.startswith("lesutil")]
    return sorted({path for path in _as_paths([*_given(parameters), *strings, *modules]) if os.path.isfile(path)})  # noqa: PTH113


def named_folders(parameters: Mapping[str, Any]) -> list[Path]:
    return sorted({path for path in _as_paths(_given(parameters)) if os.path.isdir(path)})  # noqa: PTH112


def _given(parameters: Mapping[str, Any]) -> list[Any]:
    """Each value, with lists opened. `data` is left out, since the images have a digest of their own."""
    values = [value for name, value in parameters.items() if name != "data"]
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _as_paths(values: list[Any]) -> list[Path]:
    """Most of these are no paths at all. `os.path` says so quietly, where pathlib would raise."""
    return [Path(os.path.expanduser(value)) for value in values if value and isinstance(value, str)]  # noqa: PTH111


def _nodes(notebook: Notebook) -> Iterator[ast.AST]:
    for cell in notebook.code:
        try:
            yield from ast.walk(ast.parse(TransformerManager().transform_cell(cell)))
        except SyntaxError:  # the run will fail at this cell, and say why
            continue
