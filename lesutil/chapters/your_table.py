"""The budget, the advice and the tables of the template for the reader's own table."""

import math
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from torch import Tensor, nn

from lesutil.base.fingerprint import fingerprint
from lesutil.data.tables.parts import KEPT_OF_A_CLASS, Parts, keeps_groups_together
from lesutil.data.tables.parts import split as split
from lesutil.data.tables.task import Task, read_task
from lesutil.estimators.last_layer.leave_one_out import leave_one_out
from lesutil.estimators.last_layer.sizes import Sizes
from lesutil.report.outputs import literal
from lesutil.report.run import Run
from lesutil.report.trials import Advice, droppable
from lesutil.report.trials import conclusion as conclusion
from lesutil.report.trials import show_trials as show_trials
from lesutil.results.groups import LeaveGroupsOut
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.words import counted

SEEDS = 5  # of each trial
_RUNS_OF_FOLDS, _RUNS_OF_A_TRIAL, _MOST_TRIALS = 12, 5 + SEEDS, 4
_PLANNED_SHARE = 0.7  # of the time. The rest is for starting, for the pages, and for runs slower than the first
_FEWEST_SAMPLED = 2_000
# These two decide whether to remove every row. They suit a slow machine, so that the choice seldom depends on it.
_LEAST_SECONDS_A_RUN, _OPERATIONS_A_SECOND = 0.5, 5e8
_LARGE_CONSTANT = 1000.0  # beside inputs of about 1


class Side(NamedTuple):
    inputs: pd.DataFrame
    labels: pd.Series

    @property
    def has_classes(self) -> bool:
        return not pd.api.types.is_float_dtype(self.labels)

    @property
    def outputs(self) -> int:
        return self.labels.nunique() if self.has_classes else 1


def read(run: Run) -> Task:
    """The table that the run's parameters name. From here on it is this run's data."""
    names = ("table", "target", "id_column", "group_column", "kind", "categories", "ignore", "decimal")
    task = read_task(**{name: run.parameters[name] for name in names})
    rows = pd.util.hash_pandas_object(task.inputs).to_numpy(), pd.util.hash_pandas_object(task.labels).to_numpy()
    run.name_data(task.name, fingerprint(rows))
    for note in task.notes:
        print(f"{task.name}: {note}", file=sys.stderr)
    return task


def encoded(encoder: Any, task: Task, parts: Parts) -> list[Side]:
    """Each part, through an encoder that is fitted to the training inputs. It sees no label."""
    encoder.fit(task.inputs.iloc[np.sort(parts.train)])
    sides = []
    for rows in parts:
        with warnings.catch_warnings():  # any split leaves some rare categories out of the training rows
            warnings.filterwarnings("ignore", "Found unknown categories")
            inputs = pd.DataFrame(encoder.transform(task.inputs.iloc[rows])).set_axis(task.inputs.index[rows])
        numbers = inputs.select_dtypes("number").columns  # in float32, rounding would outweigh a row's effect
        sides.append(Side(inputs.astype(dict.fromkeys(numbers, float)), task.labels.iloc[rows]))
    return sides


class _WithConstant(nn.Module):
    """scikit-learn does not penalise the intercept. The weight of a large constant is so small that it hardly is."""

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.pad(inputs, (0, 1), value=_LARGE_CONSTANT)


def linear_effects(estimator: Any, train: Side, test: Side) -> LeaveOneOut:
    """`leave_one_out` of the layer that has the objective of this LogisticRegression or Ridge."""
    m, columns = train.inputs.shape
    layer = nn.Linear(columns + 1, train.outputs, bias=False).double()
    nn.init.zeros_(layer.weight)
    if train.has_classes:  # for two classes scikit-learn has one line of weights, which is the difference of our two
        loss, l2 = "cross_entropy", (2 if train.outputs == 2 else 1) / (estimator.C * m)
    else:
        loss, l2 = "squared", 2 * estimator.alpha / m
    return leave_one_out(nn.Sequential(_WithConstant(), layer), train, test, l2=l2, loss=loss, device="cpu")


class Budget:
    """What the parameter `max_seconds` buys, judged by the time of one training."""

    def __init__(self, run: Run, estimator: Any, train: Side, test: Side) -> None:
        self._run, self._seconds, self._rows = run, run.parameters["max_seconds"], len(train.labels)
        self._sizes = Sizes(self._rows, len(test.labels), train.outputs, train.inputs.shape[1], train.has_classes)
        started = time.perf_counter()
        clone(estimator).fit(*train).predict(train.inputs)
        self._seconds_a_run = time.perf_counter() - started

    def sample(self, train: Side) -> Side:
        """All the training rows, unless even the folds and the trials would take too long. Then half, and so on."""
        runs = _RUNS_OF_FOLDS + 2 * _RUNS_OF_A_TRIAL
        enough = _rounded_up(self._run.seconds + runs * self._seconds_a_run / _PLANNED_SHARE)
        while runs * self._seconds_a_run > self._seconds_left() and self._rows >= 2 * _FEWEST_SAMPLED:
            self._rows //= 2
            self._seconds_a_run /= 2
        if self._rows < len(train.labels):
            self._run.notice(
                f"The budget covers a random {self._rows:,} of the {len(train.labels):,} training rows, and the others "
                f"are not used. All of them need a max_seconds of about {enough:,}."
            )
        return Side(train.inputs.iloc[: self._rows], train.labels.iloc[: self._rows])

    @property
    def seconds_for_every_row(self) -> int:
        if self._run.parameters["model"] == "linear":
            seconds = self._sizes._replace(m=self._rows).operations(self._rows, "newton") / _OPERATIONS_A_SECOND
        else:
            seconds = self._rows * max(self._seconds_a_run, _LEAST_SECONDS_A_RUN)
        return _rounded_up((seconds + _MOST_TRIALS * _RUNS_OF_A_TRIAL * self._seconds_a_run) / _PLANNED_SHARE)

    @property
    def covers_every_row(self) -> bool:
        return self.seconds_for_every_row <= self._seconds

    def spare_seconds(self) -> float:
        """Those that the trials will not need. There is always time for a first few runs."""
        return max(
            self._seconds_left() - _MOST_TRIALS * _RUNS_OF_A_TRIAL * self._seconds_a_run,
            _RUNS_OF_A_TRIAL * self._seconds_a_run,
        )

    def _seconds_left(self) -> float:
        return _PLANNED_SHARE * (self._seconds - self._run.seconds)


def _rounded_up(seconds: float) -> int:
    return 10 * math.ceil(seconds / 10)


def describe(run: Run, task: Task, sides: Sequence[Side], s: LeaveOneOut) -> None:
    train, test, fresh = (len(side.labels) for side in sides)
    run.metric("m", train)
    run.metric("test_loss", s.facts["test_loss"])
    sentences = [
        f"This run predicts {literal(repr(task.labels.name))} in {literal(task.name)}, as {task.kind}, from "
        f"{task.inputs.shape[1]} columns. The parts have {train:,}, {test:,} and {fresh:,} rows."
    ]
    if keeps_groups_together(task):
        sentences.append("Each group lies in one part.")
    if task.kind == "classes":
        run.metric("test_accuracy", 100 * s.facts["test_accuracy"])
        sentences.append(f"The model gets {s.facts['test_accuracy']:.0%} of the second part right.")
    sentences += map(literal, task.notes)
    run.say(" ".join(sentences))


def data_note(task: Task, train: Side) -> str:
    """For the report, whose reader has the file and has not seen the run."""
    searched = (
        f"Only the training rows were searched for wrong labels: a random {len(train.labels):,} of the "
        f"{len(task.labels):,} rows."
    )
    return " ".join([task.naming, searched, *task.notes])


def suspects(s: LeaveOneOut, estimator: Any, train: Side, count: int) -> pd.DataFrame:
    """The rows to check, each with what a model that was trained without any of them predicts."""
    positions = _droppable(s.suspects(count).position.tolist(), train)
    is_kept = ~np.isin(np.arange(len(train.labels)), positions)
    model = clone(estimator).fit(train.inputs[is_kept], train.labels[is_kept])
    columns = {
        "position": np.arange(len(is_kept)),
        "label": train.labels,
        "predicted": model.predict(train.inputs),
        "held-out loss": s.to_frame().held_out_loss,
    }
    return pd.DataFrame(columns).iloc[positions]


def show_suspects(run: Run, table: pd.DataFrame) -> None:
    run.table("suspects", _with_names(table.drop(columns="position")))


def advice_on_suspects(table: pd.DataFrame) -> list[Advice]:
    found = []
    if len(table):
        found.append(Advice("drop_suspects", f"Drop the {counted(len(table), 'suspect')}", table.position.tolist()))
    changed = table[table.predicted != table.label]
    if len(changed):
        title = f"Relabel {counted(len(changed), 'suspect')} as predicted"
        labels = dict(zip(changed.position.tolist(), changed.predicted.tolist(), strict=True))
        found.append(Advice("relabel_suspects", title, relabel=labels))
    return found


def advice_on_harm(run: Run, s: LeaveOneOut, train: Side, count: int) -> list[Advice]:
    """From a result with every row's true effect. The rows are saved as a table."""
    table = s.to_frame()
    effects = table.effect.reset_index(drop=True)
    rows = _droppable(effects[effects > 0].nlargest(count).index.tolist(), train)
    if not rows:
        return []
    run.table("harmful", _with_names(table.iloc[rows][["label", "effect"]]), shown=False)
    return [Advice("drop_harmful", f"Drop the {counted(len(rows), 'most harmful row')}", rows)]


def advice_on_groups(run: Run, by_group: LeaveGroupsOut, train: Side, groups: pd.Series) -> list[Advice]:
    """Each measured group's effect is saved as a table."""
    effects = by_group.to_frame().effect.sort_values(ascending=False)
    run.table("groups", _with_names(effects.rename_axis(groups.name).to_frame()), shown=False)
    is_in_worst = groups == effects.index[0]
    empties_a_class = train.has_classes and train.labels[~is_in_worst].nunique() < train.labels.nunique()
    if effects.iloc[0] <= 0 or empties_a_class:
        return []
    title = f"Drop the most harmful group, {effects.index[0]}"
    return [Advice("drop_group", title, np.flatnonzero(is_in_worst).tolist())]


def _droppable(rows: Sequence[int], train: Side) -> list[int]:
    classes = train.labels.tolist() if train.has_classes else None
    return droppable(rows, classes, len(train.labels), KEPT_OF_A_CLASS)


def _with_names(table: pd.DataFrame) -> pd.DataFrame:
    """The index as a first column, which the user may have named as one of ours."""
    name = table.index.name or "row"
    return table.rename_axis(f"your {name}" if name in table else name).reset_index()
