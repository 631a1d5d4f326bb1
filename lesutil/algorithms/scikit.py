"""The runs of a scikit-learn estimator. Without torch, which a worker would spend seconds importing."""

import copy
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from itertools import count
from typing import Any

import numpy as np

from lesutil.algorithms.algorithm import Algorithm, Outputs, Run
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.errors import InputError
from lesutil.base.seeds import derived_seed, reseed

_METHODS = {
    "cross_entropy": "predict_proba",
    "binary": "predict_proba",
    "hinge": "decision_function",
    "squared": "predict",
    "absolute": "predict",
}
_SEED_NAME = re.compile(r"(.*_)?(random_state|seed|rng)")
WRITE_A_FUNCTION = "Write a fit function, fit(inputs, labels, keep, seed), that picks the kept rows of each."


def is_classifier(estimator: Any) -> bool:
    from sklearn.base import RegressorMixin

    has_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
    return has_scores and not isinstance(estimator, RegressorMixin)  # skorch's regressor has predict_proba


def says_it_regresses(algorithm: Any) -> bool:
    try:
        return algorithm.__sklearn_tags__().estimator_type == "regressor"
    except AttributeError:  # it has no tags, or only a part of them
        return False


def prediction_method(estimator: Any, kind: str) -> str:
    """The one that this kind of loss needs. Any other loss takes the first that the estimator has."""
    available = [name for name in dict.fromkeys(_METHODS.values()) if hasattr(estimator, name)]
    available = available if is_classifier(estimator) else ["predict"]
    if (method := _METHODS.get(kind, available[0])) not in available or (kind == "zero_one" and method == "predict"):
        others = " or ".join(
            f"loss={name!r}" for name in ("cross_entropy", "hinge", "squared") if _METHODS[name] in available
        )
        needed = _METHODS.get(kind, "a classifier's scores")
        raise InputError(f"loss={kind!r} needs {needed}, which this {type(estimator).__name__} lacks. Use {others}.")
    return method


class ScikitRuns(Algorithm):
    """`classes` are the labels as the estimator has them, in the order of our class numbers. None for a regression."""

    def __init__(
        self, estimator: Any, x: Any, y: Any, tests: Any, kind: str, classes: list[Any] | None, *, counts_errors: bool
    ) -> None:
        self.trained, self._classes = f"the whole {type(estimator).__name__}", classes
        self._estimator, self._method = _unfitted(estimator), prediction_method(estimator, kind)
        self._x, self._y, self._tests = (part.tocsr() if hasattr(part, "tocsr") else part for part in (x, y, tests))
        self._counts_errors = counts_errors and hasattr(estimator, "predict")
        self.gives_probabilities = self._method == "predict_proba"
        for name, value in (setting for _, settings in _parts(self._estimator) for setting in settings.items()):
            if name == "cv" and (
                isinstance(value, list | tuple) or re.search("Group|Predefined", type(value).__name__)
            ):
                raise InputError(
                    f"The estimator's cv names rows or groups, which shift without a row. {WRITE_A_FUNCTION}"
                )

    def key(self) -> object:
        return code_fingerprint(__name__), self._estimator, self._method, self._counts_errors, self._classes, self._y

    def run(self, run: Run) -> Outputs:
        from sklearn.utils import _safe_indexing, get_tags

        kept, model = np.delete(np.arange(len(self._y)), list(run.change.removed)), _unfitted(self._estimator)
        _vary_seeds(model, run.seed)
        for owner, settings in _parts(model):  # the same fit, with a score for each class and not for each pair
            if settings.get("decision_function_shape") == "ovo" and not isinstance(owner, dict):
                owner.decision_function_shape = "ovr"
        asked = run.change.asked
        parts = [
            _safe_indexing(self._x, kept),
            self._x if asked is None else _safe_indexing(self._x, asked),
            self._tests,
        ]
        if hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.pairwise:  # a precomputed kernel
            parts = [_safe_indexing(part, kept, axis=1) for part in parts]
        reseed(run.seed)
        with sys.modules["torch"].enable_grad() if "torch" in sys.modules else nullcontext():  # for skorch
            model.fit(*copy.deepcopy((parts[0], _safe_indexing(self._y, kept))))  # a step may work in place
        return self._outputs(model, parts[1]), self._outputs(model, parts[2])

    def advice(self, run: Run, error: Exception) -> str:
        if "unknown categor" in str(error) and run.change.removed:
            return "No other row has that category: give the encoder a handle_unknown, such as 'ignore'."
        return ""

    def _outputs(self, model: Any, x: Any) -> np.ndarray:
        scores = self._by_our_classes(np.array(getattr(model, self._method)(copy.deepcopy(x)), float), model)
        if not self._counts_errors or self._classes is None:
            return scores
        # `predict` has the last word: it may have a threshold of its own, or break ties otherwise.
        chosen = np.array([self._classes.index(label) for label in np.ravel(model.predict(copy.deepcopy(x)))])
        if scores.ndim == 1:
            return (2 * chosen - 1) * (1 + np.abs(scores))
        scores[np.arange(len(scores)), chosen] = 1 + scores.max(1)
        return scores

    def _by_our_classes(self, outputs: np.ndarray, model: Any) -> np.ndarray:
        if self._classes is None or self._method == "predict" or (known := list(model.classes_)) == self._classes:
            return outputs
        if outputs.ndim == 1:  # one score, which is for the second class
            return -outputs
        absent = 0 if self.gives_probabilities else outputs.min() - 1
        columns = [known.index(name) if name in known else -1 for name in self._classes]
        return np.pad(outputs, ((0, 0), (0, 1)), constant_values=absent)[:, columns]


def _unfitted(estimator: Any) -> Any:
    from sklearn.base import clone

    try:
        return clone(estimator)
    except RuntimeError:  # its constructor changes a parameter, as CatBoost's does
        return copy.deepcopy(estimator)


def _parts(given: Any) -> Iterator[tuple[Any, Mapping[Any, Any]]]:
    """Each estimator, splitter and dictionary within an estimator, with its settings."""
    if isinstance(given, list | tuple):
        for part in given:
            yield from _parts(part)
        return
    if hasattr(given, "get_params") and not isinstance(given, type):
        settings = given.get_params(deep=False)
        if type(given).__module__.startswith("catboost") and not any(map(_SEED_NAME.fullmatch, settings)):
            settings = settings | {"random_seed": None}  # it lists only what was set
    elif isinstance(given, dict) or hasattr(given, "get_n_splits"):
        settings = dict(given if isinstance(given, dict) else vars(given))
    else:
        return
    yield given, settings
    yield from _parts(list(settings.values()))


def _vary_seeds(model: Any, seed: int) -> None:
    """Seed 0 leaves a given seed as it is. Those left open differ, so that an ensemble's members do."""
    places = count()
    for owner, settings in list(_parts(model)):
        for name, value in settings.items():
            if not isinstance(name, str) or not _SEED_NAME.fullmatch(name) or isinstance(value, bool):
                continue
            if value is None:
                new: Any = derived_seed(seed, f"member {place}") % 2**31 if (place := next(places)) else seed
            elif isinstance(value, int | np.integer):
                new = (int(value) + seed) % 2**32
            elif isinstance(value, np.random.RandomState | np.random.Generator) and seed:
                new = type(value)(np.random.MT19937([seed, *copy.deepcopy(value).bytes(8)]))
            else:
                continue
            if isinstance(owner, dict):
                owner[name] = new
            elif hasattr(owner, "set_params"):
                owner.set_params(**{name: new})
            else:
                setattr(owner, name, new)
