import re
from pathlib import Path

import pytest

from lesutil.theory.bounds import formulas
from lesutil.theory.bounds.tex import display_tex, tex
from lesutil.theory.checks import catalogue
from lesutil.theory.checks.catalogue import RESULTS

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
STATED = {
    "martingale": "LOSS_RANGES GAP_RANGES LEMMA_A2 LEMMA_A3 LEMMA_A3_PRINTED COROLLARY_A1 LEMMA_A5 LEMMA_A6",
    "deviation": "NET_PREFACTOR LEMMA_A4 LEMMA_A4_PRINTED",
    "main_theorem": "MEAN_GAP THEOREM_3_1 THEOREM_3_1_CONDITIONS LOG_TERM",
    "tail_bound": "LEMMA_A1_CONDITION LEMMA_A1 RECOVERY_COST CLIP_LEVEL THEOREM_1 RECOVERY_CONDITION",
    "kernels": "LEMMA_4_1 LEMMA_4_1_RETRAINED RIDGE_SLOPE",
    "sgd": "PROPOSITION_A1 PROPOSITION_A2 PROPOSITION_A2_PENALISED PROPOSITION_A3 NONCONVEX_CONSTANTS",
    "finite_sample": "UNIFORM_STABILITY THEOREM_2 THEOREM_2_PRIME THEOREM_2_BERNSTEIN THEOREM_3 HIGHER_MOMENTS "
    "THEOREM_4",
    "sharpness": "THEOREM_6_LEVEL",
}


def page(name):
    return (NOTEBOOKS / f"{name}.py").read_text(encoding="utf-8")


def without_layout(source):
    return re.sub(r"\\(begin|end)\{aligned\}|\\q?quad( \{\})?|\\\\|[\s&#]", "", source)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("m - (B + D)", r"m - \left(B + D\right)"),
        ("m - 2*B/t", r"m - \frac{2 B}{t}"),
        ("-m*(B - D)", r"- m \left(B - D\right)"),
        ("m/t*B", r"\frac{m}{t} B"),
        ("m/t/B", r"\frac{m}{t} \frac{1}{B}"),
        ("m/(t/B)", r"\frac{m}{\frac{t}{B}}"),
        ("(m/t)**2*3", r"\left(\frac{m}{t}\right)^{2} \cdot 3"),
        ("(m + 1)/t*(B + 1)", r"\frac{m + 1}{t} \left(B + 1\right)"),
        ("sqrt(2*t/m) <= t**(3/2)", r"\sqrt{\frac{2 t}{m}} \le t^{3/2}"),
        ("exp(-t)**m == 1", r"\left(\exp\left(- t\right)\right)^{m} = 1"),
        ("m - (-t)", "m + t"),
        ("Derivative(-u**2, u)", r"\frac{d}{du} \left(- u^{2}\right)"),
    ],
)
def test_typesetting_keeps_order_signs_and_brackets(text, expected):
    assert tex(text) == expected


def test_breaking_lines_loses_nothing():
    claims = [check.claim for result in RESULTS for check in result.checks if check.label == "symbolic"]
    assert any("aligned" in display_tex(claim) for claim in claims)
    assert all(without_layout(display_tex(claim)) == without_layout(tex(claim)) for claim in claims)


@pytest.mark.parametrize(("chapter", "name"), [(c, name) for c, names in STATED.items() for name in names.split()])
def test_each_statement_shows_the_formula_that_is_checked(chapter, name):
    """If this fails after a formula changed, paste `display_tex` of it into the chapter."""
    value = getattr(formulas, name)
    for text in [value] if isinstance(value, str) else value.values() if isinstance(value, dict) else value:
        assert without_layout(tex(text)) in without_layout(page(chapter))


@pytest.mark.parametrize("chapter", sorted({result.page for result in RESULTS}))
def test_a_page_states_proves_and_checks_each_of_its_results_once(chapter):
    text, results = page(chapter), [result for result in RESULTS if result.page == chapter]
    assert [text.count(f' id="{result.anchor}">') for result in results] == [1] * len(results)
    assert text.count('<div class="proof">') >= len(results)
    calls = re.findall(r"^check\((\w+)\.(\w+)\)$", text, re.MULTILINE)
    checked = [getattr(getattr(catalogue, module), name) for module, name in calls]
    assert sorted(result.anchor for result in checked) == sorted(result.anchor for result in results)
