"""A line for each row or group of a result, which `to_frame`, the plots and the page all read."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lesutil.results.contents import Contents
from lesutil.results.facts import Design
from lesutil.results.limits import student

if TYPE_CHECKING:
    import pandas as pd

_RISK = 0.05  # that noise alone makes anything in a table stand clear
_NOT_SHOWN = ("removals", "is_clear")


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """`Result.to_frame` describes the columns."""

    label: list[Any]
    effect: np.ndarray
    standard_error: np.ndarray
    own_effect: np.ndarray
    held_out_loss: np.ndarray | None
    margin: np.ndarray | None
    removals: np.ndarray | None
    is_clear: (
        np.ndarray
    )  # whether the effect may be spoken of: it is exact, clear of the noise, or a checked prediction

    @staticmethod
    def of(contents: Contents, effects: Tensor) -> "Table":
        by_row, count = contents.by_row, len(effects)
        errors, margins = by_row.effect_errors, None
        if errors is None:
            errors = torch.full_like(effects, math.nan if contents.facts.may_be_random else 0)
        else:
            margins = (errors * errors_to_pass(contents, count)).nan_to_num(nan=math.inf, posinf=math.inf)
        own = torch.full_like(effects, math.nan) if by_row.self_values is None else by_row.self_values
        return Table(
            label=row_labels(contents),
            effect=effects.numpy(),
            standard_error=errors.numpy(),
            own_effect=own.numpy(),
            held_out_loss=None if by_row.held_out is None else by_row.held_out.numpy(),
            margin=None if margins is None else margins.numpy(),
            removals=None if by_row.removals is None else by_row.removals.numpy(),
            is_clear=_is_clear(contents, effects, margins).numpy(),
        )

    def to_frame(self, index: "pd.Index") -> "pd.DataFrame":
        import pandas as pd

        columns = {name: column for name, column in vars(self).items() if column is not None and name not in _NOT_SHOWN}
        if self.removals is not None:
            columns["source"] = ["true reruns" if count else "subsets" for count in self.removals]
        return pd.DataFrame(columns, index, copy=True)


def _is_clear(contents: Contents, effects: Tensor, margins: Tensor | None) -> Tensor:
    if margins is not None:
        return contents.has_reliable_values & (effects.abs() > margins)
    is_predicted = contents.facts.design is Design.PREDICTED and not contents.is_mere_chance
    is_exact = not contents.facts.may_be_random
    return contents.has_reliable_values & (is_predicted or is_exact)


def errors_to_pass(contents: Contents, tries: int) -> Tensor:
    """For each row: how many standard errors noise alone will not reach, in so many tries."""
    degrees, reruns = contents.by_row.degrees, contents.facts.reruns
    if degrees is None:  # an early release's file, in which every row has the same seeds
        seeds = 1 if reruns is None or reruns.seeds is None else reruns.seeds
        degrees = torch.full((len(contents.rows),), seeds - 1.0)
    return torch.from_numpy(student(degrees.numpy(), _RISK / 2 / tries))


def row_labels(contents: Contents) -> list[Any]:
    if contents.groups is not None:
        return list(contents.groups.labels)
    if contents.classes is not None:
        return [contents.classes.names[number] for number in contents.classes.train.tolist()]
    if contents.targets is not None:
        return contents.targets.train.tolist()
    return [None] * len(contents.rows)
