"""What the book needs of Sphinx beyond its configuration: offline scripts, alt text, search and wrapped formulas."""

import base64
import hashlib
import re
import shutil
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import nbformat
from docutils import nodes
from myst_nb.ext.glue.roles import PasteTextRole
from pybtex.plugin import register_plugin
from pybtex.style.formatting.plain import Style
from sphinx.application import Sphinx
from sphinx.util import logging

from lesutil.runner.book import search, wrapping
from lesutil.runner.book.excerpts import Excerpts
from lesutil.runner.execute.page import SCRIPTS


def setup(app: Sphinx) -> None:
    app.add_role_to_domain("glue", "text", _PasteText(), override=True)
    register_plugin("pybtex.style.formatting", "author_year_labels", _Bibliography, force=True)
    app.connect("builder-inited", _copy_scripts)
    app.connect("doctree-read", _describe_figures, priority=100)  # before Sphinx rewrites the images' paths
    app.connect("doctree-read", wrapping.wrap_formulas)
    for indexer in (search.name_statements, search.index_mentions):
        app.connect("doctree-read", indexer, priority=400)
    excerpts = Excerpts()
    app.connect("html-page-context", excerpts.collect)
    app.connect("build-finished", excerpts.write)
    app.connect("html-page-context", _load_plotly)
    app.connect("html-page-context", _drop_thebe, priority=900)


class _PasteText(PasteTextRole):
    """myst-nb misreads `page.ipynb::key` unless a format follows it."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        self.text: str = re.sub(r"(::[^:]+)$", r"\1:s", self.text)
        return super().run()


class _Bibliography(Style):
    """Citations give an author and a year, so the entries' labels do too."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.format_labels = self._labels

    def _labels(self, entries: Sequence[Any]) -> list[str]:
        return [f"{entry.persons['author'][0].rich_last_names[0]} {entry.fields['year']}" for entry in entries]


def _copy_scripts(app: Sphinx) -> None:
    static = Path(app.outdir, "_static")
    static.mkdir(parents=True, exist_ok=True)
    for package, script in SCRIPTS.items():
        shutil.copyfile(str(files(package) / script), static / Path(script).name)


def _describe_figures(app: Sphinx, doctree: nodes.document) -> None:
    """myst-nb drops an output's alt text, and names its file by its digest."""
    source, alts = Path(app.env.doc2path(app.env.docname)), {}
    for cell in nbformat.read(source, as_version=4).cells if source.suffix == ".ipynb" else ():
        for output in cell.get("outputs", ()):
            if png := output.get("data", {}).get("image/png"):
                digest = hashlib.sha256(base64.b64decode(png)).hexdigest()
                alts[digest] = output.metadata.get("image/png", {}).get("alt")
    for image in doctree.findall(nodes.image):
        image["alt"] = image.get("alt") or alts.get(Path(image["uri"]).stem) or ""
        if not image["alt"] and not any(image.parent.findall(nodes.math_block)):  # SymPy adds a PNG of its maths
            logging.getLogger(__name__).warning("a figure has no alt text", location=image)


def _drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    """No page uses it, and Jupyter Book adds its script twice, which is an error in every console."""
    scripts = context.get("script_files", [])
    scripts[:] = [each for each in scripts if "thebe" not in f"{each.filename} {each.attributes}".lower()]


def _load_plotly(app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    if 'class="plotly-graph-div"' in context.get("body", ""):
        app.add_js_file("plotly.min.js")
