"""`Loop`, and its runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import data

from lesutil.algorithms.algorithm import Outputs, Run, noting
from lesutil.algorithms.change import WHOLE
from lesutil.algorithms.loop.contents import private_copy, sharing_tensors
from lesutil.algorithms.loop.reads import call_script
from lesutil.algorithms.loop.relabelling import relabelled
from lesutil.algorithms.loop.resuming import refusing_to_resume
from lesutil.algorithms.loop.served import serve
from lesutil.algorithms.loop.stand_ins import Roles, StandIns
from lesutil.algorithms.own_code import FirstRun, OwnCode, Predict, moved_to, takes, trained
from lesutil.algorithms.watching import Watcher, frozen_digests
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.errors import InputError
from lesutil.base.seeds import derived_seed, keeping_randomness, reseed
from lesutil.inputs.rows import Inputs, Rows
from lesutil.inputs.setup import Data

_BATCH = 256  # rows at which a model is asked at once
_NOT_AS_THE_TEST_POINTS = (
    "The trained model takes the test points, but not the items of train. If the script prepares its rows outside the "
    "Dataset, do that in the Dataset's transform, or return a function that prepares the inputs and calls the model."
)


@dataclass(frozen=True)
class Loop:
    """An algorithm for `rerun`: a training script that already exists.

    Args:
        fit: `fit(dataset, seed)` trains on a map-style Dataset, and returns a module or a function of inputs. torch,
            NumPy and `random` have been seeded. The Dataset is a copy of your own, of full length. Wherever a removed
            row would be read, a kept row is read. So the batches and every other random draw stay as they were.
    """

    fit: Callable[[data.Dataset, int], Any]

    def __post_init__(self) -> None:
        if not takes(self.fit, None, None):
            raise InputError("Loop needs a function fit(dataset, seed), which returns the trained model.")


class TrainingReads(Roles):
    """Notes which rows the script reads with gradients switched on. It does not train on the others."""

    def __init__(self, m: int) -> None:
        super().__init__(m)
        self._is_read = torch.zeros(m, dtype=torch.bool).share_memory_()

    def note(self, rows: list[int], site: int) -> None:
        if torch.is_grad_enabled():
            self._is_read.numpy()[rows] = True

    def by_training(self) -> np.ndarray:
        """Every row, if none was seen so: the script may have copied them first, or its Dataset cannot be watched."""
        return (self._is_read if self._is_read.any() else ~self._is_read).numpy().copy()


class LoopRuns(OwnCode):
    """The `first` run has been made already, since the examples are read as the script sets them up."""

    removes_at_random = True
    wraps_the_data = True

    def __init__(self, loop: Loop, dataset: Any, first: FirstRun, read: Data, device: torch.device | None) -> None:
        super().__init__(loop.fit, read, device)
        self._dataset, self._train, self._test = dataset, read.train.inputs, read.test.inputs
        self._first: FirstRun | None = first
        self.seconds_already_trained = first.seconds
        self._roles: np.ndarray | None = None
        self._knows_roles = False
        self._frozen: dict[str, str] = {}
        if len(dataset) != len(self._train):
            raise InputError("The DataLoader reads only some rows of its Dataset. Give Loop a Subset of it.")

    def key(self) -> object:
        return code_fingerprint(__name__), self.fit, self.label_names, self._roles

    def first_run(self, seed: int) -> FirstRun:
        first, self._first = self._first, None
        assert first is not None, "the reference run is asked for once"
        return first

    def unwrapped(self, seed: int) -> Outputs:
        dataset = private_copy(self._dataset).dataset
        with refusing_to_resume():  # this run is made only because two others have differed
            return self.outputs(trained(lambda: self.fit(dataset, seed), seed, self.device), None)

    def network_to_watch(self) -> nn.Module:
        assert self._first is not None, "it is asked for before the reference run's outputs"
        network = self._first.predict
        if not isinstance(network, nn.Module):
            raise InputError(
                f"attribute needs the network's gradients, so fit must return the module itself, and not a "
                f"{type(network).__name__}. Or use lesutil.rerun."
            )
        self._frozen = frozen_digests(network)
        # The last sentinel checks the wrapper, and no run is spent on it now.
        self.wraps_the_data, self._knows_roles = False, True
        return network

    def train_and_ask(self, run: Run) -> Outputs:
        if not run.is_watched:
            return super().train_and_ask(run)
        reads = TrainingReads(len(self._dataset))
        with Watcher() as watcher:
            network: Any = trained(lambda: self._call_script(run, reads), run.seed, self.device)
        outputs = self.outputs(network, None)
        trace = watcher.trace(network, self._frozen, lambda: self._at(network, self._train, None))
        return outputs._replace(trace=trace._replace(is_trained_on=reads.by_training()).arrays())

    def train(self, run: Run) -> Any:
        if self._knows_roles:
            return self._call_script(run)
        predict = self._call_script(run, roles := Roles(len(self._dataset)))
        self._roles, self._knows_roles = self._lasting(roles.by_row()), True
        return predict

    def outputs(self, predict: Predict, rows: list[int] | None) -> Outputs:
        at_test = self._at(predict, self._test, None)
        with noting(_NOT_AS_THE_TEST_POINTS):
            return Outputs(self._at(predict, self._train, rows), at_test)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_train": sharing_tensors(self._train, self._dataset)}

    def _at(self, predict: Predict, side: Rows, rows: list[int] | None) -> np.ndarray:
        def on(batch: Inputs) -> Tensor:
            is_lone = len(batch) == 1 and not batch.is_opaque  # asked twice, since a model may squeeze a single row
            given = batch[torch.zeros(2).long()] if is_lone else batch
            is_ours = batch.is_opaque  # any other batch is a copy already, which the model may change
            given = given.map(lambda part: moved_to(predict, part.to(self.device or part.device, copy=is_ours)))
            with torch.set_grad_enabled(not isinstance(predict, nn.Module)):
                outputs = self.as_outputs(predict, predict(*given.args, **given.kwargs))
            return outputs[:1] if is_lone else outputs

        return side.apply(on, _BATCH, None if rows is None else torch.tensor(rows)).numpy()

    def _call_script(self, run: Run, roles: Roles | None = None) -> Any:
        m = len(self._dataset)
        removed = np.flatnonzero(run.change.copies(m, at_most=1) == 0).tolist()
        dataset = self._dataset
        if run.change.labels:
            dataset = relabelled(dataset, self._labels.flatten().tolist(), run.change.labels, self.label_names)
        return call_script(self.fit, serve(dataset, StandIns(m, removed, run.seed, self._roles), roles), run.seed)

    def _lasting(self, roles: np.ndarray | None) -> np.ndarray | None:
        """These roles, if another seed gives the same. A split that the seed draws says nothing of other runs."""
        if roles is None:
            return None
        seed, again = derived_seed(0, "rows that are read") % 2**30, Roles(len(self._dataset))
        with keeping_randomness():
            reseed(seed, self.device)
            self._call_script(Run(WHOLE, seed), again)
        other = again.by_row()
        return roles if other is not None and np.array_equal(roles, other) else None
