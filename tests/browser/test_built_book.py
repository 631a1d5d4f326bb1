"""The built book as a reader meets it: opened from its files in Chromium, with no network."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import nbformat
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

from lesutil.report import records
from lesutil.runner.execute.page import standalone_page

pytestmark = pytest.mark.browser

SITE = Path(os.environ.get("LESUTIL_BOOK", "_build/html")).resolve()
PAGES = sorted(
    path.relative_to(SITE).as_posix() for part in ("book", "notebooks") for path in SITE.glob(f"{part}/*.html")
)
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
BROKEN_MATHS = 'svg [data-mjx-error], g[data-mml-node="mtext"][fill="red"]'  # bad syntax, and an unknown macro

SIDEWAYS = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
# The theme clips the article, so what sticks out of it without a scroll box of its own cannot be read.
CUT_OFF = """() => {
    const article = document.querySelector("article.bd-article"), edge = article.getBoundingClientRect().right + 2;
    const scrolls = e => e !== article
        && (/auto|scroll/.test(getComputedStyle(e).overflowX) || scrolls(e.parentElement));
    return [...article.querySelectorAll("p, code, table, img, pre, mjx-container > svg, .main-svg")]
        .filter(e => e.checkVisibility() && e.getBoundingClientRect().right > edge && !scrolls(e))
        .map(e => e.outerHTML.slice(0, 100));
}"""
INLINE_SCROLLBARS = """[...document.querySelectorAll("article span.math, article span.math > mjx-container")]
    .filter(e => /auto|scroll/.test(getComputedStyle(e).overflowX) && e.scrollWidth > e.clientWidth).length"""
SCROLLS_WITH_NO_SIGN = """[...document.querySelectorAll("article :is(div, table, mjx-container)")]
    .filter(e => e.checkVisibility() && e.scrollWidth > e.clientWidth + 2)
    .filter(e => /auto|scroll/.test(getComputedStyle(e).overflowX) && !e.querySelector("pre"))
    .filter(e => !getComputedStyle(e, "::before").content.includes("Scroll"))
    .map(e => e.outerHTML.slice(0, 100))"""
DRAWN = """rail => [...rail.closest(".lesutil-slider").querySelectorAll(".cartesianlayer :is(image, path)")]
    .map(e => e.getAttribute("d") || e.href?.baseVal).join()"""


@pytest.fixture(scope="module")
def window():
    assert PAGES, f"No book in {SITE}. Run `make book` first."
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "Chromium is not on the PATH."
    with sync_playwright() as playwright:
        options = {"args": ["--disable-quic", "--disable-gpu"], "ignore_default_args": ["--hide-scrollbars"]}
        browser = playwright.chromium.launch(executable_path=program, **options)
        context = browser.new_context(offline=True, viewport=DESKTOP, reduced_motion="reduce")
        context.set_default_timeout(300_000)
        context.new_page()  # keeps the window open between tests
        yield context


@pytest.fixture
def tab(window):
    with window.new_page() as tab:
        yield tab


def visit(tab, name):
    """Open a page with every fold open, and return what failed to load or to run."""
    faults = []
    tab.on("requestfailed", lambda request: faults.append(request.url))
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.goto((SITE / name).as_uri())
    tab.evaluate("window.MathJax?.startup?.promise.then(() => true)")
    tab.evaluate("document.querySelectorAll('article details').forEach(fold => fold.open = true)")
    tab.evaluate(
        "document.querySelectorAll('article .toggle-hidden').forEach(e => e.classList.remove('toggle-hidden'))"
    )
    return faults


def parsed(path):
    return BeautifulSoup(path.read_bytes(), "html.parser")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_at_both_widths(tab, name):
    assert visit(tab, name) == []
    assert (
        tab.locator(BROKEN_MATHS).evaluate_all(
            "found => found.map(e => e.dataset.mjxError || e.closest('mjx-container').textContent)"
        )
        == []
    )
    assert tab.locator("article .math:not(:has(mjx-container))").all_text_contents() == []
    assert (
        tab.locator("article img").evaluate_all("all => all.filter(i => !i.naturalWidth || !i.alt).map(i => i.src)")
        == []
    )
    assert "lesutil: " not in "".join(tab.locator(".output.stderr").all_text_contents())
    for size in (DESKTOP, PHONE):
        tab.set_viewport_size(size)
        tab.wait_for_timeout(400)  # the theme's sidebars slide, and Plotly redraws
        assert tab.evaluate(SIDEWAYS) <= 0, size
        assert tab.evaluate(CUT_OFF) == [], size
        assert tab.evaluate(INLINE_SCROLLBARS) == 0, size
        assert tab.evaluate(SCROLLS_WITH_NO_SIGN) == [], size

    tab.set_viewport_size(DESKTOP)
    figures = tab.locator(".lesutil-slider")
    assert figures.count() == tab.locator(".lesutil-slider:has(.slider-rail-touch-rect)").count()
    for rail in figures.locator(".slider-rail-touch-rect").all():
        pictures = set()
        for share in (0.02, 0.98):
            tab.wait_for_timeout(400)
            rail.scroll_into_view_if_needed()
            tab.wait_for_timeout(400)
            box = rail.bounding_box()
            tab.mouse.click(box["x"] + share * box["width"], box["y"] + box["height"] / 4)
            tab.wait_for_timeout(600)
            pictures.add(rail.evaluate(DRAWN))
        assert len(pictures) == 2, "a slider does not move its figure"


@pytest.mark.parametrize("tex", [r"\frac{1", r"\nosuchmacro"])
def test_a_planted_error_in_the_maths_is_caught(tab, tex):
    visit(tab, "notebooks/two_layer.html")
    tab.evaluate("tex => { document.querySelector('article').append(MathJax.tex2svg(tex)) }", tex)
    assert tab.locator(BROKEN_MATHS).count() == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize(
    ("menu", "link", "target"),
    [("primary", "Bibliography", "bibliography.html"), ("secondary", "Exercises", "#exercises")],
)
def test_a_phones_menus_open_and_lead_somewhere(tab, scheme, menu, link, target):
    tab.set_viewport_size(PHONE)
    tab.emulate_media(color_scheme=scheme)
    visit(tab, "notebooks/main_theorem.html")
    tab.locator(f"button.{menu}-toggle").click()
    tab.locator("dialog[open]").get_by_role("link", name=link).click(timeout=20_000)
    tab.wait_for_url(f"**/*{target}", timeout=20_000)
    expect(tab.locator("dialog[open]")).to_have_count(0)


def test_the_first_slider_fits_a_phone_shows_values_and_takes_keys(tab):
    tab.set_viewport_size(PHONE)
    visit(tab, "notebooks/start.html")
    slider, sizes = (
        tab.locator(".lesutil-slider"),
        "e => Math.max(...e.querySelector('.js-plotly-plot').data[0].marker.size)",
    )
    assert slider.evaluate("e => e.scrollWidth - e.clientWidth") <= 1
    slider.locator(".scatterlayer .point").first.hover(force=True)
    expect(slider.locator(".hovertext")).to_contain_text("without the star")
    is_last = "e => (s => s.active + 1 == s.steps.length)(e.querySelector('.js-plotly-plot').layout.sliders[0])"
    largest, key = [slider.evaluate(sizes)], "ArrowLeft" if slider.evaluate(is_last) else "ArrowRight"
    for _ in range(2):
        slider.press(key)
        tab.wait_for_timeout(600)
        largest.append(slider.evaluate(sizes))
    assert largest[0] == max(largest) > 2 * min(largest)  # one scale, and not one for each step


def test_a_tap_anywhere_on_a_circle_shows_its_own_value(tab):
    tab.set_viewport_size(PHONE)
    visit(tab, "notebooks/start.html")
    plot = tab.locator(".lesutil-slider .js-plotly-plot")
    plot.scroll_into_view_if_needed()
    plot.evaluate("e => e.on('plotly_hover', event => window.shown = event.points[0].pointNumber)")
    sizes = plot.evaluate("e => e.data[0].marker.size")
    for number in sorted(range(len(sizes)), key=sizes.__getitem__)[-4:]:
        box = plot.locator(".scatterlayer .point").nth(number).bounding_box()
        for across, down in ((0.15, 0.5), (0.85, 0.5), (0.5, 0.15), (0.5, 0.85)):
            tab.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
            tab.wait_for_timeout(200)  # Plotly answers only so often
            assert tab.evaluate("window.shown") == number


def test_a_coq_statement_is_seen_whole_and_its_file_is_linked(tab):
    visit(tab, "notebooks/formal.html")
    hidden = tab.locator(".highlight-coq pre").evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)")
    assert hidden and max(hidden) <= 0
    assert tab.locator("article a[href$='Statement.v']").count() == 1


def test_a_link_to_an_erratum_shows_its_heading(tab):
    visit(tab, "notebooks/errata.html")
    tab.locator("a[href='#erratum-3']").click()
    tab.wait_for_timeout(1000)
    assert 0 < tab.locator("article h2", has_text="3. ").bounding_box()["y"] < 200


def test_a_console_block_is_copied_without_its_prompts(tab):
    visit(tab, "book/gpu.html")
    tab.evaluate("document.addEventListener('copy', () => window.copied = document.activeElement.value)")
    tab.locator(".highlight-console .copybtn").first.click(force=True)
    assert tab.evaluate("window.copied").startswith("pip install")


def test_every_figure_has_a_caption_of_its_own():
    for name in PAGES:
        page = parsed(SITE / name)
        text = " ".join(word for output in page.select("article .cell_output") for word in output.get_text().split())
        assert not [image["alt"] for image in page.select("article .cell_output img") if image["alt"] in text], name


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_a_figure_enlarges_and_a_wide_table_scrolls(tab, scheme):
    tab.set_viewport_size(PHONE)
    tab.emulate_media(color_scheme=scheme)
    visit(tab, "notebooks/replication.html")
    image, table = tab.locator("article img").first, tab.locator(".lesutil-table", has_text="beyond noise").first
    small = image.bounding_box()["width"]
    image.click()
    assert image.bounding_box()["width"] > 2 * small and tab.evaluate(SIDEWAYS) <= 0
    assert table.evaluate("e => e.offsetHeight > e.clientHeight"), "no scrollbar shows"
    table.hover()
    tab.mouse.wheel(200, 0)
    tab.wait_for_function("e => e.scrollLeft > 0", arg=table.element_handle(), timeout=20_000)


def test_a_proofs_checks_open_from_one_line(tab):
    tab.goto((SITE / "notebooks/deviation.html").as_uri())
    checks = tab.locator(".lesutil-checks").first
    folded = checks.bounding_box()["height"]
    checks.locator("summary").first.click()
    assert folded < 60 < checks.bounding_box()["height"]


@pytest.mark.parametrize("name", ["book/parameters.html", "book/status.html"])
def test_the_generated_tables_fit_a_desktop(tab, name):
    visit(tab, name)
    wide = "all => all.filter(t => t.scrollWidth > t.closest('article').clientWidth).map(t => t.innerText.slice(0, 80))"
    assert tab.locator("article table").evaluate_all(wide) == []


def test_a_runs_own_page_works_with_no_network(tab, tmp_path):
    folder = SITE.parent / "runs/finite_sample"
    node, record = nbformat.read(folder / "finite_sample.ipynb", 4), records.read(folder / "record.json")
    (tmp_path / "page.html").write_text(standalone_page(node, "A title", record), encoding="utf-8")
    assert visit(tab, tmp_path / "page.html") == []
    assert tab.locator(".math").count() > 100 and not tab.locator(".math:not(:has(mjx-container))").count()
    assert not tab.locator(BROKEN_MATHS).count() and tab.locator(".slider-rail-touch-rect").count() == 2
    assert not re.search(r"\$|\*\*|\]\(", " ".join(tab.locator("body > p, div > p").all_inner_texts()))


def test_the_pdf_has_every_chapter_with_its_proofs_and_figures():
    pdf = PdfReader(SITE.parent / "pdf/lesutil.pdf")
    titles = [entry.title for entry in pdf.outline if not isinstance(entry, list)]
    assert len(titles) == len(PAGES) + 1 and "The main theorem" in titles
    pages = [parsed(SITE / name) for name in PAGES]
    images = sum(x["/Subtype"] == "/Image" for page in pdf.pages for x in objects(page))
    printed = "article img:not(.lesutil-this-run img)"  # where a record shows the same, the quick run is left out
    assert images >= len({image["src"] for page in pages for image in page.select(printed)})
    first = pdf.get_destination_page_number(
        next(e for e in pdf.outline if getattr(e, "title", "") == "The main theorem")
    )
    assert "Proof" in "".join(page.extract_text() for page in pdf.pages[first : first + 3])
    links = [link.get_object().get("/A", {}).get("/URI", "") for page in pdf.pages for link in page.get("/Annots", ())]
    assert links and not any(link.startswith("file:") for link in links)


def objects(page):
    return [each.get_object() for each in page["/Resources"].get("/XObject", {}).values()]


def test_a_planted_wide_table_is_caught(tab):
    visit(tab, "notebooks/two_layer.html")
    wide = "<table style='min-width: 2000px'><tr><td>wide</td></tr></table>"
    tab.evaluate("html => document.querySelector('article').insertAdjacentHTML('beforeend', html)", wide)
    assert len(tab.evaluate(CUT_OFF)) == 1


def test_every_link_inside_the_book_leads_somewhere():
    pages = {SITE / name: parsed(SITE / name) for name in PAGES}
    anchors = {path: {"", *(element["id"] for element in page.select("[id]"))} for path, page in pages.items()}
    links = [(path, urlsplit(link["href"])) for path, page in pages.items() for link in page.select("a[href]")]
    assert links
    for path, link in ((path, link) for path, link in links if not link.scheme):
        target = (path.parent / url2pathname(link.path)).resolve() if link.path else path
        assert target.is_file(), (path.name, link.geturl())
        assert target not in anchors or unquote(link.fragment) in anchors[target], (path.name, link.geturl())


def test_no_page_names_a_folder_of_this_machine():
    for name in PAGES:
        text = (SITE / name).read_text(encoding="utf-8")
        assert not [folder for folder in (Path.cwd(), Path.home(), SITE.parent) if f"{folder}/" in text], name


def test_search_leads_to_a_lemma_of_the_paper(tab):
    tab.goto(f"{(SITE / 'search.html').as_uri()}?q=Lemma+A.4")
    tab.locator("#search-results li a").first.click()
    expect(tab.locator(":target")).to_contain_text("Lemma A.4", timeout=60_000)


@pytest.mark.parametrize(
    ("query", "page"),
    [("Figure 4", "influence"), ("A.4", "errata"), ("Vondrak", "neighbours"), ("McDiarmid", "finite_sample")],
)
def test_search_leads_to_a_section(tab, query, page):
    tab.goto(f"{(SITE / 'search.html').as_uri()}?q={query}")
    expect(tab.locator(f"#search-results li:nth-child(-n+8) a[href*='{page}.html#']").first).to_be_visible()


def test_search_lists_a_place_once_with_an_excerpt_and_puts_the_guide_early(tab):
    tab.goto(f"{(SITE / 'search.html').as_uri()}?q=scikit-learn")
    expect(tab.locator(".search-summary")).to_contain_text("finished")
    titles = tab.locator("#search-results li > a").all_inner_texts()
    excerpts = tab.locator("#search-results li > a + span").all_inner_texts()
    assert len(set(titles)) == len(titles)
    assert "scikit-learn" in " ".join(excerpts[:3]) and "\\" not in "".join(excerpts)
    assert tab.locator("#search-results li:nth-child(-n+3) a[href*='reruns.html']").count() == 1


def test_on_a_phone_a_theorem_wraps_and_a_solution_starts_with_its_answer(tab):
    tab.set_viewport_size(PHONE)
    visit(tab, "notebooks/finite_sample.html")
    boxes = [each.bounding_box() for each in tab.locator("#theorem-3 .lesutil-formula > span").all()]
    assert len(boxes) > 2 and all(0 < box["x"] < PHONE["width"] - box["width"] for box in boxes)
    solution = tab.locator(".tag_hide-cell").first
    assert solution.locator(".cell_output").bounding_box()["y"] < solution.locator(".cell_input").bounding_box()["y"]
