"""Who is reading a row of the Dataset: which DataLoader, and which line of the script.

A Dataset is told only a row's number. The rest is found on the call stack, which a forked worker inherits.
"""

import copy
import functools
import sys
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
from torch.utils import data
from torch.utils.data._utils.fetch import _MapDatasetFetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter

from lesutil.base.seeds import undoing_draws

_LONGEST_PASS = 4  # times the rows. A sampler may never end


class Fetch(NamedTuple):
    """A DataLoader's request for one batch."""

    dataset: Any  # the loader's own, which may be a Subset or another wrapper around ours
    batch: Any  # places in that Dataset
    epoch: _BaseDataLoaderIter | None  # None in a worker that was spawned

    @property
    def is_in_order(self) -> bool:
        sampler = getattr(self.epoch, "_index_sampler", None)
        return isinstance(getattr(sampler, "sampler", sampler), data.SequentialSampler)

    def places(self) -> list[int]:
        """Those that the loader reads in an epoch, each as often as it does. Failing that, those of this batch."""
        if self.epoch is not None:
            try:
                sampler = copy.deepcopy(self.epoch._index_sampler, {id(self.dataset): self.dataset})
            except TypeError:  # it holds something that cannot be copied, and must not be used up
                return _flat([self.batch])
            with undoing_draws():
                return _flat(list(islice(sampler, _LONGEST_PASS * len(self.dataset))))
        return _flat([self.batch])


class Read(NamedTuple):
    site: int  # the same for all reads from one place in the script
    fetch: Fetch | None  # None if the script reads the row itself

    @property
    def may_be_half_a_row(self) -> bool:
        """Whether a row's inputs and its label may be read apart, in a way that fresh draws could not keep alike."""
        return self.fetch is None or (self.fetch.is_in_order and data.get_worker_info() is not None)


def call_script(fit: Any, dataset: Any, seed: int) -> Any:
    """Call `fit`. This frame marks where the script's part of the stack begins."""
    return fit(dataset, seed)


def current_read() -> Read:
    positions: list[Any] = []
    fetch = None
    for frame in _frames_of_the_script():
        name = frame.f_code.co_name
        owner = frame.f_locals.get("self") if name in ("fetch", "_next_data", "__init__") else None
        if fetch is None and isinstance(owner, _MapDatasetFetcher):
            fetch = Fetch(owner.dataset, frame.f_locals["possibly_batched_index"], None)
            positions = []  # what lies within a fetch belongs to the Dataset, and not to the script
        elif fetch is not None and fetch.epoch is None and isinstance(owner, _BaseDataLoaderIter):
            fetch = fetch._replace(epoch=owner)
        positions.append(_position(frame.f_code, frame.f_lasti))
    return Read(zlib.crc32(repr(positions).encode()), fetch)


def _frames_of_the_script() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not call_script.__code__:
        if frame.f_globals.get("__package__") != __package__:
            yield frame
        frame = frame.f_back


@functools.lru_cache(4096)
def _position(code: CodeType, offset: int) -> Any:
    """The line and columns of an instruction. Its offset would not do, since Python rewrites code that runs often."""
    return next(islice(code.co_positions(), offset // 2, None), None)


def _flat(batches: Sequence[Any]) -> list[int]:
    """A loader without a batch size reads single places."""
    return np.sort(np.concatenate([np.atleast_1d(batch) for batch in batches])).tolist()
