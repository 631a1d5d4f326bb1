import numpy as np
import pandas as pd
import pytest
from in_process import run_here
from loans import loans, save_as_in_germany
from sklearn.linear_model import LogisticRegression, Ridge

import lesutil
from lesutil.chapters.your_table import Budget, Side, linear_effects
from lesutil.report.run import Run
from lesutil.report.trials import droppable


def saved(out, name):
    return pd.read_csv(out / f"tables/{name}.csv")


def test_wrong_labels_are_named_however_the_file_was_saved(tmp_path):
    table = loans(600)
    wrong = table.debt.nlargest(12).index
    table.loc[wrong, "status"] = "good"
    table.to_csv(tmp_path / "clean.csv", index=False)
    save_as_in_germany(table, tmp_path / "german.csv")
    given = {"target": "status", "id_column": "loan", "listed": 5}
    clean, german = (
        run_here("your_table", {"table": str(tmp_path / f"{name}.csv"), **given}, tmp_path / name)
        for name in ("clean", "german")
    )
    assert clean["metrics"] == german["metrics"] and clean["provenance"]["data"] == "clean.csv"
    assert clean["provenance"]["data_hash"] == german["provenance"]["data_hash"]
    suspects = saved(tmp_path / "german", "suspects")
    assert len(suspects) == 5 and set(suspects.loan) <= set(table.loan[wrong]) and set(suspects.predicted) == {"bad"}
    assert {"drop_suspects", "relabel_suspects", "drop_harmful"} <= clean["metrics"].keys()
    report = (tmp_path / "german/report.html").read_text(encoding="utf-8")
    assert suspects.loan[0] in report and "german.csv" in report and "Drop the 5 suspects" in report
    assert "by the column &#x27;loan&#x27;" in report and "a random 360 of the 600 rows" in report
    assert "Training rows that raise its loss most" in report and "position" not in report


@pytest.mark.filterwarnings("error:Found unknown categories")
def test_a_short_budget_still_names_rows_by_their_lines_in_the_file(tmp_path):
    table = loans(200)
    table.loc[table.debt.nlargest(6).index, "status"] = "good"
    table.loc[:19, "branch"] = [f"rare {row}" for row in range(20)]
    table.to_csv(tmp_path / "loans.csv", index=False)
    given = {"table": str(tmp_path / "loans.csv"), "target": "status", "listed": 1, "max_seconds": 1}
    assert "drop_harmful" not in run_here("your_table", given, tmp_path)["metrics"]
    (name,) = saved(tmp_path, "suspects").row
    line = (tmp_path / "loans.csv").read_text(encoding="utf-8").splitlines()[int(name.removeprefix("row ")) - 1]
    assert line.split(",")[0] in set(table.loan[table.debt.nlargest(6).index])
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "as a spreadsheet shows" in report and "enough to look for wrong labels" in report
    assert report.count("Give a larger budget") == 1


@pytest.mark.parametrize("classes", [None, 2, 3])
def test_the_linear_effects_are_those_of_refitting_the_estimator(classes):
    draws = np.random.default_rng(0)
    x = pd.DataFrame(draws.normal(size=(120, 3)))
    score = x[0] + draws.normal(size=120)
    y = score + 1000 if classes is None else pd.cut(score, classes, labels=[*"cab"][:classes]).astype(object)
    estimator = Ridge(3) if classes is None else LogisticRegression(C=0.3, solver="newton-cg", tol=1e-9)
    train, test = Side(x[:80], y[:80]), Side(x[80:], y[80:])
    found, refits = linear_effects(estimator, train, test), lesutil.rerun(estimator, train, test, rows=range(8))
    assert found.facts["test_loss"] == pytest.approx(refits.facts["test_loss"], rel=1e-4)
    assert (found.values[:8] - refits.values).norm() < 0.05 * refits.values.norm()


@pytest.mark.parametrize("model", ["linear", pytest.param("boosted", marks=pytest.mark.slow)])
def test_numbers_with_groups_and_time_for_every_row(model, tmp_path):
    table = loans(120).drop(columns="status").assign(branch=[*"ABCDEFGH"] * 15)
    table["cost"] = table.debt / 1000 + 30 * (table.branch == "C")
    table.to_parquet(tmp_path / "costs.parquet")
    given = {"table": str(tmp_path / "costs.parquet"), "target": "cost", "group_column": "branch", "model": model}
    metrics = run_here("your_table", {**given, "listed": 3, "max_seconds": 1e4}, tmp_path)["metrics"]
    suspects = saved(tmp_path, "suspects").row.str.removeprefix("row ").astype(int)
    assert set(table.branch[suspects]) == {"C"} and len(saved(tmp_path, "groups")) == 8
    assert {"drop_harmful", "drop_group"} <= metrics.keys() and "test_accuracy" not in metrics
    assert saved(tmp_path, "advice").advice.iloc[-1].endswith(saved(tmp_path, "groups").branch[0])


def test_a_budget_that_is_too_short_takes_a_sample_and_says_so(tmp_path):
    train = Side(pd.DataFrame({"x": range(9000)}), pd.Series(range(9000), dtype=float))
    for seconds, rows in {1e6: 9000, 1e-9: 2250}.items():
        run = Run("any", {"profile": "quick", "max_seconds": seconds, "model": "linear"}, tmp_path)
        assert len(Budget(run, Ridge(), train, train).sample(train).labels) == rows
        assert ["2,250 of the 9,000" in text for text in run.snapshot().provenance["notices"]] == [True] * (rows < 9000)


def test_advice_leaves_some_of_each_class_and_takes_at_most_a_tenth():
    classes = ["rare"] * 3 + ["common"] * 27
    assert droppable([0, 1, 2, 10, 11, 12], classes, 30, kept_of_a_class=2) == [0, 10, 11]
