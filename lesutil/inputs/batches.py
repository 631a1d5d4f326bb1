"""What a batch means: which parts are the model's arguments, and which are the labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lesutil.base.errors import InputError, first_few, raise_if_out_of_memory
from lesutil.inputs.rows import Inputs
from lesutil.inputs.tables import text_columns

Labels = Tensor | np.ndarray  # numbers, or an array of names
FORMS = (
    "an (inputs, labels) pair, a tuple of several inputs and then the labels, a mapping with a 'labels' key, "
    "or a Dataset or DataLoader of one of these"
)
_MOST_INPUTS = 4


def split_batch(batch: Any, name: str, *, is_whole: bool = False) -> tuple[Inputs, Any]:
    """The arguments and the labels, both as they were given. `is_whole` says that this is all of `name`."""
    if isinstance(batch, Mapping):
        key = label_key_of(batch, name)
        return Inputs((), {other: batch[other] for other in batch if other != key}), batch[key]
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        given = f"a {type(batch).__name__}" if is_whole else f"batches that are each a {type(batch).__name__}"
        raise InputError(f"{name} must be {FORMS}, not {given}.")
    *inputs, labels = batch
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        return Inputs((), dict(inputs[0])), labels
    if len(inputs) == 1 and type(inputs[0]) in (tuple, list) and (not is_whole or _are_several(inputs[0], labels)):
        inputs = inputs[0]
    return Inputs(tuple(inputs)), labels


def label_key_of(batch: Mapping[str, Any], name: str) -> str:
    for key in ("labels", "label"):
        if key in batch:
            return key
    raise InputError(f"{name} has no key 'labels' or 'label', only {first_few(list(batch), 6)}.")


def _are_several(parts: Any, labels: Any) -> bool:
    """Whether a sequence holds several inputs, and not the rows of one."""
    count = count_rows(labels)
    if not parts or any(count_rows(part) != count for part in parts):
        return False
    return len(parts) != count or (isinstance(parts, tuple) and count <= _MOST_INPUTS)


def count_rows(values: Any) -> int | None:
    if hasattr(values, "shape"):
        return values.shape[0] if values.shape else None
    return len(values) if isinstance(values, tuple | list | range) else None


def as_tensor(values: Any, name: str) -> Tensor:
    """Dense, detached, and on a device that has float64."""
    if isinstance(values, Tensor):
        dense = values.detach().to_dense()
        # Apple's device cannot even widen a tensor on the way out.
        return dense if dense.device.type in ("cpu", "cuda") else dense.cpu()
    if np.ma.is_masked(values):
        raise InputError(f"{name} is a masked array, and the mask hides some entries. Fill them, or leave them out.")
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            return as_tensor(torch.stack(values), name)
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype.hasobject:  # from a table whose columns differ in type
            array = array.astype(np.float64)
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise_if_out_of_memory(error)
        columns = text_columns(values)
        cause = f"its columns {first_few(columns)} are not" if columns else "text must be encoded first"
        raise InputError(f"{name} must be a rectangular array of numbers with no gaps: {cause}.") from None


def as_labels(values: Any, name: str) -> Labels:
    if isinstance(values, list | tuple) and values and isinstance(values[0], str | bytes):
        values = np.array(values, dtype=object)
    if not isinstance(values, Tensor) and hasattr(values, "__array__"):
        given = np.asarray(values)
        is_name = [isinstance(item, str | bytes) for item in given.flat] if given.dtype.kind in "OSUT" else []
        if any(is_name):
            if not all(is_name) or given.size != len(given):
                row = is_name.index(False) if False in is_name else 0
                raise InputError(f"{name} labels must be one name for each example, and row {row} is {given[row]!r}.")
            return np.array([item.decode() if isinstance(item, bytes) else str(item) for item in given.flat], object)
    labels = as_tensor(values, f"{name} labels").cpu()
    return labels.long() if labels.dtype in (torch.uint16, torch.uint32, torch.uint64) else labels


def join_labels(parts: list[Labels], name: str) -> Labels:
    try:
        return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)  # type: ignore[arg-type]
    except (RuntimeError, TypeError, ValueError):
        raise InputError(f"{name} labels must all have one shape and kind. Pad them to one length.") from None


def checked_batch(inputs: Inputs, labels: Any, name: str) -> tuple[Inputs, Labels]:
    """As tensors with one row for each label."""
    args = tuple(as_tensor(part, f"{name} inputs") for part in inputs.args)
    kwargs = {key: as_tensor(part, f"{name}[{key!r}]") for key, part in inputs.kwargs.items()}
    checked = as_labels(labels, name)
    require_lengths([*args, *kwargs.values()], checked, name)
    return Inputs(args, kwargs), checked


def require_lengths(parts: list[Any], labels: Any, name: str) -> None:
    counts = [count_rows(part) for part in parts]
    if not parts or None in (*counts, count_rows(labels)):
        raise InputError(f"{name} must have a row of inputs and a label for each example, not a single value.")
    if other := [count for count in counts if count != len(labels)]:
        raise InputError(f"{name} has {other[0]} inputs but {len(labels)} labels: the lengths must be equal.")
