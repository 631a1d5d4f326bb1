"""The result of a measurement: how much each training point moves the loss at each test point."""

import math
import os
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from matplotlib.axes import Axes
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.inputs.arguments import checked_count, checked_name
from lesutil.inputs.labels import Classes
from lesutil.results.class_map import draw_class_map
from lesutil.results.constants import is_unfinished
from lesutil.results.elasticity import Elasticity, measure_elasticity
from lesutil.results.limits import student
from lesutil.results.matrix import Matrix
from lesutil.results.names import Names
from lesutil.results.page import SHOWN
from lesutil.results.pictures import draw_effects, draw_groups, mark_noise
from lesutil.results.storage import Stored, write_result
from lesutil.results.summary import Summary, summarise

if TYPE_CHECKING:
    import pandas as pd

WHOLE_MODEL = "the last linear layer, which is the whole model"
_TOP_KEPT = 100  # pairs that every pass keeps, so that `top` seldom needs another
_RISK = 0.05  # that noise alone makes anything in a table stand clear
_MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal


class _Entry(NamedTuple):
    train: int
    test: int
    value: float


class Pair(_Entry):
    """One entry of the matrix. It unpacks as `train, test, value`: two row numbers, and the signed value.

    Attributes:
        train_index: the row's label in the user's table, or the group. Without either, its number.
        test_index: the same for the test point.
        standard_error: of the value, if it is a mean over seeds. Otherwise None.
        is_clear: whether the value stands clear of the noise, allowing for the size of the matrix. None for a single
            draw of a random algorithm.
    """

    train_index: Any
    test_index: Any
    standard_error: float | None = None
    is_clear: bool | None = True

    def __repr__(self) -> str:
        digits = 4 if self.standard_error is None else 3
        shown = [f"train={self.train}", f"test={self.test}", f"value={self.value:.{digits}g}"]
        named = {"train_index": (self.train_index, self.train), "test_index": (self.test_index, self.test)}
        shown += [f"{name}={label!r}" for name, (label, number) in named.items() if label != number]
        if self.standard_error is not None:
            shown += [
                f"standard_error={self.standard_error:.2g}",
                "clear of the noise" if self.is_clear else "may be noise",
            ]
        return f"Pair({', '.join(shown + ['a single draw'] * (self.is_clear is None))})"


class Sensitivity:
    """A train x test matrix of changes in the loss, as every way of measuring gives it."""

    def __init__(
        self,
        matrix: Matrix,
        rows: Tensor,
        classes: Classes | None,
        facts: Mapping[str, Any],
        *,
        kind: str = "sgd_step",
        cautions: Sequence[str] = (),
        doubts: Sequence[str] = (),  # all that the call warned of
        source: Any = None,
        index: Iterable[Any] | None = None,  # the user's name for each of the m training examples
        test_index: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,  # if the matrix's rows are groups, the label of each
        targets: tuple[Tensor, Tensor] | None = None,  # of a regression: a number for each row and each test point
        details: Mapping[str, Any] | None = None,  # plain values that are saved, and not printed
        train_losses: Tensor | None = None,  # of each row, in the model that was trained on all
        images: Tensor | None = None,  # all m training inputs, if they are pictures
    ) -> None:
        if groups is not None:
            classes = index = targets = None  # these describe single rows
        named = {
            "index": Names.of(index, rows.tolist()),
            "test_index": Names.of(test_index),
            "groups": Names.of(groups),
        }
        self._names, self._targets = {name: each for name, each in named.items() if each is not None}, targets
        self._matrix, self._rows, self._classes, self._facts = matrix, rows, classes, dict(facts)
        self._doubts = [doubt for doubt in dict.fromkeys(doubts) if doubt not in cautions]
        self._kind, self._cautions = kind, [*self._doubts, *cautions]
        self._source = source  # an estimator that can still refit, and has facts that wait to be asked for
        self._details, self._extras = (
            dict(details or {}),
            {} if train_losses is None else {"train_losses": train_losses},
        )
        self._gathered: Summary | None = None
        self._pictures = {} if images is None else {row: images[row].clone() for row in self._suspects()}

    @property
    def values(self) -> Tensor:
        """The loss at test point j with training point i, minus the loss without it. Negative means that i helped.

        A float64 tensor on the CPU. A large matrix is built when this is first read.
        """
        return self._matrix.whole()

    @property
    def facts(self) -> dict[str, Any]:
        """The method, its settings and its diagnostics, as plain values. Printing the result shows them."""
        if self._source is not None and (late := self._source.late_facts(self._facts, self._rows, self._by_row)):
            self._facts |= late
            self._cautions = [*self._doubts, *self._source.cautions(self._facts, self._by_row())]
        return dict(self._facts)

    @property
    def groups(self) -> list[Any] | None:
        """After `rerun(groups=...)`, the group that each row of `values` stands for. Otherwise None."""
        return list(self._names["groups"].labels) if "groups" in self._names else None

    def by_class(self, stat: str = "mean", signed: bool = False) -> Tensor:
        """The `"mean"` or `"max"` of the absolute or signed values, train class x test class.

        An entry is NaN where one of its two classes has no example.
        """
        self._require_classes()
        return (
            self._summary(by_class=True).class_level[checked_name(stat, "stat", ("mean", "max")), bool(signed)].clone()
        )

    def errors_by_class(self, stat: str = "mean") -> Tensor:
        """As `by_class`, of the values' standard errors."""
        if self._errors is None:
            raise InputError("This result has no standard errors, which need a random algorithm and several seeds.")
        return summarise(Matrix.of(self._errors), self._require_classes(), 1).class_level[stat, False]

    def top(self, k: int = 10) -> list[Pair]:
        """The k pairs with the largest absolute values, largest first. Each says whether it is clear of the noise."""
        summary, errors, found = self._summary(checked_count(k, "k")), self._errors, []
        names, rows = self._row_names(), self._rows.tolist()
        tests = self._names["test_index"].labels if "test_index" in self._names else range(self._matrix.shape[1])
        times = None if errors is None else self._times_the_error(errors.numel())
        for position, value in zip(summary.top_positions[:k].tolist(), summary.top_values[:k].tolist(), strict=True):
            line, test = divmod(position, len(tests))
            found.append(pair := Pair(line if self.groups else rows[line], test, value))
            pair.train_index, pair.test_index = names[line], tests[test]
            if errors is not None and times is not None:
                pair.standard_error = float(errors[line, test])
                pair.is_clear = abs(value) > float(times[line]) * pair.standard_error
            elif self._facts.get("random", False) is not False:
                pair.is_clear = None
        return found

    def to_frame(self) -> "pd.DataFrame":
        """A line for each training row or group, under the user's own index. It needs pandas.

        Returns:
            The columns `label`; `effect`, the mean of the row's values, negative if it helps; its `standard_error`,
            which is 0 without randomness and NaN for a single draw; and `own_effect`, on the row's own loss. Where they
            are known, also `held_out_loss`, the row's loss in the runs without it; `margin`, which an effect must pass
            to be clear of the noise; and `source`, "true reruns" or "subsets".
        """
        import pandas as pd

        names, levels = (
            self._row_names(),
            next((self._names[k].levels for k in ("groups", "index") if k in self._names), [None]),
        )
        if len(levels) > 1:
            return pd.DataFrame(self._columns(), pd.MultiIndex.from_tuples(names, names=levels))
        return pd.DataFrame(self._columns(), pd.Index(names, name=levels[0], tupleize_cols=False))

    def elasticity(self, again: "Sensitivity | None" = None) -> Elasticity:
        """Whether the changes follow what the examples are like, beyond what their labels alone would give.

        Args:
            again: the same measurement from a second training, with other training examples and other first weights.
                Resemblance is then how well the two agree. A positive verdict needs it, unless the whole model is one
                linear layer at its minimiser.
        """
        classes, means = self._require_classes(), None
        is_conclusive = self._facts.get("trained") == WHOLE_MODEL and not is_unfinished(self._facts)
        if again is not None:
            if not isinstance(again, Sensitivity) or again is self or again._require_classes().names != classes.names:
                raise InputError("again must be the result of another training, with the same classes.")
            shared = (
                self._details.get(name) and self._details[name] == again._details.get(name)
                for name in ("origin", "start")
            )
            means, is_conclusive = again.by_class(), not any(shared)
        noise = (
            0.0 if self._errors is None else _MEAN_SIZE * float(self._errors.mean() / self._summary().row_mean.mean())
        )
        with torch.inference_mode(False):
            return measure_elasticity(self._matrix, classes, again=means, is_conclusive=is_conclusive, noise=noise)

    def plot(self, ax: Axes | None = None, *, stat: str = "mean", signed: bool = False) -> Axes:
        """Draw `by_class` as a heat map, with training classes across and test classes down. Returns the axes.

        Without classes it draws each row's effect against its target, or each group's. It marks what may be noise.
        """
        matrix = None if self._classes is None else self.by_class(stat, signed)
        if ax is None:
            import matplotlib.pyplot as plt  # chooses a backend, so not before it is needed

            ax = plt.subplots(layout="constrained")[1]
        if matrix is not None and self._classes is not None:
            label = f"{stat} {'signed' if signed else 'absolute'} change in loss"
            draw_class_map(ax, matrix, self._classes.names, signed=signed, label=label)
            if self._errors is not None:
                mark_noise(ax, matrix.abs() <= self._noise_by_class(stat, signed))
        elif self.groups is not None:
            draw_groups(ax, self.groups, self._summary().row_effect, self._columns().get("margin"))
        else:
            places, label = (
                (self._rows, "training row") if self._targets is None else (self._targets[0], "training row's target")
            )
            draw_effects(ax, places, self._summary().row_effect, self._columns().get("margin"), label)
        if self._errors is None and self._facts.get("random"):
            ax.set_title("a single draw of a random algorithm", size="small")
        return ax

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to exactly this path, atomically and without pickle. `lesutil.load` reads it."""
        arrays = {"values": self.values, "rows": self._rows, **self._by_row()}
        if self._targets is not None:
            arrays["train_targets"], arrays["test_targets"] = self._targets
        write_result(
            path, Stored(self._kind, self.facts, self._cautions, self._classes, arrays, self._names, self._details)
        )

    def __repr__(self) -> str:
        rows, tests = self._matrix.shape
        facts = {name: value for name, value in self.facts.items() if value is not None}
        width = max(map(len, facts))
        lines = [
            f"  {name.replace('_', ' '):<{width}}  {f'{value:.4g}' if isinstance(value, float) else value}"
            for name, value in facts.items()
        ]
        lines += [textwrap.fill(f"Warning: {text}", 76) for text in self._cautions]
        return "\n".join(
            [f"{self._kind}: {rows:,} {'groups' if self.groups else 'training'} x {tests:,} test points", *lines]
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("constants", "check", "bounds"):
            raise AttributeError(f"One SGD step is not a learning algorithm, so it has no {name}. Use leave_one_out.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def _errors(self) -> Tensor | None:
        return self._matrix.by_row.get("standard_errors")

    def _by_row(self) -> dict[str, Tensor]:
        if not self._matrix.is_held:
            self._summary()
        return self._matrix.by_row | self._extras

    def _summary(self, top: int = 0, *, by_class: bool = False) -> Summary:
        top, known = min(max(top, _TOP_KEPT), self._matrix.shape[0] * self._matrix.shape[1]), self._gathered
        if known is None or len(known.top_values) < top or (by_class and not known.class_level):
            # A pass over a matrix that is not held is dear, so it also gathers the classes, unless they are very many.
            by_class |= not self._matrix.is_held and self._classes is not None and len(self._classes.names) <= 100
            with torch.inference_mode(False):
                known = self._gathered = summarise(self._matrix, self._classes if by_class else None, top)
        return known

    def _row_names(self) -> list[Any]:
        return next(
            (self._names[name].labels for name in ("groups", "index") if name in self._names), self._rows.tolist()
        )

    def _held_out_losses(self) -> Tensor | None:
        by_row = self._by_row()
        return (
            by_row["train_losses"] - by_row["self_values"]
            if "train_losses" in by_row
            else by_row.get("held_out_losses")
        )

    def _suspects(self) -> list[int]:
        """The rows whose loss is highest in the runs without them."""
        losses = self._held_out_losses()
        return [] if losses is None else self._rows[losses.argsort(descending=True, stable=True)[:SHOWN]].tolist()

    def _columns(self) -> dict[str, Any]:
        by_row, effects = self._by_row(), self._summary().row_effect
        labels: list[Any] = self.groups or [None] * len(effects)
        if self._classes is not None:
            labels = [self._classes.names[number] for number in self._classes.train.tolist()]
        elif self._targets is not None:
            labels = self._targets[0].tolist()
        is_sure = self._facts.get("random", self._kind == "rerun") is False
        errors = by_row.get("effect_errors", torch.full_like(effects, 0 if is_sure else math.nan))
        numbers = {
            "effect": effects,
            "standard_error": errors,
            "own_effect": by_row.get("self_values", math.nan * effects),
        }
        if (held_out := self._held_out_losses()) is not None:
            numbers["held_out_loss"] = held_out
        if "effect_errors" in by_row:
            numbers["margin"] = errors * self._times_the_error(len(errors))
        columns = {"label": labels, **{name: part.numpy().copy() for name, part in numbers.items()}}
        if "removals" in by_row:
            columns["source"] = ["true reruns" if count else "subsets" for count in by_row["removals"].tolist()]
        return columns

    def _times_the_error(self, tries: int) -> Tensor:
        """For each row: how many standard errors noise alone will not reach, in so many tries."""
        degrees = self._matrix.by_row.get("degrees")
        degrees = torch.full((len(self._rows),), self._facts["seeds"] - 1.0) if degrees is None else degrees
        return torch.from_numpy(student(degrees.numpy(), _RISK / 2 / tries))

    def _noise_by_class(self, stat: str, signed: bool) -> Tensor:
        """What `by_class` could reach with no effect at all. The mean of many sizes stays near its expectation."""
        usual, rows = self.errors_by_class(stat), self._require_classes().train
        if stat == "max":
            return usual * self._times_the_error(math.prod(self._matrix.shape)).max()
        luck = 3 / rows.bincount(minlength=len(usual)).sqrt()[:, None]  # a row's values may all err together
        return usual * (luck if signed else _MEAN_SIZE * 1.25 + luck / 3)

    def _require_rows(self, asked: str) -> None:
        if self.groups is not None:
            raise InputError(
                f"{asked} is about removing one row, and this result removes whole groups, whose effect is not the "
                "sum of their rows'. Measure again without groups=, or read the groups' effects from to_frame()."
            )

    def _require_classes(self) -> Classes:
        self._require_rows("A map of classes")
        if self._classes is None:
            raise InputError("This result has no classes, as for a regression or several labels an example.")
        return self._classes
