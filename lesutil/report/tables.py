"""One table as HTML, CSV and LaTeX. Text stays text in all three."""

import math
import re
from numbers import Integral, Real
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

# The book's own symbols, which pdfLaTeX does not read as text.
_NAMES = "alpha beta gamma delta varepsilon eta kappa lambda mu xi rho sigma tau chi psi omega Delta Gamma Lambda"
_SYMBOLS = {letter: f"\\{name}" for letter, name in zip("αβγδεηκλμξρστχψωΔΓΛ", _NAMES.split(), strict=True)}
_SYMBOLS |= {"−": "-", "′": "'", "≤": r"\le", "≥": r"\ge", "≈": r"\approx", "√": r"\surd", "∞": r"\infty"}
_SYMBOLS |= {"✓": r"\surd", "✗": r"\times"}
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"


def format_value(value: Any) -> str:
    """Three significant digits, or every digit before the point."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, Real):
        return str(value)
    if isinstance(value, Integral) or 999.5 <= abs(float(value)) < 1e7:
        return f"{float(value):,.0f}"
    return f"{float(value):.3g}"


def spread(values: Any, spec: str = "") -> str:
    """The median over seeds, with the range if they differ."""
    numbers = (float(summary(values)) for summary in (np.median, np.min, np.max))
    middle, low, high = (format(number, spec) if spec else format_value(number) for number in numbers)
    return middle if low == high else f"{middle} ({low} to {high})"


def table_html(frame: pd.DataFrame) -> str:
    table = frame.astype(object).map(format_value).to_html(index=False, border=0, justify="left", escape=True)
    return f'<div class="lesutil-table mathjax_ignore tex2jax_ignore">{table}</div>'


def table_csv(frame: pd.DataFrame) -> bytes:
    """With every digit."""
    text = frame.astype(object).map(as_csv_text).rename(columns=as_csv_text).to_csv(index=False)
    return text.encode("utf-8-sig")


def table_latex(frame: pd.DataFrame) -> str:
    """As the page shows it."""
    cells = frame.astype(object).map(format_value)
    shown = cells.style.format(escape="latex").format_index(escape="latex", axis="columns")
    # Braces keep a row that starts with [ or * from being read as an argument of the line break before it.
    latex = re.sub(r"^(?=[\[*])", "{}", shown.hide().to_latex(hrules=True), flags=re.MULTILINE)
    latex = re.sub(f"[{_RAISED}]+", lambda found: rf"\textsuperscript{{{normalize('NFKC', found[0])}}}", latex)
    return re.sub(f"[{''.join(_SYMBOLS)}]", lambda found: rf"\ensuremath{{{_SYMBOLS[found[0]]}}}", latex)


def as_csv_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and re.match(r"\s*([=@]|[+-](?!\d*\.?\d+([eE][+-]?\d+)?%?$))", value)
        else value
    )
