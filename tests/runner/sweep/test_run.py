import csv
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from dask.system import CPU_COUNT

from lesutil.base import device
from lesutil.runner.execute.notebooks import Notebook
from lesutil.runner.sweep import run as sweep
from lesutil.runner.sweep import worker as sweep_worker
from lesutil.runner.sweep.grid import grid_points, read_grid
from lesutil.runner.sweep.worker import share


def table(out):
    with (out / "sweep.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_grid_reads_lists_and_drops_repeats(light):
    grid = read_grid(Notebook.read(light), ["x=1e-7, 2,2.0", "epochs=[0,10],[5]", "log=../a,../A"])
    assert grid == {"x": [1e-7, 2.0], "epochs": [[0, 10], [5]], "log": ["../a", "../A"]}
    names = {name.lower() for name in grid_points(grid)}
    assert len(names) == 8 and not any("/" in name for name in names)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--grid", "epoch=1,2"], "Did you mean 'epochs'"),
        (["--grid", "x=1,two"], "Parameter x cannot be 'two'"),
        (["--grid", "x"], "NAME=V1,V2"),
        (["--grid", "x=1", "x=2"], "twice"),
        (["--grid", "x=1,000,2,000"], "thousands separator"),
        (["--grid", *(f"{name}={','.join(map(str, range(101)))}" for name in ("x", "epochs"))], "10,201 points"),
        (["--grid", "x=1", "--workers", "0"], "at least 1"),
        (["--grid", "x=1", "--by", "y"], "parameter of the grid"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(lesutil, light, tmp_path, words, cause):
    status, printed = lesutil("sweep", light, *words, "--out", tmp_path / "out")
    assert status == 2 and cause in printed and not (tmp_path / "out").exists()


def test_an_absent_scheduler_is_named(lesutil, light, tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        status, printed = lesutil("sweep", light, "--grid", "x=1", "--scheduler", address, "--out", tmp_path)
    assert status == 2 and f"No Dask scheduler answers at {address}" in printed


def test_each_machine_shares_out_its_cores_and_gpus():
    threads = {"tcp://a:1": 1, "tcp://a:2": 3, "tcp://b:1": 1}
    slots = [("tcp://a:1", 0), ("tcp://a:2", 0), ("tcp://a:2", 1), ("tcp://a:2", 2)]
    shares = [share(threads, worker, thread, 16, ["4", "7"]) for worker, thread in slots]
    assert [s["CUDA_VISIBLE_DEVICES"] for s in shares] == ["4", "7", "4", "7"]
    assert {s["OMP_NUM_THREADS"] for s in shares} == {"4"}
    alone = share(threads, "tcp://b:1", 0, 16, [])
    assert alone["OMP_NUM_THREADS"] == "16" and "CUDA_VISIBLE_DEVICES" not in alone


@pytest.fixture
def unset_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def test_one_point_fails_the_rest_finish_and_a_rerun_skips_them(lesutil, light, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    out, log = tmp_path / "out", tmp_path / "log"
    log.mkdir()
    monkeypatch.setenv("LIGHT_LOG", str(log))  # as a parameter, a folder that changes would change the run's key
    words = ["sweep", light, "--workers", "2", "--out", out]
    status, printed = lesutil(*words, "--grid", "x=0,2")
    assert status == 1 and "1 of 2 points failed: x=0.0" in printed and "Traceback" not in printed
    failed, done = table(out)
    assert (failed["status"], failed["inverse"]) == ("failed", "") and "ZeroDivisionError" in failed["error"]
    assert (done["status"], done["x"], done["inverse"]) == ("ok", "2.0", "0.5") and float(done["threads"]) == 7
    assert (out / "sweep.png").exists() and (out / "points/x=0.0/light.ipynb").exists()
    labels = json.loads((out / "sweep_labels.json").read_bytes())
    assert (labels["x"], labels["inverse"]) == ("x = the input (x)", "one over x")

    assert lesutil(*words, "--grid", "x=2,4")[0] == 0
    assert [row["inverse"] for row in table(out)] == ["0.5", "0.25"]
    assert sorted(path.name.split("-")[0] for path in log.iterdir()) == ["0.0", "2.0", "4.0"]


@pytest.mark.slow
def test_a_sweep_survives_a_worker_killed_in_mid_run(lesutil, light, tmp_path, unset_threads, cluster, wait_for):
    address, (victim, _) = cluster
    log = tmp_path / "log"
    log.mkdir()
    (log / "wait").touch()

    def kill_in_mid_run():
        try:
            started = wait_for(lambda: [path for path in log.glob("*-*") if path.read_text() == str(victim.pid)])
            kernels = psutil.Process(victim.pid).children()
            for process in (victim, *kernels):
                process.kill()
            return started[0].name.split("-")[0]
        finally:
            (log / "wait").unlink()

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_in_mid_run)
        words = ["--grid", "x=1,2,4", "-p", "log", log, "--scheduler", address, "--out", tmp_path / "out"]
        status, printed = lesutil("sweep", light, *words)
    assert status == 0, printed
    rows = table(tmp_path / "out")
    assert [row["inverse"] for row in rows] == ["1.0", "0.5", "0.25"]
    assert len(list(log.glob(f"{killing.result()}-*"))) == 2  # begun by the victim, and again by the survivor
    assert {int(row["threads"]) for row in rows} <= {max(1, CPU_COUNT // 2), CPU_COUNT}


def test_with_no_device_given_the_points_spread_over_the_gpus(lesutil, light, tmp_path, monkeypatch, wait_for):
    for module in (sweep, sweep_worker, device):
        monkeypatch.setattr(module, "usable_gpus", lambda: [0, 1, 2])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (log := tmp_path / "log").mkdir()
    (log / "wait").touch()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: wait_for(lambda: len(list(log.glob("*-*"))) == 3)).add_done_callback(
            lambda _: (log / "wait").unlink()
        )
        assert lesutil("sweep", light, "--grid", "x=1,2,4", "-p", "log", log, "--out", tmp_path / "out")[0] == 0
    assert sorted(row["gpu"] for row in table(tmp_path / "out")) == ["0", "1", "2"]
