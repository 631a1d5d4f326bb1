import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distribution, requires

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lesutil.base.checkout import source_root
from lesutil.runner.book.contents import Contents

PROJECT = tomllib.loads((source_root() / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, installed by itself in an awkward path. Its dependencies are this environment's."""
    folder = tmp_path_factory.mktemp("wheel") / "mes données é"
    subprocess.run([sys.executable, "-m", "build", "-w", "--no-isolation", "-o", folder, source_root()], check=True)
    install = ["install", "--no-deps", "--no-index", "--disable-pip-version-check", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, *folder.glob("*.whl")], check=True)
    return folder / "site"


def test_every_page_and_all_that_it_needs_is_packaged(installed):
    packaged = installed / "lesutil/_sources"
    for page in Contents.read(packaged).pages:
        suffixes = (".py", ".ipynb") if page.startswith("notebooks/") else (".md",)
        assert all((packaged / f"{page}{suffix}").exists() for suffix in suffixes), page
    for pattern in ("_config.yml", "book/*.*", "book/_static/*.*", "book/records/*.*"):
        assert all((packaged / path.relative_to(source_root())).exists() for path in source_root().glob(pattern))
    assert (installed / "lesutil/py.typed").exists()


@pytest.mark.slow
def test_two_layer_runs_from_the_wheel(installed):
    small = "{m: 100, hidden: 5, epochs: 1, seeds: 1, l2: 0}"
    command = [sys.executable, installed / "bin/lesutil", "run", "two_layer", "-y", small, "--out", "résultats 1"]
    subprocess.run(command, cwd=installed.parent, env={**os.environ, "PYTHONPATH": str(installed)}, check=True)
    results = json.loads((installed.parent / "résultats 1/results.json").read_text())
    assert results["provenance"]["commit"] == "unknown"  # so the kernel ran the wheel's code, not the checkout's
    assert results["metrics"]["M_l"] == 121 and 0 < results["metrics"]["B"] < results["metrics"]["M_beta"]


@pytest.mark.slow
def test_a_chapter_builds_from_the_wheel(installed):
    command = [sys.executable, installed / "bin/lesutil", "book", "--only", "computing", "--out", "livre 1"]
    subprocess.run(command, cwd=installed.parent, env={**os.environ, "PYTHONPATH": str(installed)}, check=True)
    out = installed.parent / "livre 1"
    assert json.loads((out / "runs/computing/results.json").read_text())["provenance"]["commit"] == "unknown"
    assert "Captum, TracInCP" in (out / "html/notebooks/computing.html").read_text(encoding="utf-8")


def with_dependencies(requirements):
    """The names of these packages, and of all that they need in turn."""
    seen, waiting = set(), [Requirement(line) for line in requirements]
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in ("", *wanted.extras):
            if (name, extra) in seen:
                continue
            seen.add((name, extra))
            if name == "lesutil":
                lines = PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]
            else:
                lines = requires(name) or ()
            waiting += [each for each in map(Requirement, lines) if applies(each, extra)]
    return {name for name, _ in seen} - {"lesutil"}


def applies(requirement, extra):
    return not requirement.marker or requirement.marker.evaluate({"extra": extra})


def test_every_package_that_builds_the_book_is_pinned():
    lines = (source_root() / "requirements.txt").read_text().splitlines()
    pinned = {canonicalize_name(line.partition("==")[0]) for line in lines if "==" in line}
    names = {
        name for name in with_dependencies(["lesutil[book]"]) if not name.startswith(("nvidia-", "cuda-", "triton"))
    }
    assert "pydata-sphinx-theme" in names and (names <= pinned or sys.platform != "linux"), names - pinned


_USE_THE_LIBRARY = """
import importlib.util, pkgutil, lesutil

assert importlib.util.find_spec("torchvision") is None
for module in pkgutil.walk_packages(lesutil.__path__, "lesutil."):
    if module.name.split(".")[1] in ("estimators", "results", "bounds", "training", "inputs", "base"):
        importlib.import_module(module.name)
for name in lesutil.__all__:
    getattr(lesutil, name)
{example}
s.to_frame(), s.plot(), s.bounds(), s.report("report.html"), s.save("result.npz"), lesutil.load("result.npz")
"""


def test_the_library_needs_only_its_own_dependencies(tmp_path):
    names = with_dependencies(["lesutil"])
    assert not names & {"torchvision", "huggingface-hub", "pyarrow", "timm", "ipython", "plotly"}
    site = tmp_path / "site"
    site.mkdir()
    places = {"lesutil": source_root() / "lesutil"}
    for package in map(distribution, names):
        tops = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
        places |= {top: package.locate_file(top) for top in tops}
    for top, place in places.items():
        (site / top).symlink_to(place)

    readme = (source_root() / "README.md").read_text(encoding="utf-8")
    example = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0]
    command = [sys.executable, "-S", "-c", _USE_THE_LIBRARY.format(example=example)]  # -S hides the other packages
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)}, check=True)
    assert (tmp_path / "report.html").exists()


def test_the_workflow_fetches_the_history_and_keeps_the_downloads():
    job = yaml.safe_load((source_root() / ".github/workflows/book.yml").read_text())["jobs"]["check"]
    steps = {step["uses"].partition("@")[0]: step["with"] for step in job["steps"] if "uses" in step}
    assert steps["actions/checkout"]["fetch-depth"] == 0
    for variable in ("CI_DOWNLOADS", "HF_HOME"):
        assert f"/{steps['actions/cache']['path']}/" in job["env"][variable]


def test_the_workflow_names_its_runner_images():
    jobs = yaml.safe_load((source_root() / ".github/workflows/book.yml").read_text())["jobs"]
    assert all(re.fullmatch(r"ubuntu-\d+\.04", job["runs-on"]) for job in jobs.values())


def test_another_build_of_torch_is_installed_before_the_rest():
    command = ["make", "--dry-run", "--always-make", ".venv/.book", "TORCH_INDEX=ADDRESS"]
    plan = subprocess.run(command, cwd=source_root(), capture_output=True, text=True, check=True).stdout
    assert plan.index('--index-url "ADDRESS"') < plan.index("-r requirements.txt")
