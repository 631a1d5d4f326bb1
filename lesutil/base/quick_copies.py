"""Copies of large tensors, which each run gets so that it may change them.

Most of a copy's time goes into touching new memory for the first time. Huge pages make that several times as quick.
NumPy asks Linux for them, and torch does not. A worker need copy nothing: its data lies in a file, which each run maps
anew, and the system copies only the pages that the run writes on.
"""

import copy
import ctypes
import mmap
from collections.abc import Iterable
from typing import Any, TypeGuard
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, UntypedStorage

_LARGE = 2**22  # bytes, as in NumPy
_MAPS: WeakValueDictionary[int, np.memmap] = WeakValueDictionary()  # by the address of their first byte


def is_plain(value: object) -> TypeGuard[Tensor]:
    """Whether this is a dense tensor on the CPU, of no subclass and outside any graph."""
    if type(value) is not Tensor or value.is_nested or value.is_quantized:
        return False
    return value.is_cpu and value.layout == torch.strided and not value.requires_grad


def tensor_in(mapped: np.memmap) -> Tensor:
    """A tensor whose copies are further maps of this file, which must stay as it is."""
    tensor = torch.from_numpy(mapped)
    _MAPS[tensor.data_ptr()] = mapped
    return tensor


def quick_clone(tensor: Tensor) -> Tensor:
    if tensor.data_ptr() in _MAPS:
        return copy.deepcopy(tensor, copied_storages([tensor]))
    copied = torch.empty_like(tensor)
    if is_plain(copied):
        _ask_for_huge_pages(copied.untyped_storage())
    return copied.copy_(tensor)


def copied_storages(parts: Iterable[object]) -> dict[Any, Any]:
    """A memo for `copy.deepcopy`, in which the memory of the large tensors among these has been copied already.

    So views of one tensor stay views of one copy.
    """
    copies = {}
    for storage in (part.untyped_storage() for part in parts if is_plain(part)):
        if storage.nbytes() >= _LARGE and storage._cdata not in copies:
            copies[storage._cdata] = _copied(storage)
    return {"torch": copies}  # where a storage's own __deepcopy__ looks


def _copied(storage: UntypedStorage) -> UntypedStorage:
    mapped = _MAPS.get(storage.data_ptr())
    if mapped is not None:
        again = np.memmap(str(mapped.filename), np.uint8, "c", mapped.offset, storage.nbytes())
        return torch.from_numpy(again).untyped_storage()
    copied = UntypedStorage(storage.nbytes())
    _ask_for_huge_pages(copied)
    return copied.copy_(storage)


def _ask_for_huge_pages(storage: UntypedStorage) -> None:
    """It is only advice, which the system may refuse."""
    if storage.nbytes() < _LARGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return
    to_a_page = -storage.data_ptr() % mmap.PAGESIZE
    start, size = ctypes.c_void_p(storage.data_ptr() + to_a_page), ctypes.c_size_t(storage.nbytes() - to_a_page)
    ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)
