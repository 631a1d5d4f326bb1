"""Imports point down."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import lesutil
from lesutil.moved import MOVED

PACKAGE = Path(lesutil.__file__).parent
# Each part may use those in the lines below it. Any module that is not named is at the bottom.
LAYERS = [
    ["legacy"],
    ["runner"],
    ["chapters"],
    ["notebook"],
    ["report"],
    ["models"],
    ["estimators"],
    ["bounds"],
    ["theory"],
    ["data"],
]
WAYS_TO_MEASURE = {"last_layer", "step", "reruns", "all_layers"}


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
    return next((place for place, parts in enumerate(LAYERS) if module.partition(".")[0] in parts), len(LAYERS))


GRAPH = {name: imports(path) & MODULES.keys() for name, path in MODULES.items()}


def test_each_part_uses_only_those_below_it():
    assert "estimators.matrix" in GRAPH["estimators.loading"]
    TopologicalSorter(GRAPH).prepare()  # raises on a cycle
    for name, used in GRAPH.items():
        assert all(depth(other) >= depth(name) for other in used), name


def test_a_way_to_measure_uses_the_core_and_no_other_way():
    def way(module):
        return {module.split(".")[1]} & WAYS_TO_MEASURE if module.startswith("estimators.") else set()

    for name in (name for name in GRAPH if name.startswith("estimators.") and name != "estimators.loading"):
        assert all(way(other) <= way(name) for other in GRAPH[name]), name


def test_nothing_of_today_uses_an_old_path():
    assert not MOVED.keys() & MODULES.keys()
    for path in (*MODULES.values(), *PACKAGE.parent.glob("notebooks/*.py")):
        used = imports(path)
        assert not used & MOVED.keys(), path
        assert "legacy" in path.parts or not any(name.startswith("legacy") for name in used), path
