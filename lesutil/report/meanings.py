"""What a notebook's metrics mean. A Markdown cell tagged `metrics` lists them.

    - `M_beta`: the worst case, M_β. It is the largest change of any pair, times m.
    - `<network>_B`, `B`: the worst average, B.

The first sentence is short enough to label an axis. A word in angle brackets stands for any words.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

# A metric with limits has these beside it.
LOW, HIGH, UNDECIDED = COMPANIONS = ("_low", "_high", "_undecided")
_ITEM = re.compile(r"^- ((?:`[^`]+`(?:, )?)+): (.+(?:\n +.+)*)", re.MULTILINE)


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


def label_of(metric: str, meanings: Iterable[Meaning]) -> str | None:
    """The metric in words, or None if it is not declared. Of several names that fit, the most specific is taken."""
    named = [(name, meaning) for meaning in meanings for name in meaning.names]
    for name, meaning in sorted(named, key=lambda pair: -len(re.sub(r"<\w+>", "", pair[0]))):
        if match := re.fullmatch(re.sub(r"<\w+>", "(.+)", re.escape(name)), metric):
            subject = ", ".join(match.groups()).replace("_", " ")
            return f"{subject}: {meaning.label}" if subject else meaning.label
    return None


def is_companion(metric: str, metrics: Iterable[str]) -> bool:
    """Whether this is a limit of one of the metrics, or its mark of being undecided."""
    return any(metric == name + suffix for name in metrics for suffix in COMPANIONS)
