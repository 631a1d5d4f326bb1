"""What every download shares: its error, and its limit on a silent server. The libraries do the fetching."""

import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lesutil.base.errors import InputError, is_disk_full

SILENCE_SECONDS = 15


class DownloadError(InputError):
    """A file cannot be had from its source."""


@contextmanager
def downloading(folder: Path | str) -> Iterator[None]:
    """Turn a library's failure into a DownloadError. A full disk is not the source's fault, and names `folder`."""
    try:
        yield
    except Exception as error:  # each library passes on the errors of its own HTTP client
        if is_disk_full(error):
            raise OSError(*error.args[:2], str(folder)) from None
        raise DownloadError(reason(error)) from None


@contextmanager
def limited_silence() -> Iterator[None]:
    """Give up on a silent server. torchvision's downloads have no time limit of their own."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(SILENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)


def reason(error: BaseException) -> str:
    """The first line of a failure's message. The hub's client wraps the one that names the cause in a general one."""
    cause = error.__cause__ or error
    first_line = str(cause).strip().partition("\n")[0]
    return first_line.rstrip(".") or type(cause).__name__


def warn_of_damage(path: Path) -> None:
    warnings.warn(f"The downloaded file {path} is damaged, so it is not used.", stacklevel=2)
