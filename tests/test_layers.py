"""Imports point down, and every module can be imported."""

import ast
import importlib
import inspect
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import lesutil
from lesutil.base.checkout import source_root

PACKAGE = Path(lesutil.__file__).parent
# Each part may use those after it.
LAYERS = [
    *("runner", "chapters", "passive_threads", "notebook", "report", "models", "data"),
    *("estimators", "bank", "algorithms", "results", "bounds", "theory", "training", "gradients", "inputs", "base"),
]
WAYS_TO_MEASURE = {"last_layer", "step", "reruns", "attribution", "what_if"}


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py") if not path.name.startswith("__")}


def imports(path):
    nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom | ast.Import)]
    assert not any(getattr(node, "level", 0) for node in nodes), path
    names = [(getattr(node, "module", ""), alias.name) for node in nodes for alias in node.names]
    full = (name for module, alias in names for name in (module, f"{module}.{alias}".lstrip(".")))
    return {name.removeprefix("lesutil.") for name in full if name.startswith("lesutil.")}


def depth(module):
    return LAYERS.index(module.partition(".")[0])


GRAPH = {name: imports(path) & MODULES.keys() for name, path in MODULES.items()}


def test_every_module_can_be_imported():
    for name in MODULES:
        assert importlib.import_module(f"lesutil.{name}").__doc__, name


def test_each_part_uses_only_those_below_it():
    assert "results.matrix" in GRAPH["estimators.core"]
    TopologicalSorter(GRAPH).prepare()  # raises on a cycle
    for name, used in GRAPH.items():
        assert all(depth(other) >= depth(name) for other in used), name


def test_a_way_to_measure_uses_the_core_and_no_other_way():
    def way(module):
        return {module.split(".")[1]} if module.startswith("estimators.") and module != "estimators.core" else set()

    for name in (name for name in GRAPH if name.startswith("estimators.")):
        assert way(name) <= WAYS_TO_MEASURE, name
        assert all(way(other) <= way(name) for other in GRAPH[name]), name


def test_the_tests_mirror_the_package():
    tests = Path(__file__).parent
    folders = {path.parent.relative_to(tests) for path in tests.rglob("test_*.py")}
    assert {str(folder) for folder in folders if not (PACKAGE / folder).is_dir()} == {"browser", "gpu", "release"}


@pytest.mark.parametrize("path", sorted((source_root() / "notebooks").glob("*.py")), ids=lambda path: path.stem)
def test_what_a_notebook_takes_from_the_package_exists(path):
    nodes, names = list(ast.walk(ast.parse(path.read_bytes()))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and "lesutil" in (line := ast.unparse(node)):
            exec(line, names)
    used = {(ast.unparse(node.value), node.attr) for node in nodes if isinstance(node, ast.Attribute)}
    of_modules = [(names[name], part) for name, part in used if inspect.ismodule(names.get(name))]
    assert "start" in names and not [pair for pair in of_modules if not hasattr(*pair)]
