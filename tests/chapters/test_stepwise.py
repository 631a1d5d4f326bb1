import numpy as np
import pytest
import torch
from in_process import run_here
from tiny import TINY

from lesutil.base.errors import InputError
from lesutil.chapters import paper
from lesutil.chapters.stepwise import page as stepwise
from lesutil.chapters.stepwise.figures import epoch_slider, panels, ratio_curves
from lesutil.report import records
from lesutil.report.records import Record

EPOCHS = {"resnet": [0, 10], "linear": [0, 5, 10], "random_features": [5]}


@pytest.fixture
def record():
    arrays = {"class_names": ["<b>", "$a$"], "model_titles": list(stepwise.MODELS.items())}
    for name, epochs in EPOCHS.items():
        maps = [[[-4.0 - epoch, 1.0], [2.0, None]] for epoch in epochs]
        arrays |= {f"{name}_epochs": epochs, f"{name}_signed": maps, f"{name}_absolute": maps}
        arrays[f"{name}_accuracy"] = [[[seed + epoch, 50] for epoch in epochs] for seed in (0, 7, 2)]
        arrays[f"{name}_control_ratio"] = [1.0] * len(epochs)
        arrays[f"{name}_ratio"] = [[[2, low, 3] for _ in epochs] for low in (1.5, 0.5, 1.5)]
        arrays[f"{name}_elasticity"] = [
            [[*ratio, 1, None, None, 0] for ratio in each] for each in arrays[f"{name}_ratio"]
        ]
        arrays[f"{name}_alike"] = [["[]"] * len(epochs)] * 3
    return Record("stepwise", {"resnet_method": "exact"}, {}, {}, arrays)


def test_spread_rows_cover_every_class():
    assert torch.bincount(torch.tensor(stepwise.spread_rows(50, 1000)) // 100).tolist() == [5] * 10
    assert stepwise.spread_rows(50, 3) == [0, 1, 2]


def test_a_step_on_some_rows_of_the_cifar_variant_is_checked_on_rows_among_them(tmp_path):
    given = {"models": ["resnet"], "resnet": "cifar", "resnet_per_class": 2, "resnet_rows": 10, "exact_rows": 2}
    metrics = run_here("stepwise", TINY["stepwise"] | given | {"resnet_epochs": [0]}, tmp_path)["metrics"]
    assert all(name.startswith("resnet_") for name in metrics)
    assert metrics["resnet_exact_rows"] == 2 and metrics["resnet_first_order_error"] < 0.01


def test_rows_too_few_for_the_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match="9 rows, which cannot cover 10 classes"):
        run_here("stepwise", TINY["stepwise"] | {"resnet_rows": 9}, tmp_path)


def test_the_table_beside_the_paper_keeps_its_epochs(record):
    rows = stepwise.probe_table(stepwise.probes(record), beside_paper=True)
    assert [(row["model"], row["epoch"]) for row in rows] == [(m, e) for m in ("ResNet-18", "linear") for e in (0, 10)]
    assert (rows[1]["train accuracy, %"], rows[1]["paper's train"]) == ("12.0 (10.0 to 17.0)", "22.0")


def test_a_ratio_is_drawn_and_read_beside_its_control(record):
    record.arrays["resnet_control_ratio"] = [9, 4.29]
    dashed = [list(line.get_ydata()) for line in ratio_curves(record).axes[0].lines if line.get_linestyle() == "--"]
    assert dashed[:3] == [[9, 4.29], [1, 1, 1], [1]]
    last = stepwise.last_probes(stepwise.probes(record))
    assert last.control.tolist() == [4.29, 1, 1] and last.probes_above.tolist() == [0, 3, 1]


@pytest.mark.parametrize("p_value", [0.001, 0.5])
def test_one_seed_gives_no_verdict_on_resemblance_either_way(record, p_value):
    def cell(is_conclusive):
        record.arrays["random_features_elasticity"][0][0][4:] = [0.3, p_value, is_conclusive]
        return stepwise.probe_table(stepwise.probes(record), beside_paper=False)[-1]["resemblance"]

    assert str(p_value) in cell(is_conclusive=True)
    assert str(p_value) not in cell(is_conclusive=False)


def test_each_stop_of_the_slider_shows_the_latest_probe(record):
    figure = epoch_slider(record)
    steps = figure.layout.sliders[0].steps
    assert [step.label for step in steps] == ["0", "5", "10"]
    maps = np.array(steps[1].args[0]["customdata"], dtype=float)
    assert maps[:3, 0, 0].tolist() == [-4, -9, -9]
    assert maps[0, 1, 0] == 1  # test classes run down
    assert figure.layout.xaxis.ticktext[0] == "&lt;b&gt;"


def test_panels_show_the_first_and_last_epochs(record):
    titles = [ax.get_title().partition("\n")[0] for ax in panels(record, "signed").axes if ax.images]
    assert titles == [
        "ResNet-18, epoch 0",
        "ResNet-18, epoch 10",
        "linear, epoch 0",
        "linear, epoch 10",
        "random features, epoch 5",
    ]


def test_the_record_has_every_epoch_of_the_paper_and_its_exact_rows():
    record = records.load("stepwise")
    for name, printed in paper.STEPWISE_ACCURACY.items():
        assert set(printed) <= set(record.arrays[f"{name}_epochs"])
    assert record.metrics["resnet_exact_rows"] >= 50
