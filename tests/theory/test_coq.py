"""The Coq proofs are current, fail when they should, and prove the formulas that we compute."""

import re
import shutil

import pytest
import sympy as sp
import torch

from lesutil import bounds
from lesutil.chapters.proofs import coq as chapter
from lesutil.chapters.proofs.display import mark
from lesutil.theory import coq
from lesutil.theory.bounds import formulas
from lesutil.theory.bounds.expressions import expression
from lesutil.theory.certificates import certificates
from lesutil.theory.checks.catalogue import RESULTS

FOLDER = coq.proofs_folder()
needs_coq = pytest.mark.skipif(not coq.installed_prover(), reason="needs Coq")


def value(name, **values):
    return float(sp.sympify(coq.formula(FOLDER, name), {key: sp.Float(each) for key, each in values.items()}))


def edited(tmp_path, file, old, new):
    folder = shutil.copytree(FOLDER, tmp_path / "proofs")
    text = (folder / f"{file}.v").read_text()
    assert old in text
    (folder / f"{file}.v").write_text(text.replace(old, new, 1))
    return folder


def test_the_record_is_current_and_an_edit_makes_it_stale(tmp_path):
    assert coq.recorded(FOLDER), "run make proofs"
    assert len(coq.proved(FOLDER)) == 6
    assert coq.proved(edited(tmp_path, "Statement", "3 * B + D", "3 * B")) == {}


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("bound_3", formulas.THEOREM_3),
        ("bound_3_1", formulas.THEOREM_3_1),
        ("bound_uniform", formulas.UNIFORM_STABILITY),
    ],
)
def test_the_formula_that_is_proved_is_ours(name, ours):
    assert sp.simplify(expression(coq.formula(FOLDER, name)) - expression(ours, formulas.LOG_TERM)) == 0


def test_compare_gives_the_proved_formulas_at_the_best_split():
    given = {"m": 5000, "M_l": 2.0, "M_beta": 30.0, "B": 3.0}
    found = bounds.compare(delta=0.05, D=7.0, eta=1.0, **given)
    assert found["theorem_3_1"].value == pytest.approx(value("bound_3_1", delta=0.05, eta=1, **given))
    splits = [value("bound_3", D=7, Q=90**0.5, delta1=k / 2000, delta2=0.05 - k / 2000, **given) for k in range(1, 100)]
    assert found["theorem_3"].value == pytest.approx(min(splits), rel=1e-3)


def test_the_certificate_adds_the_proved_allowance():
    x = torch.eye(8, dtype=torch.float64).repeat(500, 1)
    terms = certificates.class_mean_terms(torch.ones(4000), 0.1, certificates.spread_limit(x, 0.05), 0.05)
    deltas = {f"delta{k}": 0.05 * share for k, share in enumerate(certificates.SHARES, 1)}
    assert sum(terms.values()) == pytest.approx(value("allowance_5", m=4000, omega=0.1, nu=1 / 8, **deltas))


def test_the_marks_come_from_the_checks():
    marks = {result.anchor: mark(result) for result in RESULTS}
    assert {anchor for anchor, said in marks.items() if "Coq" in said} == coq.proved(FOLDER).keys() - {"erratum-1"}
    assert (
        marks["theorem-a1"] == "proved in Coq (without its explicit conditions on m)" and "SymPy" in marks["theorem-1"]
    )


def test_without_coq_the_page_says_that_it_was_not_checked(monkeypatch):
    monkeypatch.setenv("PATH", "")
    _, is_checked_now = chapter.check_or_recall()
    assert not is_checked_now


def test_rocq_gets_its_own_command_and_its_own_name_for_the_library(tmp_path, monkeypatch):
    """A stand-in, which shows what it was given. No real Rocq is run."""
    for name, script in {"rocq": 'echo "$@" >&2; cat "$5" >&2; exit 1', "coqc": "exit 1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(coq.NotProved, match=r"(?s)^compile -Q \. LES Statement\.v.*From Stdlib Require Import Reals"):
        coq.check(FOLDER)
    assert not [
        path for path in FOLDER.glob("*.v") if re.search(r"(?<!From Coq )(?<!From LES )Require", path.read_text())
    ]


@needs_coq
@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("Expectation", "Proof. induction l; simpl; lra. Qed.", "Admitted.", "assume .*sum_add"),
        ("Statement", "(3 * B + D) / m", "(3 * B) / m", "Theorem3.v"),
    ],
)
def test_the_check_fails(file, old, new, cause, tmp_path):
    with pytest.raises(coq.NotProved, match=cause):
        coq.check(edited(tmp_path, file, old, new))


@needs_coq
@pytest.mark.slow
def test_the_kernel_alone_accepts_the_compiled_proofs():
    assert coq.check(FOLDER, twice=True)["assumptions"].keys() == coq.recorded(FOLDER)["assumptions"].keys()
