"""The chapters that rerun a training, and what their prose concludes from the committed records."""

import numpy as np
import pytest
import torch
from in_process import run_here
from tiny import TINY

import lesutil
from lesutil.chapters import stability
from lesutil.chapters.two_layer import network as two_layer
from lesutil.chapters.two_layer import reruns
from lesutil.report import records
from lesutil.training.train import train


def test_the_reruns_are_of_the_network_that_is_estimated():
    sides = [two_layer.draw_examples(40, 3, 7, side, torch.device("cpu")) for side in ("train", "test")]
    start, recipe = two_layer.TwoLayer(3, 5, 7), lesutil.Recipe("sgd", 1.0, 3, 10, 1e-6, "squared", clip_weights=1.0)
    rerun = lesutil.rerun(lesutil.Training(start, recipe), *sides, rows=[0], seeds=[7])
    estimate = two_layer.influence(train(start, sides[0], recipe, seed=7), *sides, 1e-6, rows=[0])
    assert rerun.facts["test_loss"] == pytest.approx(estimate.facts["test_loss"], rel=1e-12)


def test_rows_come_from_every_ranking_and_from_each_class_in_turn():
    beta = two_layer.Beta({}, *torch.tensor([[9, 1, 2, 3], [9, 8, 1, 2], [0, 1, 9, 3]])[[0, 1, 0, 2]], None, None)
    assert reruns.likely_largest([beta], 3).tolist() == [0, 2, 3]
    assert stability.in_turn(torch.tensor([0, 0, 0, 1, 1, 2]), 5).tolist() == [0, 3, 5, 1, 4]


def test_the_record_of_two_layer_bears_out_its_explanation():
    record = records.load("two_layer")
    assert record.arrays["rerun_rows"] == [300, 100] and len(record.arrays["rerun_B"]) == record.parameters["seeds"]
    scores = record.floats("time_scores")
    assert (np.diff(scores[:, 0, 1]) > 0).all()
    assert (scores[:, 2, 3] < scores[:, 1, 3]).all()


@pytest.mark.parametrize(
    "changed",
    [
        {"architecture": "cnn", "optimizer": "adamw", "schedule": "cosine", "label_noise": 0.2, "seeds": 1, "rows": 1},
        pytest.param({"architecture": "resnet18", "seeds": 1, "rows": 1}, marks=pytest.mark.slow),
    ],
)
def test_a_reader_changes_the_algorithm_and_only_that_network_runs(changed, tmp_path):
    metrics = run_here("stability", TINY["stability"] | changed, tmp_path)["metrics"]
    assert sum(name.endswith("_M_beta") for name in metrics) == 2  # with its control


@pytest.mark.slow
def test_only_the_free_intercept_breaks_a_bound(tmp_path):
    metrics = (
        run_here("kernels", {}, tmp_path / "kernels")["metrics"] | run_here("sgd", {}, tmp_path / "sgd")["metrics"]
    )
    shares = {name: share for name, share in metrics.items() if name.endswith("_share_of_bound")}
    assert shares.pop("svc_share_of_bound") > 10 and len(shares) == 6 and max(shares.values()) <= 1
    # So the lemma cannot lose a factor and pass.
    assert min(shares["linearsvc_share_of_bound"], shares["linearsvr_share_of_bound"]) > 0.9


@pytest.mark.slow
def test_your_model_says_that_the_diagonal_of_noise_is_what_labels_alone_give(stand_in_weights, tmp_path, capsys):
    draws, labels = np.random.default_rng(0), np.arange(200) % 10
    images = draws.integers(256, size=(2, 200, 32, 32, 3), dtype=np.uint8)
    np.savez(tmp_path / "noise.npz", x_train=images[0], y_train=labels, x_test=images[1], y_test=labels)
    run_here("your_model", {"data": str(tmp_path / "noise.npz"), "pixels": 32, "check_rows": 2}, tmp_path / "run")
    said = capsys.readouterr().out
    assert "and labels alone give" in said and "no sign of resemblance" in said
