"""The chapter on how the constants grow."""

from itertools import combinations

import numpy as np
import pytest
from in_process import run_here
from tiny import TINY

from lesutil.base.errors import InputError
from lesutil.chapters import scaling
from lesutil.report import records
from lesutil.report.slopes import Slope


@pytest.mark.slow
def test_a_setting_is_what_two_layer_measures_and_every_row_finds_no_less(tmp_path):
    given = TINY["scaling"] | {"m": 40, "every_row_m": 40, "widths": [3, 6], "durations": [1, 2]}
    metrics = run_here("scaling", given, tmp_path / "scaling")["metrics"]
    same = {name: value for name, value in given.items() if name in records.load("two_layer").parameters}
    alone = run_here("two_layer", same, tmp_path / "two_layer")["metrics"]
    with np.load(tmp_path / "scaling/arrays.npz") as points:
        at_base = (points["point_m"] == 40) & (points["point_hidden"] == 3) & (points["point_epochs"] == 1)
        assert len(set(points["point_sweep"][at_base])) == 5
        for ours, theirs in {"M_beta": "rerun_M_beta", "B": "rerun_B", "D": "rerun_D", "estimated_B": "B"}.items():
            assert points[f"point_{ours}"][at_base] == pytest.approx(alone[theirs], rel=1e-7)
        steps = points["point_epochs"] * points["point_m"] / given["batch_size"]
        assert steps[points["point_sweep"] == "m at fixed steps"].tolist() == [4, 4]
        assert points["search_ranked_B"][-1] == points["search_random_B"][-1] == metrics["every_row_B"]
        small, large = points["point_B"][points["point_sweep"] == "m at fixed epochs"]
    assert metrics["m_at_fixed_epochs_slope_B"] == pytest.approx(np.log2(large / small), abs=1e-3)
    assert metrics["every_row_B"] >= alone["rerun_B"] * (1 - 1e-7)


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"sizes": [50, 50]}, "sizes needs two"), ({"widths": [5]}, "widths needs two"), ({"widths": [5, 10**6]}, "GB")],
)
def test_an_impossible_sweep_is_refused(given, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        run_here("scaling", given, tmp_path)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (-0.05, 0.05, "holds"),
        (-0.6, -0.2, "holds"),
        (0.2, 0.6, "fails"),
        (0.05, 0.6, "is left open"),
        (-0.3, 0.3, "is left open"),
        (np.nan, np.nan, "is left open"),
    ],
)
def test_the_verdict_follows_the_whole_interval(low, high, verdict):
    slope = Slope((low + high) / 2, low, high)
    assert scaling.verdict(slope) == verdict


@pytest.mark.parametrize("count", range(1, 12))
def test_the_random_control_is_the_median_over_every_draw(count):
    best = [min(drawn) for drawn in combinations(range(11), count)]
    assert scaling.median_best_rank(11, count) == np.quantile(best, 0.5, method="inverted_cdf")
