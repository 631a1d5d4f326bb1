"""The errors and warnings that lesutil raises on purpose."""

import difflib
import errno
import re
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile

# How the caller's own code fails. The pretend GPU of the tests relies on AssertionError not being among them.
FAILURES = (RuntimeError, ValueError, TypeError, LookupError, AttributeError)
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|_ALLOC_FAILED|bad_alloc")
_DOUBTS: ContextVar[list[str] | None] = ContextVar("doubts", default=None)


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the cause."""


class NotOfThisResult(InputError, AttributeError):
    """A method that only another kind of result has. `hasattr` gives False, and the message says why."""


class UnsafeEstimateWarning(UserWarning):
    """There is a reason to doubt a value: it may be far from a true refit, or be mostly noise."""


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    names = list(valid)
    lowered = {each.lower(): each for each in names}
    nearest = difflib.get_close_matches(str(name).lower(), lowered, n=1, cutoff=0.5)
    hint = f" Did you mean {lowered[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def raise_if_out_of_memory(error: BaseException) -> None:
    """For every handler that falls back or blames the input: torch reports a lack of memory as a RuntimeError."""
    if type(error).__name__.endswith("MemoryError") or _NO_MEMORY.search(str(error)):
        raise error


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def first_few(names: Sequence[str], shown: int = 3) -> str:
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(repr(name) for name in names[:shown]) + rest


def blame(what: str, error: Exception) -> InputError:
    """The error for a failure of the caller's own code, unless it only ran out of memory."""
    raise_if_out_of_memory(error)
    hint = ""
    if "device" in str(error):
        hint = " It may use tensors that stay on the CPU: move them, or pass device='cpu'."
    return InputError(f"{what}: {error}{hint}")


@contextmanager
def collecting_doubts() -> Iterator[None]:
    """Keep every doubt that is raised inside, for the result. A call within another adds to the outer one's."""
    outer = _DOUBTS.get()
    token = _DOUBTS.set([] if outer is None else outer)
    try:
        yield
    finally:
        _DOUBTS.reset(token)


def doubts_so_far() -> tuple[str, ...]:
    """The doubts that the running call has raised, in their order."""
    return tuple(_DOUBTS.get() or ())


def warn_of_doubt(message: str) -> None:
    """Give an UnsafeEstimateWarning at the caller's own line, once in a call, and keep it for the result."""
    doubts = _DOUBTS.get()
    if doubts is not None:
        if message in doubts:
            return
        doubts.append(message)
    warn_the_caller(message, UnsafeEstimateWarning)


def warn_the_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the caller's own line."""
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = len(list(takewhile(lambda name: name.startswith(("lesutil.", "contextlib")), frames)))
    warnings.warn(message, category, stacklevel=inside + 1)
