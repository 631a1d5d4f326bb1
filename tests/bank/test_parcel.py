import gc
import pickle
import weakref

import joblib
import numpy as np
import pytest
import torch
from joblib import _memmapping_reducer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from torch.utils.data import TensorDataset

import lesutil
from benchmarks.calibration.problems import linear_data
from lesutil.bank.bank import Bank
from lesutil.bank.making import OutputCheck
from lesutil.bank.parcel import Parcel

LARGE = torch.arange(2**19, dtype=torch.float32).view(-1, 4)


@pytest.mark.parametrize(
    "tensor", [LARGE, LARGE[1:], LARGE.T, LARGE[:3], LARGE.repeat(2, 1).bfloat16(), LARGE.clone().requires_grad_()]
)
def test_a_tensor_arrives_as_it_was(tensor):
    array = np.arange(2**18)
    once, again, arrived, function = pickle.loads(pickle.dumps(Parcel((tensor, tensor, array, lambda: 7)))).contents
    assert once is again and torch.equal(once, tensor)
    assert (once.dtype, once.stride(), once.requires_grad) == (tensor.dtype, tensor.stride(), tensor.requires_grad)
    assert np.array_equal(arrived, array) and function() == 7


@pytest.mark.slow
def test_a_jobs_data_is_let_go_without_a_collection_of_cycles():
    packed = pickle.dumps(Parcel(np.zeros(2**18)))
    gc.disable()
    try:
        arrived = weakref.ref(pickle.loads(packed).contents)
        assert arrived() is None
    finally:
        gc.enable()


def test_workers_get_a_large_tensor_without_its_being_pickled(monkeypatch):
    def fit(inputs, labels, keep, seed):
        mean = inputs[keep].mean()
        return lambda new: mean.expand(len(new))

    def note_its_size(tensor, protocol):
        sizes.append(tensor.numel())
        return reduce(tensor, protocol)

    sizes, reduce = [0], torch.Tensor.__reduce_ex__
    monkeypatch.setattr(torch.Tensor, "__reduce_ex__", note_its_size)
    x = torch.randn(10, 2**16, generator=torch.Generator().manual_seed(0)).double()
    sides = (x[:8], x[:8, 0].clone()), (x[8:].clone(), x[8:, 0].clone())
    shared = lesutil.rerun(fit, *sides, "squared", n_jobs=2)
    assert 0 < max(sizes) < x[:8].numel()
    torch.testing.assert_close(shared.values, lesutil.rerun(fit, *sides, "squared").values)


@pytest.fixture
def dumps(monkeypatch, tmp_path):
    """The size of each array that joblib writes for its workers, which it does under `tmp_path`."""

    def noted(array, file):
        sizes.append(array.nbytes)
        return dump(array, file)

    sizes, dump = [], _memmapping_reducer.dump
    monkeypatch.setattr(_memmapping_reducer, "dump", noted)
    with joblib.parallel_config(temp_folder=str(tmp_path)):
        yield sizes


def wide_sides():
    x = torch.randn(12, 2**16, generator=torch.Generator().manual_seed(0)).double()
    return TensorDataset(x[:10].clone(), x[:10, 0].clone()), TensorDataset(x[10:].clone(), x[10:, 0].clone())


@pytest.mark.parametrize("alters", [False, True])
def test_the_data_is_sent_once_for_all_stages_and_checks(alters, dumps, tmp_path):
    def fit(dataset, seed):
        if alters:
            dataset.tensors[0].mul_(2)
        mean = torch.stack([dataset[row][0].mean() for row in range(len(dataset))]).mean() + torch.rand(()) / 1e4
        return lambda x: mean + x[:, 1]

    alone, shared = (lesutil.rerun(lesutil.Loop(fit), *wide_sides(), "squared", n_jobs=n, max_runs=60) for n in (1, 2))
    assert dumps == [wide_sides()[0].tensors[0].nbytes] * (1 + alters)  # the rows as the script left them are others
    assert not list(tmp_path.rglob("*.pkl"))
    torch.testing.assert_close(shared.values, alone.values)
    torch.testing.assert_close(shared.self_values, alone.self_values)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["during a stage", "between stages"])
def test_an_interrupt_leaves_no_data_behind(place, dumps, tmp_path, monkeypatch):
    def fit(inputs, labels, keep, seed):
        mean = inputs[keep].mean()
        return lambda new: mean.expand(len(new))

    def interrupt(*args, **kwargs):
        if dumps:
            raise KeyboardInterrupt
        return usual(*args, **kwargs)

    owner, name = (OutputCheck, "__call__") if place == "during a stage" else (Bank, "_finish")
    usual = getattr(owner, name)
    monkeypatch.setattr(owner, name, interrupt)
    with pytest.raises(KeyboardInterrupt) as held:  # its traceback keeps every frame alive, as a notebook does
        lesutil.rerun(fit, *(side.tensors for side in wide_sides()), "squared", n_jobs=2)
    assert held.traceback and not list(tmp_path.rglob("*.pkl"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error:A worker does not")
def test_an_estimator_may_use_joblibs_processes_itself():
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, cv=2, n_jobs=2)
    alone, shared = (lesutil.rerun(search, *linear_data(0, 6, 3), n_jobs=n_jobs) for n_jobs in (1, 2))
    torch.testing.assert_close(shared.values, alone.values)
