import json
import math
import re
import warnings
from unittest import mock

import matplotlib as mpl
import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from lesutil.base.errors import warn_of_doubt
from lesutil.report import outputs, records
from lesutil.report.run import Run, start


@pytest.fixture
def run(tmp_path):
    return Run("tiny", {"profile": "quick", "data": "digits"}, tmp_path)


@pytest.mark.parametrize(("profile", "given", "meant"), [("quick", None, 2), ("paper", None, 50), ("paper", "7", 7)])
def test_a_profile_fills_only_what_was_left_open(tmp_path, monkeypatch, profile, given, meant):
    monkeypatch.setenv("LESUTIL_OUT", str(tmp_path))
    cell = 'profile: Profile = "quick"\nepochs: Count | None = None'
    namespace = {"In": [cell], "profile": profile, "epochs": given}
    with mpl.rc_context():
        run = start("tiny", namespace, quick={"epochs": 2}, paper={"epochs": 50})
    assert namespace["epochs"] == run.parameters["epochs"] == meant and run.folder == tmp_path


def test_results_hold_metrics_and_provenance(run, tmp_path):
    images = run.images()
    run.metric("B", torch.tensor(1.5))
    run.metric("undefined", float("nan"))
    run.array("small", torch.tensor([1 / 3, float("inf")], dtype=torch.float64))
    run.array("large", np.arange(5), recorded=False)
    run.finish()
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results) == ["format", "notebook", "parameters", "metrics", "provenance"]
    assert results["metrics"] == {"B": 1.5}
    assert (results["provenance"]["data"], results["provenance"]["data_hash"]) == (images.name, images.hash)
    assert records.read(tmp_path / "record.json").arrays == {"small": [0.33333, None]}
    with np.load(tmp_path / "arrays.npz") as arrays:
        assert arrays["small"][0] == 1 / 3 and arrays["large"].tolist() == [0, 1, 2, 3, 4]


def test_a_new_run_removes_the_last_ones_files_and_no_others(run, tmp_path):
    run.figure("plot", Figure(), "Nothing.")
    run.table("table", [{"a": 1}])
    run.finish()
    assert {"plot.png", "plot.pdf", "table.csv", "table.tex"} <= {path.name for path in tmp_path.rglob("*")}
    (tmp_path / "figures" / "mine.png").touch()
    Run("other", {"profile": "quick"}, tmp_path).table("new", [{"a": 1}])
    assert {path.name for path in tmp_path.rglob("[!.]*") if path.is_file()} == {"mine.png", "new.csv", "new.tex"}


def test_arrays_hold_no_pickle_and_nothing_else_under_numpy_1(run, tmp_path, monkeypatch):
    real = np.savez_compressed  # NumPy 1 takes every keyword for an array
    monkeypatch.setattr(
        np, "savez_compressed", lambda file, **arrays: real(file, **{f"_{k}": v for k, v in arrays.items()})
    )
    with pytest.raises(ValueError, match="not Python objects"):
        run.array("objects", [{}, None])
    run.array("small", [1])
    run.finish()
    with np.load(tmp_path / "arrays.npz") as arrays:
        assert list(arrays) == ["_small"]


def test_a_notice_reaches_the_terminal_and_the_provenance(run, capsys):
    run.notice("No weights.")
    assert capsys.readouterr().err == "No weights.\n"
    assert run.snapshot().provenance["notices"] == ["No weights."]


def test_what_draws_a_committed_record_is_marked_and_keeps_this_runs_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(records, "source_root", lambda: tmp_path)
    run = Run("tiny", {"profile": "paper"}, tmp_path / "out")
    run.metric("B", 1)
    assert run.paper_record().metrics == {"B": 1}  # there is no record yet
    run.snapshot().write(records.record_path("tiny"), arrays=True)
    run.metric("B", 2)
    footers = []
    for source in (run.paper_record(), run.snapshot()):
        run.figure("plot", figure := Figure(), "Nothing.", source=source)
        run.table("table", [source.metrics], source=source)
        footers.append(figure.texts[0].get_text().partition(".")[0])
    assert footers == ["Recorded run", "This run"]
    assert re.findall(r"\*\*(Figure.*?)\*\*", capsys.readouterr().out) == ["Figure 1 (recorded).", "Figure 1."]
    assert {path.stem for path in tmp_path.glob("out/figures/*.png")} == {"recorded_plot", "plot"}
    tables = {path.stem: path.read_text(encoding="utf-8").split()[-1] for path in tmp_path.glob("out/tables/*.csv")}
    assert tables == {"recorded_table": "1", "table": "2"}


def test_constants_are_kept_with_their_limits_and_their_ratio(run):
    limits = {"M_beta": (20, math.inf), "B": (1, 4), "D": (0, math.inf)}
    run.constants(mock.Mock(items={"M_beta": 30, "B": 2, "D": 5}.items, M_beta=30, B=2, limits=limits), "net_")
    ratio = {name.removeprefix("net_M_beta_over_B"): value for name, value in run.metrics.items() if "over" in name}
    assert ratio == {"": 15, "_low": 5, "_undecided": 0}
    assert (run.metrics["net_B_high"], run.metrics["net_D_undecided"]) == (4, 1)
    said = [run.in_words(f"net_{name}") for name in ("M_beta", "B", "D")]
    assert said == ["at least 20", "1.0 to 4.0 (estimate 2.0)", "undecided"]


def test_a_doubt_reaches_the_terminal_and_the_results_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LESUTIL_OUT", str(tmp_path))
    with mpl.rc_context(), warnings.catch_warnings(action="always"):
        run = start("tiny", {"In": ['profile: Profile = "quick"'], "profile": "quick"})
        for _ in range(2):
            warn_of_doubt("It is\nmostly noise.")
        warnings.warn("Something else.", stacklevel=1)
    run.finish()
    assert capsys.readouterr().err.count("Doubt: It is mostly noise.\n") == 1
    assert json.loads((tmp_path / "results.json").read_text())["provenance"]["doubts"] == ["It is mostly noise."]


@pytest.mark.parametrize(
    ("text", "items"),
    [("It is\n1. And so on.", 0), ("12) is large", 0), ("Of 3 or\n  1.\n\n7. Next", 0), ("Two:\n\n1. a\n2. b", 2)],
)
def test_a_computed_number_does_not_start_a_list(run, monkeypatch, text, items):
    monkeypatch.setattr(outputs, "show", (shown := []).append)
    run.say(text)
    page = MarkdownIt().render(shown[0]["text/markdown"])
    assert page.count("<li>") == items and "\\" not in page


def test_a_figure_and_a_slider_take_a_caption_beside_their_alt_text(run, capsys):
    run.figure("plot", Figure(), "Nothing.", caption="A *blank*.")
    run.slider("steps", go.Figure(), "No bars.", caption="Still blank.")
    assert capsys.readouterr().out.split("\n\n")[:4] == [
        "Nothing.",
        "**Figure 1.** A *blank*.",
        "No bars.",
        "**Figure 2.** Still blank.",
    ]
