"""The runs of a `Training`: side by side where that is faster and gives the same, else one at a time."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lesutil.algorithms.algorithm import Algorithm, Check, Outputs, Reference, Run
from lesutil.algorithms.change import WHOLE, Change
from lesutil.algorithms.side_by_side import Way, matching_way, stack_width
from lesutil.algorithms.train_mode import study_in_train_mode
from lesutil.algorithms.watching import Watcher, frozen_digests
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.device import require_memory
from lesutil.inputs.copying import copy_to_train, has_gradient_hooks
from lesutil.inputs.network import Network
from lesutil.inputs.objective import Loss
from lesutil.inputs.setup import Setup, measuring
from lesutil.training.course import Course
from lesutil.training.layers import in_train_mode, staying_in_eval_mode
from lesutil.training.recipe import Training
from lesutil.training.stack import train_side_by_side
from lesutil.training.step import State, advance

# Training diverges if it multiplies the loss, or the largest output, by so much.
_DIVERGING_LOSS, _DIVERGING_OUTPUTS = 100, 1e6


class _SharedStart(NamedTuple):
    """The steps before any changed row is drawn, which the runs of one seed share."""

    seed: int
    state: State


class TorchRuns(Algorithm):
    """lesutil runs the loop itself, so a row's weight multiplies its term in the loss."""

    def __init__(self, training: Training, setup: Setup) -> None:
        network, recipe = setup.network, training.recipe
        self.trained, self._network = network.describe_trainable(), network
        self._labels, self._test = setup.train.labels, setup.test.inputs
        self._model = model = copy_to_train(training.model).to(setup.device).to(network.dtype)
        in_eval_mode = staying_in_eval_mode(model)
        self._key = setup.cache.key(model, in_eval_mode, recipe)

        bytes_a_run = _bytes_a_run(model, setup, recipe.batch_size)
        held = network.dtype.itemsize * (setup.train.inputs.numel + setup.test.inputs.numel) + bytes_a_run
        require_memory(held, setup.device, "Training with every example at hand", "Use fewer, or smaller batches.")

        loss = recipe.make_loss(network.output_shape, network.ending)
        widens = network.dtype == torch.float64 and next(training.model.parameters()).dtype != torch.float64
        inputs = setup.train.inputs.map(network.prepared)
        course = Course(inputs, self._targets(loss, self._labels), loss, recipe, 0, widens, in_eval_mode=in_eval_mode)
        self._mode = study_in_train_mode(in_train_mode(model, in_eval_mode), course, network.prepared(network.samples))
        self._course = replace(course, drops_rows=self._mode.drops_rows)

        self._width = stack_width(bytes_a_run, setup.device)
        is_plain = inputs.is_one_batch and not self._mode.mixes_rows and not has_gradient_hooks(model)
        self._may_stack = is_plain and self._width > 1
        # On a CPU, `vmap` takes three times as long for convolutions with BatchNorm as one run at a time.
        has_kernels = any(weight.ndim > 2 for weight in model.parameters())
        self._may_use_vmap = not (self._mode.normalises and has_kernels and setup.device.type == "cpu")
        if not self._may_use_vmap:
            network.lay_out(model)  # which saves single runs a quarter
        self._ways: dict[bool, Way | None] = {}  # for one seed, and for several
        self._frozen: dict[str, str] = {}
        self._shared_start: _SharedStart | None = None
        self.width(one_seed=True)  # now, so that torch's slow first imports do not count as a run's time

    def key(self) -> object:
        if self._key is None:
            return None
        return code_fingerprint(__name__), self._key, self._network

    def start(self) -> object:
        return [weight.detach().flatten()[:64] for weight in self._network.trainable.values()]

    def facts(self) -> dict[str, object]:
        recipe = self._course.recipe
        names = ("optimizer", "lr", "epochs", "batch_size", "l2", "schedule")
        return {
            "trained_layers": self._network.trained_layers,
            **{name: getattr(recipe, name) for name in names},
            "precision": str(self._network.dtype).removeprefix("torch."),
            "side_by_side": self.width(one_seed=True),
        }

    @measuring()
    def reference(self, seed: int, check: Check) -> Reference:
        outputs = check(self.run(Run(WHOLE, seed)))
        return Reference(outputs, self._doubts(outputs))

    def _doubts(self, whole: Outputs) -> list[str]:
        course, found = self._course, []
        first, last = self._network.outputs(course.inputs), torch.as_tensor(whole.train).to(course.targets.device)
        before, after = (float(course.loss(part.double(), course.targets).mean()) for part in (first, last))
        largest = max(1.0, *(float(part.abs().max()) for part in (first, course.targets)))
        if after > _DIVERGING_LOSS * before > 0 or last.abs().max() > _DIVERGING_OUTPUTS * largest:
            found.append(
                f"Training diverges: it took the mean loss from {before:.3g} to {after:.3g}, and the outputs to "
                f"{float(last.abs().max()):.3g}. Lower the learning rate."
            )
        if self._mode.mixes_rows and self._mode.is_random:
            found.append(
                "In train mode the model is random, and mixes the rows of a batch in a way that a mask cannot undo. "
                "A removed row is cut from its batch, so the two runs may have other dropout masks at that step."
            )
        return found

    def width(self, *, one_seed: bool) -> int:
        return 1 if self._way(one_seed) is None else self._width

    def in_order(self, runs: Sequence[Run]) -> Sequence[Run]:
        """As their rows are first drawn, so that each job starts where the one before it did."""
        if len(runs) <= self.width(one_seed=True):
            return runs
        first_steps = dict(zip(runs, self._first_steps(runs), strict=True))
        return sorted(runs, key=lambda run: (first_steps[run], run.change.rows))

    @measuring()
    def run(self, run: Run) -> Outputs:
        start = State(self._model) if run.is_whole else self._start([run])
        course = self._with_seed(run.seed)
        if run.change.labels:
            course = replace(course, targets=self._targets(course.loss, run.change.relabelled(self._labels)))
        if not run.is_watched:
            return self._outputs(advance(start, course, course.length, self._weights(run.change)).model, run)
        with Watcher() as watcher:
            model = advance(start, course, course.length, self._weights(run.change)).model
        outputs = self._outputs(model, run)
        trace = watcher.trace(model, self._frozen, lambda: self._asking(model).outputs(course.inputs).cpu().numpy())
        return outputs._replace(trace=trace.arrays())

    def network_to_watch(self) -> nn.Module:
        self._frozen = frozen_digests(self._model)
        return self._model

    @measuring()
    def run_together(self, runs: Sequence[Run]) -> list[Outputs]:
        if any(run.change.labels for run in runs):  # a stack shares its labels
            return [self.run(run) for run in runs]
        seeds, shares = [run.seed for run in runs], torch.stack([self._weights(run.change) for run in runs])
        one_seed, course = len(set(seeds)) == 1, self._with_seed(seeds[0])
        start = self._start(runs) if one_seed else State(self._model)
        way = self._way(one_seed)
        assert way is not None, "a stack is made only where `width` allows one"
        stack = train_side_by_side(start, course, seeds, shares, course.length, way.by_hand)
        return [self._outputs(model, run) for model, run in zip(stack.models(), runs, strict=True)]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_shared_start": None}

    def _with_seed(self, seed: int) -> Course:
        return replace(self._course, seed=seed)

    def _first_steps(self, runs: Sequence[Run]) -> list[int]:
        """For runs of one seed: until which step each is the run on all the rows."""
        course = self._with_seed(runs[0].seed)
        drawn = course.first_steps().tolist()

        def first_step(change: Change) -> int:
            return min([course.length, *(drawn[row] for row in change.rows)]) if change.scale == 1 else 0

        return [first_step(run.change) for run in runs]

    def _start(self, runs: Sequence[Run]) -> State:
        """The steps that these runs of one seed share, which are made once."""
        seed, shared = runs[0].seed, min(self._first_steps(runs))
        state, earlier = State(self._model), self._shared_start
        if earlier is not None and earlier.seed == seed and earlier.state.done <= shared:
            state = earlier.state
        if state.done < shared:
            state = advance(state, self._with_seed(seed), shared)
        self._shared_start = _SharedStart(seed, state)
        return state

    def _weights(self, change: Change) -> Tensor:
        return torch.from_numpy(change.row_weights(len(self._labels)))

    def _targets(self, loss: Loss, labels: Tensor) -> Tensor:
        targets = loss.targets(labels, "train").to(self._network.device)
        return targets.to(self._network.dtype) if targets.is_floating_point() else targets

    def _outputs(self, model: nn.Module, run: Run) -> Outputs:
        rows = None if run.asked_rows is None else torch.tensor(run.asked_rows)
        network = self._asking(model)
        own, test = network.outputs(self._course.inputs, rows), network.outputs(self._test)
        return Outputs(own.cpu().numpy(), test.cpu().numpy())

    def _asking(self, model: nn.Module) -> Network:
        network = copy.copy(self._network)
        network.model = model
        if model.training:
            model.eval()
        return network

    def _way(self, one_seed: bool) -> Way | None:
        if one_seed not in self._ways:
            self._ways[one_seed] = None
            if self._may_stack:
                options = {"one_seed": one_seed, "may_use_vmap": self._may_use_vmap}
                self._ways[one_seed] = matching_way(self._model, self._course, self._network.dtype, **options)
        return self._ways[one_seed]


def _bytes_a_run(model: nn.Module, setup: Setup, batch_size: int) -> float:
    """A generous guess, which leaves room for what a step makes on the way."""
    weights = sum(weight.numel() for weight in model.parameters())
    of_weights = 4 * setup.network.dtype.itemsize * weights  # with their gradients, and Adam's two moments
    return 3 * (of_weights + setup.network.bytes_a_row * min(batch_size, len(setup.train)))
