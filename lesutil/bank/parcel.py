"""What every job needs, packed once for the workers. This module does without torch, as a worker may.

joblib writes a large array to a file once, which each job maps. A tensor it would pickle again for every job. So large
tensors travel as arrays.
"""

import io
import pickle
import sys
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import cloudpickle
import numpy as np

_LARGE = 2**20  # bytes. joblib maps no smaller array
Contents = TypeVar("Contents")


class _Loose(NamedTuple):
    """An array that is left out of the pickle, for joblib to send."""

    array: np.ndarray
    was_a_tensor: bool

    def as_it_was(self) -> Any:
        if not self.was_a_tensor:
            return self.array
        import torch

        from lesutil.base.quick_copies import tensor_in

        if isinstance(self.array, np.memmap):
            return tensor_in(self.array)
        return torch.from_numpy(np.require(self.array, requirements="W"))


class Parcel(Generic[Contents]):
    def __init__(self, contents: Contents) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, self._packed

    @cached_property
    def _packed(self) -> tuple[bytes, dict[int, _Loose]]:
        file = io.BytesIO()
        packer = _Packer(file)
        packer.dump(self.contents)
        return file.getvalue(), packer.loose


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.loose: dict[int, _Loose] = {}
        self._originals: list[Any] = []  # kept alive, so that no id is used twice

    def persistent_id(self, value: Any) -> int | None:
        if id(value) not in self.loose:
            loose = _as_loose(value)
            if loose is None:
                return None
            self.loose[id(value)] = loose
            self._originals.append(value)
        return id(value)


def _as_loose(value: Any) -> _Loose | None:
    if type(value) is np.memmap:
        return _Loose(value, was_a_tensor=False)
    if type(value) is np.ndarray and value.nbytes > _LARGE and not value.dtype.hasobject:
        return _Loose(value, was_a_tensor=False)
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor:
        return None
    try:
        array = np.from_dlpack(value)  # numpy() would forbid the caller to resize it
    except (BufferError, RuntimeError):  # it is on a GPU, sparse, in need of gradients, or of a type NumPy lacks
        return None
    if array.nbytes > _LARGE and array.flags.c_contiguous:
        return _Loose(array, was_a_tensor=True)
    return None


class _Unpacker(pickle.Unpickler):
    """At the top level: a class made for each job would keep that job's data until the next collection of cycles."""

    def __init__(self, pickled: bytes, loose: dict[int, _Loose]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._parts = {key: part.as_it_was() for key, part in loose.items()}

    def persistent_load(self, key: int) -> Any:
        return self._parts[key]


def _unpacked(pickled: bytes, loose: dict[int, _Loose]) -> Parcel[Any]:
    """A failure becomes the contents. Raised here, it would leave a Dask cluster waiting for ever."""
    try:
        return Parcel(_Unpacker(pickled, loose).load())
    except Exception as error:
        return Parcel(error)
