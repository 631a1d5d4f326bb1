"""The built book as one PDF, printed by Chromium."""

import html
import shutil
import tempfile
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

from lesutil.base.errors import InputError
from lesutil.report.folder import RunFolder
from lesutil.runner.book.contents import Contents

NAME = "lesutil.pdf"
_TITLE = "Locally Elastic Stability"
_PREFACE = "<p>The book's web pages also have the folded code, and each proof's checks in full.</p>"
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_FOOTER = '<div style="font-size: 8pt; margin: auto"><span class="pageNumber"></span></div>'
# What a reader of the pages would leave folded, and what only works on a screen.
_LEFT_OUT = (
    ".headerlink, .tag_hide-input details.hide, .tag_hide-cell .cell_input, .lesutil-checks > :not(summary), "
    ".toctree-wrapper, .lesutil-this-run"
)


def print_book(root: Path, out: Path) -> Path:
    """Print the book in out/html, and return the PDF's path."""
    site, folder = out.resolve() / "html", RunFolder(out.resolve() / "pdf")
    pages = [page for page in Contents.read(root).pages if (site / f"{page}.html").exists()]
    if not pages:
        raise InputError(f"There is no book in {site}. Run `lesutil book` first.")
    if not (program := next(filter(None, map(shutil.which, _BROWSERS)), None)):
        raise InputError(f"The PDF is printed by Chromium, and none of {', '.join(_BROWSERS)} is on the PATH.")
    with folder.replacing([NAME]), tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        (whole := Path(scratch, "book.html")).write_text(_one_page(site, pages), encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        tab = browser.new_page(offline=True, viewport={"width": 640, "height": 900})
        tab.goto(whole.as_uri(), timeout=0)
        tab.evaluate("MathJax.startup.promise.then(() => true)")
        content = tab.pdf(
            format="A4",
            margin=dict.fromkeys(("top", "bottom", "left", "right"), "2cm"),  # type: ignore[arg-type]
            display_header_footer=True,
            header_template="<span></span>",
            footer_template=_FOOTER,
            print_background=True,
            outline=True,
            tagged=True,
        )
        folder.write(NAME, content)
    return folder.path / NAME


def _one_page(site: Path, pages: list[str]) -> str:
    articles = {PurePosixPath(page).name: _article(site, page) for page in pages}
    entries = (f'<li><a href="#{name}--">{html.escape(title)}</a></li>' for name, (title, _) in articles.items())
    static = (site / "_static").as_uri()
    return (
        f'<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>{_TITLE}</title>'
        f'<link rel="stylesheet" href="{static}/plain.css">'
        "<script>MathJax = {svg: {fontCache: 'global'}, options: {enableMenu: false, enableAssistiveMml: false,"
        " ignoreHtmlClass: 'tex2jax_ignore', processHtmlClass: 'math'}}</script>"
        f'<script src="{static}/tex-svg-full.js"></script><script src="{static}/plotly.min.js"></script>'
        f"<body><h1>{_TITLE}</h1>{_PREFACE}<ol>{''.join(entries)}</ol>"
        f"{''.join(text for _, text in articles.values())}"
    )


def _article(site: Path, page: str) -> tuple[str, str]:
    """A page's title and its content. Ids get the page's name in front, so that links work across the whole book."""
    path, name = site / f"{page}.html", PurePosixPath(page).name
    article = BeautifulSoup(path.read_bytes(), "html.parser").select("article.bd-article")[0]
    for element in article.select(_LEFT_OUT):
        element.extract()
    for fold in article.select("details"):
        if "hide" in fold.get_attribute_list("class"):
            fold.select("summary")[0].string = "Solution"
        fold["open"] = ""
    for element in article.select("[id]:not(.plotly-graph-div)"):
        element["id"] = f"{name}--{element['id']}"
    for link in article.select("a[href]"):
        if not (target := urlsplit(str(link["href"]))).scheme:
            link["href"] = f"#{PurePosixPath(target.path).stem or name}--{target.fragment}"
    for image in article.select("img"):
        image["src"] = (path.parent / str(image["src"])).resolve().as_uri()
    article["id"] = f"{name}--"
    return article.select("h1")[0].get_text(), str(article)
