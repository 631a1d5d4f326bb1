"""Running cells in a kernel of this very Python, which can be ended at any moment."""

import os
import re
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import IO, Any, TextIO

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbformat import NotebookNode
from papermill.engines import NBClientEngine

from lesutil.runner.errors import Failure

_POLL_SECONDS = 0.1


def run_cells(
    node: NotebookNode, environment: Mapping[str, str], terminal: TextIO | None, is_cancelled: Callable[[], bool]
) -> None:
    """Fill in the outputs. On Ctrl-C, or once `is_cancelled()`, kill the kernel and raise KeyboardInterrupt."""

    def announce(cell: NotebookNode, cell_index: int) -> None:
        for heading in re.findall(r"^## (.+)", cell.source, re.MULTILINE) if cell.cell_type == "markdown" else ():
            print(f"  {cell_index / len(node.cells):4.0%}  {heading}", file=terminal, flush=True)

    def work() -> None:
        try:
            NBClientEngine.execute_notebook(
                node,
                "python3",
                progress_bar=False,
                stderr_file=terminal,
                start_timeout=300,
                kernel_manager_class=kernel.manager(environment, log),
                on_cell_start=announce if terminal else None,
            )
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    kernel, done = _Kernel(), Future[None]()
    with tempfile.TemporaryFile() as log:
        try:
            # In the main thread, nbclient would take Ctrl-C for itself and wait for the cell to end.
            threading.Thread(target=work, daemon=True).start()
            while not wait([done], _POLL_SECONDS).done:
                if is_cancelled():
                    raise KeyboardInterrupt
        except BaseException:
            kernel.kill()
            raise
        try:
            done.result()
        except RuntimeError as error:  # how both a death in mid-run and a failed start arrive
            log.seek(0)
            last_words = log.read().decode(errors="replace")[-2000:]
            raise Failure(f"The kernel stopped, perhaps for lack of memory ({error}).\n{last_words}") from None


class _Kernel:
    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._process: psutil.Process | None = None
        self._is_killed = False

    def manager(self, environment: Mapping[str, str], log: IO[bytes]) -> type[AsyncKernelManager]:
        """Ignores the kernels that the user has registered, and sends start-up messages to `log`."""
        kernel, filters = self, filter(None, [os.environ.get("PYTHONWARNINGS"), "ignore:IProgress not found"])
        variables = {**os.environ, "HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONWARNINGS": ",".join(filters)}
        # Idle threads would spin, which beside another busy process keeps the working ones from their cores.
        variables.setdefault("OMP_WAIT_POLICY", "PASSIVE")

        class Manager(AsyncKernelManager):
            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
                with kernel._starting:
                    if not kernel._is_killed:
                        await super().start_kernel(**options, env={**variables, **environment}, stdout=log, stderr=log)
                        kernel._process = psutil.Process(self.provisioner.pid)  # type: ignore[union-attr]

        return Manager

    def kill(self) -> None:
        """With whatever it has started. Every file is written atomically, so no gentler end would save anything."""
        with self._starting, suppress(psutil.NoSuchProcess):
            self._is_killed = True
            for process in [self._process, *self._process.children(recursive=True)] if self._process else ():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
