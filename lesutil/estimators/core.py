"""From an estimator's blocks of rows to a result, with caching, progress and checks on the way."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lesutil.base.cache import Cache
from lesutil.base.errors import InputError, collecting_doubts, doubts_so_far, warn_of_doubt
from lesutil.base.progress import row_bar
from lesutil.inputs.setup import Setup, measuring
from lesutil.inputs.setup import prepare as prepare
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import Block, Matrix, is_small, require_room
from lesutil.results.sensitivity import Sensitivity


class Estimator:
    """A way to measure. `block` and `trained` are all that one needs."""

    trained: str  # what it treats as trained, in words
    kind = "leave_one_out"  # what a result calls itself
    result: type[Sensitivity] = LeaveOneOut  # a plain Sensitivity for what is no algorithm, and so has no constants
    can_refit = False  # whether the result keeps it, to ask for `refits`, `estimates` and `late_facts`
    block_rows = 64  # how many rows it is asked for at once
    is_cheap = False  # whether a large matrix may be computed again for each use, in place of being held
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
    rows, cache, shape = setup.rows, setup.cache, (len(setup.rows), len(setup.test))
    is_held = not estimator.is_cheap or is_small(*shape)
    if is_held:
        require_room(shape)
    key = cache.key(identity, rows) if cache.folder and (identity := estimator.key(setup)) is not None else None
    matrix = Matrix(shape, lambda: blocks(estimator, rows, cache if key else Cache(None), key))
    if is_held:
        matrix.whole()
    facts = _facts(setup, {"method": None, "trained": estimator.trained, **estimator.facts(setup)})
    cautions = estimator.cautions(facts, matrix.by_row)
    for caution in cautions:
        estimator.warn(caution)
    about: dict[str, Any] = {"source": estimator if estimator.can_refit else None}
    if (losses := estimator.train_losses()) is not None:
        about |= {"train_losses": losses.cpu()[rows], "details": {"train_variance": float(losses.var(correction=0))}}
    return result_of(setup, estimator.result, matrix, facts, kind=estimator.kind, cautions=cautions, **about)


def result_of(setup: Setup, result: type[Sensitivity], matrix: Matrix, facts: dict[str, Any], **about: Any) -> Any:
    """With all that the setup knows of the rows: their classes or targets, and their names."""
    rows, labels = setup.rows, [side.labels.reshape(len(side), -1) for side in (setup.train, setup.test)]
    classes = setup.classes and replace(setup.classes, train=setup.classes.train[rows])
    if classes is None and labels[0].shape[1] == labels[1].shape[1] == 1:
        about["targets"] = labels[0][rows, 0].double(), labels[1][:, 0].double()
    about["doubts"] = [*setup.doubts, *doubts_so_far()]
    about["details"] = about.get("details", {}) | {"origin": setup.origin}
    return result(
        matrix, rows, classes, _facts(setup, facts), index=setup.train.index, test_index=setup.test.index, **about
    )


def _facts(setup: Setup, own: dict[str, Any]) -> dict[str, Any]:
    is_drawn = setup.uniform_rows and len(setup.rows) < len(setup.train)
    shared = {"m": len(setup.train), "uniform_rows": is_drawn or None, **setup.losses.facts()}
    return {"method": None, "trained": None, **shared, **own}


def blocks(estimator: Estimator, rows: Tensor, cache: Cache, key: str | None = None) -> Iterator[Block]:
    """A stored block is found by its first row, so a call can resume with blocks of another size."""
    done, size = 0, 0
    with row_bar("training points", len(rows)) as bar:
        while done < len(rows):
            entry = cache.entry("rows", (key, done), __name__)
            if (stored := entry.read()) is not None:
                block = Block(*stored)
                bar.total -= len(block.values)  # so that the time left follows the rows that are computed
            else:
                with measuring():
                    size = size or estimator.block_rows
                    block = _checked(estimator.block(rows[done : done + size]), rows[done : done + size])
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
