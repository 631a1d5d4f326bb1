"""The caller's code runs in the caller's settings, and what it changes is put back."""

import pytest
import torch
from torch import nn

import lesutil
from benchmarks.calibration.problems import linear_data, ridge
from lesutil.base.torch_settings import current_settings, using_settings

TRAIN, TEST = linear_data(0, 12, 6)


def test_fit_sees_the_callers_settings_and_leaves_no_change():
    seen = set()

    def fit(x, y, keep, seed):
        seen.add(
            (torch.get_float32_matmul_precision(), torch.backends.cuda.flash_sdp_enabled(), torch.is_grad_enabled())
        )
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        torch.backends.cuda.enable_flash_sdp(False)
        return ridge()(x, y, keep, seed)

    with using_settings({"matmul precision": "high"}):
        before = current_settings()
        lesutil.rerun(fit, TRAIN, TEST, "squared", rows=[0, 1], seeds=1)
        assert current_settings() == before and torch.is_grad_enabled()
    assert seen == {("high", True, True)}


class Mixed(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x).float()


def descend(dataset, seed):
    model = Mixed(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(30):
        for x, y in torch.utils.data.DataLoader(dataset, 60):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    return model


@pytest.mark.parametrize(
    "algorithm",
    [lesutil.Loop(descend), lesutil.Training(Mixed(4, 3), lesutil.Recipe("sgd", 0.5, 30, 60))],
    ids=["Loop", "Training"],
)
def test_a_model_under_autocast_learns(algorithm):
    x = torch.randn(160, 4, generator=torch.Generator().manual_seed(0))
    y = x[:, :3].argmax(1)
    result = lesutil.rerun(algorithm, (x[:60], y[:60]), (x[60:], y[60:]), rows=[0], seeds=1, device="cpu")
    assert result.facts["test_accuracy"] > 0.85
