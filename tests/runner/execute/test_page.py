"""A run's own page, and the plain Markdown that the book turns into its markup."""

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from lesutil.report.outputs import literal
from lesutil.report.records import PROVENANCE, Record
from lesutil.runner.book.myst import to_myst
from lesutil.runner.execute.page import standalone_page

NAME = "<b>$a$ *cat* [x](y)"


def page(*cells):
    made = dict.fromkeys(PROVENANCE, 1) | {"data": NAME, "device": "CPU", "versions": {"torch": "9.9"}}
    record = Record("mine", {"profile": "quick", "classes": NAME}, {}, made)
    return BeautifulSoup(standalone_page(nbformat.v4.new_notebook(cells=list(cells)), NAME, record), "html.parser")


def shown(data, *tags):
    return new_code_cell("secret()", outputs=[new_output("display_data", data)], metadata={"tags": list(tags)})


def test_a_page_says_what_made_it_and_keeps_the_users_text():
    found = page(shown({"text/markdown": f"**It is** {literal(NAME)}."}, "remove-input"))
    assert found.title.text == NAME and found.select("strong")[0].parent.text == f"It is {NAME}."
    assert all(part in found.select(".about")[0].text for part in ("CPU", "torch 9.9", f"classes{NAME}"))
    assert not found.select("b, .math") and "secret" not in found.body.text


def test_a_page_needs_no_other_file_and_carries_plotly_only_for_a_slider():
    prose = new_markdown_cell("See [a chapter](start.ipynb), where $a_1 < b_1$.")
    plain = page(prose, shown({"image/png": "AAAA", "text/plain": 'A "map".'}))
    assert not plain.select("script[src], link, a") and plain.img["src"].startswith("data:")
    assert plain.img["alt"] == 'A "map".' and plain.select(".math")[0].text == r"\(a_1 < b_1\)"
    slider = page(shown({"application/vnd.plotly.v1+json": {}, "text/html": "<div></div>"}))
    assert ["plotly.js" in each.text + "".join(s.string for s in each("script")) for each in (plain, slider)] == [0, 1]


def test_a_runs_page_folds_the_record_and_the_asides_and_shows_the_run():
    def prose(text, *tags):
        return new_markdown_cell(text, metadata={"tags": list(tags)})

    found = page(
        *(shown({"text/markdown": "Their figure."}, "remove-input", "recorded"), prose("Their answer.", "recorded")),
        *(prose("### On $x$\n\nA detail.", "aside"), prose("Their detail.", "aside", "recorded")),
        *(prose("### Another", "aside"), shown({"text/markdown": "My answer."}, "remove-input", "this-run")),
    )
    assert [each.text for each in found.select("body > p")] == ["My answer."]
    assert [each.text for each in found.select("body > .lesutil-recorded > p")] == ["Their figure.", "Their answer."]
    assert [each.text for each in found.select(".lesutil-aside > summary > p")] == [r"On \(x\)", "Another"]
    assert found.select_one(".lesutil-aside > .lesutil-recorded > p").text == "Their detail."


def test_a_run_leaves_its_page_unless_the_reader_has_one(lesutil, light, tmp_path):
    assert lesutil("run", light, "-p", "x", "4", "--out", tmp_path / "out")[0] == 0
    found = BeautifulSoup((tmp_path / "out/light.html").read_bytes(), "html.parser")
    assert found.h1.text == "A light notebook" and "x4.0" in found.select(".about")[0].text
    (tmp_path / "out/light.html").write_text("mine")
    status, said = lesutil("run", light, "--out", tmp_path / "out")
    assert status == 0 and "is yours" in said and (tmp_path / "out/light.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("plain", "myst"),
    [
        (
            '<div class="lemma" id="x">\n\n**Lemma (the split)**\n\nSo.\n\n</div>',
            ":::{prf:lemma} the split\n:label: x\n:nonumber:\n\nSo.\n\n:::",
        ),
        ('<div class="theorem" id="y">\n\n**Theorem 2′**', ":::{prf:theorem} 2′\n:label: y\n:nonumber:"),
        ('<div class="proof">\n\n**Proof**\n\nSo.', ":::{prf:proof}\nSo."),
        ("<details><summary>Solution</summary>", ":::{admonition} Solution\n:class: dropdown"),
        (
            "[it](sgd.ipynb#lemma-x) in $[0, 1]$ and [SGD](sgd.ipynb)",
            "{prf:ref}`it <lemma-x>` in $[0, 1]$ and [SGD](sgd.ipynb)",
        ),
        ("[A (2002)](../book/bibliography.md#a) [(B, 1)](../book/bibliography.md#b)", "{cite:t}`a` {cite:p}`b`"),
    ],
)
def test_plain_markdown_gets_the_books_markup(plain, myst):
    assert to_myst(plain) == myst
