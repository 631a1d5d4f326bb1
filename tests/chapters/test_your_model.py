import csv
import json

import numpy as np
import papermill
import pytest
import torch
from in_process import run_here
from PIL import Image
from torch import nn

import lesutil
from lesutil.base.checkout import source_root
from lesutil.base.errors import InputError
from lesutil.base.seeds import seeded
from lesutil.chapters import your_model
from lesutil.chapters.your_model import head_fit, ranked, short_names, zero_head
from lesutil.data.images import ImageData, Split
from lesutil.models.backbones import Backbone, Normalise


def test_ranked_keeps_only_positive_scores():
    assert ranked(torch.tensor([0.5, -2.0, 0.0, 3.0])).tolist() == [3, 0]


def test_long_names_stay_apart():
    names = short_names(["cat", "Tomato___Leaf_disease_early", "Tomato___Leaf_disease_late"])
    assert names[0] == "cat" and len(set(names)) == 3 and max(map(len, names)) == 20


def test_a_head_too_large_is_refused_after_one_image(device):
    seen, body = [], nn.Flatten()
    body.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    split = Split(torch.zeros(1, 3, 64, 64).expand(10**6, -1, -1, -1), torch.zeros(10**6, dtype=torch.int64))
    with pytest.raises(InputError, match="GB"):
        zero_head(body, ImageData("", "", tuple(map(str, range(100))), split, split), device)
    assert set(seen) == {1} and len(seen) <= 2  # one pass sizes the batches


def test_the_chapter_finds_a_misfiled_image_among_awkward_names(tmp_path, monkeypatch):
    noise = np.random.default_rng(0)
    classes = {"a$b_{$": ((200, 0, 0), 14), "<b>": ((0, 200, 0), 9), "=1+1": ((0, 0, 200), 6)}

    def write(path, colour):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(noise.integers(0, 50, (40, 30, 3)) + colour)).save(path)

    for name, (colour, count) in classes.items():
        for i in range(count):
            write(tmp_path / "photos" / ("val" if i < 2 else "train") / name / f"{i}.PNG", colour)
    write(tmp_path / "photos/train/=1+1/misfiled.PNG", (200, 0, 0))
    out = tmp_path / "out"
    monkeypatch.setenv("LESUTIL_OUT", str(out))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "no weights"))
    notebook = source_root() / "notebooks/your_model.ipynb"
    papermill.execute_notebook(
        notebook,
        tmp_path / "ran.ipynb",
        {"data": str(tmp_path / "photos"), "backbone": "untrained"},
        progress_bar=False,
    )

    results = json.loads((out / "results.json").read_text())
    assert results["provenance"]["data"] == "photos"
    assert "a new head on an untrained ResNet" in (tmp_path / "ran.ipynb").read_text(encoding="utf-8")
    assert (results["metrics"]["m"], results["metrics"]["test_accuracy"]) == (24, 100)
    suspects, extremes = (
        list(csv.DictReader((out / f"tables/{name}.csv").read_text(encoding="utf-8-sig").splitlines()))
        for name in ("suspects", "helpful_harmful")
    )
    assert (suspects[0]["file"], suspects[0]["label"]) == ("train/=1+1/misfiled.PNG", "'=1+1")
    most_harmful = next(row for row in extremes if float(row["change in mean test loss"]) > 0)
    assert most_harmful["file"] == "train/=1+1/misfiled.PNG"
    report = (out / "report.html").read_text(encoding="utf-8")
    assert ": train/=1+1/misfiled.PNG" in report and "of this change" in report
    assert "drop_suspects_high" in results["metrics"]


def test_the_advice_is_tried_with_the_training_that_was_measured():
    draws = torch.Generator().manual_seed(0)
    x, y = torch.randn(60, 4, generator=draws), torch.arange(60) % 3
    train, test = (x[:40], y[:40]), (x[40:], y[40:])
    refit = lesutil.leave_one_out(nn.Linear(4, 3), train, test, l2=0.1, method="retrain", rows=[5], device="cpu")
    trial = lesutil.what_if(head_fit(0.1, "abc"), train, test, drop=[5], seeds=2)
    assert (trial.before, trial.value) == pytest.approx(
        (refit.facts["test_loss"], -float(refit.values.mean())), abs=1e-4
    )


def test_a_fine_tuned_body_is_measured_through_every_layer(tmp_path, monkeypatch):
    with seeded(0, "body"):
        body = nn.Sequential(Normalise([0.5] * 3, [0.25] * 3), nn.Flatten(), nn.Linear(48, 8), nn.Tanh())
    monkeypatch.setattr(your_model, "load_backbone", lambda *_, **__: Backbone("a small body", body.eval(), 4))
    given = {"data": "digits", "m": 100, "check_rows": 2, "fine_tune_epochs": 10, "fine_tune_lr": 0.01}
    metrics = run_here("your_model", given, tmp_path)["metrics"]
    assert metrics["agreement_p_value"] < 0.05 and {"drop_suspects", "drop_harmful"} <= metrics.keys()
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "fine-tuned for 10 epochs" in report and "of this change" in report
