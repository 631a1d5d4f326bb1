import pytest
from pretend_gpu import pretend_gpu

from lesutil.base.checkout import source_root
from lesutil.base.errors import InputError
from lesutil.report import records
from lesutil.runner.errors import Failure
from lesutil.runner.execute.notebooks import Notebook
from lesutil.runner.execute.recording import Recording, affordable_setups, record_runs


def plain(path):
    return Recording(path.stem, Notebook.read(path))


def test_a_paper_run_is_recorded_and_a_fallback_does_not_replace_it(light, tmp_path):
    record_runs([plain(light)], {"device": "cpu"}, tmp_path, tmp_path / "out")
    with pytest.raises(Failure, match="not recorded.*Fell back"):
        record_runs([plain(light)], {"flag": False}, tmp_path, tmp_path / "out")
    parameters = records.read(tmp_path / "book/records/light.json").parameters
    assert parameters["profile"] == "paper" and parameters["flag"]


def test_recording_skips_the_cells_that_draw_the_old_record(light, tmp_path):
    light.write_text(light.read_text() + '\n# %% tags=["recorded"]\nraise KeyError("a new metric")\n')
    record_runs([plain(light)], {}, tmp_path, tmp_path / "out")
    assert (tmp_path / "book/records/light.json").exists()


def test_other_data_is_refused_before_any_run(light, write_pair, tmp_path):
    reader = write_pair(tmp_path / "reader.py", '# %% tags=["parameters"]\ndata: str | None = None\n')
    with pytest.raises(InputError, match="all of CIFAR-10, not on .*digits"):
        record_runs([plain(light), plain(reader)], {"data": "digits"}, tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_setup_is_recorded_beside_its_notebooks_own_record(light, tmp_path):
    wide = Recording("light.wide", Notebook.read(light), {"x": 7})
    record_runs([plain(light), wide], {}, tmp_path, tmp_path / "out")
    own, other = (records.read(records.record_path(name, tmp_path)) for name in ("light", "light.wide"))
    assert own.parameters["x"] != 7 and other.parameters == own.parameters | {"x": 7}


def test_a_setups_file_is_checked_and_a_wrong_name_gets_a_hint(tmp_path):
    (tmp_path / "book/records").mkdir(parents=True)
    (tmp_path / "book/records/stepwise.deep.yml").write_text("resnet: cifra")
    with pytest.raises(InputError, match="Did you mean 'cifar'"):
        Recording.named("stepwise.deep", tmp_path)
    with pytest.raises(InputError, match="Did you mean 'stepwise.deep'"):
        Recording.named("stepwise.dep", tmp_path)


def test_only_a_gpu_takes_the_setups_that_train_the_cifar_variant(capsys):
    def names(device):
        return {each.name for each in affordable_setups(source_root(), device)}

    with pretend_gpu(16e9, (8, 0)):
        assert names(None) == set(records.setup_files())
        assert names(None) - names("cpu") == {"influence.from_scratch", "fine_grained.cifar", "stepwise.cifar"}
    assert "influence.from_scratch needs a GPU" in capsys.readouterr().err


def test_only_a_run_that_reads_the_weights_asks_for_them():
    names = ("influence", "influence.cifar", "influence.from_scratch")
    assert [Recording.named(name, source_root()).reads_weights for name in names] == [True, False, False]
