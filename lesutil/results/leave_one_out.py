"""The result for a learning algorithm, which has stability constants, and all that follows from them."""

import os
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.base.seeds import generator
from lesutil.inputs.arguments import checked_count, checked_rows
from lesutil.results.bounds_report import BoundsReport, bounds_at
from lesutil.results.check import Check
from lesutil.results.constants import Constants, measure_constants
from lesutil.results.gap import Gap, estimate_gap
from lesutil.results.limits import checked_level
from lesutil.results.page.page import Extras, write_page
from lesutil.results.result import Result
from lesutil.results.sensitivity import Sensitivity
from lesutil.results.suspects import suspects_frame
from lesutil.results.versus import Versus, compare_results

if TYPE_CHECKING:
    import pandas as pd


class LeaveOneOut(Sensitivity):
    """The `Sensitivity` of a learning algorithm, which also has stability constants, a check and bounds."""

    @property
    def self_values(self) -> Tensor:
        """For each row, the change that it makes to its own loss. Wrong labels tend to be the most negative."""
        return self._contents.require_self_values("them").clone()

    def constants(self, level: float = 0.95) -> Constants:
        """The stability constants at this training set, with beta = m times the absolute values, and their limits.

        `M_beta` is the largest beta, `B` the largest over training points of its mean over test points, and `D`
        the mean of beta(z_i, z_i). For a random algorithm they are those of the expected loss.

        Args:
            level: the chance with which each pair of `limits` is meant to hold.
        """
        return measure_constants(self._contents, self._summary, checked_level(level))

    def check(self, rows: int | Sequence[int] = 20) -> Check:
        """Refit without some training points, and report this estimate's error by value.

        Args:
            rows: how many to refit (half the most sensitive, half drawn at random), or a list of training rows.

        Returns:
            The `rows`, their `estimated` and `refitted` values, the `relative_error` and the `largest_error`.
            Refits start from the exact minimiser, so for influence the error includes that of an unfinished fit.
        """
        if self._source is None:
            raise InputError(
                "check needs the features that leave_one_out holds, which a loaded result or one of another call "
                "lacks. Run leave_one_out again, or compare with lesutil.rerun."
            )
        contents = self._contents
        chosen = self._rows_to_check(int(rows)) if isinstance(rows, Integral) else checked_rows(rows, contents.facts.m)
        matches = chosen[:, None] == contents.rows
        if contents.matrix.is_held and matches.any(1).all():
            estimated = self.values[matches.int().argmax(1)]
        else:
            estimated = self._source.estimates(chosen)
        return Check(chosen.tolist(), estimated, self._source.refits(chosen))

    def bounds(self, delta: float = 0.05) -> BoundsReport:
        """`lesutil.bounds.compare` at the constants' upper limits. The result must be in a bounded `eval_loss`.

        A constant that has no upper limit, since rows were left unmeasured, is taken as the worst possible.

        Returns:
            A mapping from each bound's name to its result, with the `constants` used, the `status` of each
            (proved, assumed, estimated, upper limit, single draw or worst case), and the observed `gap`.
        """
        return bounds_at(self.constants(), self._contents.facts, delta)

    def gap(self, level: float = 0.95) -> Gap:
        """Test loss minus training loss, with an interval, from how much each row's own loss rises without it.

        It needs every row or a uniform draw, such as `rows=40`. The test labels serve only to widen the interval, and
        to give the gap that was observed.

        Warns:
            UnsafeEstimateWarning: if the observed gap lies further outside the interval than chance explains.
        """
        return estimate_gap(self._contents, checked_level(level))

    def versus(self, other: "LeaveOneOut", level: float = 0.95) -> Versus:
        """Is this algorithm more stable than another, measured on the same rows and test points, in the same loss?

        The rows and the test points may come in another order.
        """
        if not isinstance(other, Result):  # one that has no constants says why
            raise InputError(f"versus needs another result of rerun or leave_one_out, not a {type(other).__name__}.")
        return compare_results(self._contents, self.constants(level), other._contents, other.constants(level))

    def suspects(self, k: int = 10) -> "pd.DataFrame":
        """The k measured rows whose labels are likeliest to be wrong, as the report ranks them. Some are only hard.

        Returns:
            Under the user's own index: `position`; `file`, if known; `label`; `held_out_loss`, the row's unclipped loss
            in the runs without it, highest first; `effect`, which is NaN if it comes from a few folds; and
            `also_helps`, whether that is negative and clear of the noise. It is empty if the losses are not known.
        """
        return suspects_frame(self._contents, self._table(), checked_count(k, "k"))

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
        """Write one HTML page, which works offline, for a reader who does not know the theory.

        It holds the pictures or cells of the rows that it names. `with_examples` says which those are.

        Args:
            path: of the file.
            what_if: a result of `lesutil.what_if` to show, or a dictionary of several by their names.
            data_name: what the page calls the data.
            model_name: what it calls the model.
            data_note: what it says of how to find a row in the data, in place of its own sentence.
            images: the training images, as `with_examples` takes them.
        """
        contents, extras = self.with_examples(images)._complete(), Extras(what_if, data_name, model_name, data_note)
        write_page(path, contents, self._table(), extras, constants=self.constants(), plot=self.plot)

    def _why_it_lacks(self, name: str) -> str | None:
        return None

    def _rows_to_check(self, count: int) -> Tensor:
        """The most sensitive rows, and as many drawn from the others."""
        if count < 1:
            raise InputError(f"rows must be at least 1, not {count}.")
        ranked = self._summary().row_max.argsort(descending=True, stable=True)
        leading, rest = ranked[: (count + 1) // 2], ranked[(count + 1) // 2 :]
        drawn = rest[torch.randperm(len(rest), generator=generator(0, "check"))[: count // 2]]
        return self._contents.rows[torch.cat([leading, drawn])]
