import json
import subprocess
import sys
import textwrap
import time

import jupytext
import pytest
from distributed import Client

from lesutil.runner.cli import main

HEADER = """\
# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

"""

# Writes its results by hand: a kernel that imports no torch starts in a second.
LIGHT = """\
# %% [markdown]
# # A light notebook

# %% tags=["parameters"]
profile: str = "quick"
x: float = 1.0  # x = the input
epochs: list[int] = [0]
flag: bool = True
log: str = ""  # a folder in which each execution leaves its process id

# %% [markdown]
# ## The work

# %% [markdown] tags=["metrics"]
# - `inverse`: one over x. It is undefined
#   at 0.

# %%
import json, os, pathlib, time

log = log or os.environ.get("LIGHT_LOG", "")
if log:
    pathlib.Path(log, f"{x}-{os.getpid()}").write_text(str(os.getppid()))
    while pathlib.Path(log, "wait").exists():
        time.sleep(0.05)
metrics = {"inverse": 1 / x, "gpu": int(os.environ.get("CUDA_VISIBLE_DEVICES") or -1)}
metrics |= {"threads": int(os.environ.get("OMP_NUM_THREADS", 0))}
made = dict.fromkeys(["data", "data_hash", "device", "commit", "date"], "none")
made |= {"versions": {}, "seconds": 1, "cached_seconds": 0, "notices": [] if flag else ["Fell back."]}
parameters = {"profile": profile, "x": x, "epochs": epochs, "flag": flag}
results = {"format": 1, "notebook": "light", "parameters": parameters, "metrics": metrics, "provenance": made}
for name in ("results.json", "record.json"):
    pathlib.Path(os.environ["LESUTIL_OUT"], name).write_text(json.dumps(results))
"""


@pytest.fixture(scope="session")
def write_pair():
    def write(path, script=LIGHT):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(script), encoding="utf-8")
        jupytext.write(jupytext.read(path), path.with_suffix(".ipynb"))
        return path

    return write


@pytest.fixture
def light(write_pair, tmp_path):
    return write_pair(tmp_path / "notebooks" / "light.py")


@pytest.fixture
def lesutil(capfd):
    """Runs the command, and gives its status and all that it printed."""

    def run(*words):
        status = main([str(word) for word in words])
        printed = capfd.readouterr()
        return status, printed.out + printed.err

    return run


def _wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.fixture
def wait_for():
    return _wait_for


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers, each a process on loopback with a folder of its own."""
    processes, file = [], tmp_path / "scheduler.json"

    def launch(*words):
        folder = tmp_path / f"machine {len(processes)}"
        folder.mkdir()
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *words, *loopback]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        launch("scheduler", "--port", "0", "--scheduler-file", file)
        _wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for _ in range(2):
            launch("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        with Client(address) as client:
            client.wait_for_workers(2, timeout=180)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
