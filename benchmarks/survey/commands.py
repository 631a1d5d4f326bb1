"""One chapter through each interface, from a cold cache: beside one busy process, and alone."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.survey.lines import Contest, Line
from lesutil.base.checkout import source_root

_CHAPTER = "your_network"
_PARAMETERS = {"data": "digits", "per_class": 30, "runs": 60}
_WORDS = {
    "plain papermill": ("papermill", str(source_root() / "notebooks" / f"{_CHAPTER}.ipynb"), "out.ipynb"),
    "lesutil run": ("lesutil", "run", _CHAPTER),
    "a sweep of one point": ("lesutil", "sweep", _CHAPTER, "--grid", "seed=0", "--out", "sweep"),
}


def _run(interface: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "LESUTIL_CACHE": folder,
            "PYTHONPATH": str(source_root()),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # for the kernel
        }
        environment.pop("OMP_WAIT_POLICY", None)  # as for a user who has never heard of it
        command = [sys.executable, "-m", *_WORDS[interface], "-y", json.dumps(_PARAMETERS)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{interface} failed:\n{done.stderr[-3000:]}")


@contextmanager
def _one_busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
        try:
            yield
        finally:
            spinning.kill()


def _busy(interface: str) -> Contest:
    run = partial(_run, interface)
    return Contest(run, run, around_ours=_one_busy_process)


def lines() -> Iterator[Line]:
    for interface in _WORDS:
        yield Line("command", f"{interface}, one core busy", "the same alone", partial(_busy, interface), most=2)
