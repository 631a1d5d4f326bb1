import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import lesutil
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
