import re
import shutil

import nbformat
import pytest
from bs4 import BeautifulSoup

from lesutil.base.checkout import source_root
from lesutil.base.errors import InputError
from lesutil.runner.book import runs as book_runs
from lesutil.runner.book.build import build_book
from lesutil.runner.errors import Failure
from lesutil.runner.execute.notebooks import Notebook

CHAPTER = """\
# %% [markdown]
# # A chapter
#
# <div class="lemma" id="lemma-a4">
#
# **Lemma A.4**
#
# It holds, as [Deng et al. (2021)](../book/bibliography.md#deng2021toward) say.
#
# </div>
#
# The mean $x^2$ is {glue:text}`mean`. See {doc}`../book/status`.

# %%
import matplotlib.pyplot as plt
import plotly.graph_objects as go
from lesutil.base.errors import warn_of_doubt
from lesutil.report.parameters import Profile
from lesutil.report.run import start

# %% tags=["parameters"]
profile: Profile = "quick"  # a | b <i>
data: str | None = None  # the images

# %%
run = start("chapter", globals())
run.images()
run.metric("mean", 4321)
for name in ("one", "two"):
    run.figure(name, plt.figure(figsize=(len(name), 1)).text(0, 0, name).figure, f'Figure "{name}".')
run.slider("steps", go.Figure(go.Bar(y=[1, 2])), "Bars.")
warn_of_doubt("Too <few> runs.")
run.finish()

# %% [markdown] tags=["recorded"]
# The record's answer.

# %% tags=["this-run"]
run.say("The quick answer.")

# %% [markdown] tags=["aside"]
# ### A detail
#
# It can wait.
"""
TOC = """\
format: jb-book
root: book/index
parts:
  - caption: All
    chapters: [{file: notebooks/chapter}, {file: book/running}, {file: book/status}, {file: book/bibliography}]
"""
INDEX = "# Front\n\nIt is {glue:text}`../notebooks/chapter.ipynb::mean`. {doc}`../notebooks/chapter`.\n"
SETTINGS = {"profile": "paper", "data": None, "device": "cpu"}


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """CIFAR-10 cannot be had here, and the kernel is told so."""
    return {"LESUTIL_CACHE": str(tmp_path_factory.mktemp("offline")), "LESUTIL_DATA": ""}


@pytest.fixture(scope="module")
def built(tmp_path_factory, write_pair, offline):
    root = tmp_path_factory.mktemp("book") / "é root"
    shutil.copytree(source_root() / "book/_static", root / "book/_static")
    for name in ("_config.yml", "book/references.bib", "book/bibliography.md"):
        shutil.copy(source_root() / name, root / name)
    (root / ".venv").mkdir()
    (root / ".venv" / "stray.md").write_text("{doc}`nowhere`")
    (root / "_toc.yml").write_text(TOC)
    (root / "book/index.md").write_text(INDEX)
    includes = "".join(f"```{{include}} {name}.md\n```\n" for name in ("_build_runs", "_parameter_tables"))
    (root / "book/status.md").write_text(f"# Status\n\n## Tables\n\n{includes}")
    (root / "book/running.md").write_text("# Running\n")
    write_pair(root / "notebooks/chapter.py", CHAPTER)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in offline.items():
            patch.setenv(name, value)
        assert build_book(root, root / "_build", SETTINGS).exists()
    return root


@pytest.fixture
def root(built, tmp_path, monkeypatch, offline):
    """A copy of the built book to edit, in which no notebook may be executed again."""
    for name, value in offline.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(book_runs, "execute", lambda *_, **__: pytest.fail("executed again"))
    return shutil.copytree(built, tmp_path / "root")


def page(root, name):
    return (root / "_build/html" / f"{name}.html").read_text(encoding="utf-8")


def test_a_page_has_its_numbers_and_alt_text(built):
    chapter = page(built, "notebooks/chapter")
    assert "4,321" in chapter and "4,321" in page(built, "book/index")
    assert re.findall(r'<img alt="(.*?)"', chapter) == ["Figure &quot;one&quot;.", "Figure &quot;two&quot;."]


def test_a_statement_keeps_the_papers_number_and_search_knows_it(built):
    assert re.search(r"Lemma +A\.4", re.sub(r"<[^>]*>", "", page(built, "notebooks/chapter")))
    assert re.search(r'"lemma a\.4": ?\[\[\d, ?"lemma-a4"', (built / "_build/html/searchindex.js").read_text())


def test_scripts_are_local_and_plotly_loads_only_where_it_is_needed(built):
    chapter = page(built, "notebooks/chapter")
    scripts = re.findall(r'<script[^>]* src="([^"?]+)', chapter)
    assert {"../_static/plotly.min.js", "../_static/tex-svg-full.js"} <= set(scripts)
    assert all((built / "_build/html/notebooks" / script).exists() for script in scripts)
    assert "plotly.min.js" not in page(built, "book/index")


def test_the_fallback_is_announced_on_every_page(built):
    for name in ("notebooks/chapter", "book/index"):
        assert "demonstration on scikit-learn" in page(built, name)


def test_the_status_and_the_parameters_are_generated(built):
    cells = re.sub(r"<[^>]*>", "", page(built, "book/status")).splitlines()
    assert {"paper", "str | None", "a | b &lt;i&gt;"} <= set(cells)


def test_the_download_is_the_clean_notebook(built):
    path = built / "_build/html/_sources/notebooks/chapter.ipynb"
    assert "_sources/notebooks/chapter.ipynb" in page(built, "notebooks/chapter")
    cells = nbformat.read(path, as_version=4).cells
    assert [cell.source for cell in cells] == [s for _, s, _ in Notebook.read(built / "notebooks/chapter.py").cells]
    assert not any(cell.get("outputs") for cell in cells)


def test_a_figure_has_a_number_and_the_bibliography_has_years(built):
    assert re.findall(r"<strong>Figure (\d)\.", page(built, "notebooks/chapter")) == ["1", "2", "3"]
    assert "Deng 2021" in page(built, "book/bibliography")


def test_a_prose_edit_costs_no_execution_and_nor_does_a_public_address(root, write_pair, capsys, monkeypatch):
    monkeypatch.setenv("LESUTIL_REPOSITORY", "https://github.com/a/b")
    write_pair(root / "notebooks/chapter.py", CHAPTER.replace("The mean", "The edited mean"))
    build_book(root, root / "_build", SETTINGS)
    assert "The edited mean" in page(root, "notebooks/chapter")
    assert "github/a/b/blob/notebooks/chapter.ipynb" in page(root, "notebooks/chapter")
    assert "git+https://github.com/a/b" in (root / "_build/html/_sources/notebooks/chapter.ipynb").read_text()
    said = capsys.readouterr().err
    assert "demonstration on scikit-learn" in said and "Doubt: Too <few> runs." in said


def test_a_chapter_shows_its_command_and_folds_its_doubts(built):
    chapter = BeautifulSoup(page(built, "notebooks/chapter"), "html.parser")
    command = chapter.select_one("h1 + .lesutil-command")
    assert command.code.text == "lesutil run chapter" and command.a["href"] == "../book/running.html"
    assert [item.text for item in chapter.select("details.lesutil-doubts li")] == ["Too <few> runs."]


def test_the_book_shows_the_record_and_folds_its_own_run_and_the_asides(built):
    chapter = BeautifulSoup(page(built, "notebooks/chapter"), "html.parser")
    assert "The quick answer." in chapter.select_one("details.lesutil-this-run .cell_output").text
    assert chapter.select_one("details.lesutil-aside").text.split() == ["A", "detail", "It", "can", "wait."]
    assert not chapter.find(string="The record’s answer.").find_parent("details")


def test_the_kernel_took_the_builds_word_on_the_data(built):
    assert "nowhere://" in page(built, "notebooks/chapter")  # the address that only this process has


@pytest.mark.parametrize("listed", [True, False], ids=["today's", "the first release's"])
def test_a_new_build_keeps_the_readers_files_in_the_site(root, listed):
    (root / "_build/html/CNAME").write_text("mine")
    if not listed:
        (root / "_build/html/.lesutil-files").unlink()
    (root / "book/index.md").write_text(INDEX + "Edited.")
    build_book(root, root / "_build", SETTINGS)
    assert (root / "_build/html/CNAME").read_text() == "mine" and "Edited." in page(root, "book/index")


def test_a_run_on_the_fallback_is_not_reused_once_the_data_are_named(root):
    with pytest.raises(pytest.fail.Exception, match="executed again"):
        build_book(root, root / "_build", {**SETTINGS, "data": "digits"})


def test_each_kind_of_warning_fails_the_build(root):
    (root / "book/index.md").write_text(INDEX.replace("::mean", "::absent") + "\n{doc}`gone` ![](_static/lesutil.css)")
    with pytest.raises(Failure) as failure:
        build_book(root, root / "_build", SETTINGS)
    for cause in ("'absent' not found", "unknown document: 'gone'", "no alt text"):
        assert cause in str(failure.value)


def test_a_partial_build_excuses_only_what_was_left_out(root, write_pair):
    references = "{ref}`a` {eq}`b` {prf:ref}`c` {numref}`d` [e](status.md) {cite}`deng2021toward`\n"
    (root / "book/index.md").write_text(INDEX + references)
    build_book(root, root / "_build", SETTINGS, only=["index"])
    assert not (root / "_build/html/notebooks").exists()
    write_pair(root / "notebooks/chapter.py", CHAPTER.replace("`mean`", "`absent`"))
    with pytest.raises(Failure, match="absent"):
        build_book(root, root / "_build", SETTINGS, only=["chapter"])


def test_a_pdf_needs_a_built_book(lesutil, tmp_path):
    status, said = lesutil("pdf", "--out", tmp_path / "none")
    assert status == 2 and "Run `lesutil book` first" in said and not (tmp_path / "none").exists()


def test_a_pair_out_of_step_fails_the_build(root):
    script = root / "notebooks/chapter.py"
    script.write_text(script.read_text().replace("4321", "1"))
    with pytest.raises(Failure, match="out of step. Run: jupytext --sync"):
        build_book(root, root / "_build", SETTINGS)


def test_mistakes_are_refused_before_any_work(root, tmp_path):
    (tmp_path / "html").mkdir()
    with pytest.raises(InputError, match="would be replaced"):
        build_book(root, tmp_path, SETTINGS)
    with pytest.raises(InputError, match="Did you mean 'chapter'"):
        build_book(root, root / "_build", SETTINGS, only=["chaptre"])
    with pytest.raises(InputError, match="Did you mean 'quick'"):
        build_book(root, root / "_build", {"profile": "quik"})
