from dataclasses import replace

from lesutil.data.images import ImageData
from lesutil.report.folder import RunFolder
from lesutil.report.records import Record
from lesutil.runner.execute import reuse
from lesutil.runner.execute.notebooks import Notebook

DATA = ImageData("photos", "hash", (), None, None)
SCRIPT = '# %% [markdown]\n# Prose\n\n# %% tags=["parameters"]\ndata: str = ""\n'


def test_the_key_covers_all_but_the_prose(write_pair, tmp_path, monkeypatch):
    monkeypatch.setattr(reuse, "_PACKAGE", tmp_path / "package")
    weights = tmp_path / "weights.pt"

    def key(script=SCRIPT, data=DATA, **parameters):
        notebook = Notebook.read(write_pair(tmp_path / "n.py", script))
        return reuse.run_key(notebook, {"weights": str(weights), **parameters}, data, tmp_path)

    assert key(SCRIPT.replace("Prose", "Other prose")) == key()
    keys = [key(), key(SCRIPT + "x = 1\n"), key(seed=1)]
    keys += [key(data=replace(DATA, hash="other")), key(data=replace(DATA, notice="A fallback."))]
    read = ("package/deep/module.py", "book/records/n.json", "book/proofs/Statement.v", "book/new/kind.txt")
    for path in (*(tmp_path / name for name in read), weights):
        path.parent.mkdir(parents=True, exist_ok=True)
        for content in "12":
            path.write_text(content)
            keys.append(key())
    assert len(set(keys)) == len(keys)


def test_the_key_covers_the_users_files_and_no_page(write_pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = 'table: str = "default.csv"\n\n# %%\n%time 1\nimport helper\nopen("named.txt")\n'
    notebook = Notebook.read(write_pair(tmp_path / "n.py", SCRIPT + code))

    def changes_the_key(name):
        before = reuse.run_key(notebook, {"folders": ["weights"]}, None, tmp_path)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("new")
        return reuse.run_key(notebook, {"folders": ["weights"]}, None, tmp_path) != before

    assert all(map(changes_the_key, ["default.csv", "named.txt", "helper.py", "weights/a/1.pt", "weights/a/2.pt"]))
    assert not any(map(changes_the_key, ["book/index.md", "book/_static/theme.css", "other.txt"]))


def test_the_key_covers_only_the_chapters_units_that_the_notebook_imports(write_pair, tmp_path, monkeypatch):
    notebook = Notebook.read(write_pair(tmp_path / "n.py", SCRIPT + "from lesutil.chapters import gap\n"))

    def key(edited):
        monkeypatch.setattr(reuse, "code_fingerprint", lambda unit: unit == f"lesutil.chapters.{edited}")
        return reuse.run_key(notebook, {}, None, tmp_path)

    assert key("nothing") == key("noise") != key("gap")


def test_a_run_is_kept_only_if_it_is_whole_and_lacked_nothing_but_its_data(tmp_path):
    folder, digits = RunFolder(tmp_path), replace(DATA, notice="Digits.")
    for notices, kept in ((["Digits.", "No weights."], None), (["Digits."], "key")):
        folder.clear()
        folder.write("figure.png", b"")
        reuse.keep_key(folder, "key", Record("n", {}, {}, {"notices": notices}), digits)
        assert reuse.kept_key(folder) == kept
    (tmp_path / "figure.png").unlink()
    assert reuse.kept_key(folder) is None
