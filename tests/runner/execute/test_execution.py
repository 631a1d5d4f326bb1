import io
import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from lesutil.report.folder import RunFolder
from lesutil.runner.execute.execution import execute
from lesutil.runner.execute.notebooks import Notebook

SEEDED = """\
# %%
import torch
from lesutil.report.parameters import Index, NonNegative, Profile
from lesutil.report.run import start
from lesutil.base.seeds import generator

# %% tags=["parameters"]
profile: Profile = "quick"
seed: Index = 0
l2: NonNegative = 1.0  # lambda = 2 * decay
flag: bool = True
epochs: list[Index] | None = None

# %%
run = start("seeded", globals())
run.metric("draw", torch.rand(1, generator=generator(seed, "draw")) * l2 + sum(epochs) + flag)
run.finish()
"""


def papermill(notebook, out, *words):
    command = [sys.executable, "-m", "papermill", notebook.with_suffix(".ipynb"), out.with_suffix(".ipynb"), *words]
    return subprocess.run(command, env={**os.environ, "LESUTIL_OUT": str(out)}, capture_output=True, text=True)


def test_plain_papermill_and_lesutil_read_values_alike_and_agree(lesutil, write_pair, tmp_path):
    notebook = write_pair(tmp_path / "seeded.py", SEEDED)
    words = ["-y", "l2: 1e-7", "-p", "flag", "false", "-p", "epochs", "[0,10]", "-p", "seed", "3"]
    assert lesutil("run", notebook, *words, "--out", tmp_path / "a")[0] == 0
    assert papermill(notebook, tmp_path / "b", *words).returncode == 0
    ours, plain = (json.loads((tmp_path / name / "results.json").read_text()) for name in "ab")
    assert ours["parameters"] == {"profile": "quick", "seed": 3, "l2": 1e-7, "flag": False, "epochs": [0, 10]}
    for results in (ours, plain):
        del results["provenance"]["seconds"], results["provenance"]["date"], results["provenance"]["commit"]
    assert ours == plain


def test_plain_papermill_stops_at_a_misspelt_name(write_pair, tmp_path):
    done = papermill(write_pair(tmp_path / "seeded.py", SEEDED), tmp_path / "out", "-p", "sed", "3")
    assert done.returncode != 0 and "Did you mean 'seed'" in done.stderr


@pytest.mark.parametrize(("given", "seen"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_idle_threads_sleep_unless_the_user_says_otherwise(given, seen, lesutil, write_pair, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if given:
        monkeypatch.setenv("OMP_WAIT_POLICY", given)
    script = f"# %%\nimport os\nopen({str(tmp_path / 'seen')!r}, 'w').write(os.environ['OMP_WAIT_POLICY'])\n"
    lesutil("run", write_pair(tmp_path / "policy.py", script), "--out", tmp_path / "out")
    assert (tmp_path / "seen").read_text() == seen


@pytest.mark.parametrize(
    ("code", "given", "seen"),
    [
        ("import lesutil.passive_threads", None, "PASSIVE"),
        ("import lesutil.passive_threads", "ACTIVE", "ACTIVE"),
        ("import lesutil", None, None),
    ],
)
def test_a_chapters_first_import_does_the_same_before_torch_is_loaded(code, given, seen, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if given:
        monkeypatch.setenv("OMP_WAIT_POLICY", given)
    code += "; import os, sys; print(os.environ.get('OMP_WAIT_POLICY'), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [str(seen), "False"]


def test_lesutil_run_leaves_importing_torch_to_the_kernel(write_pair, tmp_path):
    code = "import sys; from lesutil.runner.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    notebook = write_pair(tmp_path / "empty.py", "# %%\npass\n")
    subprocess.run([sys.executable, "-c", code, "run", notebook, "--out", tmp_path / "out"], check=True)


def test_progress_is_live_and_only_warnings_reach_the_page(write_pair, tmp_path, capfd):
    seen = tmp_path / "seen"
    script = f"""\
        # %% [markdown]
        # ## Training

        # %%
        import json, os, sys, time, warnings

        print("\\rlesutil: training".ljust(80), end="", file=sys.stderr, flush=True)
        deadline = time.monotonic() + 60
        while not os.path.exists({str(seen)!r}):  # goes on only once the terminal has shown the bar
            assert time.monotonic() < deadline
            time.sleep(0.01)
        warnings.warn(f"see {{json.__file__}} and {{os.environ['LESUTIL_OUT']}}/a.csv")
        print("\\r" + " " * 79 + "\\r", end="", file=sys.stderr)
        """

    class Terminal(io.StringIO):
        def write(self, text):
            if "lesutil: training" in text:
                seen.touch()
            return super().write(text)

    terminal = Terminal()
    execute(Notebook.read(write_pair(tmp_path / "bar.py", script)), {}, tmp_path / "out", terminal=terminal)
    assert "Training" in terminal.getvalue() and "UserWarning" in terminal.getvalue()
    assert capfd.readouterr().err == ""
    (output,) = nbformat.read(tmp_path / "out" / "bar.ipynb", as_version=4).cells[1].outputs
    assert output.text.startswith(f"cell:8: UserWarning: see {Path('json/__init__.py')} and a.csv\n")
    assert "\r" not in output.text


@pytest.mark.parametrize(
    ("ending", "status", "cause", "traceback"),
    [
        ("1 / 0", 1, "failed with ZeroDivisionError", True),
        ("os._exit(1)", 1, "The kernel stopped", False),
    ],
)
def test_a_failed_run_leaves_no_results(lesutil, light, tmp_path, ending, status, cause, traceback):
    out = tmp_path / "out"
    RunFolder(out).write("results.json", "earlier")
    light.write_text(f"{light.read_text()}\n# %%\n{ending}\n")
    got, printed = lesutil("run", light, "--out", out)
    assert got == status and cause in printed and ("Traceback" in printed) == traceback
    assert [path.name for path in out.glob("[!.]*")] == ["light.ipynb"]


def test_a_cell_that_was_skipped_fails_the_run(lesutil, write_pair, tmp_path):
    notebook = write_pair(tmp_path / "skip.py", '# %% tags=["skip-execution"]\nprint(1)\n')
    status, printed = lesutil("run", notebook, "--out", tmp_path / "out")
    assert status == 1 and "not executed" in printed
