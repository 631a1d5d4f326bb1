"""Every notebook that takes `device`, on a real GPU or the pretend one."""

import re

import pytest
import torch
from in_process import run_here
from pretend_gpu import pretend_gpu
from tiny import TINY

from lesutil.base.cache import default_cache_folder
from lesutil.chapters import pretrained
from lesutil.chapters.stepwise import trajectories as stepwise
from lesutil.models.from_scratch import body_from_scratch
from lesutil.models.resnet import random_body
from lesutil.report.run import Run
from lesutil.runner.execute.notebooks import Notebook, notebook_paths

NAMES = [name for name, path in notebook_paths().items() if "device" in Notebook.skim(path).parameters]


CASES = [pytest.param(name, TINY[name], id=name) for name in NAMES]
CASES += [pytest.param("influence", TINY["influence"] | {"variations": True, "models": ["linear"]}, id="variations")]
CASES += [
    pytest.param("influence", TINY["influence"] | {"precision": "float32", "models": ["linear"]}, id="float32"),
    pytest.param("fine_grained", TINY["fine_grained"] | {"resnet": "cifar"}, id="Table 2, cifar"),
]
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
    assert cold["provenance"]["device"] == torch.cuda.get_device_name()
    assert not cold["provenance"]["notices"] and cold["metrics"]
    halve(default_cache_folder())
    assert run_here(name, parameters, tmp_path / "half")["metrics"] == pytest.approx(cold["metrics"], rel=1e-6)


@pytest.fixture
def few_images(monkeypatch):
    """Every run's data are two images of each class, so that an epoch on all of them takes a moment."""
    load = Run.images
    monkeypatch.setattr(Run, "images", lambda run: load(run).draw(2, 0))


def test_paper_trains_the_cifar_variants_body_from_scratch(gpu, few_images, monkeypatch, tmp_path):
    bodies = []

    def watched(*arguments, **options):
        bodies.append(body_from_scratch(*arguments, **options))
        return bodies[-1]

    monkeypatch.setattr(pretrained, "body_from_scratch", watched)
    given = {"profile": "paper", "resnet": "cifar", "models": ["pretrained"], "scratch_epochs": 1}
    results = run_here("influence", TINY["influence"] | given | {"seeds": 1, "variations": False}, tmp_path)
    assert results["parameters"]["body"] == "from_scratch" and "pretrained_ratio" in results["metrics"]
    (body,), first = bodies, random_body(0, "cifar")
    assert body.conv1.weight.shape == first.conv1.weight.shape
    assert not torch.equal(body.conv1.weight.cpu(), first.conv1.weight)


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
