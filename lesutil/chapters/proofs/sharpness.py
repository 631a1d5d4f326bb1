"""The tables and figures that compare the finite-sample bounds with each other, and with the truth."""

from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from lesutil.chapters.proofs.comparison import BOUND_COLOURS, TITLES
from lesutil.report.style import WIDTH
from lesutil.theory.bounds import formulas
from lesutil.theory.bounds.tex import tex
from lesutil.theory.bounds.tuning import search
from lesutil.theory.problems import witnesses

_FORMULAS = {
    "uniform_stability": formulas.UNIFORM_STABILITY,
    "theorem_1": formulas.THEOREM_1,
    "theorem_2": formulas.THEOREM_2,
    "theorem_3": formulas.THEOREM_3,
    "theorem_4": formulas.THEOREM_4,
}


def _values(constants: Mapping[str, Any]) -> np.ndarray:
    return np.array([search(formula, constants, rounds=4)[0] for formula in _FORMULAS.values()])


def best_bound_map(m: int, M_l: float, M_beta: float, B: float, deltas: tuple[float, ...]) -> Figure:
    """Which bound is least, and the factor that it gains on the least with B = M_beta. D is M_beta in both."""
    sizes, shares = np.logspace(2, 12, 61), np.logspace(-4, 0, 33)
    figure, axes = plt.subplots(2, len(deltas), figsize=(WIDTH, 5), sharex=True, sharey=True, squeeze=False)
    grid = {"m": sizes, "M_l": M_l, "M_beta": M_beta, "B": M_beta * shares[:, None], "D": M_beta}
    palette, seen = ListedColormap([*(BOUND_COLOURS[TITLES[name]] for name in _FORMULAS), "#dddddd"]), set()
    for (top, bottom), delta in zip(axes.T, deltas, strict=True):
        values = _values({**grid, "delta": delta})
        least = np.minimum(values.min(0), M_l)  # the gap never passes M_l
        best = np.where(least < M_l, values.argmin(0), len(_FORMULAS))
        seen |= set(best.ravel())
        top.pcolormesh(sizes, shares, best, cmap=palette, vmin=-0.5, vmax=palette.N - 0.5, rasterized=True)
        gain = bottom.pcolormesh(sizes, shares, least[-1] / least, norm=LogNorm(1, 100), rasterized=True)
        top.set(title=f"δ = {delta:g}", xscale="log", yscale="log")
        bottom.set(xlabel="sample size $m$", xticks=[1e2, 1e5, 1e8, 1e11])
        for ax in (top, bottom):
            ax.plot(m, B / M_beta, "o", color="white", markeredgecolor="black")
            ax.minorticks_off()
    for ax in axes[:, 0]:
        ax.set_ylabel(r"$B / M_\beta$")
    names = [*(TITLES[name] for name in _FORMULAS), "all are vacuous"]
    handles = [Patch(color=palette(int(place)), label=names[place]) for place in sorted(seen)]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles))
    figure.colorbar(gain, ax=axes[1], location="bottom", shrink=0.6, label="gain from local elasticity (a factor)")
    return figure


def parity_figure(cells: np.ndarray, quantiles: list[float], m: int, delta: float) -> Figure:
    figure, ax = plt.subplots(figsize=(WIDTH, 3.4))
    values = _values({"m": m, "delta": delta, "M_l": 1, "M_beta": m, "B": m / cells, "D": 0})
    for name, curve in zip(_FORMULAS, values, strict=True):
        ax.loglog(cells, curve, color=BOUND_COLOURS[TITLES[name]], label=TITLES[name])
    ax.plot(cells, quantiles, "o-", color="black", markersize=3, label="exact quantile")
    ax.plot(cells, 1 / (4 * np.sqrt(cells)), "--", color="black", label="Theorem 6, from below")
    ax.set(xlabel=r"number of cells, $K = M_\beta / B$", ylabel="gap (loss)")
    figure.legend(loc="outside right center")
    return figure


def term_table(names: Iterable[str]) -> str:
    """Markdown: for each term of the named bounds, the problem that needs it."""
    lines = ["| Bound | Term | Needed on | True quantile | Bound without it |", "|---|---|---|---|---|"]
    for name in names:
        formula, terms = witnesses.TERMS[name]
        for place, term in enumerate(terms):
            evidence = "*proof alone* | |"
            if found := witnesses.violation(formula, term):
                problem, rest = found
                level = "" if problem.delta == 0.05 else f", δ = {problem.delta:g}"
                evidence = f"{problem.name}{level} | {problem.quantile:.3g} | {round(rest, 12):.3g}"
            shown = "its last term" if "depth" in term else f"${tex(term)}$"
            lines.append(f"| {'' if place else name} | {shown} | {evidence} |")
    return "\n".join(lines)
