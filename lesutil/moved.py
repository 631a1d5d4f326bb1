"""Import paths of earlier releases, and where their names are now."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_CHAPTERS = "accuracy computing fine_grained influence paper replication stepwise stepwise_figures two_layer verdicts"
_CHAPTERS += " your_model proofs proofs.comparison proofs.display proofs.figures"
# A name is looked for in each new module in turn.
MOVED: dict[str, list[str]] = {
    **{f"report.{name}": [f"chapters.{name}"] for name in _CHAPTERS.split()},
    "report.elasticity": ["legacy.ratios"],
    "answers": ["estimators.labels"],
    "estimators.removal": [],
    "estimators.removal.api": ["estimators.last_layer.leave_one_out"],
    "estimators.removal.minimiser": ["estimators.last_layer.leave_one_out"],
    "estimators.removal.reports": ["estimators.reports"],
    "estimators.removal.result": ["estimators.results"],
    "estimators.sensitivity": ["estimators.results"],
    "estimators.step.api": ["estimators.step.sgd_step"],
    "theory.certified": ["legacy.logistic_certificate"],
    "models.reruns": ["legacy.trained_heads"],
    "models.single_precision": ["legacy.trained_heads"],
}


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_moved = name.startswith("lesutil.") and name.removeprefix("lesutil.") in MOVED
        return ModuleSpec(name, self, is_package=True) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        for place in reversed(MOVED[module.__name__.removeprefix("lesutil.")]):
            names = vars(importlib.import_module(f"lesutil.{place}"))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("_")})


def install() -> None:
    sys.meta_path.insert(0, _Finder())  # first, since an updated checkout may still have an old folder's bytecode
