"""Which test point the caller means."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.inputs.arguments import checked_name
from lesutil.results.names import Names


def position_of(point: Any, index: Names | None, count: int, by: str | None) -> int:
    """A whole number is a position, as in `rows=`, unless it can only be a label."""
    if by is not None:
        checked_name(by, "by", ("position", "label"))
    if isinstance(point, Tensor | np.ndarray) and np.prod(point.shape) == 1:
        point = point.item()
    if isinstance(point, bool | np.bool_ | list | Tensor | np.ndarray):
        raise InputError(f"explain takes one test point, by its position or its label, and not {point!r:.60}.")
    is_position = isinstance(point, Integral) and 0 <= int(point) < count
    labelled = [] if by == "position" else (index or Names.numbers(count)).places_of(point)

    if is_position and by != "label":
        if labelled and labelled != [point]:
            warnings.warn(
                f"{point} is read as a position, but it also labels another test point. Give by='label' for that one, "
                "or by='position'.",
                stacklevel=3,
            )
        return int(point)
    if len(labelled) == 1:
        return labelled[0]
    if labelled:
        raise InputError(f"{point!r} labels {len(labelled)} test points. Give a position, such as {labelled[0]}.")
    in_the_index = "" if index is None or by == "position" else ", and none has that label in the index"
    raise InputError(f"There is no test point {point!r}: their positions run from 0 to {count - 1}{in_the_index}.")
