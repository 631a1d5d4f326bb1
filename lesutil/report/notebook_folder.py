"""The folder of the notebook that is running, whoever started it."""

import atexit
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lesutil.report.folder import RESULTS, RunFolder

HELD = "LESUTIL_HELD"  # names the folder whose lock the command that started this kernel has
_hold = ExitStack()  # one for the kernel, so that running a notebook again in JupyterLab does not meet its own lock


class NotebookFolder(RunFolder):
    """The earlier run's files stay until this one writes its first, so a refusal before that changes nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._has_written = False
        self.release()
        self.require_free([*RESULTS, "arrays.npz"])
        if os.environ.get(HELD) != str(path.resolve()):
            _hold.enter_context(self.held())

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        if not self._has_written:
            self.require_free([name])
            self.clear()
            self._has_written = True
        with super().writing(name) as partial:
            yield partial

    def release(self) -> None:
        _hold.close()


atexit.register(_hold.close)
