"""Finds the file from which a script resumes. Each run then builds on the last, which would pass for noise."""

import functools
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lesutil.algorithms.algorithm import NotMadeAlike

_watches: list[dict[Path, int]] = []  # each has, for the files read so far, when they had been written


@contextmanager
def refusing_to_resume() -> Iterator[None]:
    """Refuse a run that reads a file from before its start, and then writes it again."""
    _listen()
    started = time.time_ns()
    _watches.append({})
    try:
        yield
    finally:
        read = _watches.pop()
    for path, written in read.items():
        if written < started and path.is_file() and path.stat().st_mtime_ns != written:
            raise NotMadeAlike(
                f"Two runs with one seed differ, and the script reads {path}, which the run before it wrote. So each "
                "run would build on the last. Do not resume from a checkpoint, or give each run a new folder."
            )


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note_a_read)  # once, since a hook cannot be removed


def _note_a_read(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _watches:
        return
    name, mode, _ = arguments
    if mode != "r" or isinstance(name, int):
        return
    path = Path(os.fsdecode(name)).absolute()
    if path.is_file():
        _watches[-1].setdefault(path, path.stat().st_mtime_ns)
