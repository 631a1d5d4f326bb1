import json

import pytest

from lesutil.base.checkout import source_root
from lesutil.base.errors import InputError
from lesutil.report import records
from lesutil.runner.execute.recording import Recording
from lesutil.runner.grammar import RECORDED

MADE = dict.fromkeys(records.PROVENANCE, "x") | {"seconds": 100, "cached_seconds": 500}
RECORD = records.Record("n", {"profile": "paper"}, {"B": 1.5}, MADE, {"a": [[1.0, None]]})


def test_a_record_comes_back_as_it_was_written(tmp_path):
    RECORD.write(tmp_path / "r.json", arrays=True)
    assert records.read(tmp_path / "r.json") == RECORD
    assert "profile paper" in RECORD.origin() and "10 min" in RECORD.origin()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 2}, "format 2"), ({"provenance": {"data": "x"}}, "lacks its provenance: data_hash, device")],
)
def test_a_record_that_cannot_be_trusted_is_refused(tmp_path, change, cause):
    path = tmp_path / "r.json"
    RECORD.write(path, arrays=False)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        records.read(path)


def test_a_record_cut_short_is_named(tmp_path):
    (tmp_path / "r.json").write_text('{"format": 1, "note')
    with pytest.raises(InputError, match="r.json cannot be read"):
        records.read(tmp_path / "r.json")


@pytest.mark.parametrize(
    "name", [name for name in (*RECORDED, *records.setup_files()) if records.record_path(name).exists()]
)
def test_each_committed_record_loads_and_says_what_made_it(name):
    record = records.load(name)
    made, asked = record.provenance, Recording.named(name, source_root())
    for key, value in asked.setup.items():
        assert key == "device" or record.parameters[key] == value, f"Record {name} again, since {key} has changed."
    assert record.notebook == asked.notebook.name and record.parameters["profile"] == "paper" and record.metrics
    assert made["device"] and made["date"] and made["versions"]["torch"] and made["commit"] != "unknown"
    assert made["seconds"] + made["cached_seconds"] > 0
    if "data" in asked.notebook.parameters:
        assert made["data"].startswith("CIFAR-10") and made["data_hash"]
