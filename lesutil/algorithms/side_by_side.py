"""Whether a `Training`'s runs can go side by side: in which way, and how many."""

import math
import warnings
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lesutil.base.device import block_size, cache_bytes
from lesutil.base.errors import FAILURES, raise_if_out_of_memory
from lesutil.inputs.copying import private_copy
from lesutil.training.chain import as_chain
from lesutil.training.course import Course, epoch_order
from lesutil.training.layers import has_batch_norm, in_train_mode
from lesutil.training.stack import ByHand, train_side_by_side
from lesutil.training.step import State, advance

_MOST_SIDE_BY_SIDE = 256
_FEWEST_IN_THE_CACHE = 4  # runs. A model that is larger gains nothing from a stack
_NARROWEST = 16  # where memory allows, since a narrow stack spends too much on its sentinel
_TRIAL_STEPS = 3
_ROUNDINGS = 10  # times the root of the machine epsilon: of the way that the weights moved in the trial


class Way(NamedTuple):
    by_hand: ByHand | None  # None is `vmap`


def stack_width(bytes_a_run: float, device: torch.device) -> int:
    """How many runs fit. It is a power of 2, so that free memory seldom changes it."""
    in_the_cache = block_size(bytes_a_run, device, 3 * cache_bytes())
    if in_the_cache < _FEWEST_IN_THE_CACHE:
        return 1
    in_memory = block_size(bytes_a_run, device, math.inf)
    room = max(in_the_cache, min(_NARROWEST, in_memory))
    return min(1 << (room.bit_length() - 1), _MOST_SIDE_BY_SIDE)


def matching_way(
    model: nn.Module, course: Course, dtype: torch.dtype, *, one_seed: bool, may_use_vmap: bool
) -> Way | None:
    """The quickest way that matches the plain loop for a few steps, if one does."""
    if has_batch_norm(in_train_mode(private_copy(model), course.in_eval_mode)):
        # A bias before BatchNorm has no gradient but rounding, which Adam would turn into a whole step.
        course = replace(course, recipe=replace(course.recipe, optimizer="sgd"))
    start, end = State(model), min(_TRIAL_STEPS, course.length)
    # The second run of the stack lacks the row that seed 0 draws first.
    seeds = [0, 0] if one_seed else [1, 0]
    weights = torch.ones(2, len(course.inputs), dtype=torch.float64)
    weights[1, epoch_order(len(course.inputs), 0, 0)[0]] = 0
    plain = advance(start, course, end, weights[1]).model
    allowed = _ROUNDINGS * torch.finfo(dtype).eps ** 0.5 * _distance(plain, model)

    for way in _ways(model, course, one_seed=one_seed, may_use_vmap=may_use_vmap):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "There is a performance drop")
                *_, stacked = train_side_by_side(start, course, seeds, weights, end, way.by_hand).models()
        except (*FAILURES, UserWarning) as error:  # vmap cannot follow every model
            raise_if_out_of_memory(error)
            continue
        if _distance(plain, stacked) <= allowed:
            return way
    return None


def _ways(model: nn.Module, course: Course, *, one_seed: bool, may_use_vmap: bool) -> list[Way]:
    """Those worth trying, the quickest first."""
    ways, inputs = [], course.inputs.groups[0].args
    own = getattr(type(model), "stacked_outputs", None)  # the model's own gradients, with the runs last in memory
    if one_seed and own is not None:
        ways.append(Way(ByHand(own, axis=-1)))
    if len(inputs) == 1 and (chain := as_chain(model, inputs[0].shape[1:])):
        ways.append(Way(chain))
    if may_use_vmap:
        ways.append(Way(by_hand=None))
    return ways


def _distance(one: nn.Module, other: nn.Module) -> float:
    some, others = one.state_dict(), other.state_dict()
    numbers = (name for name, part in some.items() if isinstance(part, Tensor) and part.is_floating_point())
    return float(torch.stack([(some[name] - others[name]).norm() for name in numbers]).norm())
