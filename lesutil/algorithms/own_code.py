"""What a `fit` function and a `Loop` share: the caller's own code trains, and returns something to ask for outputs."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from lesutil.algorithms.algorithm import Algorithm, Check, NotMadeAlike, Outputs, Reference, Refusal, Run
from lesutil.algorithms.change import WHOLE
from lesutil.algorithms.memos import State, find_memos, hiding, state_of
from lesutil.base.errors import InputError
from lesutil.base.seeds import keeping_randomness, reseed
from lesutil.base.torch_settings import TorchSettings, current_settings, restoring_settings, using_settings
from lesutil.inputs.batches import as_tensor
from lesutil.inputs.setup import Data

Predict = Callable[..., Any]
_ROUNDING = 0.05  # of the outputs' spread: half precision can round a row so, in another batch

_LARGEST_PROBABILITY = 1.05  # after rounding


class FirstRun(NamedTuple):
    """The model of the reference run, and the state that `fit` could reach before and after it."""

    predict: Predict
    state_before: State
    state_after: State
    settings: TorchSettings  # as `fit` left them. Every model is asked in those
    seconds: float

    @staticmethod
    def of(fit: object, train: Callable[[], Any], seed: int, device: torch.device | None) -> "FirstRun":
        before, started = state_of(fit), time.perf_counter()
        predict = trained(train, seed, device)
        seconds = time.perf_counter() - started
        return FirstRun(predict, before, state_of(fit), current_settings(), seconds)


class OwnCode(Algorithm):
    """Each kind says how to `train`, and how to ask the result for `outputs`."""

    gives_probabilities: bool | None = None
    if_seedless = "make no difference: fit is deterministic, or it ignores its seed"

    def __init__(self, fit: Callable[..., Any], data: Data, device: torch.device | None) -> None:
        self.trained = f"whatever {getattr(fit, '__name__', type(fit).__name__)} trains"
        self.fit, self.device = fit, device
        self.label_names = data.class_names if data.has_names else None
        self._labels = data.train.labels
        self._memos: State = {}
        self._trial: tuple[FirstRun, Outputs] | None = None  # from the reference run until the next

    def train(self, run: Run) -> Any:
        raise NotImplementedError

    def outputs(self, predict: Predict, rows: list[int] | None) -> Outputs:
        """At these training rows, or all, and at the test points."""
        raise NotImplementedError

    def first_run(self, seed: int) -> FirstRun:
        return FirstRun.of(self.fit, lambda: self.train(Run(WHOLE, seed)), seed, self.device)

    def reference(self, seed: int, check: Check) -> Reference:
        first = self.first_run(seed)
        with using_settings(first.settings):
            outputs = check(self.outputs(first.predict, None))
            doubts = self._doubts_of_asking_again(first.predict, outputs)
            if _may_be_probabilities(outputs.train) and self._ends_in_a_linear_layer(first.predict):
                self.gives_probabilities = False
        if self.label_names and outputs.train.shape[1:] == (len(self.label_names),):
            _require_our_order(outputs.train.argmax(1), self._labels.numpy().ravel(), self.label_names)
        self._trial = first, outputs
        return Reference(outputs, doubts)

    @property
    def is_on_trial(self) -> bool:
        return self._trial is not None

    def run(self, run: Run) -> Outputs:
        if self._trial is not None:
            return self._second_run(run, *self._trial)
        with hiding(self.fit, self._memos):
            return self.train_and_ask(run)

    def _second_run(self, run: Run, first: FirstRun, first_outputs: Outputs) -> Outputs:
        """It shows what `fit` keeps from one run to the next. If that is anything, it is made again without."""
        self._trial = None
        with restoring_settings(), torch.enable_grad():
            outputs = self.train_and_ask(run)
            self._require_untouched(first.predict, first_outputs)
        self._memos = find_memos(first.state_before, first.state_after, state_of(self.fit))
        return self.run(run) if self._memos else outputs

    def train_and_ask(self, run: Run) -> Outputs:
        return self.outputs(trained(lambda: self.train(run), run.seed, self.device), run.asked_rows)

    def label_as_given(self, label: Any) -> Any:
        return self.label_names[label] if self.label_names else label

    def as_outputs(self, predict: Predict, given: Any) -> Tensor:
        """Copy what `predict` gave to the CPU, in a type that NumPy has. Named columns are put in our order."""
        estimator = getattr(predict, "__self__", None)
        theirs = [str(name) for name in getattr(given, "columns", getattr(estimator, "classes_", ()))]
        ours = self.label_names or [str(number) for number in range(len(theirs))]
        outputs = as_tensor(_logits_in(given), "fit's outputs").to("cpu", copy=True)
        if theirs and sorted(theirs) == sorted(ours):
            if outputs.shape[1:] == (len(ours),):
                outputs = outputs[:, [theirs.index(name) for name in ours]]
            elif theirs[0] != ours[0] and getattr(predict, "__name__", "") == "decision_function":
                outputs = -outputs  # one score, which is for the second class
        return outputs.float() if outputs.dtype == torch.bfloat16 else outputs

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trial": None}

    def _doubts_of_asking_again(self, predict: Predict, first: Outputs) -> list[str]:
        """Ask the first model again, at the test points and at only two of its training rows."""
        modes = set()
        with register_module_forward_pre_hook(lambda layer, _: modes.add(layer.training)):
            again = self.outputs(predict, [0, 1])
        allowed = _ROUNDING * first.train.std() + 1e-6 * np.abs(first.train).max()
        is_random = not np.allclose(again.test, first.test, rtol=0, atol=allowed)
        mixes_rows = not np.allclose(again.train, first.train[:2], rtol=0, atol=allowed)
        if True in modes and (is_random or mixes_rows):
            raise Refusal(
                "The function that fit returns calls a network in train mode, whose outputs are random or depend on "
                "the batch. Return the network itself, or call its eval() first."
            )
        if mixes_rows and not is_random:
            return [
                "The outputs at a row depend on the other rows that are asked with it. Take statistics in fit alone."
            ]
        return []

    def _ends_in_a_linear_layer(self, predict: Predict) -> bool:
        """Whether the outputs are what one linear layer gave. Then they are logits, even if they lie from 0 to 1."""
        given: dict[nn.Module, set[float]] = {}

        def note(layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(layer, nn.Linear) and _may_be_probabilities(output):
                given.setdefault(layer, set()).update(output.flatten().tolist())

        with register_module_forward_hook(note):
            again = self.outputs(predict, [0, 1])
        return {*again.train.ravel().tolist(), *again.test.ravel().tolist()} in given.values()

    def _require_untouched(self, predict: Predict, first: Outputs) -> None:
        with keeping_randomness():
            now = self.outputs(predict, [0, 1]).test
            if np.allclose(now, first.test) or not np.array_equal(now, self.outputs(predict, [0, 1]).test):
                return  # it is as it was, or it never answers twice alike
        raise NotMadeAlike(
            "The second run changed the model that the first returned. So each run would build on the last. "
            "Make the model inside fit, or train a copy.deepcopy of it."
        )


def moved_to(predict: Predict, part: Any) -> Any:
    """Move a tensor to where a module's weights are, and to their type."""
    weight = next(predict.parameters(), None) if isinstance(predict, nn.Module) else None
    if weight is None or not isinstance(part, Tensor):
        return part
    return part.to(weight.device, weight.dtype if part.is_floating_point() else None)


def takes(function: Any, /, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def trained(train: Callable[[], Any], seed: int, device: torch.device | None) -> Predict:
    """Seed the generators, train, and check what comes back."""
    reseed(seed, device)
    predict = train()
    if not callable(predict):
        raise InputError(
            f"fit must return a function from inputs to outputs, or a module, not a {type(predict).__name__}"
        )
    if isinstance(predict, nn.Module):
        predict.eval()
    return predict


def _may_be_probabilities(outputs: np.ndarray | Tensor) -> bool:
    return bool(((outputs >= 0) & (outputs <= _LARGEST_PROBABILITY)).all())


def _logits_in(given: Any) -> Any:
    if isinstance(given, Mapping) and "logits" in given:
        return given["logits"]
    return getattr(given, "logits", given)


def _require_our_order(chosen: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> None:
    """Refuse outputs that follow another order: `fit` may number the names as sorted, or as they first appear."""
    as_sorted = np.argsort(names)
    as_they_appear = np.array(list(dict.fromkeys([*labels, *range(len(names))])))
    is_right = chosen == labels
    for order in (as_sorted, as_they_appear):
        would_be_right = order[chosen] == labels
        gained, lost = (would_be_right & ~is_right).sum(), (is_right & ~would_be_right).sum()
        if gained - lost > max(2 * (gained + lost) ** 0.5, len(labels) / 5):  # beyond chance, and a fifth of the rows
            raise Refusal(
                f"fit's outputs are read in the order {list(names)}, but they match the training labels far better in "
                f"the order {[names[place] for place in order]}. Give that as class_names."
            )
