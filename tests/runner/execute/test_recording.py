import pytest

from lesutil.base.errors import InputError
from lesutil.report import records
from lesutil.runner.errors import Failure
from lesutil.runner.execute.notebooks import Notebook
from lesutil.runner.execute.recording import record_runs


def test_a_paper_run_is_recorded_and_a_fallback_does_not_replace_it(light, tmp_path):
    record_runs([Notebook.read(light)], {"device": "cpu"}, tmp_path, tmp_path / "out")
    with pytest.raises(Failure, match="not recorded.*Fell back"):
        record_runs([Notebook.read(light)], {"flag": False}, tmp_path, tmp_path / "out")
    parameters = records.read(tmp_path / "book/records/light.json").parameters
    assert parameters["profile"] == "paper" and parameters["flag"]


def test_recording_skips_the_cells_that_draw_the_old_record(light, tmp_path):
    light.write_text(light.read_text() + '\n# %% tags=["recorded"]\nraise KeyError("a new metric")\n')
    record_runs([Notebook.read(light)], {}, tmp_path, tmp_path / "out")
    assert (tmp_path / "book/records/light.json").exists()


def test_other_data_is_refused_before_any_run(light, write_pair, tmp_path):
    reader = write_pair(tmp_path / "reader.py", '# %% tags=["parameters"]\ndata: str | None = None\n')
    with pytest.raises(InputError, match="all of CIFAR-10, not on .*digits"):
        record_runs([Notebook.read(light), Notebook.read(reader)], {"data": "digits"}, tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
