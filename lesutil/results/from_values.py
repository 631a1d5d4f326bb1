"""`from_values`: a result from a matrix that was made elsewhere."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from lesutil.base.errors import InputError, collecting_doubts, doubts_so_far, warn_of_doubt
from lesutil.inputs.arguments import checked_count, checked_number, checked_rows, require_finite
from lesutil.inputs.batches import as_labels, as_tensor
from lesutil.inputs.labels import Classes, checked_names, class_numbers, numbered
from lesutil.results.contents import ByRow, Contents
from lesutil.results.facts import Facts, Kind
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import Matrix


@collecting_doubts()
def from_values(
    values: Any,
    *,
    m: int,
    train_labels: Any = None,
    test_labels: Any = None,
    self_values: Any = None,
    rows: Sequence[int] | Tensor | None = None,
    class_names: Iterable[object] | None = None,
    loss_bound: float | None = None,
) -> LeaveOneOut:
    """Constants, bounds and maps for a matrix that another library made, or that you made by hand.

    Args:
        values: training rows x test points: the loss with the row, minus the loss without it. That is in units of the
            loss, so an influence score must have been divided by m, and a row that helps is negative.
        m: the number of training examples.
        train_labels: the class of each training example, or of each of `rows`: numbers from 0, or names.
        test_labels: the class of each test point. Both are needed for maps and for `elasticity`.
        self_values: each row's change to its own loss. Without them, D is taken as M_beta, and marked so.
        rows: which training examples the rows are, if not all m.
        class_names: one for each class.
        loss_bound: the largest value of the loss, which `bounds` needs and takes on trust.
    """
    m, matrix = checked_count(m, "m"), _numbers(values, "values")
    chosen = torch.arange(m) if rows is None else checked_rows(rows, m)
    if len(chosen) != len(matrix) or matrix.ndim != 2 or not matrix.numel():
        raise InputError(
            f"values must be {len(chosen):,} training rows x test points, not of shape {tuple(matrix.shape)}. "
            "Many libraries put the test points first: transpose theirs. If it holds only some rows, give rows=."
        )
    own = None if self_values is None else _own_values(self_values, chosen, m)
    bound = None if loss_bound is None else checked_number(loss_bound, "loss_bound")
    largest = max(float(part.abs().max()) for part in (matrix, own) if part is not None)
    if bound is not None and largest > bound:
        raise InputError(f"A change of {largest:g} is impossible in a loss with loss_bound={bound:g}. Is 1/m missing?")
    facts = {
        "method": "given",
        "trained": "not known, since the values were made elsewhere",
        "m": m,
        "loss_bound": bound,
    }
    contents = Contents(
        matrix=Matrix.of(matrix),
        rows=chosen,
        facts=Facts.from_plain(Kind.FROM_VALUES, facts),
        known_by_row=ByRow(self_values=own),
        classes=_classes(train_labels, test_labels, checked_names(class_names), chosen, m, matrix.shape[1]),
        doubts=doubts_so_far(),
    )
    return LeaveOneOut(contents)


def _own_values(given: Any, rows: Tensor, m: int) -> Tensor:
    own = _for_rows(_numbers(given, "self_values"), "self_values", rows, m)
    if own.ndim != 1:
        raise InputError("self_values must be one number for each row.")
    if (own > 0).sum() > (own < 0).sum():
        warn_of_doubt(
            "Most self_values are positive, but a row lowers its own loss. The sign may be the wrong way round."
        )
    return own


def _numbers(values: Any, name: str) -> Tensor:
    numbers = torch.atleast_1d(as_tensor(values, name)).cpu().to(torch.float64, copy=True)
    require_finite(numbers, name)
    return numbers


def _for_rows(given: Tensor, name: str, rows: Tensor, m: int) -> Tensor:
    """One for each row, from one for each row or for each example."""
    if len(given) == len(rows) == m and not torch.equal(given, given[rows]):
        raise InputError(
            f"rows puts all {m:,} examples in another order, so {name} is ambiguous: it may follow either. Put values "
            "in the examples' own order, and leave rows out."
        )
    if len(given) not in (len(rows), m):
        raise InputError(f"{name} has {len(given):,} entries, and values has {len(rows):,} rows.")
    return given if len(given) == len(rows) else given[rows]


def _classes(train: Any, test: Any, names: tuple[str, ...] | None, rows: Tensor, m: int, tests: int) -> Classes | None:
    if train is None and test is None and names is None:
        return None
    if train is None or test is None:
        raise InputError("Classes need both train_labels and test_labels.")
    (train, test), names = numbered([as_labels(train, "train"), as_labels(test, "test")], names)
    if len(test) != tests:
        raise InputError(f"test_labels has {len(test):,} entries, and values has {tests:,} columns.")
    if names:
        count = len(names)
    else:
        highest = max(side.double().nan_to_num().max() for side in (train, test))
        count = max(2, int(highest) + 1)
    train, test = (class_numbers(side, count) for side in (_for_rows(train, "train_labels", rows, m), test))
    if train is None or test is None or count > m + tests:
        raise InputError(
            "Labels must be names, or class numbers from 0 with one of class_names each. A regression has none."
        )
    return Classes(train, test, names or tuple(map(str, range(count))))
