"""The command, in a folder that holds something, and when it is stopped."""

import signal
import subprocess
import sys

import psutil
import pytest
from in_process import run_here

from lesutil.base.errors import InputError
from lesutil.runner.execute import execution
from lesutil.training import train as training


@pytest.mark.parametrize("name", ["results.json", "record.json", "arrays.npz", "figures/beta.png", "two_layer.ipynb"])
@pytest.mark.parametrize("place", ["run", "sweep", "book", "record"])
def test_a_file_of_the_users_is_refused_before_any_work(lesutil, snapshot, monkeypatch, tmp_path, name, place):
    monkeypatch.setattr(execution, "run_cells", lambda *_: pytest.fail("a kernel was started"))
    inner, words = {
        "run": (".", ["two_layer"]),
        "sweep": ("points/seed=1", ["two_layer", "--grid", "seed=0,1"]),
        "book": ("runs/two_layer", ["--only", "definitions", "two_layer"]),
        "record": ("two_layer", ["certified", "two_layer"]),
    }[place]
    (tmp_path / inner / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / inner / name).write_text("mine")
    before = snapshot(tmp_path)
    status, printed = lesutil(place, *words, "--out", tmp_path)
    assert status == 2 and name in printed and snapshot(tmp_path) == before


def test_a_table_of_the_users_stops_a_sweep(lesutil, light, tmp_path):
    (tmp_path / "sweep.csv").write_text("mine")
    assert lesutil("sweep", light, "--grid", "x=1", "--out", tmp_path)[0] == 2
    assert (tmp_path / "sweep.csv").read_text() == "mine"


def test_a_refusal_in_the_kernel_changes_nothing(lesutil, light, snapshot, tmp_path):
    assert lesutil("run", light, "--out", tmp_path / "out")[0] == 0
    light.write_text(
        f"{light.read_text()}\n# %%\nclass InputError(Exception): pass\nraise InputError('No such class.')\n"
    )
    before = snapshot(tmp_path)
    for out in ("out", "new/folder"):
        assert lesutil("run", light, "-p", "x", "2", "--out", tmp_path / out)[0] == 2
        assert snapshot(tmp_path) == before


def test_a_full_disk_in_the_kernel_is_one_line_with_the_path(lesutil, light, tmp_path):
    light.write_text(f"{light.read_text()}\n# %%\nraise OSError(28, 'No space left on device', 'a/b.png')\n")
    status, printed = lesutil("run", light, "--out", tmp_path / "out")
    assert status == 1 and printed.endswith("No space left on device: 'a/b.png'\n") and "Traceback" not in printed


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *(("two_layer", {size: value}) for size, value in [("hidden", 1e5), ("m", 1e8), ("m", 1e12), ("inputs", 1e9)]),
        *((name, {"seeds": 1e9}) for name in ("two_layer", "influence", "stepwise", "fine_grained")),
        ("stepwise", {"resnet_epochs": list(range(100_000))}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else value,
)
def test_impossible_sizes_are_refused_before_any_training(name, parameters, monkeypatch, tmp_path):
    monkeypatch.setattr(training, "advance", lambda *_: pytest.fail("trained"))
    (tmp_path / "results.json").write_text("earlier")
    (tmp_path / ".lesutil-files").write_text("results.json\n")
    with pytest.raises(InputError, match="needs .* GB"):
        run_here(name, parameters, tmp_path)
    assert (tmp_path / "results.json").read_text() == "earlier"


@pytest.fixture
def waiting(light, tmp_path, wait_for):
    """Starts the command in a process of its own, and gives it with its kernels once they are all in mid-cell."""
    started, log = [], tmp_path / "log"
    log.mkdir()
    (log / "wait").touch()
    # Deaf to interrupts, as a kernel is inside a long product.
    light.write_text(light.read_text().replace("if log:", "import signal\nsignal.signal(2, signal.SIG_IGN)\nif log:"))

    def start(command, *words, kernels=1):
        words = [sys.executable, "-m", "lesutil", command, light, "-p", "log", log, *words]
        started.append(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
        wait_for(lambda: len(list(log.glob("*-*"))) == kernels)
        return started[-1], [psutil.Process(int(path.name.split("-")[1])) for path in log.glob("*-*")]

    yield start
    (log / "wait").unlink()
    for process in started:
        process.kill()
        process.communicate()


def assert_interrupts(process, kernels, wait_for):
    """The kernels would wait for ever, so it is the interruption that ends them."""
    process.send_signal(signal.SIGINT)
    printed = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and printed.endswith("resumes from the cache.\n"), printed
    wait_for(lambda: not any(k.is_running() and k.status() != psutil.STATUS_ZOMBIE for k in kernels))


def test_a_busy_folder_is_refused_and_ctrl_c_brings_back_the_earlier_run(
    lesutil, light, waiting, snapshot, wait_for, tmp_path
):
    out = tmp_path / "out"
    assert lesutil("run", light, "--out", out)[0] == 0
    before = snapshot(out)
    process, kernels = waiting("run", "--out", out)
    for words in (["run", light], ["sweep", light, "--grid", "x=1"], ["book"]):
        status, printed = lesutil(*words, "--out", out)
        assert status == 2 and "Another run" in printed
    with pytest.raises(InputError, match="Another run"):
        run_here("definitions", {}, out)
    assert_interrupts(process, kernels, wait_for)
    assert snapshot(out) == before


@pytest.mark.slow
def test_ctrl_c_ends_a_local_sweeps_kernels(waiting, wait_for, tmp_path):
    words = ["--grid", "x=1,2,3", "--workers", "2", "--out", tmp_path / "out"]
    assert_interrupts(*waiting("sweep", *words, kernels=2), wait_for)


@pytest.mark.slow
def test_ctrl_c_ends_the_kernels_on_a_cluster_and_spares_its_workers(waiting, wait_for, cluster, tmp_path):
    address, workers = cluster
    words = ["--grid", "x=1,2,3", "--scheduler", address, "--out", tmp_path / "out"]
    assert_interrupts(*waiting("sweep", *words, kernels=2), wait_for)
    assert [worker.poll() for worker in workers] == [None, None] and len(list(tmp_path.glob("log/*-*"))) == 2
