"""The result for single training points, which can also be read class by class."""

import math

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from lesutil.base.errors import InputError, warn_the_caller
from lesutil.inputs.arguments import checked_name
from lesutil.inputs.labels import Classes
from lesutil.results.class_map import draw_class_map
from lesutil.results.contents import Contents
from lesutil.results.elasticity import Elasticity, measure_elasticity
from lesutil.results.facts import Design
from lesutil.results.pictures import draw_effects, mark_noise, mark_unmeasured_noise, new_axes
from lesutil.results.result import Pair as Pair
from lesutil.results.result import Result
from lesutil.results.summary import summarise
from lesutil.results.table import errors_to_pass

_MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal
_FEW_SHARED = 0.05  # of the measured rows, as two draws from one large data set have. They add about that to agreement
_LABELS_LINE_UP = 0.3  # Cohen's kappa between two trainings' labels, row by row
_SHARED_FOLDS = (
    "Both trainings have their labels in the same order, so their folds left out the same classes, and noise alone "
    "could make them agree. Shuffle the second training's rows, and measure it again."
)


class Sensitivity(Result):
    """A train x test matrix of changes in the loss, as every way of measuring gives it."""

    def by_class(self, stat: str = "mean", signed: bool = False) -> Tensor:
        """The `"mean"` or `"max"` of the absolute or signed values, train class x test class.

        An entry is NaN where one of its two classes has no example.
        """
        self._require_classes()
        checked_name(stat, "stat", ("mean", "max"))
        return self._summary(by_class=True).class_level[stat, bool(signed)].clone()

    def errors_by_class(self, stat: str = "mean") -> Tensor:
        """As `by_class`, of the values' standard errors."""
        errors = self._contents.errors
        if errors is None:
            raise InputError("This result has no standard errors, which need a random algorithm and several seeds.")
        checked_name(stat, "stat", ("mean", "max"))
        return summarise(errors, self._require_classes(), 1).class_level[stat, False]

    def elasticity(self, again: "Sensitivity | None" = None) -> Elasticity:
        """Whether the changes follow what the examples are like, beyond what their labels alone would give.

        Args:
            again: the same measurement from a second training, with other training examples and other first weights.
                Resemblance is then how well the two agree. A positive verdict needs it, unless the whole model is one
                linear layer at its minimiser. Two trainings that share over 5% of their rows give none,
                and nor do two on folds or random subsets that have their labels in the same order.
        """
        contents, classes = self._contents, self._require_classes()
        if again is None:
            means, is_conclusive = None, contents.details.is_linear_minimiser
        elif isinstance(again, Sensitivity) and again is not self and again._require_classes().names == classes.names:
            means, is_conclusive = again.by_class(), _are_independent(contents, again._contents)
            if _share_their_folds(contents, again._contents):
                warn_the_caller(_SHARED_FOLDS)
                is_conclusive = False
        else:
            raise InputError("again must be the result of another training, with the same classes.")
        noise = self._share_of_noise()
        with torch.inference_mode(False):
            found = measure_elasticity(contents.matrix, classes, again=means, is_conclusive=is_conclusive, noise=noise)
        if contents.is_mere_chance or (again is not None and again._contents.is_mere_chance):
            return Elasticity(found.ratio, None, None, why_not_tested="the prediction is not clear of chance")
        return found

    def plot(self, ax: Axes | None = None, *, stat: str = "mean", signed: bool = False) -> Axes:
        """Draw `by_class` as a heat map, with training classes across and test classes down. Returns the axes.

        Without classes it draws each row's effect against its target. It marks what may be noise.
        """
        contents = self._contents
        if contents.classes is None:
            ax, table = new_axes(ax), self._table()
            if contents.targets is None:
                draw_effects(ax, contents.rows, table.effect, table.margin, "training row")
            else:
                draw_effects(ax, contents.targets.train, table.effect, table.margin, "training row's target")
        else:
            means = self.by_class(stat, signed)
            ax = new_axes(ax)
            label = f"{stat} {'signed' if signed else 'absolute'} change in loss"
            draw_class_map(ax, means, contents.classes.names, signed=signed, label=label)
            if contents.errors is not None:
                is_clear = means.abs() > self._noise_by_class(stat, signed)
                mark_noise(ax, means.isfinite() & ~is_clear)
        mark_unmeasured_noise(ax, contents)
        return ax

    def _why_it_lacks(self, name: str) -> str | None:
        if name in ("constants", "check", "bounds", "gap", "versus", "report", "suspects", "self_values"):
            return f"One SGD step is not a learning algorithm, so it has no {name}. Use leave_one_out."
        return None

    def _share_of_noise(self) -> float:
        """Of the values' mean size, what noise between seeds alone would give."""
        errors = self._contents.errors
        if errors is None:
            return 0.0
        mean_error = summarise(errors, None, 1).row_mean.mean()
        return _MEAN_SIZE * float(mean_error / self._summary().row_mean.mean())

    def _noise_by_class(self, stat: str, signed: bool) -> Tensor:
        """What `by_class` could reach with no effect at all. The mean of many sizes stays near its expectation."""
        usual = self.errors_by_class(stat)
        if stat == "max":
            return usual * errors_to_pass(self._contents, math.prod(self._contents.matrix.shape)).max()
        class_sizes = self._require_classes().train.bincount(minlength=len(usual))
        luck = 3 / class_sizes.sqrt()[:, None]  # by rows and not by values, since a row's values may all err together
        if signed:
            return usual * luck
        return usual * (_MEAN_SIZE * 1.25 + luck / 3)

    def _require_classes(self) -> Classes:
        if self._contents.classes is None:
            raise InputError("This result has no classes, as for a regression or several labels an example.")
        return self._contents.classes


def _are_independent(first: Contents, second: Contents) -> bool:
    """Whether two trainings share neither their first weights nor training rows, as far as the results show."""
    one, other = first.details, second.details
    if one.start is not None and one.start == other.start:
        return False
    if one.identity is None or other.identity is None:
        return one.origin is None or one.origin != other.origin
    return all(
        rows.count_also_in(others) <= _FEW_SHARED * len(rows.inputs)
        for rows, others in (
            (one.identity.train.only(first.rows), other.identity.train),
            (other.identity.train.only(second.rows), one.identity.train),
        )
    )


def _share_their_folds(first: Contents, second: Contents) -> bool:
    """A row's fold follows from its number, so with labels that line up, two trainings lose the same classes."""
    if not {first.facts.design, second.facts.design} <= {Design.SUBSETS, Design.FOLDS}:
        return False
    from sklearn.metrics import cohen_kappa_score  # slow to import, and most results never come this far

    assert first.classes is not None and second.classes is not None
    _, here, there = np.intersect1d(first.rows, second.rows, return_indices=True)
    labels, others = first.classes.train[here], second.classes.train[there]
    return len(labels.unique()) > 1 and cohen_kappa_score(labels, others) > _LABELS_LINE_UP
