"""Mini-batch training that can be interrupted and resumed."""

import copy
import time
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lesutil.base.cache import NO_CACHE, Cache
from lesutil.base.precision import full_precision
from lesutil.base.progress import track
from lesutil.inputs.copying import copy_to_train, private_copy
from lesutil.inputs.endings import ending_of
from lesutil.inputs.network import logits_of
from lesutil.inputs.rows import Inputs, Rows
from lesutil.training.course import Course
from lesutil.training.layers import staying_in_eval_mode
from lesutil.training.recipe import Recipe
from lesutil.training.step import State, advance

_SECONDS_BETWEEN_CHECKPOINTS = 20
_STEPS_BETWEEN_BARS = 50


def train(
    model: nn.Module, examples: tuple[Tensor, Tensor], recipe: Recipe, *, seed: int, cache: Cache = NO_CACHE
) -> nn.Module:
    """A trained copy of the model, in eval mode, on the device of the examples."""
    return train_snapshots(model, examples, recipe, [recipe.epochs], seed=seed, cache=cache)[recipe.epochs]


def train_snapshots(
    model: nn.Module,
    examples: tuple[Tensor, Tensor],
    recipe: Recipe,
    epochs: Sequence[int],
    *,
    seed: int,
    cache: Cache = NO_CACHE,
) -> dict[int, nn.Module]:
    """Copies of the model after each of these numbers of epochs. Training stops at the last of them."""
    inputs, _ = examples
    device = inputs.device
    key = cache.key(model, staying_in_eval_mode(model), examples, recipe, sorted(epochs), seed, device.type)
    cache = cache if key else NO_CACHE
    checkpoint = cache.entry("checkpoints", key, __name__)

    def run() -> dict[int, dict[str, Tensor]]:
        course = _course(model, examples, recipe, seed)
        start = copy_to_train(model).to(device)
        state = State(start)
        kept = {0: copy.deepcopy(start.state_dict())}
        if (saved := checkpoint.read()) is not None:
            start.load_state_dict(saved["model"])
            state = State(start, saved["moments"], saved["done"])
            kept = saved["kept"]
        saved_at = time.perf_counter()
        epochs_done = state.done // course.steps_an_epoch
        for epoch in track(range(epochs_done + 1, max(epochs) + 1), "training"):
            # Counted back from the epoch's end, so that the last stop is exactly there.
            stops = sorted(range(epoch * course.steps_an_epoch, state.done, -_STEPS_BETWEEN_BARS))
            for end in track(stops, f"epoch {epoch}"):
                state = advance(state, course, end)
            if epoch in epochs:
                kept[epoch] = state.model.state_dict()
            if time.perf_counter() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                weights = state.model.state_dict()
                checkpoint.write({"model": weights, "moments": state.moments, "done": state.done, "kept": kept})
                saved_at = time.perf_counter()
        return {epoch: kept[epoch] for epoch in sorted(epochs)}

    snapshots = {}
    for epoch, state in cache.get("weights", key, run).items():
        snapshots[epoch] = private_copy(model).to(device).eval()
        snapshots[epoch].load_state_dict(state)
    checkpoint.discard()
    return snapshots


def _course(model: nn.Module, examples: tuple[Tensor, Tensor], recipe: Recipe, seed: int) -> Course:
    inputs, labels = examples

    def run(model: nn.Module) -> Tensor:
        return logits_of(model(inputs[[0, 0]]))

    with torch.no_grad(), full_precision():
        private = private_copy(model).to(inputs.device).eval()
        outputs = run(private)
        loss = recipe.make_loss(outputs.shape[1:], ending_of(private, run, outputs))
    targets = loss.targets(labels.cpu(), "train").to(inputs.device)
    targets = targets.to(outputs.dtype) if targets.is_floating_point() else targets
    frozen = staying_in_eval_mode(private_copy(model))
    return Course(Rows.of(Inputs((inputs,))), targets, loss, recipe, seed, in_eval_mode=frozen)
