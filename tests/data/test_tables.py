"""A table gives the same task however it was saved, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from loans import loans, save_as_in_germany

from lesutil.base.errors import InputError
from lesutil.data.tables.parts import keeps_groups_together, split
from lesutil.data.tables.task import read_task

LOANS = loans(100)


@pytest.fixture
def read(tmp_path):
    def read(frame, target="status", **options):
        frame.to_csv(tmp_path / "loans.csv", index=False)
        return read_task(str(tmp_path / "loans.csv"), target, **options)

    return read


def with_cell(column, value, row=3):
    changed = LOANS.astype({column: object})
    changed.loc[row, column] = value
    return changed


SAVERS = {
    "clean.csv": lambda path: LOANS.to_csv(path, index=False),
    "with its index.csv": lambda path: LOANS.to_csv(path, encoding="utf-8-sig", na_rep="NA"),
    "german.csv": lambda path: save_as_in_germany(LOANS, path),
    "unicode.txt": lambda path: LOANS.to_csv(path, index=False, sep="\t", encoding="utf-16", date_format="%m/%d/%Y"),
    "titled.csv": lambda path: path.write_text("Loans, 2024\n\n" + LOANS.to_csv(index=False) + "Total,1\n", "utf-8"),
    "offset.XLSX": lambda path: LOANS.to_excel(path, index=False, startrow=2, startcol=1, engine="openpyxl"),
    "text.xlsx": lambda path: LOANS.astype("string").to_excel(path, index=False),
    "indexed.parquet": lambda path: LOANS.set_index("loan").to_parquet(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_way_to_save_it_gives_the_values_that_were_saved(name, tmp_path):
    SAVERS[name](tmp_path / name)
    task = read_task(str(tmp_path / name), " Status", id_column="LOAN")
    expected = LOANS.set_index("loan")
    assert task.labels.to_dict() == expected.pop("status").to_dict() and task.kind == "classes"
    assert list(task.inputs) == list(expected)
    for column in ("income", "debt", "amount"):
        np.testing.assert_array_equal(task.inputs[column], expected[column])
    assert task.inputs.opened.tolist() == expected.opened.tolist()
    assert task.inputs.home.dropna().to_dict() == expected.home.dropna().to_dict()


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (with_cell("income", "unknown"), {}, "'income' holds numbers, but 'unknown' in row 5"),
        (with_cell("debt", "12,5"), {}, "'debt' holds numbers, but '12,5' in row 5"),
        (LOANS.assign(amount=LOANS.amount.astype(str) + " kg"), {}, "'amount' holds numbers, but '.* kg' in row 2"),
        (with_cell("opened", "soon"), {}, "'opened' holds dates, but 'soon' in row 5"),
        (LOANS.assign(opened=["01/02/2024", "03/04/2024"] * 50), {}, "'opened', the day or the month may come first"),
        (with_cell("status", "GOOD"), {}, "differ only in case: 'GOOD', 'good'"),
        (LOANS, {"target": "statsu"}, "Did you mean 'status'"),
        (LOANS, {"target": None}, "Name the column to predict"),
        (LOANS, {"target": "loan"}, "100 classes, and too many have under 5 rows"),
        (LOANS, {"kind": "numbers"}, "'status' must hold numbers"),
        (LOANS, {"ignore": ["status"]}, "is the target"),
        (LOANS, {"group_column": "branhc"}, "Did you mean 'branch'"),
        (LOANS[["loan", "status"]], {}, "no column left"),
        (LOANS.rename(columns={"debt": "income"}), {}, "these repeat: 'income'"),
        (LOANS.head(20), {}, "has 20 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(frame, options, cause, read):
    with pytest.raises(InputError, match=cause):
        read(frame, **options)


def test_a_row_with_too_many_cells_is_named(tmp_path):
    (tmp_path / "loans.csv").write_text(LOANS.to_csv(index=False).replace("L0007,", "L0007,1,"), "utf-8")
    with pytest.raises(InputError, match="Row 9 of loans.csv has more cells"):
        read_task(str(tmp_path / "loans.csv"), "status")


def test_a_refused_column_can_be_categories_or_be_left_out(read):
    frame = with_cell("income", "unknown")
    assert "unknown" in read(frame, categories=["income"]).inputs.income.cat.categories
    assert "income" not in read(frame, ignore=["income"]).inputs


def test_codes_and_a_few_sizes_are_categories(read):
    inputs = read(
        LOANS.assign(postcode=[f"{row % 20:05}" for row in range(100)], children=["0", "1", "2+", "1"] * 25)
    ).inputs
    assert (inputs.postcode.iloc[1], inputs.children.iloc[2]) == ("00001", "2+")


def test_an_unclear_decimal_mark_is_said_and_can_be_set(read):
    frame = LOANS[["home", "status"]].assign(size=["1.234", "950"] * 50)
    guessed, told = read(frame), read(frame, decimal="comma")
    assert (
        guessed.inputs["size"].iloc[0] == 1.234 and "'size' the decimal mark is taken to be a point" in guessed.notes[0]
    )
    assert told.inputs["size"].iloc[0] == 1234 and not told.notes


def test_each_row_has_a_name_that_leads_to_it(read):
    frame = with_cell("loan", "L0000").assign(status=LOANS.status.mask(LOANS.index == 1))
    assert read(frame, id_column="loan").labels.index[:3].tolist() == ["L0000 (row 2)", "L0002", "L0000 (row 5)"]
    task = read(LOANS.assign(status=frame.status))
    assert task.labels.index[:2].tolist() == ["row 2", "row 4"] and "loan" not in task.inputs
    assert "'row 3'" in task.notes[0] and "look like ids" in task.notes[1]


def test_a_few_whole_numbers_are_classes_unless_they_are_said_to_be_numbers(read):
    frame = LOANS.assign(status=[1, 2, 3, None] * 25)
    assert set(read(frame).labels) == {"1", "2", "3"}
    assert read(frame, kind="numbers").kind == read(LOANS, target="amount").kind == "numbers"


def test_the_parts_share_no_row_and_any_start_of_the_first_has_every_class(read):
    task = read(LOANS.assign(status=["rare"] * 5 + ["common"] * 95))
    parts = split(task, seed=0)
    assert sorted(np.concatenate(parts)) == list(range(100)) and list(map(len, parts)) == [60, 20, 20]
    assert task.labels.iloc[parts.train[:4]].value_counts().tolist() == [2, 2]
    assert set(parts.fresh) != set(split(task, seed=1).fresh)


def test_small_groups_stay_in_one_part_and_large_ones_are_in_all(read):
    for column, parts_of_a_group in {"customer": 1, "branch": 3}.items():
        task = read(LOANS.assign(customer=LOANS.index // 4), group_column=column)
        groups = pd.concat([task.groups.iloc[rows].drop_duplicates() for rows in split(task, seed=0)])
        assert set(groups.value_counts()) == {parts_of_a_group} and column not in task.inputs
        assert keeps_groups_together(task) == (parts_of_a_group == 1)
