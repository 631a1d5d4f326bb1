"""HTML in which the user's text stays text, and images are part of the page."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from PIL import Image

_STYLE = """
pre { white-space: pre-wrap }
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2733; background: #fff; max-width: 46rem; margin: auto;
  padding: 1rem; overflow-wrap: anywhere }
.summary { background: #eef4fa; border-left: 4px solid #3470a8; padding: .1rem 1rem }
.doubt { background: #fdf3e3; border-left: 4px solid #c47f17; padding: .6rem 1rem }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: .9rem }
th, td { text-align: left; padding: .3rem .4rem; border-bottom: 1px solid #d8dee6; overflow-wrap: break-word }
@media (max-width: 30rem) { table { font-size: .8rem } th, td { padding: .3rem .25rem } }
img { max-width: 100% } td img { width: 64px; image-rendering: pixelated; vertical-align: middle }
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


def table(columns: dict[str, Sequence[Any]]) -> Markup:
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
