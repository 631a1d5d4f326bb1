"""The tables of the chapter on computing."""

from dataclasses import replace

import pytest

from lesutil.chapters import computing
from lesutil.report import records


def with_row(record, case, place, /, **changes):
    rows = [row | changes if number == place else row for number, row in enumerate(record.arrays[case]["rows"])]
    return replace(record, arrays=record.arrays | {case: record.arrays[case] | {"rows": rows}})


@pytest.mark.parametrize(
    ("case", "words", "ratio", "verdict"),
    [
        ("exact_step", "exact SGD", 7.1, "met"),
        ("exact_step", "exact SGD", 6.9, "missed"),
        ("busy", "one core busy", 1.9, "met"),
        ("busy", "one core busy", 2.1, "missed"),
    ],
)
def test_a_verdict_follows_the_measured_times(case, words, ratio, verdict):
    record = with_row(with_row(records.load("benchmarks"), case, 0, seconds=10), case, 1, seconds=10 * ratio)
    (row,) = (row for row in computing.target_rows(record) if words in row["case"])
    assert (row["measured"], row["verdict"]) == (f"{ratio} times", verdict)


def test_the_limit_is_the_gain_at_the_whole_matmul_rate():
    record = with_row(records.load("benchmarks"), "exact_step", 0, seconds=10, share=0.25, case="this one")
    rows = computing.profile_rows(with_row(record, "exact_step", 1, seconds=30))
    assert [row["limit"] for row in rows if row["case"] == "this one"] == ["12×"]


def test_each_gain_is_for_equal_results():
    cases = records.load("benchmarks").arrays
    rounding = dict.fromkeys(("rerun_two_layer", "rerun_mlp", "rerun_svm", "exact_step", "influence"), 1e-8)
    for case, limit in (rounding | {"rerun_cnn": 1e-4}).items():  # the CNN trains in float32
        assert cases[case]["rows"][0]["error"] < limit, case
