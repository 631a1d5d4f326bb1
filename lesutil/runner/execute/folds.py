"""Which cells a page folds away. Their tags say so.

| Tag | The cell is about | Folded in |
|---|---|---|
| `recorded` | the committed record of the `paper` profile | the page of a reader's own run |
| `this-run` | this run's own results, where the record has the same | the book |
| `aside` | a detail that a first reading can skip | both |

Neighbours with one tag share a fold. An aside starts with a `###` heading, which becomes its title.
"""

from collections.abc import Sequence
from itertools import groupby

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from lesutil.runner.execute.notebooks import ASIDE, RECORDED, THIS_RUN

_TITLES = {RECORDED: "The book's recorded run", THIS_RUN: "The run that built this page"}


def with_folds(cells: Sequence[NotebookNode], hidden: str) -> list[NotebookNode]:
    """The cells, with the asides and those tagged `hidden` put between the two ends of a <details>."""
    folded = []
    for is_aside, neighbours in groupby(cells, lambda cell: ASIDE in _tags(cell)):
        if not is_aside:
            folded += _hide(list(neighbours), hidden)
            continue
        for title, inside in _asides(list(neighbours)):
            folded += _fold(ASIDE, title, _hide(inside, hidden))
    return folded


def _tags(cell: NotebookNode) -> Sequence[str]:
    return cell.metadata.get("tags", ())


def _hide(cells: list[NotebookNode], tag: str) -> list[NotebookNode]:
    folded = []
    for has_tag, neighbours in groupby(cells, lambda cell: tag in _tags(cell)):
        inside = list(neighbours)
        folded += _fold(tag, _TITLES[tag], inside) if has_tag else inside
    return folded


def _asides(cells: list[NotebookNode]) -> list[tuple[str, list[NotebookNode]]]:
    """Each aside's title, and its cells without that heading."""
    asides: list[tuple[str, list[NotebookNode]]] = []
    for cell in cells:
        heading, _, rest = cell.source.partition("\n")
        if cell.cell_type == "markdown" and heading.startswith("### "):
            asides.append((heading.removeprefix("### "), [new_markdown_cell(rest.strip())]))
        elif asides:
            asides[-1] = (asides[-1][0], [*asides[-1][1], cell])
        else:
            asides.append(("Details", [cell]))
    return asides


def _fold(kind: str, title: str, cells: list[NotebookNode]) -> list[NotebookNode]:
    # The blank lines let the title be read as Markdown, with its maths.
    start = f'<details class="lesutil-fold lesutil-{kind}"><summary>\n\n{title}\n\n</summary>'
    return [new_markdown_cell(start), *cells, new_markdown_cell("</details>")]
