"""The chapter on the Coq proofs: their check, and their statements as they stand in the files."""

import textwrap
from typing import Any

from lesutil.theory import coq


def check_or_recall() -> tuple[dict[str, Any], bool]:
    """The record of a check, and whether it was made just now. Without Coq, it is that of the last `make proofs`."""
    folder = coq.proofs_folder()
    if coq.installed_prover():
        return coq.check(folder), True
    if recalled := coq.recorded(folder):
        return recalled, False
    raise coq.NotProved("The proofs have changed since their last check. Run make proofs.")


def axioms(record: dict[str, Any]) -> list[str]:
    """The short name of each axiom that any claim rests on."""
    return sorted({axiom.rpartition(".")[2] for found in record["assumptions"].values() for axiom in found})


def _title(name: str) -> str:
    """A name in Coq, as the book writes it."""
    return name.replace("3_1", "3.1").replace("_prime_b", "′(b)").replace("_", " ")


def theorem_rows(record: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"claim": _title(claim.name), "axioms used": len(record["assumptions"][claim.name.lower()])}
        for claim in coq.claims(coq.proofs_folder())
    ]


def source(*names: str, file: str = "Statement") -> str:
    """As a Markdown block of code."""
    parts = (textwrap.dedent(coq.definition(coq.proofs_folder(), name, file)) for name in names)
    return "```coq\n" + "\n\n".join(parts) + "\n```"
