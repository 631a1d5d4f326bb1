"""The text of each section and statement, from which lesutil.js gives a search result its place and its excerpt.

Sphinx's own excerpts show raw TeX, and need a server.
"""

import json
import re
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup, Tag
from sphinx.application import Sphinx

_SCRIPT = "places.js"
# sphinx-proof makes a statement a div of the class "proof", with a section inside it.
_PLACES = "section[id]:not(#proof-content), div.proof[id]:not(#proof)"


class Excerpts:
    def __init__(self) -> None:
        self._pages: dict[str, list[dict[str, str]]] = {}

    def collect(self, app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
        if page == "search":
            app.add_js_file(_SCRIPT)
        elif doctree is not None:
            self._pages[page] = places(context["body"])

    def write(self, app: Sphinx, error: Exception | None) -> None:
        if error is None:
            script = f"window.lesutilPlaces = {json.dumps(self._pages)};"
            Path(app.outdir, "_static", _SCRIPT).write_text(script, encoding="utf-8")


def places(body: str) -> list[dict[str, str]]:
    """In the page's order. A place's text leaves out the places inside it."""
    page = BeautifulSoup(body, "html.parser")
    for element in page.select(".headerlink, .lesutil-command, .lesutil-origin, .lesutil-checks"):
        element.extract()
    for formula in page.select(".math"):
        plain = re.fullmatch(r"\\\((\w{1,3})\\\)", formula.get_text())
        formula.string = plain[1] if plain else "…"
    found = page.select(_PLACES)
    for place in found:
        place.extract()
    return [_described(place) for place in found]


def _described(place: Tag) -> dict[str, str]:
    heading = place.select_one("h1, h2, h3, h4, .admonition-title")
    title = heading.extract().get_text() if heading else ""
    text = " ".join(paragraph.get_text() for paragraph in place.select("p, td:not(:has(p))"))
    return {"id": str(place["id"]), "title": " ".join(title.split()), "text": " ".join(text.split())}
