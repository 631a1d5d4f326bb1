"""Dropout on a GPU draws as it does on the CPU and under `vmap`, also inside attention."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from lesutil.training import layers


class Kernels(TorchDispatchMode):
    """Notes the kernels that run."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.__name__.partition(".")[0])
        return func(*args, **(kwargs or {}))


def fused(given, p=0.5, training=True):
    """What dropout calls on CUDA."""
    return torch.native_dropout(given, p, training)[0]


def test_dropout_inside_attention_is_unfused_and_keeps_its_values_and_gradients(monkeypatch):
    attention, x = nn.MultiheadAttention(4, 2, dropout=0.5), torch.randn(5, 3, 4, requires_grad=True)

    def run():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            outputs = attention(x, x, x)[0]
        return outputs, torch.autograd.grad(outputs.square().sum(), x)[0]

    expected = run()
    monkeypatch.setattr(functional, "dropout", fused)
    with Kernels() as without:
        run()
    with Kernels() as within, layers.unfused_dropout(torch.device("cuda")):
        found = run()
    assert "native_dropout" in without.names - within.names
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("need_weights", [True, False])
def test_attention_draws_the_same_masks_alone_and_side_by_side(device, need_weights):
    attention, x = nn.MultiheadAttention(4, 2, dropout=0.5).to(device), torch.randn(2, 5, 3, 4).to(device)

    def run(x):
        return attention(x, x, x, need_weights=need_weights)[0]

    def seeded(function, x):
        with torch.random.fork_rng(devices=[]), layers.unfused_dropout(torch.device("cuda")):
            torch.manual_seed(0)
            with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
                return function(x)

    torch.testing.assert_close(seeded(torch.vmap(run, randomness="same"), x)[1], seeded(run, x[1]))
