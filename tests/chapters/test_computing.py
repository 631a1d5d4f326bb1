"""The chapter on speed and memory."""

import math
from dataclasses import replace

import pandas as pd
from claims import check_claims

from benchmarks.survey.__main__ import GPU_LINES, LINES
from lesutil.chapters import computing
from lesutil.report import records


def line(part, work, size, seconds, its_seconds=None, most=None):
    found = {"part": part, "work": work, "size": size, "seconds": seconds, "its_seconds": its_seconds, "most": most}
    return found | {"beside": its_seconds and "a loop", "error": None}


def test_the_table_and_the_counts_follow_the_lines():
    measured = [
        line("call", "fit", "small", 0.02, 0.01),
        line("call", "fit", "rows", 0.3, 3.0),
        line("method", "quick", "small", 0.5, 0.1),
        line("method", "grows", "small", 0.1),
        line("method", "grows", "rows", 0.9),
        line("target", "missed", "small", 3.0, 1.0, most=2),
        line("target", "met", "small", 1.5, 1.0, most=2),
    ]
    lines = computing.survey_lines(replace(records.load("survey"), arrays=dict(enumerate(measured))))
    rows = [tuple(row.values()) for row in computing.table_rows(lines, records.load("benchmarks"))]
    assert rows[:3] == [
        ("fit", 0.02, "a loop", "×0.1 to ×2", "rows ×15"),
        ("the slowest method over all sizes: grows", 0.1, "", "", "rows ×9"),
        ("missed", 3.0, "a loop", "×3", "target ×2"),
    ]
    assert [row[2] for row in rows if "SGD step" in row[0]] == ["Captum, TracInCP"]  # the best of three peers
    assert computing.shortfalls(lines) == {"compared": 3, "slower": 2, "noticeably": 1, "targets": 2, "missed": 1}


def test_the_survey_has_every_line_and_compares_equal_results():
    measured = records.load("survey").arrays
    assert list(measured) == list(LINES), "run make bench-survey"
    estimates = ("leave_one_out, auto", "leave_one_out, newton")  # of the refits that they stand beside
    errors = {name: each["error"] for name, each in measured.items() if each["work"] not in estimates}
    assert sum(error is not None for error in errors.values()) > 30
    assert not {name: error for name, error in errors.items() if error is not None and error > 1e-3}


def test_the_gpu_gives_the_cpus_values():
    lines = computing.survey_lines(records.load("gpu_survey")).query("beside == 'the CPU'")
    is_float32 = lines.work.str.contains("first-order")  # on a CPU too, its worst value is 2e-3 from float64's
    assert len(lines) == 5 and (lines.error < is_float32.map({True: 1e-2, False: 1e-9})).all()


def gpu_notes():
    record = records.load("gpu_survey")
    lines = computing.survey_lines(record).query("beside == 'the CPU'")
    (unrecorded,) = GPU_LINES.keys() - record.arrays.keys()
    return {
        "only_reruns_lose": lines.work[lines.ratio > 1].tolist() == ["rerun, a small network, 1,000 rows"],
        "attribute_is_unrecorded": "attribute" in unrecorded,
    }


def test_what_the_page_says_of_the_limits():
    rows = pd.DataFrame(records.load("benchmarks").arrays["widths"]["rows"]).set_index("case")[
        ["contender", "width", "seconds"]
    ]
    is_ours = rows.pop("contender") == "lesutil"
    least = (rows[~is_ours] / rows[is_ours]).min()
    check_claims("computing", narrower=math.floor(least.width), sooner=math.floor(least.seconds), **gpu_notes())


def test_each_gain_is_for_equal_results():
    cases = records.load("benchmarks").arrays
    rounding = dict.fromkeys(("rerun_two_layer", "rerun_mlp", "rerun_svm", "exact_step", "influence"), 1e-8)
    for case, limit in (rounding | {"rerun_cnn": 1e-4}).items():  # the CNN trains in float32
        assert cases[case]["rows"][0]["error"] < limit, case
