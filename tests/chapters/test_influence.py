import pytest
from in_process import run_here
from tiny import TINY

from lesutil.base.errors import InputError
from lesutil.chapters.influence.page import maxima_statistics
from lesutil.estimators.last_layer import single_precision


def test_the_resnet_changes_the_random_features_and_not_the_linear_model(tmp_path):
    given = TINY["influence"] | {"models": ["random_features", "linear"]}
    usual, cifar = (
        run_here("influence", given | {"resnet": name}, tmp_path / name)["metrics"] for name in ("torchvision", "cifar")
    )
    assert usual["linear_max"] == pytest.approx(cifar["linear_max"])
    assert usual["random_features_max"] != pytest.approx(cifar["random_features_max"])


def test_a_hessian_too_large_for_float32_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(single_precision, "_MOST_WEIGHTS", 299)
    with pytest.raises(InputError, match="float32.*Lower per_class"):
        run_here("influence", TINY["influence"] | {"precision": "float32"}, tmp_path)


def test_maxima_statistics():
    assert maxima_statistics([[1, 7], [2, 4]]) == {
        "max": 7,
        "largest_row_mean": 4,
        "largest_column_mean": 5.5,
        "diagonal_max": 4,
        "diagonal_mean": 2.5,
        "off_diagonal_max": 7,
        "off_diagonal_mean": 4.5,
    }
