"""The finished runs of one algorithm on one data set, in a SQLite file of the cache.

An edit that the fingerprint cannot see starts a new *generation* in the same file, and the old ones stay.
"""

import json
import math
import sqlite3
import time
import uuid
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lesutil.algorithms.algorithm import Outputs
from lesutil.base.cache import Cache
from lesutil.base.errors import warn_the_caller

_TABLE = "CREATE TABLE IF NOT EXISTS runs (name, generation, header, data, sum, PRIMARY KEY (name, generation))"
_PATIENCE = 0.02  # seconds for which quick runs wait to be written together


class Kept(NamedTuple):
    outputs: Outputs
    note: Any  # plain values, such as the name of the run that is subtracted from it
    seconds: float = 0.0


class Store:
    """With no key, nothing is kept. Trouble with the file costs a warning, and never the result."""

    def __init__(self, cache: Cache, key: str | None) -> None:
        self.generation, self._cache = "", cache
        self._waiting: dict[str, tuple[Any, ...]] = {}
        self._written_at, self._has_warned = 0.0, False
        self._path = cache.folder / "reruns" / f"{key[:32]}.sqlite" if cache.folder and key else None
        self._file: sqlite3.Connection | None = None
        self._names: set[str] = set()
        for _ in range(2):  # a damaged file is removed
            if self._path is not None and self._file is None:
                self._open(self._path)

    def in_every_generation(self, name: str) -> dict[str, Kept | None]:
        """By generation, the newest first. None stands for an entry that is damaged."""
        found = self._ask("SELECT generation, header, data, sum FROM runs WHERE name = ? ORDER BY rowid DESC", name)
        return {generation: self._decoded(name, *row) for generation, *row in found}

    def begin_generation(self, name: str, kept: Kept, known: int) -> bool:
        """Begin one with this entry, unless another process has added to the `known` ones that have it."""
        self.use(uuid.uuid4().hex)
        insert = "INSERT INTO runs SELECT ?, ?, ?, ?, ? WHERE (SELECT COUNT(*) FROM runs WHERE name = ?) <= ?"
        return self._change(insert, [(*self._row(name, kept), name, known)]) != 0

    def discard_generation(self) -> None:
        self._waiting.clear()
        self._change("DELETE FROM runs WHERE generation = ?", [(self.generation,)])

    def use(self, generation: str) -> None:
        self.generation = generation
        self._names = {name for (name,) in self._ask("SELECT name FROM runs WHERE generation = ?", generation)}

    def get(self, name: str) -> Kept | None:
        if name not in self._names:
            return None
        found = self._ask("SELECT header, data, sum FROM runs WHERE name = ? AND generation = ?", name, self.generation)
        kept = self._decoded(name, *found[0]) if found else None
        if kept is not None:
            self._cache.count_as_reused((self._path, self.generation, name), kept.seconds)
        return kept

    def put(self, name: str, kept: Kept) -> None:
        if self._file is None:
            return
        self._waiting[name] = self._row(name, kept)
        self._cache.count_as_reused((self._path, self.generation, name), 0)
        if time.perf_counter() - self._written_at > _PATIENCE:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        if waiting and self._change("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", waiting.values()):
            self._names |= waiting.keys()
        self._written_at = time.perf_counter()

    def close(self) -> None:
        self.flush()
        if self._file is not None:
            self._file.close()
        self._file = None

    def _open(self, path: Path) -> None:
        try:
            path.parent.mkdir(exist_ok=True)
            self._file = sqlite3.connect(path, timeout=60)
            self._file.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE; {_TABLE}")
        except (OSError, sqlite3.Error) as error:
            self._failed(error)

    def _ask(self, query: str, *values: str) -> list[Any]:
        try:
            return [] if self._file is None else self._file.execute(query, values).fetchall()
        except (sqlite3.Error, UnicodeError) as error:
            self._failed(error)
            return []

    def _change(self, statement: str, rows: Iterable[tuple[Any, ...]]) -> int | None:
        """How many rows were changed. None if the file cannot be written."""
        if self._file is None:
            return None
        try:
            with self._file:
                return self._file.executemany(statement, rows).rowcount
        except sqlite3.Error as error:
            self._failed(error)
            return None

    def _row(self, name: str, kept: Kept) -> tuple[Any, ...]:
        arrays = {"train": kept.outputs.train, "test": kept.outputs.test, **kept.outputs.trace}
        layout = {key: (array.dtype.str, array.shape) for key, array in arrays.items()}
        header = json.dumps([layout, kept.note, kept.seconds])
        data = b"".join(array.tobytes() for array in arrays.values())
        return name, self.generation, header, data, _checksum(name, header, data)

    def _decoded(self, name: str, header: str, data: bytes, checksum: int) -> Kept | None:
        if not isinstance(header, str) or not isinstance(data, bytes) or checksum != _checksum(name, header, data):
            self._warn(f"The cache file {self._path} is damaged, so some runs are made again.")
            return None
        layout, note, seconds = json.loads(header)
        arrays, offset = {}, 0
        for key, (dtype, shape) in layout.items():
            arrays[key] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
            offset += arrays[key].nbytes
        return Kept(Outputs(arrays.pop("train"), arrays.pop("test"), arrays), note, seconds)

    def _failed(self, error: Exception) -> None:
        if isinstance(error, OSError | sqlite3.OperationalError):  # as on a full or a read-only disk
            self._warn(f"A result could not be kept in the cache {self._cache.folder}: {error}.")
            return
        self._warn(f"The cache file {self._path} is damaged, so its runs are made again.")
        self._waiting.clear()
        self.close()
        with suppress(OSError):
            Path(self._path or "").unlink()

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_the_caller(message)


def _checksum(name: str, header: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(f"{name} {header}".encode()))
