"""A change to the training data: a weight for each row, and new labels for some.

Every algorithm reads a change through `row_weights` or `copies`, and `relabelled`. So a new kind of change that can be
said in weights and labels needs only a constructor here. This module does without torch, as a worker may.
"""

import copy
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lesutil.base.errors import InputError


@dataclass(frozen=True, eq=False)
class Change:
    """Two changes are equal if they give the same data, whatever they are called."""

    weights: Mapping[int, float] = field(default_factory=dict)  # by row, beside the usual 1. 0 removes the row
    labels: Mapping[int, Any] = field(default_factory=dict)  # by row: a class's place from 0, or a regression's target
    # Multiplies every weight, in an algorithm that divides by the full number of rows. Others count their own.
    scale: float = 1.0
    description: str = "on all the rows"  # in messages, it follows "the run"

    def __post_init__(self) -> None:
        # As plain numbers, so that equal changes have one digest, and can be written into the cache.
        weights = {int(row): float(weight) for row, weight in self.weights.items()}
        labels = {int(row): np.asarray(label).tolist() for row, label in self.labels.items()}
        vars(self).update(weights=weights, labels=labels)

    @staticmethod
    def without(rows: Iterable[int], description: str, scale: float = 1.0) -> "Change":
        return Change(dict.fromkeys(rows, 0.0), scale=scale, description=description)

    @staticmethod
    def of_row(row: int, weight: float = 0.0) -> "Change":
        """Remove one row or, with a weight, a part of it."""
        how = f"with the weight {weight:g} for" if weight else "without"
        return Change({row: weight}, description=f"{how} training row {row}")

    @cached_property
    def rows(self) -> list[int]:
        """Those that it changes, in order."""
        return sorted({*self.weights, *self.labels})

    @cached_property
    def digest(self) -> str:
        parts = sorted(self.weights.items()), sorted(self.labels.items()), self.scale
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]

    def row_weights(self, m: int) -> np.ndarray:
        weights = np.ones(m)
        weights[list(self.weights)] = list(self.weights.values())
        return self.scale * weights

    def copies(self, m: int, at_most: float = np.inf) -> np.ndarray:
        """How often each row occurs, for an algorithm that takes rows and no weights."""
        counts = np.ones(m, dtype=int)
        for row, weight in self.weights.items():
            if weight != int(weight) or not 0 <= weight <= at_most:
                raise InputError(f"This algorithm cannot give row {row} the weight {weight:g}. A Training can.")
            counts[row] = weight
        return counts

    def relabelled(self, labels: Any, as_given: Callable[[Any], Any] = lambda label: label) -> Any:
        """A tensor, array, list or pandas column with the new labels, each of which `as_given` puts in its form."""
        if not self.labels:
            return labels
        changed = list(labels) if isinstance(labels, tuple | range) else copy.deepcopy(labels)
        by_position = getattr(changed, "iloc", changed)
        for row, label in self.labels.items():
            by_position[row] = as_given(label)
        return changed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Change) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


WHOLE = Change()
