"""Every notebook that takes `device`, on the pretend GPU."""

import re

import pytest
from in_process import run_here
from pretend_gpu import pretend_gpu
from tiny import TINY

from lesutil.base.cache import default_cache_folder
from lesutil.chapters.stepwise import trajectories as stepwise
from lesutil.runner.execute.notebooks import Notebook, notebook_paths

NAMES = [name for name, path in notebook_paths().items() if "device" in Notebook.skim(path).parameters]


CASES = [pytest.param(name, TINY[name], id=name) for name in NAMES]
CASES += [pytest.param("influence", TINY["influence"] | {"variations": True, "models": ["linear"]}, id="variations")]
CASES += [
    pytest.param(name, TINY[name] | more, id=f"{name}, as in paper", marks=pytest.mark.slow)
    for name, more in {
        "influence": {"variations": True, "body": "fine_tuned"},
        "stepwise": {"variations": True},
        "certified": {"pretrained": True},
    }.items()
]


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_from_a_cold_cache_and_from_a_half_filled_one(name, parameters, gpu, halve, stand_in_weights, tmp_path):
    cold = run_here(name, parameters, tmp_path / "cold")
    assert cold["provenance"]["device"] == "Pretend GPU" and not cold["provenance"]["notices"] and cold["metrics"]
    halve(default_cache_folder())
    assert run_here(name, parameters, tmp_path / "half")["metrics"] == pytest.approx(cold["metrics"], rel=1e-6)


class Started(Exception):
    pass


@pytest.mark.parametrize(
    ("capability", "given", "method", "time"),
    [((8, 0), None, "exact", None), ((7, 5), None, "first-order", "s|min"), ((8, 9), "exact", "exact", "min|h")],
)
def test_exact_steps_are_for_fast_cards_and_a_slow_one_says_how_long(
    capability, given, method, time, tmp_path, monkeypatch, capsys
):
    def stop(*_, **__):
        raise Started

    monkeypatch.setattr(stepwise, "follow", stop)
    with pretend_gpu(16e9, capability), pytest.raises(Started) as stopped:
        run_here("stepwise", {"profile": "paper", "resnet_method": given}, tmp_path)
    assert stopped.traceback[-2].frame.f_locals["model"].method == method
    said = capsys.readouterr().err
    if time:
        assert re.search(rf"slow at float64.*exact steps will take about [\d.]+ ({time})", said)
    else:
        assert "slow at float64" not in said and "exact steps" not in said
