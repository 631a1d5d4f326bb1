"""What a release wrote opens whole, with the same numbers."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from release.surface import describe_result

import lesutil
from lesutil.report import records
from lesutil.runner.cli import main


def assert_holds(old, new):
    """Everything old is in the new, which may have gained keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(value, new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_holds(*pair)
    else:
        assert new == (pytest.approx(old, rel=1e-13, abs=0) if isinstance(old, float) else old)


def test_each_kind_of_saved_result_opens_and_can_be_saved_again(frozen, tmp_path):
    for name, numbers in json.loads((frozen / "numbers.json").read_text()).items():
        result = lesutil.load(frozen / f"{name}.npz")
        if numbers.get("constants", {}).get("lower_estimates"):  # a sample's bounds were no bounds
            numbers.pop("bounds", None)
        if result.groups:  # see the changelog
            numbers["class"] = "LeaveGroupsOut"
        assert_holds(numbers, describe_result(result))
        assert list(result.facts)[: len(numbers["facts"])] == list(numbers["facts"])
        assert result.facts["method"] in repr(result)
        result.save(tmp_path / name)
        assert_holds(numbers, describe_result(lesutil.load(tmp_path / name)))


def test_every_record_opens_whole(frozen, checkout):
    paths = [*checkout.glob("book/records/*.json"), frozen / "run/record.json", frozen / "run/results.json"]
    assert len(paths) > 2
    for path in paths:
        stored = json.loads(path.read_bytes())
        del stored["format"]
        assert_holds(stored, asdict(records.read(path)))


def test_todays_records_keep_every_key(checkout):
    for path in checkout.glob("book/records/*.json"):
        old, new = records.read(path), records.load(path.stem)
        for part in ("parameters", "metrics", "provenance", "arrays"):
            kept = {key for key in getattr(old, part) if not key.endswith("_share_of_bound")}  # see the changelog
            assert kept <= getattr(new, part).keys(), (path.name, part)


def test_a_runs_folder_takes_a_new_run_which_writes_the_same(frozen, tmp_path):
    old, new = frozen / "run", shutil.copytree(frozen / "run", tmp_path / "run")
    (new / "figures/blank.png").unlink()
    assert main(["run", str(Path(__file__).with_name("small_run.py")), "--out", str(new)]) == 0
    assert all((new / path.relative_to(old)).stat().st_size for path in old.rglob("*.*"))
    for name in ("results.json", "record.json"):
        before, after = (json.loads((folder / name).read_bytes()) for folder in (old, new))
        assert before.pop("provenance").keys() <= after["provenance"].keys()
        assert_holds(before, after)
    with np.load(old / "arrays.npz") as before, np.load(new / "arrays.npz") as after:
        np.testing.assert_equal(dict(after), dict(before))
    assert (new / "tables/table.csv").read_text("utf-8") == (old / "tables/table.csv").read_text("utf-8")
