"""What a notebook's metrics mean. A Markdown cell tagged `metrics` lists them, or for a chapter book/metrics.md.

    - `M_beta`: the worst case, M_β. It is the largest change of any pair, times m.
    - `<network>_B`, `B`: the worst average, B.

The first sentence is short enough to label an axis. Words in angle brackets stand for any words.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from lesutil.base.checkout import source_root

# A metric with limits has these beside it.
LOW, HIGH, UNDECIDED = COMPANIONS = ("_low", "_high", "_undecided")
_ITEM = re.compile(r"^- ((?:`[^`]+`(?:, )?)+): (.+(?:\n +.+)*)", re.MULTILINE)
_ANY_WORDS = re.compile("<[^>]+>")


@dataclass(frozen=True)
class Meaning:
    names: tuple[str, ...]
    text: str

    @property
    def label(self) -> str:
        return self.text.partition(". ")[0].removesuffix(".")


def declared_meanings(markdown: str) -> list[Meaning]:
    return [
        Meaning(tuple(re.findall(r"`([^`]+)`", names)), " ".join(text.split()))
        for names, text in _ITEM.findall(markdown)
    ]


def meanings_in_the_manual(chapter: str) -> list[Meaning]:
    page = (source_root() / "book/metrics.md").read_text(encoding="utf-8")
    _, _, from_there = page.partition(f"\n## `{chapter}`\n")
    section, _, _ = from_there.partition("\n## ")
    return declared_meanings(section)


def label_of(metric: str, meanings: Iterable[Meaning]) -> str | None:
    """The metric in words, or None if it is not declared. Of several names that fit, the most specific is taken."""
    labels = {name: meaning.label for meaning in meanings for name in meaning.names}
    for name in sorted(labels, key=lambda name: len(_ANY_WORDS.sub("", name)), reverse=True):
        if match := re.fullmatch(_ANY_WORDS.sub("(.+)", re.escape(name)), metric):
            subject = ", ".join(match.groups()).replace("_", " ")
            return f"{subject}: {labels[name]}" if subject else labels[name]
    return None


def is_companion(metric: str, metrics: Iterable[str]) -> bool:
    """Whether this is a limit of one of the metrics, or its mark of being undecided."""
    names = {name.removesuffix(UNDECIDED) for name in metrics}  # one that is not known has only its companions
    return any(metric == name + suffix for name in names for suffix in COMPANIONS)
