import numpy as np
import pandas as pd
import pytest

from lesutil.report.folder import RunFolder
from lesutil.report.records import Record
from lesutil.runner.sweep.grid import grid_points
from lesutil.runner.sweep.plot import View, draw
from lesutil.runner.sweep.tables import PointResult, write_tables

NOISE = [0.5, 1.0, 2.0]


@pytest.fixture
def swept(tmp_path):
    results = []
    for name, point in grid_points({"m": [10, 100], "data": ["$a_$", "NA"]}).items():
        B = point["m"] ** (-1 if point["data"] == "NA" else 0.5)
        metrics = {"fixed": 0, "whole": 1 / point["m"], "B": B, "first_seed": B}
        arrays = {"B": [B * factor for factor in NOISE], "first_seed": [B], "whole": [[1, 2]]}
        results.append(PointResult(name, point, Record("n", {"seed": 4, "seeds": 3}, metrics, {}, arrays), ""))
    write_tables([*results, PointResult("lost", {"m": 5, "data": "NA"}, None, "failed")], RunFolder(tmp_path))
    return pd.read_csv(tmp_path / "sweep_seeds.csv", keep_default_na=False, na_values=[""])


def labels(ax):
    return ax.get_legend_handles_labels()[1]


def test_there_is_a_row_for_each_point_and_seed(swept):
    rows = swept[(swept.m == 10) & (swept.data == "NA")]
    assert len(swept) == 13 and rows.seed.tolist() == [4, 5, 6] and rows.B.tolist() == [0.05, 0.1, 0.2]
    assert rows.whole.tolist() == [0.1] * 3 and rows.first_seed.count() == 1


def test_the_default_leads_with_the_constants_and_keeps_names_as_text(swept):
    figure = draw(swept, View())
    figure.draw_without_rendering()  # would fail on the name, read as maths
    assert [ax.get_ylabel() for ax in figure.axes] == ["B", "whole", "first_seed"]
    assert list(figure.axes[0].lines[2].get_ydata()) == [0.1, 0.01]


def test_a_slope_has_its_interval_and_a_repeated_metric_counts_once(swept):
    by_seed, whole = draw(swept, View(["B", "whole"], log="xy")).axes
    reach = 2.7764 * np.log(2) / np.sqrt(6 * (np.log(10) / 2) ** 2)  # Student's t with 4 degrees of freedom
    assert labels(by_seed)[1] == f"data=NA, slope -1.00 ({-1 - reach:.2f} to {-1 + reach:.2f})"
    assert labels(whole)[1] == "data=NA, slope -1.00"


def test_the_reader_chooses_the_axis_and_the_grouping(swept):
    assert labels(draw(swept, View(["B"], x="data")).axes[0]) == ["m=10", "m=100"]
    assert "seed, data" in draw(swept, View(["B"], by=[])).get_supxlabel()


@pytest.fixture
def limited(tmp_path):
    """Three seeds' identical copies of a value with both limits, of one with a lower limit, and of one with none."""
    points = {
        16: {"B": 2, "B_low": 1, "B_high": 3, "B_undecided": 0},
        64: {"B": 4, "B_low": 3.5, "B_undecided": 0},
        256: {"B": 99, "B_low": 0, "B_undecided": 1},
    }
    results = [
        PointResult(str(width), {"width": width}, Record("n", {"seeds": 3}, metrics, {}), "")
        for width, metrics in points.items()
    ]
    write_tables(results, RunFolder(tmp_path))
    return pd.read_csv(tmp_path / "sweep_seeds.csv")


@pytest.mark.parametrize("log", ["", "xy"])
def test_limits_are_bands_and_an_undecided_value_is_a_word(limited, log):
    figure = draw(limited, View(log=log), {"B": "the worst average", "width": "hidden units"})
    (ax,) = figure.axes
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("hidden units", "the worst average")
    assert [(text.get_text(), text.xy[0]) for text in ax.texts] == [("undecided", 256)]
    top = ax.get_ylim()[1]
    assert top < 99 and ax.get_xlim()[1] > 256
    _, bars, arrowheads = ax.collections
    assert [bar.tolist() for bar in bars.get_segments()[:2]] == [[[16, 1], [16, 3]], [[64, 3.5], [64, top]]]
    assert arrowheads.get_offsets().tolist() == [[64, top]]
    assert "seed" not in figure.get_supxlabel() and "limits" in figure.get_supxlabel()


def test_a_value_that_no_point_knows_still_has_its_panel(limited):
    (ax,) = draw(limited.drop(columns=["B", "B_high"]).assign(B_undecided=1), View()).axes
    assert ax.get_ylabel() == "B" and [text.get_text() for text in ax.texts] == ["undecided"] * 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--metrics", "b"], "Did you mean 'B'"),
        (["--metrics", "fixed", "--log", "y"], "logarithmic"),
        (["--x", "n"], "grid"),
    ],
)
def test_a_plot_is_drawn_again_and_a_refusal_keeps_it(swept, lesutil, tmp_path, snapshot, words, cause):
    assert lesutil("plot", tmp_path, "--metrics", "B")[0] == 0
    before = snapshot(tmp_path)
    status, said = lesutil("plot", tmp_path, *words)
    assert status == 2 and cause in said and snapshot(tmp_path) == before and (tmp_path / "sweep.pdf").exists()
