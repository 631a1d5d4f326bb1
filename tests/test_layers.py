"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import lesutil

PACKAGE = Path(lesutil.__file__).parent
MAY_USE = {
    "data": set(),
    "theory": {"data"},
    "bounds": {"theory"},
    "estimators": {"bounds"},
    "models": {"data", "estimators"},
    "report": {"data", "theory", "bounds", "estimators", "models"},
    "runner": {"data", "report"},
}


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py") if not path.name.startswith("__")}


def imports(path):
    nodes = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom))
    names = (name for node in nodes for alias in node.names for name in (node.module, f"{node.module}.{alias.name}"))
    return {name.removeprefix("lesutil.") for name in names if name.startswith("lesutil.")} & MODULES.keys()


def test_each_part_uses_only_those_below_it():
    graph = {name: imports(path) for name, path in MODULES.items()}
    assert "estimators.matrix" in graph["estimators.loading"]
    TopologicalSorter(graph).prepare()  # raises on a cycle
    for name, used in graph.items():
        part = name.partition(".")[0]
        assert {other.partition(".")[0] for other in used} & MAY_USE.keys() <= {part, *MAY_USE.get(part, ())}, name
        if name.startswith("estimators."):
            sibling = {"removal": "estimators.step.", "step": "estimators.removal."}.get(name.split(".")[1])
            assert not (sibling and any(other.startswith(sibling) for other in used)), name
