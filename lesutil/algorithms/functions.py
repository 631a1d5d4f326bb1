"""The runs of the caller's own training function."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._pytree import tree_map

from lesutil.algorithms.algorithm import Algorithm, Change, Outputs, Run
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.errors import InputError
from lesutil.base.seeds import keeping_randomness, reseed
from lesutil.inputs.as_given import AsGiven
from lesutil.inputs.batches import as_tensor
from lesutil.inputs.setup import Data

Predict = Callable[..., Any]
_ROUNDING = 0.05  # of the outputs' spread: half precision can round a row so, in another batch


class OwnCode(Algorithm):
    """What a `fit` function and a `Loop` share. Each says how to `train`, and how to ask the result for `outputs`."""

    gives_probabilities = None
    if_seedless = "make no difference: fit is deterministic, or it ignores its seed"

    def __init__(self, fit: Callable[..., Any], data: Data, device: torch.device | None) -> None:
        self.trained = f"whatever {getattr(fit, '__name__', type(fit).__name__)} trains"
        self.fit, self.device = fit, device
        self._names, self._labels = data.class_names if data.has_names else None, data.train.labels
        self._first: list[tuple[Predict, Run, Tensor] | None] = []

    def train(self, run: Run) -> Any:
        raise NotImplementedError

    def outputs(self, predict: Predict, change: Change) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def run(self, run: Run) -> Outputs:
        reseed(run.seed, self.device)
        with torch.enable_grad():
            predict = self.train(run)
            if not callable(predict):
                raise InputError(
                    f"fit must return a function from inputs to outputs, or a module, not a {type(predict).__name__}"
                )
            if isinstance(predict, nn.Module):
                predict.eval()
            own, test = self.outputs(predict, run.change)
        # The first model is held until the third run, to see whether the second changed it.
        self._first = [None] * 3 if len(self._first) > 1 else [*self._first, (predict, run, test)]
        return own.numpy(), test.numpy()

    def doubts(self, whole: Outputs) -> list[str]:
        """Asks the first model again, at two of its training rows and at the test points."""
        assert self._first[0] is not None
        predict, modes = self._first[0][0], set()
        with keeping_randomness(), register_module_forward_pre_hook(lambda layer, _: modes.add(layer.training)):
            own, test = (part.numpy() for part in self.outputs(predict, Change((0, 1))))
        allowed = _ROUNDING * whole[0].std() + 1e-6 * np.abs(whole[0]).max()
        is_random, mixes = (not np.allclose(*pair, 0, allowed) for pair in ((test, whole[1]), (own, whole[0][:2])))
        if True in modes and (is_random or mixes):
            raise InputError(
                "The function that fit returns calls a network in train mode, whose outputs are random or depend on "
                "the batch. Return the network itself, or call its eval() first."
            )
        if self._names and whole[0].shape[1:] == (len(self._names),):
            _require_our_order(whole[0].argmax(1), self._labels.numpy().ravel(), self._names)
        doubt = "The outputs at a row depend on the other rows that are asked with it. Take statistics in fit alone."
        return [doubt] * (mixes and not is_random)

    def as_outputs(self, predict: Predict, given: Any) -> Tensor:
        """A copy on the CPU, of a type that NumPy has. Columns that say their class are put in our order."""
        named = getattr(given, "columns", getattr(getattr(predict, "__self__", None), "classes_", ()))
        given = given["logits"] if isinstance(given, Mapping) and "logits" in given else getattr(given, "logits", given)
        outputs, theirs = as_tensor(given, "fit's outputs").to("cpu", copy=True), list(map(str, named))
        ours = self._names or list(map(str, range(len(theirs))))
        if theirs and sorted(theirs) == sorted(ours):
            if outputs.shape[1:] == (len(ours),):
                outputs = outputs[:, list(map(theirs.index, ours))]
            elif theirs[0] != ours[0] and getattr(predict, "__name__", "") == "decision_function":
                outputs = -outputs  # one score, which is for the second class
        return outputs.float() if outputs.dtype == torch.bfloat16 else outputs

    def require_fresh_starts(self) -> None:
        if not self._first or (first := self._first[0]) is None:
            return
        with keeping_randomness():
            now, again = (self.outputs(first[0], first[1].change)[1] for _ in range(2))
        if torch.equal(now, again) and not torch.allclose(now, first[2]):
            raise InputError(
                "Two runs with one seed differ, and the second changed the model that the first returned. So each run "
                "would build on the last. Make the model inside fit, or train a copy.deepcopy of it."
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_first": [None] * 3}


def _require_our_order(chosen: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> None:
    """`fit` sees the labels' names, and may number them in sorted order or as they first appear."""
    for order in (np.argsort(names), np.array([*dict.fromkeys([*labels, *range(len(names))])])):
        better, worse = ((one == labels) & (other != labels) for one, other in permutations((order[chosen], chosen)))
        if better.sum() - worse.sum() > max(2 * (better.sum() + worse.sum()) ** 0.5, len(labels) / 5):
            raise InputError(
                f"fit's outputs are read in the order {list(names)}, but they match the training labels far better in "
                f"the order {[names[place] for place in order]}. Give that as class_names."
            )


def moved_to(predict: Predict, part: Any) -> Any:
    """To where a module's weights are, and in their type."""
    weight = next(predict.parameters(), None) if isinstance(predict, nn.Module) else None
    if weight is None or not isinstance(part, Tensor):
        return part
    return part.to(weight.device, weight.dtype if part.is_floating_point() else None)


class FunctionRuns(OwnCode):
    if_noisy = "A fit that deletes a row shifts its batches, and so loses its pairing: lesutil.Loop keeps it."

    def __init__(
        self, fit: Callable[..., Any], train: AsGiven, test: AsGiven, data: Data, device: torch.device | None
    ) -> None:
        super().__init__(fit, data, device)
        self._train, self._test = train, test

    def key(self) -> object:
        return code_fingerprint(__name__), self.fit, self._train.given_labels, self._names

    def train(self, run: Run) -> Any:
        keep = torch.ones(self._train.count, dtype=torch.bool)
        keep.numpy()[list(run.change.removed)] = False
        return self.fit(*map(self._fresh, (self._train.inputs, self._train.given_labels, keep)), run.seed)

    def outputs(self, predict: Predict, change: Change) -> tuple[Tensor, Tensor]:
        rows = change.asked
        is_lone = rows is not None and len(rows) == 1  # then twice, since a model may squeeze one row
        asked = self._train.inputs if rows is None else self._train.rows(rows * (1 + is_lone))
        test, own = (
            self.as_outputs(predict, self._call(predict, self._fresh(part))) for part in (self._test.inputs, asked)
        )
        return own[:1] if is_lone else own, test

    def advice(self, run: Run, error: Exception) -> str:
        is_table = isinstance(error, KeyError) and hasattr(self._train.inputs, "iloc")
        return "keep is a torch tensor: pick a DataFrame's rows with keep.numpy()." * is_table

    def _call(self, predict: Predict, inputs: Any) -> Any:
        """A module gets several inputs as several arguments, if it takes them so."""
        if not isinstance(predict, nn.Module):
            return predict(inputs)
        inputs = tree_map(lambda part: moved_to(predict, part), inputs)
        args, kwargs = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
        if not self._train.is_several or not takes(predict.forward, *args, **kwargs):
            args, kwargs = (inputs,), {}
        with torch.no_grad():
            return predict(*args, **kwargs)

    def _fresh(self, part: Any) -> Any:
        """A copy, since `fit` may change it in place."""
        if isinstance(part, Tensor):
            return part.detach().to(self.device or part.device, copy=True)
        return tree_map(self._fresh, part) if type(part) in (tuple, list, dict) else copy.deepcopy(part)


def takes(function: Any, /, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True
