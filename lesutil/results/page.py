"""`report`: a result as one HTML page, in plain words, with no script and nothing to fetch."""

import base64
import io
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from lesutil.base.errors import InputError, first_few
from lesutil.base.files import atomic_path
from lesutil.results.constants import Constants
from lesutil.results.limits import describe_range

SHOWN = 10  # rows in each table
_CONSTANTS = (
    "The stability constants are the number of rows, m, times a change in the loss. M_beta is the largest at one test "
    "point, B the largest mean over test points, and D the mean of a row's change to its own loss."
)
_STYLE = """
pre { white-space: pre-wrap }
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2733; background: #fff; max-width: 46rem; margin: auto;
  padding: 1rem; overflow-wrap: anywhere }
.summary { background: #eef4fa; border-left: 4px solid #3470a8; padding: .1rem 1rem }
.doubt { background: #fdf3e3; border-left: 4px solid #c47f17; padding: .6rem 1rem }
table { border-collapse: collapse; width: 100%; font-size: .9rem }
th, td { text-align: left; padding: .3rem .4rem; border-bottom: 1px solid #d8dee6; overflow-wrap: break-word }
td:first-child, td:nth-child(2) { overflow-wrap: anywhere }
img { max-width: 100% } td img { width: 64px; image-rendering: pixelated; vertical-align: middle }
"""


class Overview(NamedTuple):
    columns: dict[str, Any]  # as in `to_frame`
    names: list[Any]  # of the rows or groups
    rows: list[int]
    facts: Mapping[str, Any]
    cautions: Sequence[str]


class _Markup(str):
    """What is already HTML. Any other text is escaped."""


def write_page(
    path: str | os.PathLike[str],
    overview: Overview,
    constants: Constants | None,
    pictures: Mapping[int, Any],
    plot: Callable[..., Any],
) -> None:
    """`constants` is None for groups."""
    columns, unit = overview.columns, "row" if constants else "group"
    order = np.argsort(columns["effect"], kind="stable")
    helping, hurting = (
        [i for i in some[:SHOWN] if sign * columns["effect"][i] > 0] for some, sign in ((order, -1), (order[::-1], 1))
    )
    suspects = (
        list(np.argsort(-columns["held_out_loss"], kind="stable")[:SHOWN])
        if constants and "held_out_loss" in columns
        else []
    )
    sentences = (
        _how_stable(overview, constants),
        _how_sure(overview, constants),
        _where_to_look(overview, suspects, hurting, unit),
    )
    parts = [
        _tag("h1", "How much does this model depend on its training data?"),
        _tag("div", *(_tag("p", sentence) for sentence in sentences), kind="summary"),
        *[_tag("p", "The tables hold single noisy values, so some exceed the figures above.")] * ("margin" in columns),
        *(_tag("p", caution, kind="doubt") for caution in overview.cautions),
        _tag("p", f"The loss scores a prediction: lower is better. A {unit}'s effect is the mean test loss with it, "
             "minus that without it. So a negative effect helps."),
        _tag("h2", f"The {unit}s that help most"),
        _effects(overview, helping, unit),
        _tag("h2", f"The {unit}s that hurt most"),
        _effects(overview, hurting, unit),
    ]  # fmt: skip
    if suspects:
        parts += [
            _tag("h2", "Likely wrong labels"),
            _tag("p", "A model that never saw these rows disagrees most with their labels. Some are only unusual."),
            _suspects(overview, suspects, pictures),
        ]
    facts = [(name.replace("_", " "), _cell(value)) for name, value in overview.facts.items() if value is not None]
    parts += [_tag("h2", "The map"), _figure(plot), _tag("h2", "Method"), _table(["setting", "value"], facts)]
    parts += [_tag("p", _CONSTANTS), _tag("pre", repr(constants))] * bool(constants)
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Stability report</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<style>{_STYLE}</style><body>{''.join(parts)}</body></html>"
    )
    try:
        with atomic_path(Path(path).expanduser()) as partial:
            partial.write_text(page, "utf-8", "xmlcharrefreplace")
    except OSError as error:
        raise InputError(f"The report cannot be saved as {path}: {error.strerror}.") from None


def _how_stable(overview: Overview, constants: Constants | None) -> str:
    facts, m = overview.facts, overview.facts["m"]
    scale = f", where a typical test loss is {_short(facts['test_loss'])}" if "test_loss" in facts else ""
    if constants is None:
        largest = _short(np.abs(overview.columns["effect"]).max())
        return f"Removing one of {len(overview.names):,} groups moves the mean test loss by up to {largest}{scale}."
    return (
        f"Removing one of the {m:,} training rows moves the loss at a single test point by up to "
        f"{_short(constants.M_beta / m)}, and by up to {_short(constants.B / m)} on average over the test "
        f"points{scale}."
    )


def _how_sure(overview: Overview, constants: Constants | None) -> str:
    facts = overview.facts
    if facts.get("random") is not False and facts.get("method") == "true reruns" and "margin" not in overview.columns:
        return "These come from a single seed of a training that may be random, so they may be mostly luck."
    if constants is not None and constants.lower_estimates:
        return f"Only {len(set(overview.rows)):,} rows were measured, so others may matter more."
    if constants is not None and constants.runs:
        first, second = (
            describe_range(*(end / facts["m"] for end in constants.limits[name])) for name in ("M_beta", "B")
        )
        return (
            f"The training is random, and after {constants.runs:,} runs we are {constants.level:.0%} sure of the range "
            f"{first} for the first figure, and likewise of {second} for the second."
        )
    if "margin" in overview.columns:
        return f"The training is random, so each effect below has its margin, from {facts['runs']:,} runs."
    if facts.get("method") == "true reruns" and overview.cautions:
        return "The model was trained again without each, but there is reason to doubt the figures: see below."
    if facts.get("method") == "true reruns":
        return "These are exact for this data: the model was trained again without each, and chance plays no part."
    return (
        f"These are estimated by the method {facts.get('method')!r}, and what counts as trained is {facts['trained']}."
    )


def _where_to_look(overview: Overview, suspects: list[int], hurting: list[int], unit: str) -> str:
    def named(lines: Iterable[int]) -> str:
        return ", ".join(str(overview.names[line]) for line in list(lines)[:3])

    clear = [line for line in hurting if _is_clear(overview, line)]
    hurt = f"the {unit}s that hurt most: {named(clear)}" if clear else ""
    if suspects:
        losses = overview.columns["held_out_loss"]
        suspects = [line for line in suspects if not losses[line] < losses[suspects[0]] / 4]
        then = f"; then at {hurt}" * bool(hurt)
        return f"Look first at the rows whose labels are likeliest to be wrong: {named(suspects)}{then}."
    return f"Look first at {hurt}." if hurt else f"No {unit} is clearly seen to hurt."


def _is_clear(overview: Overview, line: int) -> bool:
    return "margin" not in overview.columns or abs(overview.columns["effect"][line]) > overview.columns["margin"][line]


def _effects(overview: Overview, lines: list[int], unit: str) -> _Markup:
    columns, is_noisy = overview.columns, "margin" in overview.columns
    labelled = unit == "row" and any(label is not None for label in columns["label"])

    def cells(line: int) -> list[Any]:
        noise = (
            [f"± {_short(columns['margin'][line])}", "yes" if _is_clear(overview, line) else "no"] if is_noisy else []
        )
        return [
            overview.names[line],
            *[_cell(columns["label"][line])] * labelled,
            _short(columns["effect"][line], "+"),
            *noise,
        ]

    heads = [unit, *["label"] * labelled, "effect", *["margin", "clear of noise"] * is_noisy]
    return _table(heads, map(cells, lines)) if lines else _tag("p", "None.")


def _suspects(overview: Overview, lines: list[int], pictures: Mapping[int, Any]) -> _Markup:
    columns = overview.columns
    images = {line: _thumbnail(pictures[overview.rows[line]]) for line in lines if overview.rows[line] in pictures}

    def cells(line: int) -> list[Any]:
        held_out = columns["held_out_loss"][line]
        losses = _short(held_out), _short(max(held_out + columns["own_effect"][line], 0))
        return [overview.names[line], _cell(columns["label"][line]), *losses, *[images.get(line, "")] * bool(images)]

    return _table(["row", "label", "loss without it", "loss with it", *["picture"] * bool(images)], map(cells, lines))


def _thumbnail(given: Any) -> _Markup:
    """From an image, or a Dataset's item that starts with one. Its numbers are stretched to the full range."""
    given = given[0] if isinstance(given, tuple) else given
    pixels = np.asarray(given.detach().cpu().float() if hasattr(given, "detach") else given, dtype=float)
    pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 and pixels.shape[0] in (1, 3) else pixels
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"images must hold a picture for each training row, not shape {first_few([str(pixels.shape)])}."
        )
    image = Image.fromarray(np.uint8(255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)))
    image.thumbnail((128, 128))
    image.save(file := io.BytesIO(), "png")
    return _image(file, "the training image")


def _figure(plot: Callable[..., Any]) -> _Markup:
    figure = Figure((5.5, 4.4), layout="constrained")
    ax = plot(figure.subplots())
    figure.savefig(file := io.BytesIO(), format="png", dpi=150, bbox_inches="tight")
    what = "How much a training row of each class, across, moves the loss of a test point of each class, down."
    caption = what if ax.images else f"The {ax.get_ylabel()}, against the {ax.get_xlabel()}."
    return _Markup(_tag("p", caption) + _image(file, caption))


def _image(file: io.BytesIO, text: str) -> _Markup:
    return _Markup(
        f'<img alt="{escape(text)}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
    )


def _short(number: float, sign: str = "") -> str:
    return format(float(f"{number:.2g}"), f"{sign},g")


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) and math.isfinite(value) else str(value)


def _table(heads: Sequence[str], lines: Iterable[Sequence[Any]]) -> _Markup:
    rows = (_tag("tr", *(_tag("td", cell) for cell in line)) for line in lines)
    return _tag("table", _tag("tr", *(_tag("th", head) for head in heads)), *rows)


def _tag(name: str, *content: Any, kind: str = "") -> _Markup:
    inner = "".join(part if isinstance(part, _Markup) else escape(str(part)) for part in content)
    return _Markup(f"<{name}{f' class={kind}' * bool(kind)}>{inner}</{name}>")
