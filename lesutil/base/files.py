"""Writing a file so that a reader sees all of it or none."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put this path into the error of a failed write, which has none: a full disk must say which disk."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save raises its own on top
        if not isinstance(cause, OSError) or cause.errno is None:
            raise
        raise OSError(cause.errno, cause.strerror, str(path)) from None


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """A path to write to, which replaces `target` if the block ends well."""
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


def is_writable(folder: Path) -> bool:
    """Whether the folder can be made, and files in it. Permissions alone miss a read-only mount, and root."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def default_cache_folder() -> Path:
    return Path(os.environ.get("LESUTIL_CACHE") or platformdirs.user_cache_dir("lesutil")).expanduser()
