import csv
import io

import pandas as pd
import pytest

from lesutil.report.tables import as_csv_text, format_value, table_csv, table_html, table_latex

NAMES = ["<b>cat</b>", "$x_1$ & 50%", "=1+1", "[big] chien é", "-1 label"]
FRAME = pd.DataFrame({"class": NAMES, "value_%": [-0.123456789, 1234.5, None, 3, True]}, dtype=object)


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0.123456, "0.123"), (3464.97, "3,465"), (10_000, "10,000"), (1e-7, "1e-07"), (float("nan"), "–"), (False, "no")],
)
def test_values_are_shown_briefly(value, shown):
    assert format_value(value) == shown


def test_names_stay_text_on_the_page():
    page = table_html(FRAME)
    assert "&lt;b&gt;cat&lt;/b&gt;" in page and "<b>" not in page
    assert "mathjax_ignore" in page


def test_csv_keeps_every_digit_and_no_formula():
    rows = list(csv.DictReader(io.StringIO(table_csv(FRAME).decode("utf-8-sig"))))
    assert [row["class"] for row in rows] == [*NAMES[:2], "'=1+1", NAMES[3], "'-1 label"]
    assert float(rows[0]["value_%"]) == -0.123456789


def test_latex_is_escaped():
    latex = table_latex(FRAME)
    assert r"\$x\_1\$ \& 50\%" in latex and r"value\_\%" in latex
    assert "\n{}[big] chien é" in latex


@pytest.mark.parametrize("text", ["-1+1", "+1+cmd|'x'!A0", " =1", "\t@a", "-.5*A1"])
def test_text_that_only_starts_like_a_number_is_quoted(text):
    assert as_csv_text(text) == f"'{text}" and as_csv_text("-1.5e-3") == "-1.5e-3"


def test_latex_has_no_symbol_that_pdflatex_refuses():
    latex = table_latex(pd.DataFrame({"M_β": ["−1"], "λ": ["Theorem 2′"]}))
    assert latex.isascii() and r"M\_\ensuremath{\beta} & \ensuremath{\lambda}" in latex
