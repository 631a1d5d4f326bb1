"""A proved limit on the error rate of a classifier of the caller's own features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lesutil.base.device import resolve_device
from lesutil.base.errors import InputError, first_few
from lesutil.base.seeds import generator
from lesutil.inputs.arguments import checked_count, checked_number, require_finite
from lesutil.inputs.batches import as_labels, as_tensor
from lesutil.inputs.digests import digest_exactly
from lesutil.inputs.pairing import paired
from lesutil.inputs.repeats import FEW_COPIES, count_copies
from lesutil.inputs.tables import with_columns
from lesutil.theory.certificates import certificates
from lesutil.theory.certificates.design import Embedding, plan_for_any_sizes

_FEWEST_ROWS = 10  # in each part


@dataclass(frozen=True, eq=False)
class Certificate:
    """A class-mean classifier, with a limit on its error rate. Print it to see where the limit comes from.

    Attributes:
        terms: the parts of `error_bound`, by name.
        delta: the chance, over the draw of the data, that the limit is wrong.
        m: the number of rows that it was trained on.
        design_rows: the numbers of the other rows, on which every choice was made.
        classes: the labels that it can predict, which are those of the design rows.
        majority_error: the share of the rows that always guessing the largest class gets wrong.
        never_predicted: the labels that it gives to none of its training rows.
    """

    terms: dict[str, float]
    delta: float
    m: int
    design_rows: Tensor
    classes: np.ndarray
    majority_error: float
    never_predicted: np.ndarray
    _embedding: Embedding
    _weights: Tensor
    _columns: list[Any] | None

    @property
    def error_bound(self) -> float:
        """The limit on the error rate of `predict`. It is 1 where nothing could be proved."""
        return min(1.0, sum(self.terms.values()))

    def predict(self, features: Any) -> np.ndarray:
        """The label of each row."""
        x = _rows(with_columns(features, self._columns) if self._columns and hasattr(features, "columns") else features)
        if x.shape[1] != len(self._embedding.centre):
            raise InputError(f"features has {x.shape[1]} columns, and the classifier {len(self._embedding.centre)}.")
        return self.classes[(self._embedding(x.cpu()) @ self._weights).argmax(1).numpy()]

    def __repr__(self) -> str:
        missed = [f"It never predicts {first_few(self.never_predicted.tolist())}."] if len(self.never_predicted) else []
        space = "components" if self._embedding.discriminant is None else "components, sorted by a discriminant"
        return "\n".join(
            [
                f"Error rate at most {self.error_bound:.4f}, with probability {1 - self.delta:.12g}.",
                *(f"  {name:<30}{value:>8.4f}" for name, value in self.terms.items()),
                f"Always guessing the majority class has an error rate of {self.majority_error:.4f} on these rows.",
                *missed,
                f"Class means of {self.m:,} rows in {self._embedding.components} {space}; "
                f"{len(self.design_rows):,} other rows made the choices.",
                "It assumes i.i.d. rows, and features that were not fitted to them.",
            ]
        )


def certify(
    features: Any, labels: Any, *, delta: float = 0.05, design: float = 0.1, seed: int = 0, device: str = "auto"
) -> Certificate:
    """Train a class-mean classifier, and prove a limit on its error rate by Theorem 5′(b), with no test set.

    The rows must be independent draws from the distribution on which the error is measured, and whatever made the
    features must not have seen them. The limit holds for one call: the least of several needs a share of delta each.
    Repeated rows are refused, unless they are few or discrete features explain them.

    Args:
        features: a tensor, array or DataFrame with a row of numbers for each example.
        labels: a whole number or a name for each row.
        delta: the chance that the limit is wrong.
        design: the share of the rows that is set aside at random, to choose the embedding and the margin.
        seed: draws those rows.
        device: "auto", "cpu", "cuda" or "cuda:N". The result is on the CPU.
    """
    delta, design = (_share(value, name) for value, name in ((delta, "delta"), (design, "design")))
    labels = paired(labels, features.index if hasattr(features, "iloc") else None, "labels", "features")
    place, x, given = resolve_device(device), _rows(features), _labels(labels)
    if len(given) != len(x):
        raise InputError(f"features has {len(x):,} rows, and labels has {len(given):,}.")
    aside = round(design * len(x))
    if min(aside, m := len(x) - aside) < _FEWEST_ROWS:
        raise InputError(f"design={design} leaves {aside} design rows and {m} others. Each part needs {_FEWEST_ROWS}.")
    _refuse_copies(x, given)
    order = torch.randperm(len(x), generator=generator(checked_count(seed, "seed", 0), "design rows"))
    chosen, rest = order[:aside].sort().values, order[aside:]
    # The list of classes is a choice too, so the sample may not add to it.
    classes = np.unique(given[chosen.numpy()])
    if len(classes) < 2:
        raise InputError(f"The {aside:,} design rows hold one class only. Give two or more, or a larger design share.")
    y = torch.from_numpy(np.where(np.isin(given, classes), np.searchsorted(classes, given), -1)).to(place)
    x = x.to(place)
    plan = plan_for_any_sizes(x[chosen], y[chosen], len(classes), m, delta)
    sample = plan.embedding(x[rest])
    weights = certificates.class_means(sample, y[rest], len(classes))
    margin = certificates.margins(sample @ weights, y[rest])
    terms = certificates.class_mean_terms(margin, plan.omega, certificates.spread_limit(sample, delta), delta)
    majority = 1 - np.unique(given, return_counts=True)[1].max() / len(given)
    missed = np.setdiff1d(given, classes[(sample @ weights).argmax(1).unique().cpu().numpy()])
    columns = list(features.columns) if hasattr(features, "columns") else None
    return Certificate(
        terms, delta, m, chosen, classes, float(majority), missed, plan.embedding.cpu(), weights.cpu(), columns
    )


def _refuse_copies(x: Tensor, labels: np.ndarray) -> None:
    """Copies are no independent draws. Rows that discrete features repeat by chance are, and the proof covers them."""
    varying = x[:, (x != x[0]).any(0)]
    if not varying.shape[1]:
        return
    copies = count_copies(digest_exactly(varying), np.unique(labels, return_inverse=True)[1])
    if copies > FEW_COPIES * len(x):
        raise InputError(
            f"{copies:,} of the {len(x):,} rows repeat another row, far more than such features give by chance. "
            "Copies, as from oversampling or a join, are not independent draws, so the limit would not hold. Keep one "
            "of each."
        )


def _share(value: Any, name: str) -> float:
    if (number := checked_number(value, name)) >= 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
    return number


def _rows(features: Any) -> Tensor:
    x = as_tensor(features, "features")
    if x.ndim != 2 or not x.shape[1] or x.is_complex():
        raise InputError(f"features must be real numbers, one row for each example, and has shape {tuple(x.shape)}.")
    require_finite(x, "features")
    return x.double()


def _labels(labels: Any) -> np.ndarray:
    given = as_labels(labels, "The")
    if isinstance(given, np.ndarray):
        return given.astype(str)
    if given.ndim != 1 or (given.is_floating_point() and not (given.isfinite() & (given == given.round())).all()):
        raise InputError("labels must be one whole number or name for each row.")
    return (given.long() if given.is_floating_point() and given.abs().max() < 2**63 else given).numpy()
