import pandas as pd
import pytest
from in_process import run_here
from loans import loans, save_as_in_germany
from sklearn.linear_model import Ridge

from lesutil.chapters.your_table import Budget, Side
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
    given = {"target": "status", "id_column": "loan", "listed": 5, "max_seconds": 30}
    clean, german = (
        run_here("your_table", {"table": str(tmp_path / f"{name}.csv"), **given}, tmp_path / name)
        for name in ("clean", "german")
    )
    assert clean["metrics"] == german["metrics"] and clean["provenance"]["data"] == "clean.csv"
    assert clean["provenance"]["data_hash"] == german["provenance"]["data_hash"]
    suspects = saved(tmp_path / "german", "suspects")
    assert len(suspects) == 5 and set(suspects.loan) <= set(table.loan[wrong]) and set(suspects.predicted) == {"bad"}
    assert {"drop_suspects", "relabel_suspects"} <= clean["metrics"].keys() and "drop_harmful" not in clean["metrics"]
    report = (tmp_path / "german/report.html").read_text(encoding="utf-8")
    assert suspects.loan[0] in report and "german.csv" in report and "Drop the 5 suspects" in report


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
        assert len(Budget(run, Ridge(), train).sample(train).labels) == rows
        assert ["2,250 of the 9,000" in text for text in run.snapshot().provenance["notices"]] == [True] * (rows < 9000)


def test_advice_leaves_some_of_each_class_and_takes_at_most_a_tenth():
    classes = ["rare"] * 3 + ["common"] * 27
    assert droppable([0, 1, 2, 10, 11, 12], classes, 30, kept_of_a_class=2) == [0, 10, 11]
