"""When a finished run may stand in for a new one."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lesutil
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.device import resolve_device
from lesutil.base.fingerprint import fingerprint
from lesutil.data.images import ImageData
from lesutil.report import records
from lesutil.report.folder import RunFolder
from lesutil.report.provenance import versions
from lesutil.runner.execute import dependencies
from lesutil.runner.execute.notebooks import Notebook

_KEY_FILE = ".key"
_PACKAGE = Path(lesutil.__file__).parent


def run_key(notebook: Notebook, parameters: Mapping[str, Any], data: ImageData | None, root: Path) -> str:
    """A digest of all that a run depends on. The notebook's Markdown and its cells' tags are not part of it."""
    files = [*_shared_code(), *dependencies.book_files(root), *dependencies.named_files(notebook, parameters)]
    own_units = [name for name in dependencies.imported_names(notebook) if name.startswith("lesutil.chapters.")]
    return fingerprint(
        notebook.code,
        sorted(parameters.items()),
        (data.hash, data.name, bool(data.notice)) if data and "data" in notebook.parameters else None,
        resolve_device(notebook.device(parameters)).type,
        versions(),
        [code_fingerprint(unit) for unit in own_units],
        [(path.name, _digest(path)) for path in files],
        [_listing(folder) for folder in dependencies.named_folders(parameters)],
    )


def _shared_code() -> list[Path]:
    """All of lesutil that any run may use. Of chapters/, a run depends only on what its notebook imports."""
    apart = [_PACKAGE / name for name in ("_sources", "chapters", "runner/book", "runner/sweep")]
    return [path for path in sorted(_PACKAGE.rglob("*.py")) if not any(map(path.is_relative_to, apart))]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _listing(folder: Path) -> list[tuple[str, int, int]]:
    """A folder may be large, so its files are known by their sizes and times."""
    files = {str(path.relative_to(folder)): path.stat() for path in sorted(folder.rglob("*")) if path.is_file()}
    return [(name, status.st_size, status.st_mtime_ns) for name, status in files.items()]


def fallbacks(record: records.Record, data: ImageData | None) -> list[str]:
    """A run's notices, other than the one that came with the data that it was meant to use."""
    return [notice for notice in record.provenance.get("notices", ()) if data is None or notice != data.notice]


def keep_key(folder: RunFolder, key: str, record: records.Record, data: ImageData | None) -> None:
    """Mark a run as reusable, unless it fell back: what it lacked may be there next time."""
    if not fallbacks(record, data):
        folder.write(_KEY_FILE, key)


def kept_key(folder: RunFolder) -> str | None:
    """The key of the run in this folder, if it is reusable and all its files are there."""
    files = folder.files()
    whole = _KEY_FILE in files and all((folder.path / name).exists() for name in files) and not folder.foreign(files)
    return (folder.path / _KEY_FILE).read_text() if whole else None
