"""A line for each row or group of a result, which `to_frame`, the plots and the page all read."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lesutil.results.contents import Contents
from lesutil.results.limits import student

if TYPE_CHECKING:
    import pandas as pd

_RISK = 0.05  # that noise alone makes anything in a table stand clear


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
        )

    @property
    def is_clear(self) -> np.ndarray:
        """For each line: whether its effect is clear of the noise that was measured."""
        if self.margin is None:
            return np.ones(len(self.effect), dtype=bool)
        return np.abs(self.effect) > self.margin

    def to_frame(self, index: "pd.Index") -> "pd.DataFrame":
        import pandas as pd

        columns = {name: column for name, column in vars(self).items() if column is not None and name != "removals"}
        if self.removals is not None:
            columns["source"] = ["true reruns" if count else "subsets" for count in self.removals]
        return pd.DataFrame(columns, index, copy=True)


def errors_to_pass(contents: Contents, tries: int) -> Tensor:
    """For each row: how many standard errors noise alone will not reach, in so many tries."""
    degrees, reruns = contents.by_row.degrees, contents.facts.reruns
    if degrees is None:  # an early release's file, in which every row has the same seeds
        seeds = 1 if reruns is None or reruns.seeds is None else reruns.seeds
        degrees = torch.full((len(contents.rows),), seeds - 1.0)
    return torch.from_numpy(student(degrees.numpy(), _RISK / 2 / tries))


def suspects(contents: Contents, count: int) -> list[int]:
    """The lines whose loss is highest in the runs without them, highest first."""
    held_out, own = contents.by_row.held_out, contents.by_row.self_values
    if held_out is None or own is None or contents.groups is not None or contents.is_mere_chance:
        return []
    # A bounded loss ties many rows at its cap. Among those, a wrong label is the hardest to fit even when it is seen.
    return np.lexsort((-own.numpy(), -held_out.numpy()))[:count].tolist()


def row_labels(contents: Contents) -> list[Any]:
    if contents.groups is not None:
        return list(contents.groups.labels)
    if contents.classes is not None:
        return [contents.classes.names[number] for number in contents.classes.train.tolist()]
    if contents.targets is not None:
        return contents.targets.train.tolist()
    return [None] * len(contents.rows)
