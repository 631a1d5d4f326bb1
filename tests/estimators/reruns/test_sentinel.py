"""A value is right only if its two runs were made alike: on a cache, on workers, on threads and in a stack."""

import copy
import os
import subprocess
import sys
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import sklearn
import torch
from sklearn import compose, datasets, linear_model, pipeline, preprocessing
from torch import nn

import lesutil
from benchmarks.calibration.problems import linear_data, ridge

pytestmark = pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning")
TRAIN, TEST = linear_data(0, 12, 6)
POINTS = torch.tensor(TRAIN[0]), torch.arange(12) % 3


def values(algorithm, **options):
    return lesutil.rerun(algorithm, TRAIN, TEST, "squared", **{"seeds": 1} | options).values


def from_the_environment(x, y, keep, seed):
    return ridge(l2=float(os.environ["PENALTY"]))(x, y, keep, seed)


def test_a_stale_cache_gives_the_new_values_and_keeps_the_old(tmp_path, monkeypatch, recwarn):
    for penalty, is_new in ((1, False), (30, True), (1, False), (30, False)):
        monkeypatch.setenv("PENALTY", str(penalty))
        recwarn.clear()
        assert torch.equal(values(from_the_environment, cache=tmp_path), values(ridge(l2=penalty)))
        assert ["has changed" in str(said.message) for said in recwarn] == [True] * is_new


def test_a_run_is_checked_before_it_is_kept_and_a_damaged_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("PENALTY", "nan")
    with pytest.raises(lesutil.InputError, match="not finite"):
        values(from_the_environment, cache=tmp_path)
    monkeypatch.setenv("PENALTY", "1")
    assert torch.equal(values(from_the_environment, cache=tmp_path), values(ridge()))
    (file,) = tmp_path.glob("reruns/*.sqlite")
    kept = ridge()(*TRAIN, torch.arange(12) != 3, 0)(TEST[0]).tobytes()
    for damage in (lambda whole: b"no database" * 100, lambda whole: whole.replace(kept, kept[::-1])):
        file.write_bytes(damage(file.read_bytes()))
        with pytest.warns(UserWarning, match="damaged"):
            assert torch.equal(values(from_the_environment, cache=tmp_path), values(ridge()))


def test_a_doubt_is_said_again_from_the_cache_and_is_saved(tmp_path):
    training = lesutil.Training(nn.Linear(4, 1).double(), lesutil.Recipe("sgd", 3.0, 10, 24, loss="squared"))
    for _ in range(2):
        with pytest.warns(lesutil.UnsafeEstimateWarning, match="diverges"):
            lesutil.rerun(training, TRAIN, TEST, seeds=1, cache=tmp_path).save(tmp_path / "s")
    assert "diverges" in repr(lesutil.load(tmp_path / "s"))


def test_saturated_units_do_not_hide_divergence():
    model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).double()
    with pytest.raises(lesutil.InputError, match="diverged"):
        lesutil.rerun(lesutil.Training(model, lesutil.Recipe("sgd", 1e300, 2, 6)), POINTS, POINTS)


def test_a_fit_that_trains_one_model_further_is_refused():
    model = nn.Linear(4, 1).double()

    def fit(x, y, keep, seed):
        model.bias.data += 1
        return lambda new: model(torch.tensor(new))

    with pytest.raises(lesutil.InputError, match="build on the last"):
        values(fit)


def test_threads_do_not_share_their_random_draws():
    def fit(x, y, keep, seed):
        time.sleep(0.005)  # another thread gets its turn
        return ridge(l2=float(torch.rand(())) + np.random.rand())(x, y, keep, seed)

    with joblib.parallel_config(backend="threading"):
        assert torch.equal(values(fit, n_jobs=2), values(fit))


@pytest.mark.filterwarnings("error")
def test_workers_get_the_callers_settings():
    sides = [(pd.DataFrame(x, columns=list("abcd")), y) for x, y in (TRAIN, TEST)]
    picked = compose.make_column_transformer(("passthrough", ["a", "d"]))
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), picked, linear_model.Ridge())
    with sklearn.config_context(transform_output="pandas"):
        torch.testing.assert_close(*(lesutil.rerun(model, *sides, "squared", n_jobs=n).values for n in (1, 2)))

    def fit(x, y, keep, seed):
        shift = float(torch.randn(())) + torch.is_autocast_enabled("cpu")
        return lambda new: new @ x[keep.numpy()].mean(0) + shift

    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(values(fit, n_jobs=2), values(fit))
    finally:
        torch.set_default_dtype(torch.float32)


def test_workers_whose_memory_grows_are_replaced_without_a_word(recwarn):
    here = os.getpid()

    def fit(x, y, keep, seed):
        if os.getpid() != here and not keep[3:5].all():  # joblib looks once a second, for 300 MB more
            os.leaked = np.ones(45_000_000)
            time.sleep(1.05)
        return ridge()(x, y, keep, seed)

    assert torch.equal(values(fit, n_jobs=2), values(fit))
    assert not recwarn.list


def test_a_worker_that_differs_is_not_used_and_one_that_dies_names_the_run():
    here = os.getpid()

    class Elsewhere(linear_model.Ridge):
        def fit(self, x, y):
            if self.tol == 1 and os.getpid() != here and len(y) < 12:
                os._exit(1)
            return super().fit(x, y * (2 if self.tol != 1 and os.getpid() != here else 1))

    with pytest.warns(UserWarning, match="made here"):
        torch.testing.assert_close(values(Elsewhere(), n_jobs=2), values(linear_model.Ridge()))
    with pytest.raises(lesutil.InputError, match=r"died in the run without training row 0 \(seed 0\)"):
        values(Elsewhere(tol=1), n_jobs=2)


@pytest.mark.slow
def test_workers_end_with_their_parent():
    script = (
        "import time, numpy as np, lesutil; from sklearn.linear_model import Ridge; side = np.eye(6), np.arange(6.0)\n"
        "lesutil.rerun(Ridge(), side, side, 'squared', n_jobs=2); print(flush=True); time.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children()
        parent.kill()
    alive = psutil.wait_procs(workers, timeout=20)[1]
    assert len(workers) >= 2 and all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


def test_rounding_in_a_stack_is_no_effect():
    warnings.filterwarnings("ignore", "Rounding decides")  # wherever a stack rounds otherwise
    x, y = map(torch.tensor, datasets.load_digits(return_X_y=True))
    x, y[:4] = x.float() / 16, 10  # a class of weight 0
    hidden = [layer for width in (64, 32) for layer in (nn.Linear(width, 32), nn.LayerNorm(32), nn.ReLU())]
    recipe = lesutil.Recipe("sgd", 0.2, 15, 10, momentum=0.9, loss=nn.CrossEntropyLoss((torch.arange(11) < 10).float()))
    training = lesutil.Training(nn.Sequential(*hidden, nn.Linear(32, 11)), recipe)
    found = lesutil.rerun(training, (x[:200], y[:200]), (x[300:350], y[300:350]), rows=range(5), seeds=1).values
    assert not found[:4].any() and found[4].abs().max() > 0.1


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.draws = 0, np.random.default_rng(3)

    def forward(self, x):
        self.calls += self.training
        return x * min(1, self.calls / 8) + (self.training and self.draws.normal() / 3)


def descent(model, x, y, without):
    """For `RECIPE`, which has one batch an epoch."""
    model, kept = copy.deepcopy(model), torch.arange(12) != without
    optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], 0.3)
    for _ in range(5):
        optimizer.zero_grad()
        (nn.functional.cross_entropy(model(x[kept]), y[kept], reduction="sum") / 12).backward()
        optimizer.step()
    return nn.functional.cross_entropy(model.eval()(x), y, reduction="none").detach()


SHARED, FROZEN = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())


@pytest.mark.parametrize(
    "body",
    [[nn.Linear(4, 4), Stateful()], [SHARED, nn.Tanh(), SHARED], [FROZEN.requires_grad_(False).eval()]],
    ids=["python state", "a layer used twice", "frozen and in eval mode"],
)
def test_every_stack_starts_afresh(body, monkeypatch):
    monkeypatch.setattr("lesutil.algorithms.side_by_side._MOST_SIDE_BY_SIDE", 4)
    model = nn.Sequential(*body, nn.Linear(4, 3)).double()
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="train and test overlap"):
        found = lesutil.rerun(lesutil.Training(model, lesutil.Recipe("sgd", 0.3, 5, 12)), POINTS, POINTS)
    expected = descent(model, *POINTS, -1) - torch.stack([descent(model, *POINTS, row) for row in range(12)])
    torch.testing.assert_close(found.values, expected)
    assert found.facts["side_by_side"] == 4 and found.facts["random"] is False
