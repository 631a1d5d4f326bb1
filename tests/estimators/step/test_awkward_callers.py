"""Models that checkpoint or are lazy, and losses that change between calls."""

from functools import cache, partial

import pytest
import torch
from estimators.cases import Net, mlp
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import lesutil

X = torch.randn(12, 4, generator=torch.Generator().manual_seed(0)).double()
SIDES = (X[:8], torch.arange(8) % 3), (X[8:], torch.arange(4) % 3)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("method", ["exact", "first-order"])
@pytest.mark.parametrize("is_reentrant", [True, False])
@pytest.mark.parametrize("start", [0, 1])
def test_checkpointing_changes_no_value(method, is_reentrant, start):
    def run(model, x):
        x = model.body[:start](x)
        if not x.requires_grad:  # a reentrant checkpoint needs an input with a gradient
            x = x + torch.zeros((), requires_grad=True)
        return model.body[2](checkpoint(model.body[start:2], x, use_reentrant=is_reentrant))

    body = nn.Sequential(nn.Linear(4, 4), mlp(4), nn.Linear(4, 3)).double()
    step = partial(lesutil.sgd_step, lr=0.01, method=method)
    torch.testing.assert_close(step(Net(run, body=body), *SIDES).values, step(body, *SIDES).values)


@pytest.mark.parametrize("layer", [nn.LazyLinear(3), nn.LazyBatchNorm1d(affine=False)])
def test_a_lazy_layer_is_named_with_its_remedy(layer):
    model = nn.Sequential(nn.Linear(4, 3), layer).double()
    with pytest.raises(lesutil.InputError, match="lazy layer.*one batch first"):
        lesutil.Training(model, lesutil.Recipe("sgd", 0.1, 1, 4))
    model(X[:2])
    assert lesutil.sgd_step(model, *SIDES).values.any()


def scaled(decorator):
    @decorator
    def loss(outputs, labels):
        return loss.scale * functional.cross_entropy(outputs, labels)

    loss.scale = 1
    return loss, lambda: setattr(loss, "scale", 2)


def by_a_helper(make, name="scale"):
    helper = make()
    setattr(helper, name, 1)
    return lambda f, y: getattr(helper, name) * functional.cross_entropy(f, y), lambda: setattr(helper, name, 2)


class Forgetful:
    def __getstate__(self):
        return {}


def by_its_mode():
    class Loss(nn.Module):
        def forward(self, outputs, labels):
            return (1 if self.training else 2) * functional.cross_entropy(outputs, labels)

    loss = Loss()
    return loss, loss.eval


@pytest.mark.parametrize(
    "make",
    [
        partial(scaled, lambda loss: loss),
        partial(scaled, torch.enable_grad()),
        partial(by_a_helper, lambda: cache(lambda: None)),
        partial(by_a_helper, lambda: torch.enable_grad()(lambda: None), "_scale"),
        partial(by_a_helper, lambda: torch.ones(1)),
        partial(by_a_helper, Forgetful),
        by_its_mode,
    ],
)
def test_the_cache_sees_a_changed_attribute_of_the_loss(make, tmp_path):
    loss, double_it = make()
    step = partial(lesutil.sgd_step, mlp(), *SIDES, lr=0.01, method="first-order", loss=loss, cache=tmp_path)
    before = step().values
    kept = set(tmp_path.rglob("*.pt"))
    assert torch.equal(step().values, before) and kept and set(tmp_path.rglob("*.pt")) == kept
    double_it()
    torch.testing.assert_close(step().values, 4 * before)
