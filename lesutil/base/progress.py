"""Progress bars that reach the terminal and can be told apart from other output."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")

_MARK = "lesutil: "
_WIDTH = 79
_PATIENCE = 3  # seconds
_FORECAST = re.compile(rf"{_MARK}one run takes .*\n")
# A bar, or the blanks that wipe one. A bar has no line end, so its width tells it from a warning that follows.
_BAR = re.compile(rf"\r{_MARK}[^\r\n]{{0,{_WIDTH - len(_MARK)}}}|\r *\r(?!{_MARK})|\r *(?=\r|$)")


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, with a bar once the loop has run for three seconds."""
    yield from _bar(label, iterable=items, total=total)


def row_bar(label: str, total: int) -> tqdm:
    return _bar(label, total=total)


def _bar(label: str, **options: Any) -> tqdm:
    look = {"delay": _PATIENCE, "mininterval": 2, "leave": False, "position": 0, "ncols": _WIDTH}
    return tqdm(desc=_MARK + label, file=sys.stderr, **look, **options)


def forecast_runs(
    seconds: float, fewest: int, most: int, at_once: int, limit: float, width: int = 1, *, are_watched: bool = False
) -> None:
    """One line on how long a job will take, unless it will be over before a bar would appear."""
    low, high = (describe_seconds(max(1, min(limit, seconds * runs / at_once))) for runs in (fewest, most))
    if seconds * most / at_once > _PATIENCE:
        if seconds * fewest / at_once > limit:
            fewest = most = max(1, int(limit * at_once / seconds))
        more = ""
        if most > fewest:
            more += f", or up to {most:,} runs and {high} if seeds matter"
        if width > 1:
            more += f". Up to {width} run side by side, which can be many times quicker"
        if are_watched:
            more += ". On top of that, each network is watched and then predicts, which costs as much as 5 to 30 epochs"
        print(f"{_MARK}one run takes {seconds:.2g} s, so {fewest:,} runs take up to {low}{more}.", file=sys.stderr)


def without_bars(text: str) -> str:
    """Captured stderr, less what `track` wrote. Warnings stay."""
    return _BAR.sub("", _FORECAST.sub("", text))


def describe_seconds(seconds: float) -> str:
    if seconds > 3 * 86_400:
        return f"{seconds / 86_400:,.0f} days"
    if seconds > 150 * 60:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds > 150 else f"{seconds:.0f} s"
