"""What every result has, whether its rows are single examples or groups: values, facts, a table and a file."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from lesutil.base.errors import InputError, NotOfThisResult
from lesutil.inputs.arguments import checked_count
from lesutil.results.contents import Contents
from lesutil.results.explanation import Explanation, explain_points
from lesutil.results.facts import Design
from lesutil.results.gallery import Gallery, Shelf
from lesutil.results.names import Names
from lesutil.results.points import position_of
from lesutil.results.predictions import Predictions
from lesutil.results.storage import write_result
from lesutil.results.summary import Summary, summarise
from lesutil.results.table import Table, errors_to_pass
from lesutil.results.words import plain_facts, print_out

if TYPE_CHECKING:
    import pandas as pd

_TOP_KEPT = 100  # pairs that every pass keeps, so that `top` seldom needs another
_FEW_CLASSES = 100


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
            draw of a random algorithm, and for a prediction.
        is_predicted: whether it comes from `attribute`.
    """

    train_index: Any
    test_index: Any
    standard_error: float | None = None
    is_clear: bool | None = True
    is_predicted: bool = False

    def __repr__(self) -> str:
        digits = 4 if self.standard_error is None else 3
        shown = [f"train={self.train}", f"test={self.test}", f"value={self.value:.{digits}g}"]
        if self.train_index != self.train:
            shown.append(f"train_index={self.train_index!r}")
        if self.test_index != self.test:
            shown.append(f"test_index={self.test_index!r}")
        if self.standard_error is not None:
            shown.append(f"standard_error={self.standard_error:.2g}")
            shown.append("clear of the noise" if self.is_clear else "may be noise")
        if self.is_clear is None:
            shown.append("predicted" if self.is_predicted else "a single draw")
        return f"Pair({', '.join(shown)})"


class Source(Protocol):
    """An estimator that its result keeps, since it can still refit, and has facts that wait to be asked for."""

    def estimates(self, rows: Tensor) -> Tensor: ...

    def refits(self, rows: Tensor) -> Tensor: ...

    def late_facts(self, facts: Mapping[str, Any], rows: Tensor, by_row: Callable[[], Any]) -> dict[str, Any]: ...

    def cautions(self, facts: Mapping[str, Any], by_row: Mapping[str, Tensor]) -> list[str]: ...


class Result:
    """A matrix of changes in the loss: a row for each training point or group, and a column for each test point."""

    def __init__(self, contents: Contents, source: Source | None = None) -> None:
        self._contents = contents
        self._source = source
        self._gathered: Summary | None = None
        # Late facts can sharpen what the source warned of, and must leave the other doubts alone.
        from_source = [] if source is None else source.cautions(plain_facts(contents.facts), contents.matrix.by_row)
        self._other_doubts = [doubt for doubt in contents.doubts if doubt not in from_source]

    @property
    def values(self) -> Tensor:
        """The loss at test point j with training point i, minus the loss without it. Negative means that i helped.

        A float64 tensor on the CPU. A large matrix is built when this is first read.
        """
        return self._contents.matrix.whole()

    @property
    def standard_errors(self) -> Tensor | None:
        """Of each value, if `rerun` tried more than one seed for them. Otherwise None."""
        errors = self._contents.errors
        return None if errors is None else errors.whole()

    @property
    def facts(self) -> dict[str, Any]:
        """The method, its settings and its diagnostics, as plain values. Printing the result shows them."""
        return plain_facts(self._complete().facts)

    @property
    def groups(self) -> list[Any] | None:
        """After `rerun(groups=...)`, the group that each row of `values` stands for. Otherwise None."""
        groups = self._contents.groups
        return None if groups is None else list(groups.labels)

    def top(self, k: int = 10) -> list[Pair]:
        """The k pairs with the largest absolute values, largest first. Each says whether it is clear of the noise."""
        contents, summary = self._contents, self._summary(checked_count(k, "k"))
        if contents.is_mere_chance:
            return []
        count, tests = contents.matrix.shape
        lines, points = summary.top_positions[:k] // tests, summary.top_positions[:k] % tests
        names = contents.row_names.labels
        pairs = []
        for line, point, value in zip(lines.tolist(), points.tolist(), summary.top_values[:k].tolist(), strict=True):
            pair = Pair(int(contents.rows[line]) if contents.groups is None else line, point, value)
            pair.train_index = names[line]
            pair.test_index = point if contents.test_index is None else contents.test_index.labels[point]
            pair.is_predicted = contents.facts.design is Design.PREDICTED
            pair.is_clear = None if contents.facts.may_be_random else True
            pairs.append(pair)
        if contents.errors is not None:
            errors = contents.errors.entries(lines, points)
            margins = errors * errors_to_pass(contents, count * tests)[lines]
            for pair, error, margin in zip(pairs, errors.tolist(), margins.tolist(), strict=True):
                pair.standard_error = error
                pair.is_clear = abs(pair.value) > margin
        if contents.facts.design is Design.FOLDS:
            for pair, is_reliable in zip(pairs, contents.has_reliable_values[lines].tolist(), strict=True):
                if pair.is_clear and not is_reliable:
                    pair.is_clear = False
        return pairs

    def to_frame(self) -> "pd.DataFrame":
        """A line for each training row or group, under the user's own index. It needs pandas.

        Returns:
            The columns `label`; `effect`, the mean of the row's values, negative if it helps; its `standard_error`,
            which is 0 without randomness and NaN for a single draw; and `own_effect`, on the row's own loss. Where they
            are known, also `held_out_loss`, the row's loss in the runs without it; `margin`, which an effect must pass
            to be clear of the noise; and `source`, "true reruns" or "subsets".
        """
        return self._table().to_frame(self._contents.row_names.to_index())

    def worst(self, k: int = 10) -> "pd.DataFrame":
        """The k test points with the highest loss, highest first, under the user's own index.

        Returns:
            Their `position`; where known their `file`, `label` and what was `predicted`; and their `loss`, unclipped.
            The model is the one that was trained on every row: for a random algorithm, that of the first run.
        """
        import pandas as pd

        contents, predictions = self._contents, self._require_predictions()
        points = predictions.worst(checked_count(k, "k"))
        known = {
            "file": contents.gallery.test.files,
            "label": predictions.labels,
            "predicted": predictions.predicted,
            "loss": predictions.losses,
        }
        columns = {name: [each[point] for point in points] for name, each in known.items() if each is not None}
        names = contents.test_index or Names.numbers(len(predictions.losses))
        return pd.DataFrame({"position": points, **columns}, names.only(points).to_index())

    def explain(self, point: Any = None, k: int = 5, *, by: str | None = None) -> Explanation:
        """The k training rows that help one test point most, and the k that hurt it most.

        Args:
            point: a test point's position, or its label in the index. The default is the one with the highest loss.
            k: how many rows of each kind, at most. Rows that were not measured are never named.
            by: `"position"` or `"label"`, for an index of whole numbers. Those are otherwise positions, as in `rows=`.
        """
        contents, count = self._contents, checked_count(k, "k")
        if point is None:
            (position,) = self._require_predictions().worst(1)
        else:
            position = position_of(point, contents.test_index, contents.matrix.shape[1], by)
        (explanation,) = explain_points(contents, [position], count)
        return explanation

    def with_examples(
        self, train: Any = None, test: Any = None, *, train_files: Any = None, test_files: Any = None
    ) -> Self:
        """This result, with these examples to show in `explain` and in the report.

        A new result refers to the examples that it was made from, and shows those. A saved file never holds them.

        Args:
            train: an entry for each training row: an array of images, a table, a list of texts, a Dataset, or a pair
                of one of these and the labels. An ImageFolder brings its files' names.
            test: the same, for the test points.
            train_files: a file's name for each training row.
            test_files: the same, for the test points.
        """
        contents = self._contents
        shelves = (
            contents.gallery.train.with_given(train, train_files, contents.facts.m, "train"),
            contents.gallery.test.with_given(test, test_files, contents.matrix.shape[1], "test"),
        )
        return self._showing(Gallery(*shelves))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to exactly this path, atomically and without pickle. `lesutil.load` reads it."""
        self._contents.matrix.whole()  # first, so that one pass serves the late facts too
        write_result(path, self._complete())

    def __repr__(self) -> str:
        return print_out(self._complete())

    if not TYPE_CHECKING:  # so that mypy still finds a name that does not exist

        def __getattr__(self, name: str) -> Any:
            why = self._why_it_lacks(name)
            if why is None:
                return object.__getattribute__(self, name)
            raise NotOfThisResult(why)

    def _why_it_lacks(self, name: str) -> str | None:
        """For a method that only other kinds of result have."""
        return None

    def _require_predictions(self) -> Predictions:
        if self._contents.predictions is None:
            raise InputError(
                "This result does not know the test points' losses, as one from from_values or from an earlier release "
                "does not. Give explain a test point of your own choice."
            )
        return self._contents.predictions

    def _showing(self, gallery: Gallery) -> Self:
        shown = copy.copy(self)
        shown._contents = replace(self._contents, gallery=gallery)
        return shown

    def _complete(self) -> Contents:
        """The contents, with the facts that waited to be asked for."""
        contents, source = self._contents, self._source
        if source is None:
            return contents

        def by_row() -> dict[str, Tensor]:
            return self._contents.by_row.arrays()

        late = source.late_facts(plain_facts(contents.facts), contents.rows, by_row)
        if late:
            contents = contents.with_facts(late)
            cautions = source.cautions(plain_facts(contents.facts), by_row())
            self._contents = replace(contents, doubts=(*self._other_doubts, *cautions))
        return self._contents

    def _table(self) -> Table:
        effects = self._contents.known_by_row.fold_effects
        return Table.of(self._contents, self._summary().row_effect if effects is None else effects)

    def _summary(self, top: int = 0, *, by_class: bool = False) -> Summary:
        """From a pass over the matrix, unless an earlier pass gathered as much."""
        matrix, classes, known = self._contents.matrix, self._contents.classes, self._gathered
        top = min(max(top, _TOP_KEPT), matrix.shape[0] * matrix.shape[1])
        if known is not None and len(known.top_values) >= top and (known.class_level or not by_class):
            return known
        if not matrix.is_held and classes is not None and len(classes.names) <= _FEW_CLASSES:
            by_class = True  # another pass would be dear
        with torch.inference_mode(False):
            self._gathered = summarise(matrix, classes if by_class else None, top)
        return self._gathered


def showing_its_examples(result: Any, train: Any, test: Any) -> Any:
    """A new result, which shows the call's own examples, as far as they can be found again."""
    contents = result._contents
    return result._showing(Gallery(Shelf.of(train, contents.facts.m), Shelf.of(test, contents.matrix.shape[1])))
