"""The runs of the caller's own function `fit(inputs, labels, keep, seed)`."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from lesutil.algorithms.algorithm import Outputs, Run
from lesutil.algorithms.own_code import OwnCode, Predict, moved_to, takes
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.quick_copies import is_plain, quick_clone
from lesutil.inputs.as_given import AsGiven
from lesutil.inputs.setup import Data


class FunctionRuns(OwnCode):
    if_noisy = "A fit that deletes a row shifts its batches, and so loses its pairing: lesutil.Loop keeps it."

    def __init__(
        self, fit: Callable[..., Any], train: AsGiven, test: AsGiven, data: Data, device: torch.device | None
    ) -> None:
        super().__init__(fit, data, device)
        self._train, self._test = train, test

    def key(self) -> object:
        return code_fingerprint(__name__), self.fit, self._train.given_labels, self.label_names

    def train(self, run: Run) -> Any:
        keep = torch.from_numpy(run.change.copies(self._train.count, at_most=1) > 0)
        labels = run.change.relabelled(self._train.given_labels, self.label_as_given)
        return self.fit(self._copied(self._train.inputs), self._copied(labels), self._copied(keep), run.seed)

    def outputs(self, predict: Predict, rows: list[int] | None) -> Outputs:
        test = self._ask(predict, self._test.inputs)
        if rows is None:
            train = self._ask(predict, self._train.inputs)
        elif len(rows) == 1:  # asked twice, since a model may squeeze a single row
            train = self._ask(predict, self._train.rows(2 * rows))[:1]
        else:
            train = self._ask(predict, self._train.rows(rows))
        return Outputs(train.numpy(), test.numpy())

    def advice(self, run: Run, error: Exception) -> str:
        if isinstance(error, KeyError) and hasattr(self._train.inputs, "iloc"):
            return "keep is a torch tensor: pick a DataFrame's rows with keep.numpy()."
        return ""

    def _ask(self, predict: Predict, inputs: Any) -> Tensor:
        inputs = self._copied(inputs)
        if not isinstance(predict, nn.Module):
            return self.as_outputs(predict, predict(inputs))
        # A module gets several inputs as several arguments, if it takes them so.
        inputs = tree_map(lambda part: moved_to(predict, part), inputs)
        args, kwargs = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
        if not self._train.is_several or not takes(predict.forward, *args, **kwargs):
            args, kwargs = (inputs,), {}
        with torch.no_grad():
            return self.as_outputs(predict, predict(*args, **kwargs))

    def _copied(self, part: Any) -> Any:
        """A copy on the device, since the caller's code may change what it is given."""
        if is_plain(part) and self.device in (None, part.device):
            return quick_clone(part)
        if isinstance(part, Tensor):
            return part.detach().to(self.device or part.device, copy=True)
        if type(part) in (tuple, list, dict):
            return tree_map(self._copied, part)
        return copy.deepcopy(part)
