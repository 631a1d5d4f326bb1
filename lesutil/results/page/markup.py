"""HTML in which the user's text stays text, and images are part of the page."""

import base64
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from PIL import Image

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2733; background: #fff; max-width: 46rem; margin: auto;
  padding: 1rem; overflow-wrap: break-word }
h1 { font-size: 1.5rem; line-height: 1.25 } h2 { font-size: 1.25rem; margin: 1.8rem 0 .5rem }
h3 { font-size: 1.05rem } h4 { font-size: .9rem; margin: .7rem 0 .3rem }
pre { white-space: pre-wrap } img { max-width: 100% } .line { display: block }
.summary { background: #eef4fa; border-left: 4px solid #3470a8; padding: .1rem 1rem }
.doubt { background: #fdf3e3; border-left: 4px solid #c47f17; padding: .6rem 1rem }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: .9rem }
th, td { text-align: left; padding: .3rem .4rem; border-bottom: 1px solid #d8dee6 }
.deck, .brief { display: grid; gap: .5rem; grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)) }
.brief { grid-template-columns: repeat(auto-fill, minmax(min(6.4rem, 100%), 1fr)) }
.card { display: flex; gap: .7rem; align-items: flex-start; font-size: .9rem; line-height: 1.35; min-width: 0 }
.deck .card { border: 1px solid #d8dee6; border-radius: 6px; padding: .5rem }
.card > div { min-width: 0; max-width: 100% } .card img { width: 80px; image-rendering: pixelated; flex: none }
.brief .card { flex-direction: column; gap: .2rem; font-size: .8rem }
.point { border-top: 2px solid #d8dee6; padding-top: .7rem; margin-top: .7rem }
.file, .cells, .note, .card summary { font-size: .8rem; color: #46525f }
.cells { display: flex; flex-wrap: wrap; gap: 0 .8rem } .cells span { min-width: 0; color: #1d2733 }
.cells i { color: #5d6975 } mark { background: #fde9b8; padding: 0 .3rem; border-radius: 3px }
@media (max-width: 30rem) { table { font-size: .8rem } th, td { padding: .3rem .25rem } }
"""


class Markup(str):
    """What is already HTML. Any other text is escaped."""


def document(title: str, parts: Iterable[Markup]) -> str:
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8">{tag("title", title)}'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<style>{_STYLE}</style>{tag('body', *parts)}</html>"
    )


def tag(name: str, *content: Any, kind: str | None = None) -> Markup:
    opening = name if kind is None else f"{name} class={kind}"
    inner = "".join(part if isinstance(part, Markup) else escape(str(part)) for part in content)
    return Markup(f"<{opening}>{inner}</{name}>")


def heading(text: str) -> Markup:
    """A section's, which `link` can lead to."""
    return Markup(f'<h2 id="{_anchor(text)}">{escape(text)}</h2>')


def link(text: str, section: str) -> Markup:
    return Markup(f'<a href="#{_anchor(section)}">{escape(text)}</a>')


def _anchor(text: str) -> str:
    return "-".join(re.findall("[a-z]+", text.lower()))


def table(columns: Mapping[str, Sequence[Any]]) -> Markup:
    """From each column's heading and cells."""
    lines = [tag("tr", *(tag("th", heading) for heading in columns))]
    for cells in zip(*columns.values(), strict=True):
        lines.append(tag("tr", *(tag("td", cell) for cell in cells)))
    return tag("div", tag("table", *lines), kind="scrolls")


def image(png: io.BytesIO, description: str) -> Markup:
    data = base64.b64encode(png.getvalue()).decode()
    return Markup(f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">')


def thumbnail(picture: Image.Image) -> Markup:
    png = io.BytesIO()
    picture.save(png, "png")
    return image(png, "the example's picture")
