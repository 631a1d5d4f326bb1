"""Run checks and show them. Every formula shown here is typeset from the text that was checked."""

import html
import re
from collections.abc import Sequence

from lesutil.report.outputs import show
from lesutil.theory import coq
from lesutil.theory.bounds.tex import LINE_WIDTH, RELATIONS, display_tex, tex, width
from lesutil.theory.checking import Check, Result, Step
from lesutil.theory.checks.counterexamples import Counterexample

_CARD = "border-left: 3px solid #009E73; margin: 1.2em 0; padding: 0 0 0 0.8em"


def mark(result: Result) -> str:
    """The strongest kind of check that a result has."""
    claim = coq.proved(coq.proofs_folder()).get(result.anchor)
    if claim is not None:
        return f"proved in Coq ({claim.scope})" if claim.scope else "proved in Coq"
    if any(isinstance(item, Step) for item in result.checks):
        return "algebra checked by SymPy"
    return "checked on examples"


def check(result: Result) -> None:
    """Run every check of a result, and show them folded into one line. A check that fails stops the notebook."""
    line = f"✓ {result.name}: {mark(result)}"
    needs = f"<p><b>needs</b> · {html.escape(result.needs)}</p>"
    cards = "".join(_card(item) for item in result.checks)
    argued = f"<p><b>argued</b> · Left to the written proof: {html.escape(result.argued)}.</p>"
    summary = f"<summary>{html.escape(line)}</summary>"
    _show(f'<details class="lesutil-checks">{summary}{needs}{cards}{argued}</details>', line)


def refute(*examples: Counterexample) -> None:
    """Show counterexamples, which were checked when they were made."""
    columns = {"actual value": [e.actual for e in examples], "supposed limit": [e.claimed for e in examples]}
    if all(example.repaired is not None for example in examples):
        columns["repaired limit"] = [example.repaired for example in examples]
    heads, rows = ["quantity", *columns], []
    for example, *numbers in zip(examples, *columns.values(), strict=True):
        rows.append([html.escape(example.quantity), *(f"{float(number):.6g}" for number in numbers)])
    _show(_table(heads, rows), "\n".join("  ".join(row) for row in [heads, *rows]))


def _card(item: Check) -> str:
    evidence = item.verify()
    says = re.sub(r"\$(.+?)\$", lambda found: _inline(html.unescape(found[1])), html.escape(item.says))
    heading = f"<b>✓ {item.label}</b> · {says}." + _listed("With", [f"{x} == {y}" for x, y in item.where.items()])
    if isinstance(item, Step):
        heading += _listed("Given", item.given)
        body = _block(display_tex(item.claim)) + (_certificate(item) if item.certificate != "0" else "")
    else:
        assert evidence is not None
        relation = RELATIONS[item.relation]
        if width(f"{item.quantity} {relation} {tex(item.bound)}") > LINE_WIDTH:
            body = _block(item.quantity) + _block(display_tex(item.bound, relation))
        else:
            body = _block(display_tex(item.bound, f"{item.quantity} {relation}"))
        closest = "" if evidence.tightest is None else f" Largest ratio of left to right: {evidence.tightest:.4g}."
        body += f"<p>Holds in all {evidence.cases:,} cases.{closest}</p>"
    return f'<div style="{_CARD}"><p style="margin-bottom: 0">{heading}</p>{body}</div>'


def _certificate(step: Step) -> str:
    slack, index = _inline(r"\mathsf{s}_j \ge 0"), _inline("j")
    note = f", where {slack} is the slack in given inequality {index}" if step.given else ""
    return (
        f"<details><summary>Certificate</summary><p>Right minus left{note}:</p>"
        f"{_block(display_tex(step.certificate))}</details>"
    )


def _listed(word: str, statements: Sequence[str]) -> str:
    return f" {word} {' and '.join(_inline(tex(x)) for x in statements)}." if statements else ""


def _inline(source: str) -> str:
    return rf'<span class="math notranslate nohighlight">\({html.escape(source)}\)</span>'


def _block(source: str) -> str:
    return rf'<div class="math notranslate nohighlight">\[{html.escape(source)}\]</div>'


def _table(heads: list[str], rows: list[list[str]]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align: left; padding: 0.3em 0.6em">{cell}</{tag}>' for cell in cells)
            + "</tr>"
        )

    body = "".join(line("td", row) for row in rows)
    table = f'<table class="dataframe"><thead>{line("th", heads)}</thead><tbody>{body}</tbody></table>'
    return f'<div class="lesutil-table">{table}</div>'


def _show(page: str, text: str) -> None:
    show({"text/html": page, "text/plain": text})
