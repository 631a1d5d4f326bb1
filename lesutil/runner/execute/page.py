"""An executed notebook as one HTML file, which opens with no network."""

import html
import re
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbformat import NotebookNode

from lesutil.base.checkout import source_root
from lesutil.report.records import Record
from lesutil.runner.execute.folds import with_folds
from lesutil.runner.execute.notebooks import RECORDED

SCRIPTS = {"sphinx-mathjax-offline": "static/mathjax/tex-svg-full.js", "plotly": "package_data/plotly.min.js"}


def standalone_page(node: NotebookNode, title: str, record: Record | None, file: str = "") -> str:
    templates = Environment(autoescape=True, trim_blocks=True)
    templates.filters["markdown"] = _markdown
    template = templates.from_string((source_root() / "book/_templates/run.html").read_text(encoding="utf-8"))
    shown = [cell for cell in node.cells if "remove-cell" not in cell.metadata.get("tags", ())]
    cells = with_folds(shown, hidden=RECORDED)
    style = (source_root() / "book/_static/plain.css").read_text(encoding="utf-8")
    return template.render(title=title, file=file, cells=cells, record=record, style=style, scripts=_scripts(node))


def _scripts(node: NotebookNode) -> list[str]:
    """Plotly is large, so only a page with a slider carries it."""
    shown = (output.get("data", {}) for cell in node.cells for output in cell.get("outputs", ()))
    has_slider = any("application/vnd.plotly.v1+json" in data for data in shown)
    packages = [package for package in SCRIPTS if has_slider or package != "plotly"]
    texts = ((files(package) / SCRIPTS[package]).read_text(encoding="utf-8") for package in packages)
    return [re.sub(r"<(?=/script|!--)", r"\\x3C", text) for text in texts]


def _markdown(text: str) -> str:
    parser = MarkdownIt("commonmark").enable("table").use(dollarmath_plugin, renderer=_maths, allow_labels=False)
    # The other chapters do not travel with this page.
    return re.sub(r'<a href="(?!https?:|#)[^"]*">(.*?)</a>', r"\1", parser.render(text), flags=re.DOTALL)


def _maths(tex: str, options: dict[str, Any]) -> str:
    escaped = html.escape(tex)
    return rf"\[{escaped}\]" if options["display_mode"] else rf"\({escaped}\)"
