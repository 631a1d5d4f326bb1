"""The Coq proofs in book/proofs: checking them, the record of the last check, and reading their statements.

`python -m lesutil.theory.coq` checks them, and rewrites the record.
"""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from lesutil.base.checkout import source_root

# In order of need.
FILES = ("Statement", "Expectation", "Tails", "Remainder", "Theorem3", "Baseline", "Examples", "Certificate")
# Those of the standard library's real numbers.
AXIOMS = {
    "ClassicalDedekindReals.sig_not_dec",
    "ClassicalDedekindReals.sig_forall_dec",
    "FunctionalExtensionality.functional_extensionality_dep",
    "Classical_Prop.classic",
}
_EXAMPLES = ("memoriser_at_every_size", "memoriser_bound", "hand_count")
_RECORD = "checked.json"


class NotProved(Exception):
    pass


class Claim(NamedTuple):
    name: str
    anchor: str  # of the book's statement
    scope: str  # how it is narrower than that, apart from finiteness


class Prover(NamedTuple):
    compiler: tuple[str, ...]
    checker: tuple[str, ...]
    library: str  # its name for the standard library


# The files say "From Coq", as Coq 8 needs. Rocq 9 warns of that, so it is given a copy with its own name.
_PROVERS = (Prover(("rocq", "compile"), ("rocq", "check"), "Stdlib"), Prover(("coqc",), ("coqchk",), "Coq"))


def installed_prover() -> Prover | None:
    """Rocq first, since the coqc that may come with it is only there for compatibility."""
    return next((prover for prover in _PROVERS if shutil.which(prover.compiler[0])), None)


def proofs_folder() -> Path:
    return source_root() / "book" / "proofs"


def _text(folder: Path, file: str) -> str:
    return (folder / f"{file}.v").read_text(encoding="utf-8")


def digest(folder: Path) -> str:
    return hashlib.sha256("".join(_text(folder, file) for file in FILES).encode()).hexdigest()


def claims(folder: Path) -> list[Claim]:
    found = re.findall(r"\(\* book: ([\w-]+),? ?(.*?) ?\*\)\nDefinition (\w+) : Prop", _text(folder, "Statement"))
    return [Claim(name, anchor, scope) for anchor, scope, name in found]


def check(folder: Path, *, twice: bool = False) -> dict[str, Any]:
    """The record of a check. `twice` adds coqchk, which verifies the compiled files with the kernel alone."""
    prover = installed_prover()
    if prover is None:
        raise NotProved("The check needs Coq 8.16 or later, or Rocq. On Debian and Ubuntu: apt-get install coq")
    with tempfile.TemporaryDirectory() as scratch:

        def call(command: tuple[str, ...], *words: str) -> str:
            done = subprocess.run([*command, "-Q", ".", "LES", *words], cwd=scratch, capture_output=True, text=True)
            if done.returncode:
                raise NotProved(done.stderr.strip() or done.stdout.strip())
            return done.stdout

        for file in FILES:
            text = _text(folder, file).replace("From Coq Require", f"From {prover.library} Require")
            Path(scratch, f"{file}.v").write_text(text, encoding="utf-8")
            call(prover.compiler, f"{file}.v")
        typed = {claim.name.lower(): f"Statement.{claim.name}" for claim in claims(folder)} | dict.fromkeys(
            _EXAMPLES, "_"
        )
        lines = [f"Definition {name}_ : {kind} := {name}. Print Assumptions {name}." for name, kind in typed.items()]
        Path(scratch, "Check.v").write_text("\n".join([f"From LES Require Import {' '.join(FILES)}.", *lines]))
        # coqc exits with 0 after Admitted, so only these lists show a gap.
        printed = re.split(
            r"^(?:Axioms:|Closed under the global context)$", call(prover.compiler, "Check.v"), flags=re.MULTILINE
        )
        listed = {name: _axioms(text) for name, text in zip(typed, printed[1:], strict=True)}
        allowed = {axiom.rpartition(".")[2]: axiom for axiom in AXIOMS}
        used = {name: sorted(allowed.get(axiom, axiom) for axiom in found) for name, found in listed.items()}
        if extra := sorted({axiom for found in used.values() for axiom in found} - AXIOMS):
            raise NotProved(f"The proofs assume {', '.join(extra)}.")
        if words := re.findall(
            r"\b(?:Admitted|Axioms?|Parameters?|Conjectures?)\b", "".join(_text(folder, f) for f in FILES)
        ):
            raise NotProved(f"The files hold {words[0]}.")
        if twice:
            call(prover.checker, "-silent", "LES.Check")
        version = call(prover.compiler, "--print-version").split()[0]
        return {"digest": digest(folder), "coq": version, "assumptions": used}


def _axioms(printed: str) -> set[str]:
    """Each starts a line, and its statement is indented."""
    return set(re.findall(r"^([\w.']+)", printed, re.MULTILINE))


def recorded(folder: Path) -> dict[str, Any] | None:
    """The last check, unless the files have changed since."""
    record = json.loads(path.read_bytes()) if (path := folder / _RECORD).exists() else {}
    return record if record.get("digest") == digest(folder) else None


def proved(folder: Path) -> dict[str, Claim]:
    """By the anchor of the book's statement."""
    checked = (recorded(folder) or {}).get("assumptions", {})
    return {claim.anchor: claim for claim in claims(folder) if claim.name.lower() in checked}


def definition(folder: Path, name: str, file: str = "Statement") -> str:
    """As it stands in the file, up to its full stop. A line with no name is found by its first words."""
    pattern = rf"^ *(?:(?:Program )?(?:Definition|Fixpoint|Record|Theorem) |(?=Context)){re.escape(name)}\b.*?\.$"
    return re.findall(pattern, _text(folder, file), re.MULTILINE | re.DOTALL)[0]


def formula(folder: Path, name: str) -> str:
    """A bound's definition, as `lesutil.theory.bounds` writes formulas."""
    body = " ".join(definition(folder, name).partition(":=")[2].removesuffix(".").split())
    body = re.sub(r"Rmin 1 \(", "Min(1, ", body)
    return re.sub(r"sqrt (\w+)", r"sqrt(\1)", body).replace("ln (", "log(").replace("sqrt (", "sqrt(")


def main() -> None:
    try:
        record = check(folder := proofs_folder())
    except NotProved as error:
        sys.exit(f"Not proved: {error}")
    for name, axioms in record["assumptions"].items():
        print(name, *(f"  assumes {axiom}" for axiom in axioms), sep="\n")
    if recorded(folder) is None:
        (folder / _RECORD).write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
