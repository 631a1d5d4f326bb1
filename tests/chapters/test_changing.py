"""A reader reads a notebook in any front end, and changes it without opening the package."""

import ast
import csv
import re
import subprocess
import sys

import pytest
from in_process import run_here
from tiny import TINY

from lesutil.report.model_titles import keep_titles
from lesutil.report.run import Run
from lesutil.runner.book.myst import to_myst
from lesutil.runner.execute.notebooks import find_notebook, notebook_paths

EXPERIMENTS = ["start", "influence", "stepwise", "two_layer", "stability", "fine_grained", "accuracy"]
EXPERIMENTS += ["scaling"]
TEMPLATES = ["your_model", "your_table", "your_network"]
FOLDED = {"hide-input", "remove-input", "hide-cell", "remove-cell"}
TITLE = "my <CNN> $1"
CNN = "nn.Sequential(nn.Conv2d(3, 2, 4, stride=4), nn.ReLU(), nn.Flatten(){})"
ADDED = {
    "influence": ("bodies = {\n", f"{TITLE!r}: lambda: {CNN.format('')},\n", {"models": ["linear"]}),
    "stepwise": (
        "known = {\n",
        f"{TITLE!r}: Model(lambda s: {CNN.format(', nn.Linear(128, 10)')}, Recipe('sgd', 0.05, 1, 50), [0, 1], 2),\n",
        {},
    ),
}


@pytest.mark.parametrize("name", notebook_paths())
def test_the_prose_is_plain_markdown_that_the_book_can_read(name):
    for text in (source for kind, source, _ in find_notebook(name).cells if kind == "markdown"):
        assert not re.search(r"\{[a-z:]+\}`|^:::|^```\{", text, re.MULTILINE)
        # The book resolves a link to a heading of the manual by itself.
        assert not re.search(r"</?(div|details)|(bibliography\.md|(?<!\.md))#[\w-]+\)", to_myst(text))


@pytest.mark.parametrize("name", EXPERIMENTS + TEMPLATES)
def test_an_experiment_hides_its_plumbing_and_has_exercises(name):
    cells = [(source, set(tags)) for kind, source, tags in find_notebook(name).cells if kind == "code"]
    for source in (source for source, tags in cells if not tags & FOLDED):
        assert "globals()" not in source and "alt=" not in source and max(map(len, source.splitlines())) <= 88
    assert sum("hide-cell" in tags for _, tags in cells) >= 2 or name in TEMPLATES
    for node in ast.walk(ast.parse("\n".join(source for source, _ in cells))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lesutil."):
            used = [f"{node.module}.{alias.name}" for alias in node.names]
            assert all(each.startswith(("lesutil.notebook.", f"lesutil.chapters.{name}")) for each in used), used


@pytest.mark.parametrize("name", ADDED)
def test_a_model_that_is_added_is_in_each_figure_and_table_under_its_title(name, tmp_path):
    place, line, parameters = ADDED[name]
    script = notebook_paths()[name].read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(script.replace(place, place + line), encoding="utf-8")
    texts = {}

    def look(figure_name, figure):
        labels = [label for ax in figure.axes for label in (ax.get_title(), *ax.get_legend_handles_labels()[1])]
        texts[figure_name] = " ".join(labels).replace("\\", "")

    metrics = run_here(str(tmp_path / "mine.py"), TINY[name] | parameters, tmp_path / "out", look)["metrics"]
    assert any(metric.startswith("my_cnn_1_") for metric in metrics)
    for table in (tmp_path / "out/tables").glob("*.csv"):
        with table.open(encoding="utf-8-sig") as file:
            texts[table.name] = " ".join(cell for row in csv.reader(file) for cell in row)
    only_recorded = ("recorded_", "finding", "precision")
    live = {key: text for key, text in texts.items() if not key.startswith(only_recorded)}
    assert len(live) >= 4 and [key for key, text in live.items() if TITLE not in text] == []


def test_no_title_takes_the_key_of_another(tmp_path):
    run, titles = Run("any", {"profile": "quick"}, tmp_path), ["Linear", "linear model", "a b", "A-B", "?"]
    assert [*keep_titles(run, titles, {"linear": "linear model"}).values()] == [
        "linear_2",
        "linear",
        "a_b",
        "a_b_2",
        "model",
    ]


@pytest.mark.slow
def test_a_chapter_runs_as_a_plain_script(tmp_path):
    done = subprocess.run([sys.executable, notebook_paths()["start"]], cwd=tmp_path, capture_output=True, check=True)
    assert b"the worst average" in done.stdout and b"text/markdown" not in done.stdout
    assert (tmp_path / "runs/start/figures/class_map.pdf").exists()
