"""One chapter through each interface, from a cold cache: beside plain papermill, and beside one busy process."""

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
_SMALL = {"data": "digits", "per_class": 5, "runs": 40}
_LARGE = _SMALL | {"per_class": 50}
_PAPERMILL, _RUN, _SWEEP = "plain papermill", "lesutil run", "a sweep of two points"
_WORDS = {
    _PAPERMILL: ("papermill", str(source_root() / "notebooks" / f"{_CHAPTER}.ipynb"), "out.ipynb"),
    _RUN: ("lesutil", "run", _CHAPTER),
    _SWEEP: ("lesutil", "sweep", _CHAPTER, "--grid", "seed=0,1", "--out", "sweep"),
}


def _run(interface: str, parameters: dict[str, object]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "LESUTIL_CACHE": folder,
            "PYTHONPATH": str(source_root()),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # for the kernel
        }
        environment.pop("OMP_WAIT_POLICY", None)  # as for a user who has never heard of it
        command = [sys.executable, "-m", *_WORDS[interface], "-y", json.dumps(parameters)]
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


def _beside_papermill(interface: str, points: int) -> Contest:
    return Contest(partial(_run, interface, _SMALL), partial(_run, _PAPERMILL, _SMALL), scale=points)


def _busy(interface: str) -> Contest:
    run = partial(_run, interface, _LARGE)
    return Contest(run, run, around_ours=_one_busy_process)


def lines() -> Iterator[Line]:
    for interface, points in ((_RUN, 1), (_SWEEP, 2)):
        yield Line("command", interface, _PAPERMILL, partial(_beside_papermill, interface, points))
    for interface in _WORDS:
        yield Line("target", f"{interface}, one core busy", "the same alone", partial(_busy, interface), most=2)
