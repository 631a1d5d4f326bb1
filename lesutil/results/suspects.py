"""The one ranking of the rows whose labels are likeliest to be wrong."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lesutil.results.contents import Contents
from lesutil.results.table import Table

if TYPE_CHECKING:
    import pandas as pd


class Suspect(NamedTuple):
    line: int  # of the matrix
    loss: float  # in the runs without it; unclipped, if the result knows that
    also_helps: bool


def rank_suspects(contents: Contents, table: Table, count: int) -> list[Suspect]:
    """The rows whose loss is highest in the runs without them, highest first."""
    by_row = contents.by_row
    losses = by_row.held_out if by_row.unclipped_held_out is None else by_row.unclipped_held_out
    if losses is None or by_row.self_values is None or contents.groups is not None or contents.is_mere_chance:
        return []
    # Where losses still tie, a wrong label is the hardest to fit even when it is seen.
    ranked = np.lexsort((-by_row.self_values.numpy(), -losses.numpy()))
    ranked = ranked[contents.is_first_line.numpy()[ranked]][:count]
    helps = table.is_clear & (table.effect < 0)
    return [Suspect(line, float(losses[line]), bool(helps[line])) for line in ranked.tolist()]


def suspects_frame(contents: Contents, table: Table, count: int) -> "pd.DataFrame":
    import pandas as pd

    suspects = rank_suspects(contents, table, count)
    lines = [suspect.line for suspect in suspects]
    columns = contents.places_of(lines)
    columns["label"] = [table.label[line] for line in lines]
    columns["held_out_loss"] = np.array([suspect.loss for suspect in suspects])
    columns["effect"] = np.where(contents.has_reliable_values.numpy(), table.effect, np.nan)[lines]
    columns["also_helps"] = np.array([suspect.also_helps for suspect in suspects], dtype=bool)
    return pd.DataFrame(columns, contents.row_names.only(lines).to_index())
