"""A result's facts in words, for `s.facts`, the print-out, the file and the page. Nothing reads them back."""

import textwrap
from dataclasses import asdict
from typing import Any

from lesutil.results.calibration import NOT_CLEAR
from lesutil.results.contents import Contents
from lesutil.results.facts import Design, Facts, Noise, Randomness, Reruns
from lesutil.results.limits import rounded

WHOLE_MODEL = "the last linear layer, which is the whole model"
WIDTH = 76  # of a print-out
_IS_RANDOM = {Randomness.NONE: False, Randomness.SEEDS_MATTER: True}
_NOISE = {
    Noise.NOT_MEASURED: "seeds matter, and this is a single draw",
    Noise.SLIGHT: "seeds matter",
    Noise.SOME: "seeds matter",
    Noise.LARGE: "seeds matter, and one pair of runs is largely noise",
    Noise.MOST: "seeds matter, and one pair of runs is mostly noise",
}


def plain_facts(facts: Facts) -> dict[str, Any]:
    """The facts as plain values, in the order in which they are shown."""
    plain: dict[str, Any] = {
        "method": facts.method,
        "trained": facts.trained,
        "m": facts.m,
        "uniform_rows": True if facts.uniform_rows else None,
        "loss": facts.loss,
        "eval_loss": facts.eval_loss,
        "loss_bound": facts.loss_bound,
    }
    reruns = facts.reruns
    if reruns is not None and reruns.design is Design.PREDICTED:
        plain["runs"], plain["random"] = reruns.runs, True
    elif reruns is not None:
        plain["seeds"] = "auto" if reruns.seeds is None else reruns.seeds
        plain["runs"] = reruns.runs
        plain["random"] = _IS_RANDOM.get(reruns.randomness)
        plain["randomness"] = _randomness(reruns)
    plain.update(facts.others)  # a file's own sentences are among these, and stand as they were saved
    plain.update({name: value for name, value in asdict(facts.fit).items() if value is not None})
    if reruns is not None and reruns.sample is not None:
        measured, asked_for = reruns.sample
        plain["sample"] = f"the budget bought a uniform draw of {measured:,} of the {asked_for:,}"
    if facts.order is None:
        return plain
    return {name: plain.get(name) for name in facts.order}


def shown_facts(facts: Facts) -> dict[str, str]:
    """Those that have a value, as text."""
    plain = plain_facts(facts)
    return {name.replace("_", " "): as_text(value) for name, value in plain.items() if value is not None}


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def short(number: float) -> str:
    return f"{rounded(number, 2):,g}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def called(unit: str, name: str) -> str:
    """A number needs a word before it, and a name does not."""
    return name if name[:1].isalpha() and unit != "group" else f"{unit} {name}"


def print_out(contents: Contents) -> str:
    rows, tests = contents.matrix.shape
    unit = "training" if contents.groups is None else "groups"
    lines = [f"{contents.facts.kind}: {rows:,} {unit} x {tests:,} test points"]
    if contents.is_mere_chance:
        lines.insert(0, textwrap.fill(f"Warning: {NOT_CLEAR}", WIDTH))
    facts = shown_facts(contents.facts)
    if contents.details.calibration is not None:
        facts = {"calibration": repr(contents.details.calibration), **facts}
    width = max(map(len, facts))
    lines += [f"  {name:<{width}}  {value}" for name, value in facts.items()]
    lines += [textwrap.fill(f"Warning: {doubt}", WIDTH) for doubt in contents.doubts if doubt != NOT_CLEAR]
    return "\n".join(lines)


def _randomness(reruns: Reruns) -> str:
    if reruns.randomness is Randomness.NONE:
        return f"seeds {reruns.if_seedless}"
    if reruns.randomness is not Randomness.SEEDS_MATTER:
        return "not known: the budget ended before a second seed was tried"
    said = _NOISE[reruns.noise]
    if reruns.noise is Noise.NOT_MEASURED:
        return f"{said}. {reruns.if_noisy}".strip()
    if reruns.if_noisy and reruns.noise is not Noise.SLIGHT:
        return f"{said}. {reruns.if_noisy}"
    return said
