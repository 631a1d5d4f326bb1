"""Downloads are settled once for a whole command. Its kernels are told the outcome, and never try again."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lesutil.data.download import DownloadError

_VARIABLE = "LESUTIL_SETTLED"
_obtaining = threading.Lock()  # a local sweep asks from several threads


class Found(NamedTuple):
    path: Path
    why: str  # this copy, in words that follow its name


def settled(name: str, obtain: Callable[[], Found]) -> Found:
    """What `obtain` gives or raises; inside `settling`, what it did the first time."""
    if _VARIABLE not in os.environ:
        return obtain()
    with _obtaining:
        outcomes = json.loads(os.environ[_VARIABLE])
        if name not in outcomes:
            try:
                path, why = obtain()
                outcomes[name] = [str(path.absolute()), why]
            except DownloadError as error:
                outcomes[name] = [None, str(error)]
            os.environ[_VARIABLE] = json.dumps(outcomes)
    place, words = outcomes[name]
    if place is None:
        raise DownloadError(words)
    return Found(Path(place), words)


@contextmanager
def settling() -> Iterator[None]:
    """The outcomes are kept in the environment, which kernels inherit."""
    os.environ[_VARIABLE] = "{}"
    try:
        yield
    finally:
        del os.environ[_VARIABLE]
