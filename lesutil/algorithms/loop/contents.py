"""What a Dataset holds: a private copy of it, and its attributes that have an entry for each row."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from numbers import Integral
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from lesutil.base.errors import raise_if_out_of_memory
from lesutil.base.quick_copies import copied_storages, is_plain
from lesutil.base.seeds import undoing_draws
from lesutil.inputs.examples import is_data_set
from lesutil.inputs.loaders import item_of
from lesutil.inputs.rows import Rows

_DEEPEST = 4  # attributes within attributes
_LONGEST_OPENED = 100  # entries of a container
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


class Copy(NamedTuple):
    dataset: Any
    generators: list[Any]  # the random generators that it holds


def private_copy(dataset: Any) -> Copy:
    """Copy a Dataset, so that a script may change it. Files, mapped arrays and what cannot be copied are shared."""
    parts = list(_parts(dataset))
    shared = {id(part): part for part in parts if isinstance(part, np.memmap)}
    storages = copied_storages(parts)
    try:
        copied = copy.deepcopy(dataset, copies := shared | storages)
    except Exception as error:  # whatever an attribute's own __reduce__ raises
        raise_if_out_of_memory(error)
        for part in reversed(parts):  # innermost first, so that no more than need be is shared
            if not _can_be_copied(part, shared):
                shared[id(part)] = part
        copied = copy.deepcopy(dataset, copies := shared | storages)
    return Copy(copied, [part for part in copies.values() if isinstance(part, _GENERATORS)])


def sharing_tensors(rows: Rows, dataset: Any) -> Rows:
    """The same rows, in the Dataset's own tensors where it holds equal ones. So a pickle of both has each once."""
    held = list(_parts(dataset))

    def shared(tensor: Tensor) -> Tensor:
        return next((part for part in held if _are_twins(part, tensor)), tensor)

    return rows.map(lambda batch: batch.map(shared))


def _are_twins(one: Any, other: Tensor) -> bool:
    """Compared by NumPy, since joblib pickles in a thread of its own.

    torch would start a second team of OpenMP threads there, and all its later work in this process would be slower.
    """
    if not (is_plain(one) and is_plain(other)) or one.dtype != other.dtype:
        return False
    if one.shape != other.shape or one.stride() != other.stride():
        return False
    try:
        return np.array_equal(np.from_dlpack(one), np.from_dlpack(other))
    except (BufferError, RuntimeError):  # NumPy lacks its type
        return False


@contextmanager
def undoing_all_draws(generators: list[Any]) -> Iterator[None]:
    """Afterwards these generators, and the global ones, are as they were."""
    with undoing_draws(), ExitStack() as undo:
        for generator in generators:
            if isinstance(generator, random.Random):
                undo.callback(generator.setstate, generator.getstate())
            elif isinstance(generator, np.random.Generator):
                undo.callback(setattr, generator.bit_generator, "state", generator.bit_generator.state)
            else:
                undo.callback(generator.set_state, generator.get_state())
        yield


def holds_rows(value: Any, m: int) -> bool:
    """Whether this attribute could tell a script about single rows."""
    return holds_a_data_set(value) or any(_has_an_entry_a_row(part, m) for part in _parts(value))


def rearranged(value: Any, order: np.ndarray, depth: int = 0) -> Any:
    """A copy in which all that has an entry for each row has them in this order."""
    is_an_attribute = depth > 0  # and not the Dataset itself
    if is_an_attribute and _has_an_entry_a_row(value, len(order)):
        return _in_order(value, order)
    if depth > _DEEPEST or not holds_rows(value, len(order)):
        return value
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update({key: rearranged(part, order, depth + 1) for key, part in value.items()})
        return changed
    if type(value) in (list, tuple):
        return type(value)(rearranged(part, order, depth + 1) for part in value)
    if is_an_attribute and _is_a_data_set(value) and len(value) != len(order):  # its rows are numbered otherwise
        return value
    changed, attributes = copy.copy(value), _attributes(value)
    picks_rows = any(_are_row_numbers(part, len(order)) for part in attributes.values())
    for name, part in attributes.items():
        if not (picks_rows and _is_a_data_set(part)):  # as a Subset's own Dataset
            vars(changed)[name] = rearranged(part, order, depth + 1)
    return changed


def holds_a_data_set(value: Any) -> bool:
    return any(_is_a_data_set(part) for part in _parts(value))


def read_alike(one: Any, row: int, other: Any, other_row: int, generators: list[Any]) -> bool:
    """Whether two Datasets give the same item at these rows, from the same random draws."""
    leaves = []
    for dataset, place in ((one, row), (other, other_row)):
        with undoing_all_draws(generators):
            leaves.append(tree_flatten(item_of(dataset, place))[0])
    return len(leaves[0]) == len(leaves[1]) and all(map(_are_equal, *leaves))


def _are_equal(one: Any, other: Any) -> bool:
    """Whether two parts of items are the same. A missing value, NaN, equals another."""
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return one.shape == other.shape and bool(one.isclose(other, rtol=0, atol=0, equal_nan=True).all())
    one, other = np.asarray(one), np.asarray(other)
    are_floats = one.dtype.kind == other.dtype.kind == "f"  # NumPy cannot look for NaN in text
    return np.array_equal(one, other, equal_nan=are_floats)


def _is_a_data_set(value: Any) -> bool:
    return is_data_set(value) and not isinstance(value, list) and not callable(value)


def _has_an_entry_a_row(value: Any, m: int) -> bool:
    if hasattr(value, "shape") and not _is_a_data_set(value):
        return tuple(value.shape[:1]) == (m,)
    return isinstance(value, list | tuple | range) and len(value) == m


def _are_row_numbers(value: Any, m: int) -> bool:
    if not _has_an_entry_a_row(value, m) or getattr(value, "ndim", 1) != 1:
        return False
    numbers = value.tolist() if hasattr(value, "tolist") else value
    return all(isinstance(number, Integral) for number in numbers) and len(set(numbers)) == m


def _in_order(entries: Any, order: np.ndarray) -> Any:
    if hasattr(entries, "iloc"):
        return entries.iloc[order].set_axis(entries.index)
    if hasattr(entries, "shape"):
        return entries[order]
    picked = [entries[row] for row in order]
    return tuple(picked) if isinstance(entries, tuple) else picked


def _attributes(value: Any) -> Mapping[str, Any]:
    is_code = callable(value) or isinstance(value, ModuleType)
    return {} if is_code else getattr(value, "__dict__", {})


def _parts(value: Any, depth: int = 0) -> Iterator[Any]:
    """A value and what it holds, outermost first. A long container is data, and is not opened."""
    yield value
    if depth > _DEEPEST or (hasattr(value, "shape") and not _is_a_data_set(value)):
        return
    is_container = isinstance(value, dict | list | tuple)
    if is_container and len(value) > _LONGEST_OPENED:
        return
    inner = value if is_container else _attributes(value)
    for part in inner.values() if isinstance(inner, Mapping) else inner:
        yield from _parts(part, depth + 1)


def _can_be_copied(part: Any, shared: dict[int, Any]) -> bool:
    try:
        copy.deepcopy(part, dict(shared))
    except Exception as error:
        raise_if_out_of_memory(error)
        return False
    return True
