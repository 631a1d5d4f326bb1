from unittest import mock

import pytest
import torch
from pretend_gpu import pretend_gpu

from lesutil.base import device as module
from lesutil.base.device import block_size, describe_device, require_memory, resolve_device
from lesutil.base.errors import InputError


def test_auto_takes_cuda_when_it_is_there(monkeypatch):
    with pretend_gpu():
        assert resolve_device("auto").type == "cuda"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert resolve_device("auto").type == "cpu"


@pytest.mark.parametrize(("starts", "capability", "cause"), [(False, (8, 0), "driver"), (True, (7, 0), "7.0.*7.5")])
def test_a_card_that_is_counted_but_cannot_run_is_not_used(starts, capability, cause):
    with pretend_gpu(capability=capability), mock.patch.object(torch.cuda, "is_available", lambda: starts):
        with pytest.raises(InputError, match=cause):
            resolve_device("cuda")
        with pytest.warns(UserWarning, match=f"on the CPU.*{cause}"):
            assert resolve_device("auto").type == "cpu"


def test_each_device_present_resolves_and_has_a_name(device):
    assert resolve_device(str(device)) == device
    assert describe_device(device).startswith("CPU") == (device.type == "cpu")


@pytest.mark.parametrize(("name", "cause"), [("gpu", "'gpu'"), ("mps", "float64"), ("cuda:99", "is not here")])
def test_an_unusable_device_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        resolve_device(name)


def test_blocks_follow_the_free_memory(monkeypatch):
    monkeypatch.setattr(module, "free_memory", lambda device: 8e9)
    assert block_size(1e6, torch.device("cuda")) == 1000
    assert block_size(1e6, torch.device("cpu")) == 64
    assert block_size(1e12, torch.device("cpu")) == 1


def test_work_that_cannot_fit_is_refused(device):
    require_memory(1, device, "a byte", "")
    with pytest.raises(InputError, match="The matrix needs .* GB.*Use rows"):
        require_memory(1e18, device, "The matrix", "Use rows.")


def test_a_name_may_be_in_any_case():
    assert resolve_device("CPU") == torch.device("cpu") and resolve_device("Auto") == resolve_device("auto")
