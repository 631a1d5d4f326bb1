"""The chapter on speed and memory."""

import math
from dataclasses import replace

import pandas as pd
from claims import check_claims

from lesutil.chapters import computing
from lesutil.report import records


def test_the_table_has_every_contender_but_those_shown_elsewhere():
    def case(name):
        rows = [{"contender": "ours", "seconds": 1}, {"contender": "peer", "seconds": 9, "timed": "2 rows"}]
        return {"rows": [{"case": name, **row} for row in rows]}

    arrays = {name: case(name) for name in ("step", "widths", "attribution_cnn")}
    rows = computing.benchmark_rows(replace(records.load("benchmarks"), arrays=arrays))
    shown = [(row["case"], row["contender"], row["seconds"]) for row in rows]
    assert shown == [("step", "ours", 1), ("", "peer (timed on 2 rows)", 9)]


def test_what_the_page_says_of_the_limits():
    rows = pd.DataFrame(records.load("benchmarks").arrays["widths"]["rows"]).set_index("case")[
        ["contender", "width", "seconds"]
    ]
    is_ours = rows.pop("contender") == "lesutil"
    least = (rows[~is_ours] / rows[is_ours]).min()
    check_claims("computing", narrower=math.floor(least.width), sooner=math.floor(least.seconds))


def test_each_gain_is_for_equal_results():
    cases = records.load("benchmarks").arrays
    rounding = dict.fromkeys(("rerun_two_layer", "rerun_mlp", "rerun_svm", "exact_step", "influence"), 1e-8)
    for case, limit in (rounding | {"rerun_cnn": 1e-4}).items():  # the CNN trains in float32
        assert cases[case]["rows"][0]["error"] < limit, case
