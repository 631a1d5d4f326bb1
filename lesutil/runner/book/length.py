"""How many words a reader of the built book meets, without code, formulas and what is folded.

`python -m lesutil.runner.book.length _build/html` prints them for each chapter, and fails if there are too many.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from bs4 import BeautifulSoup

from lesutil.base.checkout import source_root
from lesutil.runner.book.contents import Contents

MOST_IN_ALL, MOST_ON_THE_MAIN_PATH = 28_000, 12_000
_NOT_PROSE = "script, style, pre, code, .math, .headerlink, details.hide"
_FOLDED = "details > :not(summary), .admonition.dropdown > :not(.admonition-title)"


@dataclass(frozen=True)
class Length:
    chapters: dict[str, int]  # the open words of each notebook that was built
    main_path: list[str]  # the pages of the first part

    @property
    def in_all(self) -> int:
        return sum(self.chapters.values())

    @property
    def on_the_main_path(self) -> int:
        return sum(self.chapters.get(page, 0) for page in self.main_path)


def open_words(page: str) -> int:
    """Count the words of a page's HTML. Tables, captions and the title of a fold count, and so does a number."""
    article = BeautifulSoup(page, "html.parser").select("article.bd-article")[0]
    for element in article.select(f"{_NOT_PROSE}, {_FOLDED}"):
        element.extract()
    for cell in article.select("td, th"):
        cell.append(" ")
    return sum(1 for word in article.get_text().split() if re.search(r"\w", word))


def measure(site: Path) -> Length:
    contents = Contents.read(source_root())
    built = {page: site / f"{page}.html" for page in contents.pages if page.startswith("notebooks/")}
    chapters = {page: open_words(path.read_text(encoding="utf-8")) for page, path in built.items() if path.exists()}
    return Length(chapters, [chapter["file"] for chapter in contents.toc["parts"][0]["chapters"]])


def main() -> None:
    length = measure(Path(sys.argv[1] if len(sys.argv) > 1 else "_build/html"))
    for page, words in length.chapters.items():
        print(f"{words:7,}  {page}")
    print(f"{length.on_the_main_path:7,}  on the main path")
    print(f"{length.in_all:7,}  in all {len(length.chapters)} chapters that were built")
    if length.in_all > MOST_IN_ALL or length.on_the_main_path > MOST_ON_THE_MAIN_PATH:
        sys.exit(f"The limits are {MOST_IN_ALL:,} words in all, and {MOST_ON_THE_MAIN_PATH:,} on the main path.")


if __name__ == "__main__":
    main()
