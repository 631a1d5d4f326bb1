"""An example on the page, so that a reader can see it and find it: its name, picture, file and cells."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from lesutil.results.gallery import Look
from lesutil.results.page import markup
from lesutil.results.page.markup import Markup, tag

_OPEN_CELLS = 6  # the others are folded away
_LONGEST_CELL = 300


def card(name: str, remarks: Sequence[Any], look: Look, *, is_brief: bool = False) -> Markup:
    """A brief card folds all of its cells."""
    lines = [tag("strong", _breakable(name)), *(tag("div", remark) for remark in remarks)]
    if look.file is not None and look.file not in name:
        lines.append(tag("div", _breakable(look.file), kind="file"))
    cells = [tag("span", tag("i", column), " ", _cell(value)) for column, value in look.cells.items()]
    shown = 0 if is_brief else _OPEN_CELLS
    if cells[:shown]:
        lines.append(tag("div", *cells[:shown], kind="cells"))
    if folded := cells[shown:]:
        summary = "its cells" if is_brief else f"{len(folded):,} more"
        lines.append(tag("details", tag("summary", summary), tag("div", *folded, kind="cells")))
    picture = [] if look.picture is None else [markup.thumbnail(look.picture)]
    return tag("div", *picture, tag("div", *lines), kind="card")


def deck(cards: Iterable[Markup], *, is_brief: bool = False) -> Markup:
    return tag("div", *cards, kind="brief" if is_brief else "deck")


def _cell(value: Any) -> str:
    if value is None or (value == value) is False or str(value) in ("<NA>", "nan"):
        return "(empty)"
    text = f"{value:.7g}" if isinstance(value, float | np.floating) and value % 1 else str(value)
    if isinstance(value, float | np.floating):
        return text.removesuffix(".0")
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"


def _breakable(path: str) -> Markup:
    """On a narrow screen a path breaks between its folders."""
    return Markup("/<wbr>".join(map(escape, path.split("/"))))
