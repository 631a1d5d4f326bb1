"""The settings of a scikit-learn estimator that must follow the run: its seeds, its folds and the shape of its scores.

All of this is done to a clone. Without torch, which a worker would spend seconds importing.
"""

import copy
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from lesutil.base.errors import InputError
from lesutil.base.seeds import derived_seed

WRITE_A_FUNCTION = "Write a fit function, fit(inputs, labels, keep, seed), that picks the kept rows of each."
_SEED_NAME = re.compile(r"(.*_)?(random_state|seed|rng)")


class _Setting(NamedTuple):
    owner: Any  # an estimator, a splitter or a dictionary
    name: Any
    value: Any

    def set(self, value: Any) -> None:
        if isinstance(self.owner, dict):
            self.owner[self.name] = value
        elif hasattr(self.owner, "set_params"):
            self.owner.set_params(**{self.name: value})
        else:
            setattr(self.owner, self.name, value)


def unfitted(estimator: Any) -> Any:
    from sklearn.base import clone

    try:
        return clone(estimator)
    except RuntimeError:  # its constructor changes a parameter, as CatBoost's does
        return copy.deepcopy(estimator)


def require_usable_folds(estimator: Any) -> None:
    for _, name, value in _settings(estimator):
        if name == "cv" and isinstance(value, Iterator):
            raise InputError("The estimator's cv is a generator, which one fit uses up. Give it as list(...).")
        if name == "cv" and "Group" in type(value).__name__:
            raise InputError(f"The estimator's cv names groups, which shift without a row. {WRITE_A_FUNCTION}")


def renumber_folds(model: Any, kept: np.ndarray, m: int) -> None:
    """Make folds that name rows of the whole table name the same rows among those that are kept."""

    def renumbered(rows: Any) -> np.ndarray:
        return np.flatnonzero(np.isin(kept, np.arange(m)[rows]))

    for setting in list(_settings(model)):
        if setting.name == "cv" and isinstance(setting.value, list | tuple):
            setting.set([(renumbered(train), renumbered(test)) for train, test in setting.value])
        elif setting.name == "cv" and hasattr(setting.value, "test_fold"):  # a PredefinedSplit
            setting.set(type(setting.value)(setting.value.test_fold[kept]))


def vary_seeds(model: Any, seed: int) -> None:
    """Make every nested seed follow the run's. Seed 0 leaves a given seed as it is."""
    open_seeds = count()
    for setting in list(_settings(model)):
        if not isinstance(setting.name, str) or not _SEED_NAME.fullmatch(setting.name):
            continue
        if setting.value is None:  # those left open differ from each other, so that an ensemble's members do
            place = next(open_seeds)
            setting.set(derived_seed(seed, f"member {place}") % 2**31 if place else seed)
        elif (shifted := _shifted(setting.value, seed)) is not setting.value:
            setting.set(shifted)


def with_a_score_for_each_class(model: Any) -> Any:
    """The same fit, whose own scores are not for each pair of classes. Scores that feed another step stay."""
    if not any(map(_scores_pairs, _last_steps(model))):
        return model
    model = copy.deepcopy(model)  # a frozen step is still the caller's own
    for step in filter(_scores_pairs, _last_steps(model)):
        step.decision_function_shape = "ovr"
    return model


def _scores_pairs(estimator: Any) -> bool:
    return vars(estimator).get("decision_function_shape") == "ovo"


def _last_steps(model: Any) -> Iterator[Any]:
    """The model, and each estimator within it that gives its final answer."""
    yield model
    settings = vars(model)
    inner = [settings.get("estimator"), settings.get("final_estimator")]
    if steps := settings.get("steps"):
        _, last = steps[-1]
        inner.append(last)
    for estimator in inner:
        if hasattr(estimator, "get_params"):
            yield from _last_steps(estimator)


def _shifted(given: Any, seed: int) -> Any:
    if isinstance(given, list | tuple | range | np.ndarray):  # the choices of a grid
        return [_shifted(choice, seed) for choice in given]
    if isinstance(given, int | np.integer) and not isinstance(given, bool):
        return (int(given) + seed) % 2**32
    if isinstance(given, np.random.RandomState | np.random.Generator) and seed:
        return type(given)(np.random.MT19937([seed, *copy.deepcopy(given).bytes(8)]))
    return given


def _settings(given: Any) -> Iterator[_Setting]:
    """Those of each estimator, splitter and dictionary within an estimator."""
    if isinstance(given, list | tuple):
        for part in given:
            yield from _settings(part)
        return
    settings = _own_settings(given)
    for name, value in settings.items():
        yield _Setting(given, name, value)
    for name, value in settings.items():
        if name != "cv" or not isinstance(value, list | tuple):  # folds hold only row numbers
            yield from _settings(value)


def _own_settings(given: Any) -> dict[Any, Any]:
    if isinstance(given, dict):
        return dict(given)
    if isinstance(given, type) or _is_frozen(given):
        return {}
    if hasattr(given, "get_params"):
        settings = given.get_params(deep=False)
        if type(given).__module__.startswith("catboost") and not any(map(_SEED_NAME.fullmatch, settings)):
            return settings | {"random_seed": None}  # it lists only what was set
        return settings
    return dict(vars(given)) if hasattr(given, "get_n_splits") else {}


def _is_frozen(given: Any) -> bool:
    """Whether a clone shares this part with the original, as it does a FrozenEstimator. It is never fitted again."""
    from sklearn.base import BaseEstimator

    how = getattr(type(given), "__sklearn_clone__", BaseEstimator.__sklearn_clone__)
    return how is not BaseEstimator.__sklearn_clone__ and how(given) is given
