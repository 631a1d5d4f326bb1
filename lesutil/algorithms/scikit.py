"""The runs of a scikit-learn estimator. Without torch, which a worker would spend seconds importing."""

import copy
from typing import Any

import numpy as np

from lesutil.algorithms import scikit_settings as settings
from lesutil.algorithms.algorithm import Algorithm, Outputs, Run
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.errors import InputError
from lesutil.base.seeds import reseed

_METHOD_OF_LOSS = {
    "cross_entropy": "predict_proba",
    "binary": "predict_proba",
    "hinge": "decision_function",
    "squared": "predict",
    "absolute": "predict",
}
_METHODS = ("predict_proba", "decision_function", "predict")  # the most telling first


def methods_of(estimator: Any) -> list[str]:
    """Those by which it will predict once it is fitted, the most telling first."""
    found = [name for name in _METHODS if hasattr(estimator, name)]
    if says_it_regresses(estimator):  # skorch's regressor has predict_proba
        return ["predict"]
    if not found and _type_of(estimator) == "classifier":  # a stack's appear only with its final estimator
        return list(_METHODS)
    return found


def is_classifier(estimator: Any) -> bool:
    return methods_of(estimator) != ["predict"]


def says_it_regresses(algorithm: Any) -> bool:
    return _type_of(algorithm) == "regressor"


def prediction_method(estimator: Any, kind: str) -> str:
    """The one that this kind of loss needs. Any other loss takes the most telling that the estimator has."""
    available = methods_of(estimator)
    method = _METHOD_OF_LOSS.get(kind, available[0])
    if method in available and (kind, method) != ("zero_one", "predict"):
        return method
    usable = [name for name in ("cross_entropy", "hinge", "squared") if _METHOD_OF_LOSS[name] in available]
    others = " or ".join(f"loss={name!r}" for name in usable)
    needed = _METHOD_OF_LOSS.get(kind, "a classifier's scores")
    raise InputError(f"loss={kind!r} needs {needed}, which this {type(estimator).__name__} lacks. Use {others}.")


def _type_of(estimator: Any) -> str | None:
    try:
        return estimator.__sklearn_tags__().estimator_type
    except AttributeError:  # it has no tags, or only a part of them
        is_regressor = any(kind.__name__ == "RegressorMixin" for kind in type(estimator).__mro__)
        return "regressor" if is_regressor else None


class ScikitRuns(Algorithm):
    """`classes` are the labels as the estimator has them, in the order of our class numbers. None for a regression."""

    def __init__(
        self, estimator: Any, x: Any, y: Any, tests: Any, kind: str, classes: list[Any] | None, *, counts_errors: bool
    ) -> None:
        settings.require_usable_folds(estimator)
        self.trained = f"the whole {type(estimator).__name__}"
        self._estimator, self._method = settings.unfitted(estimator), prediction_method(estimator, kind)
        if self._method == "decision_function":
            self._estimator = settings.with_a_score_for_each_class(self._estimator)
        self._x, self._y, self._tests = (part.tocsr() if hasattr(part, "tocsr") else part for part in (x, y, tests))
        self._classes = classes
        self._counts_errors = counts_errors and "predict" in methods_of(estimator)
        self.gives_probabilities = self._method == "predict_proba"

    def key(self) -> object:
        return code_fingerprint(__name__), self._estimator, self._method, self._counts_errors, self._classes, self._y

    def run(self, run: Run) -> Outputs:
        from sklearn.utils import _safe_indexing, get_tags

        m = len(self._y)
        kept = np.arange(m).repeat(run.change.copies(m))
        model = settings.unfitted(self._estimator)
        settings.vary_seeds(model, run.seed)
        settings.renumber_folds(model, kept, m)

        x = _safe_indexing(self._x, kept)
        y = _safe_indexing(run.change.relabelled(self._y, self._label_as_given), kept)
        asked = self._x if run.asked_rows is None else _safe_indexing(self._x, run.asked_rows)
        tests = self._tests
        if hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.pairwise:  # a precomputed kernel
            x, asked, tests = (_safe_indexing(part, kept, axis=1) for part in (x, asked, tests))
        reseed(run.seed)
        model.fit(*copy.deepcopy((x, y)))  # a step may work in place
        return Outputs(self._outputs(model, asked), self._outputs(model, tests))

    def advice(self, run: Run, error: Exception) -> str:
        if "unknown categor" in str(error) and not run.is_whole:
            return "No other row has that category: give the encoder a handle_unknown, such as 'ignore'."
        return ""

    def _label_as_given(self, label: Any) -> Any:
        return label if self._classes is None else self._classes[label]

    def _outputs(self, model: Any, x: Any) -> np.ndarray:
        scores = np.array(getattr(model, self._method)(copy.deepcopy(x)), float)
        if self._classes is None or self._method == "predict":
            return scores
        scores = self._in_our_order(scores, list(model.classes_), self._classes)
        if not self._counts_errors:
            return scores
        chosen = [self._classes.index(label) for label in np.ravel(model.predict(copy.deepcopy(x)))]
        return _with_the_choice_on_top(scores, np.array(chosen))

    def _in_our_order(self, scores: np.ndarray, theirs: list[Any], ours: list[Any]) -> np.ndarray:
        if theirs == ours:
            return scores
        if scores.ndim == 1:  # one score, which is for the second class
            return -scores
        absent = 0 if self.gives_probabilities else scores.min() - 1
        with_absent = np.pad(scores, ((0, 0), (0, 1)), constant_values=absent)
        return with_absent[:, [theirs.index(name) if name in theirs else -1 for name in ours]]


def _with_the_choice_on_top(scores: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """`predict` has the last word on errors: it may have a threshold of its own, or break ties otherwise."""
    if scores.ndim == 1:  # one score, whose sign chooses
        signs = np.where(chosen == 1, 1, -1)
        return np.where(signs * scores > 0, scores, signs * (1 + np.abs(scores)))
    # Scores that already agree are kept, since suspects are ranked by them.
    rivals = np.where(np.arange(scores.shape[1]) == chosen[:, None], -np.inf, scores).max(1)
    (rows,) = np.nonzero(scores[np.arange(len(scores)), chosen] <= rivals + 1e-9)
    scores[rows, chosen[rows]] = 1 + scores[rows].max(1)
    return scores
