import copy

import numpy as np
import pytest
import torch

from lesutil.base.quick_copies import copied_storages, quick_clone, tensor_in

LARGE = torch.arange(2**21, dtype=torch.float32).view(-1, 4)


@pytest.mark.parametrize("tensor", [LARGE, LARGE.T, LARGE[1:, ::2], LARGE[:3], LARGE[:0], LARGE[0].expand(5, 4)])
def test_a_quick_clone_is_a_clone(tensor):
    quick, plain = quick_clone(tensor), tensor.clone()
    assert torch.equal(quick, plain) and quick.stride() == plain.stride()
    assert not quick.numel() or quick.untyped_storage().data_ptr() != tensor.untyped_storage().data_ptr()


def test_a_deep_copy_takes_the_copied_memory_and_keeps_its_views():
    parts = [LARGE, LARGE[:, 1], torch.ones(3), torch.eye(2).to_sparse(), "text"]
    memo = copied_storages(parts)
    (storage,) = memo["torch"].values()
    whole, column, *_ = copy.deepcopy(parts, memo)
    assert whole.data_ptr() == storage.data_ptr() != LARGE.data_ptr()
    assert torch.equal(whole, LARGE)
    whole.add_(1)
    assert torch.equal(column, LARGE[:, 1] + 1)


@pytest.mark.parametrize("copy_of", [quick_clone, lambda tensor: copy.deepcopy(tensor, copied_storages([tensor]))])
def test_copies_of_a_mapped_file_see_nothing_of_each_other(copy_of, tmp_path):
    np.save(tmp_path / "large.npy", LARGE.numpy())
    tensor = tensor_in(np.load(tmp_path / "large.npy", mmap_mode="c"))
    first = copy_of(tensor).add_(1)
    second = copy_of(tensor)
    assert torch.equal(first, LARGE + 1) and torch.equal(second, LARGE) and torch.equal(tensor, LARGE)
    assert torch.equal(copy_of(tensor[:3, 1:]), LARGE[:3, 1:])
    assert np.array_equal(np.load(tmp_path / "large.npy"), LARGE.numpy())
    assert not second.untyped_storage().resizable()  # a map, and no copy
