"""The caller's examples, in the forms that people have them, as checked tensors."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    TensorDataset,
)

from lesutil.errors import InputError, raise_if_out_of_memory
from lesutil.precision import full_precision

_PAIR = "an (inputs, labels) pair, or a Dataset or DataLoader of such pairs"


@contextmanager
def measuring() -> Iterator[None]:
    """The same numerical setting for every call, whatever the caller's: no graph, no autocast, no inference mode."""
    with torch.inference_mode(False), torch.no_grad(), full_precision():
        yield


def example_batches(examples: Any, name: str, batch_size: int = 128) -> Iterator[tuple[Tensor, Tensor]]:
    """(inputs, labels) in the data set's own order, none lost, with every input finite."""
    seen = 0
    for batch in _batches(examples, name, batch_size):
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise InputError(f"{name} must be {_PAIR}; one of its batches is not a pair.")
        inputs, labels = _pair(batch, name)
        require_finite(inputs, f"{name} inputs", first_row=seen)
        seen += len(inputs)
        if len(inputs):
            yield inputs, labels
    if not seen:
        raise InputError(f"{name} holds no examples.")


def example_tensors(examples: Any, name: str) -> tuple[Tensor, Tensor]:
    """All the inputs and labels at once."""
    inputs, labels = zip(*example_batches(examples, name), strict=True)
    return torch.cat(inputs), torch.cat(labels)


def _batches(examples: Any, name: str, batch_size: int) -> Any:
    if type(examples) is TensorDataset:
        examples = examples.tensors
    if isinstance(examples, DataLoader):
        return _in_order(examples, name, batch_size)
    if isinstance(examples, tuple | list):
        if len(examples) != 2:
            raise InputError(f"{name} must be {_PAIR}, not a sequence of {len(examples)} items.")
        inputs, labels = _pair(examples, name)
        return zip(inputs.split(batch_size), labels.split(batch_size), strict=True)
    if isinstance(examples, Dataset):
        return DataLoader(examples, batch_size, generator=torch.Generator())
    raise InputError(f"{name} must be {_PAIR}, not a {type(examples).__name__}.")


def _in_order(loader: DataLoader, name: str, batch_size: int) -> DataLoader:
    """The loader's examples, without its shuffling and without dropping its last batch."""
    sampler, order = loader.sampler, None
    custom_batches = loader.batch_size is None and loader.batch_sampler is not None
    if isinstance(sampler, SubsetRandomSampler):
        order = sorted(int(index) for index in sampler.indices)
    elif custom_batches or not (
        isinstance(loader.dataset, IterableDataset)
        or isinstance(sampler, SequentialSampler)
        or (isinstance(sampler, RandomSampler) and sampler.num_samples == len(sampler.data_source))
    ):
        raise InputError(
            f"{name} has its own sampler, so its rows have no fixed order. Pass its Dataset, or a Subset of it."
        )
    return DataLoader(
        loader.dataset,
        loader.batch_size and batch_size,
        sampler=order,
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        generator=torch.Generator(),  # a loader otherwise draws from the global one
    )


def _pair(pair: Sequence[Any], name: str) -> tuple[Tensor, Tensor]:
    inputs, labels = _tensor(pair[0], f"{name} inputs"), _tensor(pair[1], f"{name} labels")
    if len(inputs) != len(labels):
        raise InputError(f"{name} has {len(inputs)} inputs but {len(labels)} labels: the lengths must be equal.")
    return inputs, labels


def _tensor(values: Any, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        except (TypeError, ValueError, RuntimeError) as error:
            raise_if_out_of_memory(error)
            raise InputError(f"{name} must be a rectangular array of numbers; number any names first.") from None
    if values.ndim == 0:
        raise InputError(f"{name} must have one row for each example, not be a single number.")
    # Other devices, such as Apple's, have no float64, and cannot even widen on the way out.
    return values.detach() if values.device.type in ("cpu", "cuda") else values.detach().cpu()


def require_finite(values: Tensor, name: str, first_row: int = 0) -> None:
    # A finite sum settles it in one quick pass; one that is not may only have overflowed.
    if values.is_floating_point() and not values.sum().isfinite() and not values.isfinite().all():
        row = first_row + int((~values.isfinite()).nonzero()[0, 0])
        raise InputError(f"{name} are not finite (NaN or infinite) in row {row}.")


def checked_labels(labels: Tensor, loss: str, outputs: int, name: str) -> Tensor:
    """Class numbers as int64 (n,), or regression targets as float64 (n, outputs)."""
    require_finite(labels, f"{name} labels")
    flat = labels.reshape(len(labels), -1)
    if loss == "squared":
        if flat.shape[1] != outputs:
            raise InputError(f"{name} has {flat.shape[1]} targets an example, but the model has {outputs} outputs.")
        return flat.double()
    if loss == "binary" and outputs != 1:
        raise InputError(f"loss='binary' needs one logit, and the model gives {outputs}. Use loss='cross_entropy'.")
    if loss == "cross_entropy" and outputs == 1:
        raise InputError("The model has one output. Use loss='binary' for a logit, or loss='squared' for a regression.")
    if flat.shape[1] != 1:
        raise InputError(f"{name} labels have shape {tuple(labels.shape)}. Give one class number for each example.")
    numbers, classes = flat[:, 0].double(), max(outputs, 2)
    wrong = (numbers != numbers.round()) | (numbers < 0) | (numbers >= classes)
    if wrong.any():
        row = int(wrong.nonzero()[0])
        raise InputError(
            f"{name} label {float(numbers[row]):g} in row {row} is out of range: with loss={loss!r} and this model, "
            f"labels are whole numbers from 0 to {classes - 1}."
        )
    return numbers.long()


def checked_rows(rows: Any, m: int) -> Tensor:
    """The training rows asked for, or all of them, as int64 on the CPU."""
    if rows is None:
        return torch.arange(m)
    chosen = _tensor(rows, "rows").cpu()
    if chosen.ndim != 1 or not len(chosen) or chosen.is_floating_point() or chosen.dtype == torch.bool:
        raise InputError("rows must be a non-empty list of row numbers, such as [0, 5, 7] or range(20).")
    chosen = chosen.to(torch.int64, copy=True)
    outside = chosen[(chosen < 0) | (chosen >= m)]
    if len(outside):
        raise InputError(f"rows holds {int(outside[0])}, which is out of range: train has rows 0 to {m - 1}.")
    return chosen


def checked_number(value: Any, name: str, *, zero_allowed: bool = False) -> float:
    """A finite number above zero, or at zero if that is allowed."""
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not zero_allowed):
        raise InputError(f"{name} must be a finite number {'from' if zero_allowed else 'above'} 0, not {value!r}.")
    return float(value)
