import json

import pytest

from lesutil.base.errors import InputError
from lesutil.runner.cli import main
from lesutil.runner.execute.notebooks import find_notebook
from lesutil.runner.execute.parameter_files import read_yaml

CLEAN = "data: café\nseed: 010\nepochs: [0, 10]\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \r\n").encode(),
        "# mine\n---\ndata: 'café'  # here\n\nseed: 010\nepochs:\n  - 0\n  - 10",
        '{"data": "café", "seed": "010", "epochs": [0, 10]}',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    assert read_yaml(content, "f.yml") == {"data": "café", "seed": "010", "epochs": ["0", "10"]}


def test_an_empty_file_sets_nothing():
    assert read_yaml("# seed: 1\n", "f.yml") == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        ("seed: 1\nseed: 2", "sets seed more than once"),
        ("seed = 1", "lines like `seed: 1`"),
        ("seed: 1\nepochs: [0\nl2: 3", "near line 3"),
        ("seed:\N{NO-BREAK SPACE}1\nl2: 3", "a plain space"),
        (r'data: "C:\new\table"', "backslash inside double quotes.*single quotes"),
        (r'data: ["a", "C:\temp"]', "backslash inside double quotes"),
        (r'data: "C:\Users\me"', "single quotes"),
        (r'data: "C:\my photos"', "single quotes"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, cause):
    with pytest.raises(InputError, match=f"f.yml .*{cause}"):
        read_yaml(content, "f.yml")


def test_an_emoji_as_json_writes_it():
    given = read_yaml(json.dumps({"data": "photos 🐈"}), "a.json")
    assert find_notebook("your_model").checked(given) == {"data": "photos 🐈"}


def test_a_windows_path_outside_double_quotes_is_kept():
    given = read_yaml("a: 'C:\\new'\nb: C:\\new\nc: " + json.dumps("C:\\new"), "a.yml")
    assert set(given.values()) == {"C:\\new"}


def test_the_run_prints_what_it_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lesutil.runner.execute.execution.execute", lambda *_, **__: None)
    (tmp_path / "a.yml").write_text("linear_epochs: [1,5, 2,5]\ndata: photos/batch #2\ndevice: CPU\n")
    assert main(["run", "stepwise", "-f", str(tmp_path / "a.yml")]) == 0
    assert "epochs = [1, 5, 2, 5]\n  data = 'photos/batch'\n  device = 'cpu'" in capsys.readouterr().err


def test_a_count_with_three_decimals_may_be_thousands():
    with pytest.raises(InputError, match="thousands separator"):
        find_notebook("influence").checked(read_yaml("per_class: 2.000", "a.yml"))
    assert find_notebook("influence").checked({"l2": "2.000", "seed": "2.0"}) == {"l2": 2, "seed": 2}
