"""The notebooks that readers downloaded from a release still run, and today's give every metric that they gave."""

import json
from pathlib import Path

import pytest
from tiny import TINY

from lesutil.runner.cli import main

QUICK = ("two_layer", "replication", "definitions")
SURFACES = [json.loads(path.read_text()) for path in Path(__file__).parent.glob("*/surface.json")]
NAMES = sorted({name for surface in SURFACES for name in surface["notebooks"]})


def metrics(notebook, name, out):
    assert main(["run", str(notebook), "-y", json.dumps(TINY.get(name, {})), "--out", str(out)]) == 0
    return json.loads((out / "results.json").read_text())["metrics"]


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in NAMES])
def test_a_released_notebook_runs(checkout, name, stand_in_weights, tmp_path):
    metrics(checkout / f"notebooks/{name}.ipynb", name, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_todays_notebook_keeps_every_metric(checkout, name, stand_in_weights, tmp_path):
    old = metrics(checkout / f"notebooks/{name}.ipynb", name, tmp_path / "old")
    assert old.keys() <= metrics(name, name, tmp_path / "new").keys()
