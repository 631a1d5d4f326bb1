"""State that outlives a run is refused, and a cache is trusted only as far as it can be repeated."""

import os
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch

import lesutil
from benchmarks.calibration.problems import linear_data, ridge
from lesutil.algorithms.algorithm import Outputs
from lesutil.bank.store import Kept, Store
from lesutil.base.cache import Cache

TRAIN, TEST = linear_data(0, 12, 6)


def values(algorithm, **options):
    return lesutil.rerun(algorithm, TRAIN, TEST, "squared", **{"seeds": 1} | options).values


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_best_checkpoint_that_outlives_its_run_is_refused_and_not_cached(n_jobs, tmp_path):
    best = str(tmp_path / "best.npy")

    def fit(x, y, keep, seed):
        weights = np.linalg.lstsq(x[keep.numpy()], y[keep.numpy()])[0]
        if Path(best).exists():
            weights = min(weights, np.load(best), key=lambda each: np.abs(TEST[0] @ each - TEST[1]).sum())
        np.save(partial := f"{best}.{os.getpid()}.npy", weights)
        Path(partial).replace(best)
        return lambda new: new @ weights

    with pytest.raises(lesutil.InputError, match="state is kept between runs"):
        values(fit, cache=tmp_path / "cache", n_jobs=n_jobs)
    (file,) = tmp_path.glob("cache/reruns/*.sqlite")
    assert not Store(Cache.of(tmp_path / "cache"), file.stem).in_every_generation("reference")


def test_a_setting_that_only_removals_feel_is_seen_from_the_cache(tmp_path, monkeypatch):
    def fit(x, y, keep, seed):
        return ridge(l2=1.0 if keep.all() else float(os.environ["PENALTY"]))(x, y, keep, seed)

    monkeypatch.setenv("PENALTY", "1")
    values(fit, cache=tmp_path)
    monkeypatch.setenv("PENALTY", "9")
    with pytest.warns(UserWarning, match="has changed"):
        assert torch.equal(values(fit, cache=tmp_path), values(fit))


def test_two_processes_on_an_empty_cache_share_one_generation(tmp_path):
    stores = [Store(Cache.of(tmp_path), "key") for _ in range(2)]
    entry = Kept(Outputs(np.zeros(1), np.zeros(1)), None)
    assert [store.begin_generation("reference", entry, known=0) for store in stores] == [True, False]
    assert list(stores[1].in_every_generation("reference")) == [stores[0].generation]


@pytest.mark.filterwarnings("error")
def test_a_backend_that_cannot_hand_over_runs_one_by_one_is_replaced():
    with joblib.parallel_config(backend="multiprocessing"):
        torch.testing.assert_close(values(ridge(), n_jobs=2), values(ridge()))


@pytest.mark.filterwarnings("error:A worker does not")
def test_a_scripts_loader_may_have_workers_within_a_worker():
    def fit(dataset, seed):
        mean = torch.cat([y for _, y in torch.utils.data.DataLoader(dataset, 6, True, num_workers=1)]).mean()
        return lambda x: mean.expand(len(x))

    torch.testing.assert_close(*(values(lesutil.Loop(fit), rows=[0, 1], n_jobs=n_jobs) for n_jobs in (1, 2)))
