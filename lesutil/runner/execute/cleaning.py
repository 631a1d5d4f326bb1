"""Making an executed notebook's outputs fit to publish."""

import html
import re
import sysconfig
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_output

import lesutil
from lesutil.base.files import default_cache_folder
from lesutil.base.progress import without_bars
from lesutil.report.records import DOUBT

_OTHER_BAR = re.compile(r"\r[^\r\n]*\d%\|[^\r\n]*\] *\n?")  # another library's tqdm
_DOUBT = re.compile(f"^{DOUBT}(.*)\n", re.MULTILINE)


def clean_outputs(node: NotebookNode, out: Path) -> None:
    """Join the pieces of each stream, and take out progress bars and this machine's folders.

    Warnings stay, and a cell's doubts are gathered in a fold at its end.
    """
    for cell in (cell for cell in node.cells if cell.cell_type == "code"):
        joined: list[NotebookNode] = []
        for output in cell.outputs:
            if output.output_type == "stream" and joined and joined[-1].get("name") == output.name:
                joined[-1].text += output.text
            else:
                joined.append(output)
        doubts: list[str] = []
        for stream in (output for output in joined if output.output_type == "stream"):
            stream.text = without_folders(_OTHER_BAR.sub("", without_bars(stream.text)), out)
            doubts += _DOUBT.findall(stream.text)
            stream.text = _DOUBT.sub("", stream.text)
        cell.outputs = [output for output in joined if output.output_type != "stream" or output.text.strip()]
        cell.outputs += [_folded(doubts)] if doubts else []


def _folded(doubts: list[str]) -> NotebookNode:
    title = "One doubt" if len(doubts) == 1 else f"{len(doubts)} doubts"
    items = "".join(f"<li>{html.escape(doubt)}</li>" for doubt in doubts)
    fold = (
        '<details class="lesutil-doubts mathjax_ignore tex2jax_ignore">'
        f"<summary>{title} about what this cell measured</summary><ul>{items}</ul></details>"
    )
    return new_output("display_data", {"text/html": fold, "text/plain": "\n".join(DOUBT + doubt for doubt in doubts)})


def without_folders(text: str, out: Path) -> str:
    shorter = {
        Path.home(): "~/",
        Path.cwd(): "",
        Path(sysconfig.get_path("stdlib")): "",
        Path(sysconfig.get_path("purelib")): "",
        Path(lesutil.__file__).parents[1]: "",
        default_cache_folder().resolve(): "CACHE/",
        out.resolve(): "",
    }
    for folder in sorted(shorter, key=lambda folder: -len(folder.parts)):
        text = re.sub(rf"(?<![\w.]){re.escape(str(folder))}[/\\](?=\w|\.)", shorter[folder], text)
    return re.sub(r"\S*ipykernel_\d+[/\\]\d+\.py", "cell", text)
