"""The result of removing whole groups of rows."""

import os
from typing import Any

from matplotlib.axes import Axes
from torch import Tensor

from lesutil.results.page.page import Extras, write_page
from lesutil.results.pictures import draw_groups, mark_unmeasured_noise, new_axes
from lesutil.results.result import Result

_OF_SINGLE_ROWS = (
    "constants",
    "bounds",
    "gap",
    "versus",
    "check",
    "by_class",
    "errors_by_class",
    "elasticity",
    "suspects",
)


class LeaveGroupsOut(Result):
    """What `rerun(groups=...)` gives: a row of changes for each group. It has no constants, and no map of classes."""

    @property
    def self_values(self) -> Tensor:
        """For each group, the change that it makes to the mean loss of its own rows."""
        return self._contents.require_self_values("them").clone()

    def plot(self, ax: Axes | None = None, **unused: Any) -> Axes:
        """Draw the groups with the largest effects as bars, with their margins. Returns the axes."""
        ax, table = new_axes(ax), self._table()
        draw_groups(ax, table.label, table.effect, table.margin)
        mark_unmeasured_noise(ax, self._contents)
        return ax

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        what_if: Any = None,
        data_name: str | None = None,
        model_name: str | None = None,
        data_note: str | None = None,
        images: Any = None,
    ) -> None:
        """Write one HTML page, as `LeaveOneOut.report` does. It shows no training images."""
        extras = Extras(what_if, data_name, model_name, data_note)
        write_page(path, self._complete(), self._table(), extras, constants=None, plot=self.plot)

    def _why_it_lacks(self, name: str) -> str | None:
        if name not in _OF_SINGLE_ROWS:
            return None
        return (
            f"{name}() is about removing one row, and this result removes whole groups, whose effect is not the "
            "sum of their rows'. Measure again without groups=, or read the groups' effects from to_frame()."
        )
