"""The bounds of `lesutil.bounds.compare` as a table, and as curves against m under two sliders."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import plotly.graph_objects as go

from lesutil.bounds import Bound
from lesutil.report.style import COLOURS
from lesutil.theory.bounds import formulas
from lesutil.theory.bounds.evaluation import evaluate
from lesutil.theory.bounds.tuning import search

TITLES = {
    "theorem_3_1": "Theorem 3.1, the paper's conditions",
    "theorem_3_1_recovered": "Theorem 3.1, from Theorem 1",
    "uniform_stability": "Uniform stability",
    "theorem_1": "Theorem 1",
    "theorem_2": "Theorem 2",
    "theorem_2_prime": "Theorem 2′",
    "theorem_3": "Theorem 3",
    "theorem_4": "Theorem 4",
}
_FORMULA, _WORST_CASE = "Theorem 3.1's formula", "Theorem 3, worst case alone"
BOUND_COLOURS = {
    _FORMULA: COLOURS[0],
    TITLES["uniform_stability"]: COLOURS[1],
    TITLES["theorem_1"]: COLOURS[2],
    TITLES["theorem_2"]: COLOURS[3],
    _WORST_CASE: COLOURS[4],
    TITLES["theorem_3"]: COLOURS[5],
    TITLES["theorem_4"]: COLOURS[-1],
}
SIZES = [round(10**power) for power in np.linspace(2, 8, 25)]
SHARES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
DELTAS = (0.2, 0.05, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)
_FIRST_SHARE, _FIRST_DELTA = 0.03, 0.05


def size_text(m: int) -> str:
    if m < 10**7:
        return f"{m:,}"
    digits, power = f"{Decimal(m):.1e}".split("e+")
    return f"{digits} × 10{power.translate(str.maketrans('0123456789', '⁰¹²³⁴⁵⁶⁷⁸⁹'))}"


def bound_rows(bounds: Mapping[str, Bound]) -> list[dict[str, Any]]:
    return [
        {
            "bound": TITLES[name],
            "value": bound.value,
            "conditions hold": bound.conditions_hold,
            "vacuous": bound.vacuous,
            "applies from m": size_text(bound.smallest_m),
        }
        for name, bound in bounds.items()
    ]


def curves(M_l: float, M_beta: float, B: float, delta: float) -> dict[str, np.ndarray]:
    """Each bound at each of `SIZES`, by its title, with D = eta = B."""
    given = {"M_l": M_l, "M_beta": M_beta, "B": B, "D": B, "eta": B, "delta": delta}

    def least(formula: str, **changed: float) -> np.ndarray:
        values, _, _ = search(formula, {**given, **changed, "m": SIZES})
        return values

    return {
        TITLES["theorem_3"]: least(formulas.THEOREM_3),
        _WORST_CASE: least(formulas.THEOREM_3, B=M_beta, D=M_beta),
        TITLES["uniform_stability"]: least(formulas.UNIFORM_STABILITY),
        _FORMULA: np.array([float(evaluate(formulas.THEOREM_3_1, m, given)) for m in SIZES]),
        TITLES["theorem_1"]: least(formulas.THEOREM_1),
        TITLES["theorem_4"]: least(formulas.THEOREM_4),
    }


def bounds_against_m(M_l: float, M_beta: float) -> go.Figure:
    """The `curves` under two sliders: one sets B / M_beta, and the other delta.

    Plotly's sliders cannot read each other, so they set different attributes: there is a set of curves for each
    delta, of which the second slider shows one, and the first slider replaces the values of them all.
    """
    drawn = {(share, delta): curves(M_l, M_beta, share * M_beta, delta) for share in SHARES for delta in DELTAS}
    traces = [(delta, title) for delta in DELTAS for title in drawn[_FIRST_SHARE, delta]]
    figure = go.Figure()
    for delta, title in traces:
        y = _rounded(drawn[_FIRST_SHARE, delta][title])
        figure.add_scatter(x=SIZES, y=y, name=title, mode="lines", line=_line(title), visible=delta == _FIRST_DELTA)
    ceiling = {"color": "black", "dash": "dot", "width": 1}
    figure.add_scatter(x=[SIZES[0], SIZES[-1]], y=[M_l, M_l], name="vacuous above", mode="lines", line=ceiling)

    def slider(prefix: str, y: float, start: float, changes: Mapping[float, Mapping[str, Any]]) -> dict[str, Any]:
        moved = list(range(len(traces)))
        steps = [{"label": f"{at:g}", "method": "restyle", "args": [change, moved]} for at, change in changes.items()]
        return {"steps": steps, "active": list(changes).index(start), "y": y, "currentvalue": {"prefix": prefix}}

    by_share = {share: {"y": [_rounded(drawn[share, delta][title]) for delta, title in traces]} for share in SHARES}
    by_delta = {chosen: {"visible": [delta == chosen for delta, _ in traces]} for chosen in DELTAS}
    axis = {"type": "log", "exponentformat": "power", "dtick": 1}
    return figure.update_layout(
        template="simple_white",
        height=700,
        margin={"l": 60, "r": 20, "t": 50, "b": 230},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        xaxis={**axis, "title": "sample size m"},
        yaxis={**axis, "title": "bound on the gap (loss)", "range": [np.log10(M_l) - 4, np.log10(M_l) + 1]},
        sliders=[
            slider("B / M<sub>β</sub> = ", -0.2, _FIRST_SHARE, by_share),
            slider("δ = ", -0.55, _FIRST_DELTA, by_delta),
        ],
    )


def _rounded(curve: np.ndarray) -> list[float]:
    """Four digits keep the page small."""
    return [float(f"{value:.4g}") for value in curve]


def _line(title: str) -> dict[str, Any]:
    is_main = title in (TITLES["theorem_3"], _WORST_CASE)
    dash = "dash" if title == _FORMULA else "solid"
    return {"color": BOUND_COLOURS[title], "width": 4 if is_main else 1.5, "dash": dash}
