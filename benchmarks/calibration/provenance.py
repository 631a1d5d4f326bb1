"""Which code each recorded study speaks for. book/records/calibration/code.json has an entry for each study.

A study takes up to an hour. So when its source changes, its sample trials may vouch for it: if they give the numbers
that they gave before, the entry takes the new digest, and says that it rests on the sample alone.
"""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.calibration.samples import Lines, sample
from lesutil.base.checkout import source_root
from lesutil.report.provenance import git_commit

FOLDER = source_root() / "book/records/calibration"
_FILE = "code.json"
_ROUNDING = 1e-6
_PLAN = ["lesutil/estimators/reruns/plan/*.py", "lesutil/results/limits.py", "lesutil/results/own_changes.py"]
_LIMITS = [*_PLAN, "lesutil/results/constants.py", "benchmarks/calibration/limits.py"]
_PROBLEMS = "benchmarks/calibration/problems.py"
SOURCES = {
    "known": [*_LIMITS, _PROBLEMS],
    "real": [*_LIMITS, _PROBLEMS],
    "ordinary": [*_LIMITS, _PROBLEMS],
    "versus": [*_LIMITS, _PROBLEMS, "lesutil/results/versus.py"],
    "gap": [*_PLAN, _PROBLEMS, "lesutil/results/gap.py", "benchmarks/calibration/gap.py"],
    "elasticity": ["lesutil/results/elasticity.py", "benchmarks/calibration/elasticity.py"],
}


@dataclass(frozen=True)
class Entry:
    study_commit: str  # of the whole study
    sample_commit: str  # at which `sample` was taken
    digest_commit: str  # at which `digest` was taken
    digest: str  # of the study's SOURCES
    rests_on_sample: bool  # whether only the sample, and not the whole study, was run on the source with this digest
    sample: Lines


def digest(study: str, root: Path | None = None) -> str:
    texts = []
    for pattern in SOURCES[study]:
        paths = sorted((root or source_root()).glob(pattern))
        if not paths:
            raise FileNotFoundError(f"No file matches {pattern}. Bring SOURCES up to date in {Path(__file__).name}.")
        texts += [path.read_text(encoding="utf-8") for path in paths]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def entries(folder: Path = FOLDER) -> dict[str, Entry]:
    if not (folder / _FILE).exists():
        return {}
    stored = json.loads((folder / _FILE).read_text(encoding="utf-8"))
    return {study: Entry(**fields) for study, fields in stored.items()}


def keep(study: str, entry: Entry, folder: Path = FOLDER) -> None:
    stored = {name: asdict(each) for name, each in (entries(folder) | {study: entry}).items()}
    text = json.dumps(stored, indent=1, default=lambda number: number.item())  # NumPy's numbers
    (folder / _FILE).write_text(text + "\n", encoding="utf-8")


def of_todays_code(study: str) -> Entry:
    """The entry for a study that is made in full now."""
    commit = git_commit()
    return Entry(commit, commit, commit, digest(study), rests_on_sample=False, sample=sample(study))


def vouch(study: str, folder: Path = FOLDER) -> bool:
    """Whether the study speaks for today's source. A new digest is kept only if the sample is unchanged."""
    entry = entries(folder)[study]
    if entry.digest == digest(study):
        return True
    if not are_the_same(entry.sample, sample(study)):
        return False
    keep(study, replace(entry, digest=digest(study), digest_commit=git_commit(), rests_on_sample=True), folder)
    return True


def are_the_same(before: Lines, now: Lines) -> bool:
    if [list(line) for line in before] != [list(line) for line in now]:
        return False
    return all(_is_the_same(old[name], new[name]) for old, new in zip(before, now, strict=True) for name in old)


def _is_the_same(before: Any, now: Any) -> bool:
    if isinstance(before, float):
        return math.isclose(before, now, rel_tol=_ROUNDING)
    return bool(before == now)
