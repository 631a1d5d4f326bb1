"""The book's own notebooks, as they are committed."""

import os
import re
import shutil

import nbformat
import pytest
from jupytext import TextFileContentsManager

from lesutil.base.checkout import source_root
from lesutil.report import records
from lesutil.report.meanings import declared_meanings, is_companion, label_of
from lesutil.runner.book.contents import Contents
from lesutil.runner.execute.notebooks import ASIDE, RECORDED, THIS_RUN, Notebook, notebook_paths
from lesutil.runner.sweep.grid import read_grid


@pytest.mark.parametrize("path", notebook_paths().values(), ids=notebook_paths())
def test_each_notebook_is_a_clean_pair_in_the_book_with_documented_parameters(path):
    notebook = Notebook.read(path)
    notebook.check_pair()
    assert not any(cell.get("outputs") for cell in nbformat.read(path.with_suffix(".ipynb"), as_version=4).cells)
    assert "jupytext" not in path.read_text(encoding="utf-8").partition("# %%")[0]
    assert f"notebooks/{path.stem}" in Contents.read(source_root()).pages
    assert "profile" in notebook.parameters
    for parameter in notebook.parameters.values():
        assert parameter.help, parameter.name
        parameter.read(parameter.default)


@pytest.mark.parametrize("newer", [".py", ".ipynb"])
def test_jupyterlab_opens_a_pair_whichever_file_git_wrote_last(light, tmp_path, newer):
    shutil.copy(source_root() / "pyproject.toml", tmp_path)
    light.write_text(light.read_text().replace("A light notebook", "The other branch"))
    older = light.with_suffix(".ipynb" if newer == ".py" else ".py")
    os.utime(older, (1e9, 1e9))
    opened = TextFileContentsManager(root_dir=str(tmp_path)).get("notebooks/light.ipynb")
    assert opened["content"].cells[0].source == "# The other branch"


@pytest.mark.parametrize("path", notebook_paths().values(), ids=lambda path: path.stem)
def test_skimming_finds_what_reading_does(path):
    quick, whole = Notebook.skim(path), Notebook.read(path)
    assert (quick.title, quick.parameters, quick.meanings) == (whole.title, whole.parameters, whole.meanings)


@pytest.mark.parametrize("path", notebook_paths().values(), ids=lambda path: path.stem)
def test_no_fold_holds_a_heading_and_a_readers_page_ends_on_their_own_run(path):
    cells = Notebook.read(path).cells
    for kind, source, tags in cells:
        if kind == "markdown" and {RECORDED, THIS_RUN, ASIDE} & set(tags):
            assert not re.search(r"^#+ ", source.removeprefix("### ") if ASIDE in tags else source, re.MULTILINE)
    if any(RECORDED in tags for _, _, tags in cells):
        shown = [tags for _, source, tags in cells if source != "run.finish()" and not {RECORDED, ASIDE} & set(tags)]
        assert THIS_RUN in shown[-1]


@pytest.mark.parametrize("path", notebook_paths().values(), ids=lambda path: path.stem)
def test_no_metric_lacks_a_meaning(path):
    """Those that the notebook or its record names. `run_here` checks those of every run that a test makes."""
    notebook, source = Notebook.read(path), path.read_text(encoding="utf-8")
    names = re.findall(r'run\.metric\(\s*"(\w+)"', source)
    if records.record_path(path.stem).exists():
        names += records.load(path.stem).metrics
    lacking = [name for name in names if not label_of(name, notebook.meanings) and not is_companion(name, names)]
    assert not lacking, "Add these to book/metrics.md."
    assert notebook.meanings or "run.metric(" not in source


def test_a_copy_of_a_chapter_has_its_meanings(tmp_path):
    shutil.copyfile(notebook_paths()["stability"], tmp_path / "mine.py")
    assert label_of("mlp_ratio", Notebook.read(tmp_path / "mine.py").meanings) == "mlp: diagonal ratio"


def test_the_list_gives_each_metrics_meaning(light, lesutil):
    assert "inverse: one over x. It is undefined at 0." in lesutil("list", light)[1]


def test_a_metrics_label_comes_from_the_most_specific_name():
    meanings = declared_meanings("- `<net>_B`, `B`: the average. More.\n- `<net>_M_over_B`: the ratio.")
    labels = [label_of(name, meanings) for name in ("B", "my_net_B", "my_net_M_over_B", "D")]
    assert labels == ["the average", "my net: the average", "my net: the ratio", None]


def test_a_parameter_without_a_kind_takes_that_of_its_default(tmp_path):
    (tmp_path / "plain.py").write_text('# %% tags=["parameters"]\nsize = 2\ntag = "a"\n')
    assert Notebook.read(tmp_path / "plain.py").checked({"size": "21", "tag": "007"}) == {"size": 21, "tag": "007"}


def test_a_grid_of_text_has_no_thousands_and_one_of_numbers_says_how_it_was_read(tmp_path, capsys):
    (tmp_path / "plain.py").write_text('# %% tags=["parameters"]\nm = 2\ntag = "a"\n')
    grid = read_grid(Notebook.read(tmp_path / "plain.py"), ["tag=1.1,1.10,007", "m=1,500"])
    assert grid == {"tag": ["1.1", "1.10", "007"], "m": [1, 500]} and "For 1500" in capsys.readouterr().err
