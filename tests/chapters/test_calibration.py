"""The recorded studies of the limits must speak for today's code."""

import shutil
from dataclasses import replace

import pytest
from claims import check_claims

from benchmarks.calibration import provenance, samples
from lesutil.base.checkout import source_root
from lesutil.estimators.reruns.plan import pairs
from lesutil.report.records import calibration


@pytest.mark.parametrize("study", sorted(path.stem for path in provenance.FOLDER.glob("*.csv")))
def test_a_study_has_the_digest_of_todays_source(study):
    assert provenance.entries()[study].digest == provenance.digest(study), (
        f"The source of the study {study!r} has changed: {', '.join(provenance.SOURCES[study])}. Run `make calibrate "
        "ARGS=--vouch`, which takes about a minute. It keeps the study if its sample trials give the same numbers, and "
        "otherwise says which to make again. If you meant to change a plan or a limit, make the study again anyway."
    )


def test_the_digest_sees_a_change_to_the_plan(tmp_path):
    for folder in ("lesutil", "benchmarks"):
        shutil.copytree(source_root() / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    assert provenance.digest("known", tmp_path) == provenance.digest("known")
    with (tmp_path / "lesutil/estimators/reruns/plan/pairs.py").open("a") as file:
        file.write("SCREEN = 0.5\n")
    assert provenance.digest("known", tmp_path) != provenance.digest("known")


@pytest.mark.parametrize("is_changed", [False, True])
def test_sample_trials_vouch_only_for_the_same_plan(is_changed, tmp_path, monkeypatch):
    recorded = provenance.entries()["known"]
    monkeypatch.setitem(samples.SAMPLES, "known", samples.SAMPLES["known"][:1])
    stale = replace(recorded, digest="older", rests_on_sample=False, sample=recorded.sample[:3])
    provenance.keep("known", stale, tmp_path)
    if is_changed:
        monkeypatch.setattr(pairs, "SCREEN", 0.5)
    assert provenance.vouch("known", tmp_path) != is_changed
    kept = provenance.entries(tmp_path)["known"]
    if is_changed:
        assert kept == stale
    else:
        assert kept.digest == provenance.digest("known") and kept.rests_on_sample
        assert kept.study_commit == recorded.study_commit


def test_the_manual_quotes_the_recorded_study_of_versus():
    study = calibration("versus").set_index(["against", "noise"])
    found = (study.found * study.trials).round().astype(int)
    assert study.found["itself"].max() <= 0.08
    check_claims(
        "book/reruns.md",
        found_if_quiet=found["a third of B", 0.02],
        found_if_noisy=found["a third of B", 0.1],
        found_if_loud=found["a third of B", 0.3],
        false_alarms=found["itself"].max(),
    )
