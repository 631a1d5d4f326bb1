"""Checks of the plain arguments that every estimator takes."""

import math
from collections.abc import Collection, Hashable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.base.errors import InputError, unknown_name
from lesutil.base.seeds import generator
from lesutil.inputs.pairing import paired

_ROWS = "rows must be a non-empty list of row numbers, such as [0, 5, 7] or range(20), a boolean mask, or a count."


def checked_name(value: Any, kind: str, valid: Collection[str]) -> str:
    if not isinstance(value, str) or value not in valid:
        raise unknown_name(kind, value, valid)
    return value


def checked_number(value: Any, name: str, *, zero_allowed: bool = False) -> float:
    """A finite number above zero, or at zero if that is allowed."""
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not zero_allowed):
        raise InputError(f"{name} must be a finite number {'from' if zero_allowed else 'above'} 0, not {value!r}.")
    return float(value)


def checked_count(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least}, not {value!r}.")
    return int(value)


class Selection(NamedTuple):
    rows: Tensor  # int64, on the CPU
    is_uniform: bool  # whether they are all the rows, or a uniform draw


def selected_rows(rows: Any, m: int, index: Any = None) -> Selection:
    """What `rows=` asks for: anything that `checked_rows` takes, or a count to draw."""
    if isinstance(rows, Integral):
        if (count := checked_count(rows, "rows")) > m:
            raise InputError(
                f"rows={count} asks for a draw of that many, and train has {m}. Give row numbers as a list."
            )
        return Selection(torch.randperm(m, generator=generator(0, "rows"))[:count].sort().values, True)
    chosen = checked_rows(rows, m, index)
    return Selection(chosen, len(chosen) == m == len(chosen.unique()))


def checked_rows(rows: Any, m: int, index: Any = None) -> Tensor:
    """Row numbers, as int64 on the CPU, from row numbers, a mask or labels of the table's `index`. None is all."""
    if rows is None:
        return torch.arange(m)
    try:
        given = rows.tolist() if hasattr(rows, "tolist") else list(rows)
        given = [item.item() if isinstance(item, Tensor | np.bool_) else item for item in given]
    except (TypeError, ValueError, RuntimeError):
        given = []
    if not given or isinstance(rows, str):
        raise InputError(_ROWS)
    are_whole = all(isinstance(item, Integral) for item in given)
    is_mask = all(isinstance(item, bool) for item in given)
    # No one asks for rows 0 and 1 m times over.
    if is_mask or (are_whole and len(given) == m > 2 and set(given) <= {0, 1}):
        return _marked(paired(rows, index, "rows").tolist() if hasattr(rows, "iloc") else given, m)
    # Whole numbers are labels only where they cannot be meant as positions.
    if index is not None and (not are_whole or hasattr(rows, "get_loc") or _has_no_positions(index, given)):
        return _labelled(given, index)
    if not are_whole:
        raise InputError(_ROWS)
    if outside := [number for number in given if not 0 <= number < m]:
        advice = "" if index is None else " For labels of the table's index, give a pandas Index."
        raise InputError(f"rows holds {outside[0]}, which is out of range: train has rows 0 to {m - 1}.{advice}")
    return torch.tensor(given, dtype=torch.int64)


def _marked(mask: list[Any], m: int) -> Tensor:
    if len(mask) != m:
        raise InputError(f"rows is a mask of length {len(mask)}, and train has {m} rows.")
    if not any(mask):
        raise InputError("rows is a mask that marks no row.")
    return torch.tensor(mask).nonzero()[:, 0]


def _has_no_positions(index: Any, given: list[int]) -> bool:
    return not index.isin(range(len(index))).any() and not any(0 <= number < len(index) for number in given)


def _labelled(labels: list[Any], index: Any) -> Tensor:
    places = []
    for label in labels:
        if not isinstance(label, Hashable) or label not in index:
            raise InputError(f"rows holds {label!r}, which is not in the index of train.")
        place = index.get_loc(label)  # a number, or for a label that repeats a slice or a mask
        found = [place] if isinstance(place, Integral) else np.arange(len(index))[place]
        if len(found) != 1:
            raise InputError(f"rows holds {label!r}, which labels {len(found)} rows of train. Give a mask instead.")
        places.append(int(found[0]))
    return torch.tensor(places)


def require_finite(values: Tensor, name: str, rows: Tensor | None = None) -> None:
    """`rows` are the numbers of these rows, if they do not run from 0."""
    # A finite sum settles it in one quick pass; one that is not may only have overflowed.
    if values.is_floating_point() and not values.sum().isfinite() and not values.isfinite().all():
        row = int((~values.isfinite()).nonzero()[0, 0])
        raise InputError(f"{name} are not finite (NaN or infinite) in row {row if rows is None else int(rows[row])}.")
