"""The chapters that rerun a training, and what their prose concludes from the committed records."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from in_process import run_here
from tiny import TINY

import lesutil
from lesutil.chapters import stability
from lesutil.chapters.two_layer import bounds, reruns
from lesutil.chapters.two_layer import network as two_layer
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


@pytest.mark.parametrize(("source", "key"), [(reruns.PAPER, "own_beta"), (reruns.RERUNS, "rerun_own_beta")])
def test_the_bounds_cover_own_losses_and_refuse_a_record_without_them(source, key):
    record = records.load("two_layer")
    assert bounds.by_source(record).M_beta[source] == record.metrics[key] > record.metrics[key.replace("own", "M")]
    without = {name: value for name, value in record.metrics.items() if name != key}
    with pytest.raises(KeyError, match=key):
        bounds.by_source(replace(record, metrics=without))


def test_the_clipped_constants_and_gaps_are_those_of_plain_trainings(tmp_path):
    given = TINY["two_layer"] | {"m": 20, "test_points": 30, "batch_size": 20, "clip_at": 0.9, "l2": 0.01}
    metrics = run_here("two_layer", given, tmp_path)["metrics"]
    cpu, start = torch.device("cpu"), two_layer.TwoLayer(10, given["hidden"], 0)

    def losses(examples, points, without=None):
        """Full-batch descent, in which a removed row's term is left out of the sum."""
        (x, y), network = examples, copy.deepcopy(start)
        kept = torch.arange(len(y)) != (-1 if without is None else without)
        for _ in range(given["epochs"]):
            network.zero_grad()
            ((network(x)[:, 0] - y)[kept].square().sum() / len(y)).backward()
            for weights in network.parameters():
                weights.data = (weights.data - weights.grad - given["l2"] * weights.data).clamp(-1, 1)
        return (network(points[0])[:, 0] - points[1]).square().clamp(max=0.9).detach()

    training, test = two_layer.draw_examples(20, 10, 0, "train", cpu), two_layer.draw_examples(30, 10, 0, "test", cpu)
    beta = 20 * torch.stack([losses(training, test, row) - losses(training, test) for row in range(20)]).abs()
    own = 20 * torch.stack([losses(training, training, row) - losses(training, training) for row in range(20)]).abs()
    expected = {"M_beta": max(beta.max(), own.diagonal().max()), "B": beta.mean(1).max(), "D": own.diagonal().mean()}
    for name, value in expected.items():
        assert metrics[f"clipped_{name}"] == pytest.approx(float(value), rel=1e-4)
    fresh = two_layer.draw_examples(given["fresh_points"], 10, 0, "fresh", cpu)
    sets = [two_layer.draw_examples(20, 10, 0, f"set {draw}", cpu) for draw in range(given["training_sets"])]
    gaps = [float(losses(each, fresh).mean() - losses(each, each).mean()) for each in sets]
    assert metrics["true_gap"] == pytest.approx(np.mean(gaps))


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
