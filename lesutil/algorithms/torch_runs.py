"""The runs of a `Training`: side by side where that is faster and gives the same, else one at a time."""

import copy
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from lesutil.algorithms.algorithm import Algorithm, Check, Outputs, Reference, Run
from lesutil.algorithms.change import WHOLE, Change
from lesutil.base.code_fingerprint import code_fingerprint
from lesutil.base.device import block_size, cache_bytes, require_memory
from lesutil.base.errors import FAILURES, InputError, blame, raise_if_out_of_memory
from lesutil.base.seeds import reseed
from lesutil.inputs.copying import copy_to_train, has_gradient_hooks, private_copy
from lesutil.inputs.objective import Loss
from lesutil.inputs.rows import Inputs
from lesutil.inputs.setup import Setup, measuring
from lesutil.training.chain import as_chain
from lesutil.training.course import Course, epoch_order
from lesutil.training.layers import MaskedBatchNorm, has_batch_norm, in_train_mode, staying_in_eval_mode
from lesutil.training.recipe import Training
from lesutil.training.stack import ByHand, train_side_by_side
from lesutil.training.step import State, advance

_MOST_SIDE_BY_SIDE = 256
_TRIAL_STEPS = 3


class TorchRuns(Algorithm):
    """lesutil runs the loop itself, so a row's weight multiplies its term in the loss."""

    def __init__(self, training: Training, setup: Setup) -> None:
        network, recipe = setup.network, training.recipe
        self.trained, self._network = network.describe_trainable(), network
        self._model = copy_to_train(training.model).to(setup.device).to(network.dtype)
        frozen = staying_in_eval_mode(self._model)
        self._key = setup.cache.key(self._model, frozen, recipe)
        weights = sum(weight.numel() for weight in self._model.parameters())
        batch = min(recipe.batch_size, len(setup.train))
        bytes_a_run = 4 * network.dtype.itemsize * weights + network.bytes_a_row * batch
        held = network.dtype.itemsize * (setup.train.inputs.numel + setup.test.inputs.numel) + 3 * bytes_a_run
        require_memory(held, setup.device, "Training with every example at hand", "Use fewer, or smaller batches.")
        loss, self._test = recipe.make_loss(network.output_shape, network.ending), setup.test.inputs
        self._labels = setup.train.labels
        targets = self._targets(loss, self._labels)
        widens = network.dtype == torch.float64 and next(training.model.parameters()).dtype != torch.float64
        inputs = setup.train.inputs.map(network.prepared)
        course = Course(inputs, targets, loss, recipe, 0, widens, in_eval_mode=frozen)
        self._mixes, is_random = _study_in_train_mode(self._model, course, network.prepared(network.samples))
        normalises = has_batch_norm(in_train_mode(self._model, frozen))  # whose own kernel is quicker than a mask
        self._course = replace(course, drops_rows=self._mixes or (normalises and not is_random))
        self._shifts_masks = self._mixes and is_random
        self._width = _stack_width(3 * bytes_a_run, setup.device)
        # There `vmap` takes three times as long as one run at a time, for which this layout saves a quarter.
        self._may_map = not (
            normalises and setup.device.type == "cpu" and any(w.ndim > 2 for w in self._model.parameters())
        )
        if not self._may_map:
            network.lay_out(self._model)
        self._ways: dict[bool, list[ByHand | None]] = {}  # the first that matched the plain loop, if one did
        self._trunk: tuple[int, State] | None = None  # with its seed
        self.width(one_seed=True)  # now, so that torch's slow first imports do not count as a run's time

    def key(self) -> object:
        return self._key and (code_fingerprint(__name__), self._key, self._network)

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
        if after > 100 * before > 0 or last.abs().max() > 1e6 * largest:
            found.append(
                f"Training diverges: it took the mean loss from {before:.3g} to {after:.3g}, and the outputs to "
                f"{float(last.abs().max()):.3g}. Lower the learning rate."
            )
        if self._shifts_masks:
            found.append(
                "In train mode the model is random, and mixes the rows of a batch in a way that a mask cannot undo. "
                "A removed row is cut from its batch, so the two runs may have other dropout masks at that step."
            )
        return found

    def width(self, *, one_seed: bool) -> int:
        if one_seed not in self._ways:
            self._ways[one_seed] = self._matching_way(one_seed)
        return self._width if self._ways[one_seed] else 1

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
        trained = advance(start, course, course.length, self._weights(run.change))
        return self._outputs(trained.model, run)

    @measuring()
    def run_together(self, runs: Sequence[Run]) -> list[Outputs]:
        if any(run.change.labels for run in runs):  # a stack shares its labels
            return [self.run(run) for run in runs]
        seeds, shares = [run.seed for run in runs], torch.stack([self._weights(run.change) for run in runs])
        one_seed, course = len(set(seeds)) == 1, self._with_seed(seeds[0])
        start = self._start(runs) if one_seed else State(self._model)
        stack = train_side_by_side(start, course, seeds, shares, course.length, self._ways[one_seed][0])
        return [self._outputs(model, run) for model, run in zip(stack.models(), runs, strict=True)]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_trunk": None}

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
        trunk = self._trunk[1] if self._trunk and self._trunk[0] == seed else State(self._model)
        if trunk.done != shared:
            trunk = advance(trunk if trunk.done < shared else State(self._model), self._with_seed(seed), shared)
        self._trunk = seed, trunk
        return trunk

    def _weights(self, change: Change) -> Tensor:
        return torch.from_numpy(change.row_weights(len(self._labels)))

    def _targets(self, loss: Loss, labels: Tensor) -> Tensor:
        targets = loss.targets(labels, "train").to(self._network.device)
        return targets.to(self._network.dtype) if targets.is_floating_point() else targets

    def _outputs(self, model: nn.Module, run: Run) -> Outputs:
        rows = None if run.asked_rows is None else torch.tensor(run.asked_rows)
        network = copy.copy(self._network)
        network.model = model
        if model.training:
            model.eval()
        own, test = network.outputs(self._course.inputs, rows), network.outputs(self._test)
        return Outputs(own.cpu().numpy(), test.cpu().numpy())

    def _matching_way(self, one_seed: bool) -> list[ByHand | None]:
        """By the model's own gradients, or by `vmap`. A way must first match the plain loop for a few steps."""
        course, model = self._course, self._model
        if self._width < 2 or self._mixes or not course.inputs.is_one_batch or has_gradient_hooks(model):
            return []
        own = getattr(type(model), "stacked_outputs", None) if one_seed else None
        given = course.inputs.groups[0]
        chain = as_chain(model, given.args[0].shape[1:]) if len(given.args) == 1 else None
        if has_batch_norm(in_train_mode(private_copy(model), course.in_eval_mode)):
            # A bias before BatchNorm has no gradient but rounding, which Adam would turn into a whole step.
            course = replace(course, recipe=replace(course.recipe, optimizer="sgd"))
        start, end, seeds = State(model), min(_TRIAL_STEPS, course.length), [0 if one_seed else 1, 0]
        row = int(epoch_order(len(course.inputs), 0, 0)[0])
        shares = torch.stack([self._weights(WHOLE), self._weights(Change.of_row(row))])
        plain = advance(start, course, end, shares[1]).model.state_dict()
        for way in (*filter(None, [own and ByHand(own, -1), chain]), *[None] * self._may_map):
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", "There is a performance drop")
                    *_, stacked = train_side_by_side(start, course, seeds, shares, end, way).models()
            except (*FAILURES, UserWarning) as error:  # vmap cannot follow every model
                raise_if_out_of_memory(error)
                continue
            apart, moved = (_distance(plain, other.state_dict()) for other in (stacked, start.model))
            if apart <= torch.finfo(self._network.dtype).eps ** 0.5 * 10 * moved:
                return [way]
        return []


def _stack_width(bytes_a_run: float, device: torch.device) -> int:
    """A power of 2, so that free memory seldom changes it. A narrow stack spends too much on its sentinel."""
    cached = block_size(bytes_a_run, device, 3 * cache_bytes())
    room = max(cached, min(16, block_size(bytes_a_run, device, math.inf))) if cached >= 4 else 1
    return min(1 << (room.bit_length() - 1), _MOST_SIDE_BY_SIDE)


def _distance(some: dict[str, Tensor], others: dict[str, Tensor]) -> float:
    numbers = (name for name, part in some.items() if isinstance(part, Tensor) and part.is_floating_point())
    return float(torch.stack([(some[name] - others[name]).norm() for name in numbers]).norm())


def _study_in_train_mode(model: nn.Module, course: Course, samples: Inputs) -> tuple[bool, bool]:
    """Whether a masked row still reaches the rest of its batch or the model's state, and if the model is random."""

    def outputs(rows: list[int], seed: int = 0) -> list[Tensor]:
        """Those of all rows but the first, and the state that the pass leaves."""
        with course.running(), torch.no_grad():
            private = in_train_mode(private_copy(model), course.in_eval_mode)
            reseed(seed, course.targets.device)
            return [course.outputs(private, samples[torch.tensor(rows)])[1:], *private.buffers(), *private.parameters()]

    normalises = has_batch_norm(in_train_mode(private_copy(model), course.in_eval_mode))
    if normalises and not course.inputs.is_one_batch:
        raise InputError(
            "BatchNorm needs rows of one shape to train on. Pad them, or give rerun your own fit function."
        )
    if samples.is_opaque or len(samples) < 2:
        return False, True
    try:
        with MaskedBatchNorm(torch.arange(4) > 0):
            first, other, again = (outputs([row, 0, -1, 1], seed) for row, seed in ((0, 0), (-1, 0), (0, 1)))
    except FAILURES as error:
        raise blame("The model fails in train mode", error) from error
    size = course.recipe.batch_size
    try:
        if normalises and (len(course.inputs) - 1) % size == 0:
            outputs([0])
    except ValueError:
        raise InputError(f"BatchNorm needs two rows, and batch_size={size} leaves a batch of one. Change it.") from None
    counts_rows = any(getattr(layer, "scale_grad_by_freq", False) for layer in model.modules())
    return counts_rows or not all(map(torch.equal, first, other)), not torch.equal(first[0], again[0])
