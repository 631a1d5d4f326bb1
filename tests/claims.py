"""Check what a page's fixed sentences claim, whatever their wording and wherever they stand.

A page marks a claim with a comment, which no reader sees, just after it:

    The bound is 0.027<!-- bound -->, which is useful<!-- useful -->.

A test then gives each name its value, from a record:

    check_claims("two_layer", bound=0.0271, useful=0.0271 < 1)
"""

import math
import re
from decimal import Decimal
from numbers import Integral

import numpy as np

from lesutil.base.checkout import source_root

MARK = re.compile(r"<!-- (\w+) -->")
_NUMBER = re.compile(r"([-−+]?\d[\d,]*(?:\.\d+)?)[%*$]*$")
_WORDS = "zero one two three four five six seven eight nine ten".split()  # noqa: SIM905


def check_claims(page, /, **values):
    """`page` is a notebook's name or a file's path. Each of its marks needs a value, and each value a mark.

    A bool must be true. A string must be the words before the mark. An integer must be the number before the mark. A
    float must round to it; of a whole number's final zeros, only the second digit counts as exact.
    """
    path = source_root() / (page if "." in str(page) else f"notebooks/{page}.py")
    text = path.read_text(encoding="utf-8")
    marks = list(MARK.finditer(text))
    assert {mark[1] for mark in marks} == set(values), f"{page}: {set(values) ^ {mark[1] for mark in marks}}"
    false = []
    for mark in marks:
        before = " ".join(text[: mark.start()][-300:].replace("\n# ", " ").split())
        if not _bears_out(values[mark[1]], before):
            false.append(f"'...{before[-50:]}', but {mark[1]} is {values[mark[1]]}")
    assert not false, "\n".join([f"{page} says:", *false])


def _bears_out(value, before):
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        return before.rstrip("*").endswith(value)
    last_word = before.rstrip("*").split()[-1].lstrip("*(").lower()
    if last_word in _WORDS:
        before = str(_WORDS.index(last_word))
    if not (found := _NUMBER.search(before)):
        return False
    shown = Decimal(found[1].replace(",", "").replace("−", "-"))
    if isinstance(value, Integral):
        return shown == int(value)
    return math.isfinite(value) and abs(value - float(shown)) <= 0.5000001 * 10.0 ** _last_place(shown)


def _last_place(shown):
    """The power of ten of the last digit that is meant: -3 for 0.027, and 2 for 2,800 and for 3,000."""
    if shown.as_tuple().exponent < 0:
        return shown.as_tuple().exponent
    return max(0, min(shown.normalize().as_tuple().exponent, shown.adjusted() - 1))
