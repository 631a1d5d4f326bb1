"""Which kept row is read in the place of a removed one. Nothing here draws from a global generator.

A DataLoader gets a fresh stand-in each time, from the rows that it reads itself. So a validation row never stands in
for a training row, and a weighted sampler keeps its weights. Every other way to read gets one fixed stand-in, so that
a row's inputs and its label agree even if they are read apart.
"""

import random
import weakref
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch.utils import data

from lesutil.algorithms.loop.reads import Fetch, Read
from lesutil.base.seeds import derived_seed, undoing_draws
from lesutil.inputs.loaders import item_of

_ROLE_BITS = 61  # a prime number of bits that fit an int64
_TRIES = 100  # to draw a kept row through a wrapper, which may also hold other data


class Roles:
    """Notes which places in the script read each row. Rows that the same places read have the same role."""

    def __init__(self, m: int) -> None:
        # For each row, a bit for each place that has read it. These tensors are shared with a loader's workers.
        self._sites = torch.zeros(m, dtype=torch.int64).share_memory_()
        self._needs_fixed = torch.zeros((), dtype=torch.bool).share_memory_()

    def note(self, rows: list[int], site: int) -> None:
        bit = site % _ROLE_BITS  # a site is a hash, so two seldom get the same bit. If they do, they count as one
        self._sites.numpy()[rows] |= 1 << bit

    def note_a_fixed_read(self) -> None:
        self._needs_fixed.fill_(True)

    def by_row(self) -> np.ndarray | None:
        """For each row, the first row that has its role. None if that makes no difference to any stand-in."""
        _, firsts, places = np.unique(self._sites.numpy(), return_index=True, return_inverse=True)
        return firsts[places] if self._needs_fixed and len(firsts) > 1 else None


class RowFound(BaseException):
    """Ends a read that was made only to learn its row. It is no Exception, which a wrapper might catch."""

    def __init__(self, row: int) -> None:
        self.row = row


class StandIns:
    def __init__(self, m: int, removed: Collection[int], seed: int, roles: np.ndarray | None) -> None:
        self.removed = frozenset(removed)
        self.is_asking = False  # whether a read should raise RowFound
        self._seed = seed
        self._fixed = _fixed_stand_ins(m, removed, seed, roles)
        self._draws: dict[tuple[int | None, int], random.Random] = {}
        self._places_by_epoch: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()

    def fixed(self, row: int) -> int:
        return self._fixed.get(row, row)

    def fresh(self, row: int, read: Read, ours: Any) -> int:
        """Draw a row that this read's loader also reads. `ours` is the Dataset that the script was given."""
        fetch = read.fetch
        if fetch is None or read.may_be_half_a_row:
            return self.fixed(row)
        places = self._places(fetch, ours)
        if not places:  # the loader reads only removed rows
            return self.fixed(row)
        draws = self._generator(read.site)
        for _ in range(_TRIES):
            place = places[draws.randrange(len(places))]
            drawn = place if fetch.dataset is ours else self._row_at(fetch.dataset, place)
            if drawn is not None and drawn not in self.removed:
                return drawn
        return self.fixed(row)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_places_by_epoch": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _places_by_epoch=weakref.WeakKeyDictionary())

    def _generator(self, site: int) -> random.Random:
        """Each site has the same draws, so two passes agree. A worker starts anew in each epoch, with a new seed."""
        info = data.get_worker_info()
        worker = None if info is None else info.seed
        if (worker, site) not in self._draws:
            self._draws[worker, site] = random.Random(derived_seed(self._seed, f"stand-ins {worker}"))
        return self._draws[worker, site]

    def _places(self, fetch: Fetch, ours: Any) -> list[int]:
        if fetch.epoch in self._places_by_epoch:
            return self._places_by_epoch[fetch.epoch]
        places = fetch.places()
        if fetch.dataset is ours:
            places = [place for place in places if place not in self.removed]
        if fetch.epoch is not None:
            self._places_by_epoch[fetch.epoch] = places
        return places

    def _row_at(self, wrapper: Any, place: int) -> int | None:
        """Which of our rows a wrapper has at this place, found by starting to read it."""
        self.is_asking = True
        try:
            with undoing_draws():
                item_of(wrapper, place)
        except RowFound as found:
            return found.row
        finally:
            self.is_asking = False
        return None


def _fixed_stand_ins(m: int, removed: Collection[int], seed: int, roles: np.ndarray | None) -> dict[int, int]:
    kept = np.delete(np.arange(m), list(removed))
    roles = np.zeros(m, dtype=int) if roles is None else roles
    pools = {role: kept[roles[kept] == role] for role in {roles[row] for row in removed}}
    stand_ins = {}
    for row in removed:
        pool = pools[roles[row]] if len(pools[roles[row]]) else kept
        stand_ins[row] = int(pool[derived_seed(seed, f"stand-in for row {row}") % len(pool)])
    return stand_ins
