"""Results kept on disk under a digest of their inputs and of the code that made them."""

import os
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.errors import InputError, raise_if_out_of_memory
from lesutil.base.files import atomic_path
from lesutil.base.files import default_cache_folder as default_cache_folder
from lesutil.base.fingerprint import NoFingerprint, fingerprint

T = TypeVar("T")
_LAYOUT = 2  # of a file. It is part of every key, so an older file is never taken for a damaged one


class Cache:
    """A folder of results, each made of tensors, plain values and containers. With no folder, nothing is kept."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self.reused_seconds = 0.0  # what the results read from disk cost when they were made
        self._seen: set[object] = set()
        self._told: set[int | None] = set()  # the causes of failed writes, each of which is said once
        if self.folder is not None:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"The cache folder {self.folder} cannot be made: {error.strerror}.") from None

    @staticmethod
    def of(cache: "Cache | str | os.PathLike[str] | None") -> "Cache":
        return cache if isinstance(cache, Cache) else Cache(cache)

    def get(self, kind: str, inputs: object, compute: Callable[[], T]) -> T:
        """The stored result for these inputs, else `compute()`. Stored tensors come back on the CPU.

        If `compute` is lesutil's, the key covers its module's source and all that this imports. Any other code, and
        all data, belong in `inputs`.
        """
        entry = self.entry(kind, inputs, compute.__module__)
        value = entry.read()
        if value is None:
            value = compute()
            entry.write(value)
        return value

    def entry(self, kind: str, inputs: object, module: str) -> "Entry":
        """One slot, for work that saves its state as it goes."""
        key = self.key(_LAYOUT, inputs, code_fingerprint(module)) if self.folder else None
        return Entry(self, self.folder / kind / f"{key[:32]}.pt" if self.folder and key else None)

    def count_as_reused(self, result: object, seconds: float) -> None:
        """Each result once."""
        if result not in self._seen:
            self._seen.add(result)
            self.reused_seconds += seconds

    def key(self, *inputs: object) -> str | None:
        """Their digest. None if there is no folder, or, with a note, if a change to them could not be seen."""
        try:
            return fingerprint(*inputs) if self.folder else None
        except NoFingerprint as error:
            if str(error):
                warnings.warn(f"This result is not cached, since {error}.", stacklevel=2)
            return None


class Entry:
    def __init__(self, cache: Cache, path: Path | None) -> None:
        self._cache, self._path = cache, path
        self._started = time.perf_counter() + cache.reused_seconds

    def read(self) -> Any:
        """The stored value, or None if there is none or its file is damaged."""
        if self._path is None or not os.path.isfile(self._path):  # noqa: PTH113 (Path.is_file raises if forbidden)
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                digest, value, seconds = torch.load(self._path, map_location="cpu", weights_only=True)
            # torch.load checks no sum, so a flipped bit would otherwise become a wrong result.
            is_whole = digest == fingerprint(self._path.name, value, seconds)
        except Exception as error:  # a damaged file can fail in the unpickler in almost any way
            raise_if_out_of_memory(error)
            is_whole = False
        if not is_whole:
            message = f"The cache file {self._path} is damaged or unreadable, so its result is computed again."
            warnings.warn(message, stacklevel=2)
            return None
        self._cache.count_as_reused(self._path, seconds)
        return value

    def write(self, value: object) -> None:
        if self._path is None:
            return
        seconds = time.perf_counter() - self._started + self._cache.reused_seconds
        try:
            with atomic_path(self._path) as partial, partial.open("wb") as file:
                torch.save((fingerprint(self._path.name, value, seconds), value, seconds), file)
        except OSError as error:  # the result is still good
            if error.errno not in self._cache._told:
                self._cache._told.add(error.errno)
                message = f"A result could not be kept in the cache {self._cache.folder}: {error.strerror}."
                warnings.warn(message, stacklevel=2)
        self._cache.count_as_reused(self._path, 0)

    def discard(self) -> None:
        if self._path is not None:
            with suppress(OSError):  # there is none, or the cache is read-only
                self._path.unlink()


NO_CACHE = Cache(None)
