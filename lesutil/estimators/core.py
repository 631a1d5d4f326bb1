"""From an estimator's blocks of rows to a result, with caching, progress and checks on the way."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from lesutil.base.cache import Cache
from lesutil.base.errors import InputError, collecting_doubts, doubts_so_far, warn_of_doubt
from lesutil.base.progress import row_bar
from lesutil.inputs.identity import Identity, probe_loss
from lesutil.inputs.setup import Data, Setup, measuring
from lesutil.inputs.setup import prepare as prepare
from lesutil.results.cautions import is_unfinished
from lesutil.results.contents import ByRow, Contents, Details, Targets
from lesutil.results.facts import Facts, Kind
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import Block, Matrix, is_small, require_room
from lesutil.results.names import Names
from lesutil.results.predictions import Predictions
from lesutil.results.result import Source
from lesutil.results.sensitivity import Sensitivity

_MOST_OUTPUTS = 10**7  # at all the test points, that are computed only to say which points are the worst


class Estimator:
    """A way to measure. `block` and `trained` are all that one needs."""

    trained: str  # what it treats as trained, in words
    kind: str = Kind.LEAVE_ONE_OUT  # what a result calls itself
    result: type[Sensitivity] = LeaveOneOut  # a plain Sensitivity for what is no algorithm, and so has no constants
    can_refit = False  # whether the result keeps it, to ask for `refits`, `estimates` and `late_facts`
    block_rows = 64  # how many rows it is asked for at once
    is_cheap = False  # whether a large matrix may be computed again for each use, in place of being held
    is_whole_linear_model = False  # whether it treats the whole model as trained, and that is one linear layer
    _warned: tuple[str, ...] = ()

    def block(self, rows: Tensor) -> Block:
        """The values of these training rows, given as numbers on the CPU, at every test point."""
        raise NotImplementedError

    def facts(self, setup: Setup) -> dict[str, Any]:
        """Plain values to print and save. The bounds take their observed gap from `setup.fit_facts`."""
        outputs = (setup.network.outputs(side.inputs).double() for side in (setup.train, setup.test))
        return {"method": type(self).__name__, **setup.fit_facts(*outputs)}

    def train_losses(self) -> Tensor | None:
        """The measured loss of each of the m rows, which `gap` and the report's likely wrong labels need."""
        return None

    def test_losses(self) -> Tensor | None:
        """The measured loss of each test point, whose spread tells `gap` how far the observed gap may stray."""
        return None

    def test_outputs(self, setup: Setup) -> Tensor | None:
        """Of the trained model, from which `worst` and `explain` say what it predicts."""
        if setup.loss.shape.numel() * len(setup.test) > _MOST_OUTPUTS:
            return None
        return setup.network.outputs(setup.test.inputs).double()

    def key(self, setup: Setup) -> object:
        """All that the values depend on, its own code and attributes included. None keeps them out of the cache."""
        return setup, self

    def cautions(self, facts: Mapping[str, Any], by_row: Mapping[str, Tensor]) -> list[str]:
        """Reasons to distrust the values. `by_row` has the blocks' extras, unless the matrix is yet to be computed."""
        return []

    def warn(self, caution: str) -> None:
        """For one of the `cautions` that should not wait for the end. Each is given once."""
        if caution not in self._warned:
            self._warned = (*self._warned, caution)
            warn_of_doubt(caution)

    def release(self) -> None:
        """After each pass: let go of large arrays that can be made again."""


@collecting_doubts()
@measuring()
def measure(setup: Setup, estimator: Estimator) -> Any:
    """The estimator's `result`, for the rows that the setup asks for."""
    matrix = _matrix(setup, estimator)
    plain = {"method": None, "trained": estimator.trained, **facts_of(setup), **estimator.facts(setup)}
    cautions = tuple(estimator.cautions(plain, matrix.by_row))
    for caution in cautions:
        estimator.warn(caution)

    by_row = ByRow()
    details = Details(is_linear_minimiser=estimator.is_whole_linear_model and not is_unfinished(plain))
    losses = estimator.train_losses()
    if losses is not None:
        by_row = ByRow(train_losses=losses.cpu()[setup.rows])
        details = replace(details, train_variance=float(losses.var(correction=0)))
    test_losses = estimator.test_losses()
    if test_losses is not None:
        details = replace(details, test_variance=float(test_losses.var(correction=0)))
    facts = Facts.from_plain(estimator.kind, plain)
    contents = Contents(
        matrix=matrix, rows=setup.rows, facts=facts, known_by_row=by_row, details=details, doubts=cautions
    )
    outputs = estimator.test_outputs(setup)
    if outputs is not None:
        contents = replace(contents, predictions=Predictions.of(setup, outputs))
    source = cast(Source, estimator) if estimator.can_refit else None
    return estimator.result(with_setup(contents, setup), source)


def _matrix(setup: Setup, estimator: Estimator) -> Matrix:
    """It is computed now, unless it is large and cheap to compute for each use."""
    shape = len(setup.rows), len(setup.test)
    is_held = not estimator.is_cheap or is_small(*shape)
    if is_held:
        require_room(shape)
    depends_on = estimator.key(setup) if setup.cache.folder else None
    key = None if depends_on is None else setup.cache.key(depends_on, setup.rows)
    cache = setup.cache if key else Cache(None)
    rows = setup.rows  # by itself, so that the matrix does not keep the whole setup
    matrix = Matrix(shape, lambda: blocks(estimator, rows, cache, key))
    if is_held:
        matrix.whole()
    return matrix


def warn_of_overlap(data: Data) -> None:
    """Raise a doubt if test points are training rows, beyond what discrete features give by chance."""
    shared = data.test.digests.count_also_in(data.train.digests)
    if shared:
        warn_of_doubt(
            f"train and test overlap: {shared:,} of the {len(data.test):,} test points can also be found among the "
            "training rows. A row's change to its own loss then counts as one at a test point, which overstates the "
            "effects and understates the test loss. Take those points out of test."
        )


def with_setup(contents: Contents, setup: Setup) -> Contents:
    """Add all that the setup knows of the examples, their names and their loss, and the call's doubts so far."""
    warn_of_overlap(setup)
    train, test, rows = setup.train, setup.test, contents.rows
    identity = Identity(train.digests, test.digests, probe_loss(setup.measured, test.labels, setup.device))
    contents = replace(
        contents,
        details=replace(contents.details, identity=identity),
        test_index=None if test.index is None else Names.of(test.index),
        doubts=tuple(dict.fromkeys([*setup.doubts, *doubts_so_far(), *contents.doubts])),
    )
    if contents.groups is not None:  # the rest describes single rows
        return contents
    if train.index is not None:
        contents = replace(contents, index=Names.of(train.index, rows.tolist()))
    if setup.classes is not None:
        return replace(contents, classes=replace(setup.classes, train=setup.classes.train[rows]))
    if train.labels.numel() == len(train) and test.labels.numel() == len(test):
        return replace(contents, targets=Targets(train.labels.flatten()[rows].double(), test.labels.flatten().double()))
    return contents


def facts_of(setup: Setup) -> dict[str, Any]:
    """The fields of `Facts` that every way to measure shares: the number of rows, their draw, and the losses."""
    is_drawn = setup.uniform_rows and len(setup.rows) < len(setup.train)
    return {"m": len(setup.train), "uniform_rows": is_drawn, **setup.losses.facts()}


def blocks(estimator: Estimator, rows: Tensor, cache: Cache, key: str | None = None) -> Iterator[Block]:
    """A stored block is found by its first row, so a call can resume with blocks of another size."""
    done, size = 0, None
    with row_bar("training points", len(rows)) as bar:
        while done < len(rows):
            entry = cache.entry("rows", (key, done), __name__)
            stored = entry.read()
            if stored is not None:
                block = Block(*stored)
                bar.total -= len(block.values)  # so that the time left follows the rows that are computed
            else:
                with measuring():
                    if size is None:  # asking may set the estimator up, which a full cache spares
                        size = estimator.block_rows
                    asked = rows[done : done + size]
                    block = _checked(estimator.block(asked), asked)
                entry.write(tuple(block))
                bar.update(len(block.values))
            done += len(block.values)
            yield block
    estimator.release()


def _checked(block: Block, rows: Tensor) -> Block:
    if not isinstance(block, Block):
        raise TypeError(f"block must return Block(values) or Block(values, self_values), not a {type(block).__name__}.")
    values = block.values.detach().double()
    if values.ndim != 2 or len(values) != len(rows):
        raise ValueError(f"A block must have a row for each of the {len(rows)} asked for, not shape {values.shape}.")
    if not values.sum().isfinite() and not values.isfinite().all():
        row, column = (~values.isfinite()).nonzero()[0].tolist()
        raise InputError(
            f"The change is not finite for train row {int(rows[row])} and test row {column}. "
            "The model or the loss overflows there, or has no gradient, or a learning rate is far too large."
        )
    own = None if block.self_values is None else block.self_values.detach().to("cpu", torch.float64)
    return Block(values, own, {name: extra.cpu() for name, extra in (block.extras or {}).items()})
