"""The Dataset that a script gets when rows are removed: a copy of the user's own, of a subclass of its class.

Its items are redirected to stand-ins, and all else behaves as in the original. Once the script looks behind the items,
at `targets` say, the stand-ins are written into every such attribute, so that all ways to read agree.
"""

import copy
import enum
import functools
import operator
from collections import UserList
from typing import Any, SupportsIndex

import numpy as np
from torch import Tensor
from torch.utils import data

from lesutil.algorithms.algorithm import Refusal
from lesutil.algorithms.loop.contents import (
    holds_a_data_set,
    holds_rows,
    private_copy,
    read_alike,
    rearranged,
    undoing_all_draws,
)
from lesutil.algorithms.loop.reads import Read, current_read
from lesutil.algorithms.loop.stand_ins import Roles, RowFound, StandIns
from lesutil.inputs.loaders import item_of

_ROWS_TRIED = 8  # of those removed, to see whether the attributes decide the items


def serve(dataset: Any, stand_ins: StandIns, roles: Roles | None = None) -> Any:
    """A private copy of the Dataset, with stand-ins for the removed rows. `roles` notes who reads each row."""
    if is_hugging_face(dataset):  # its methods read its table and not its items, and it can select rows itself
        rows = [stand_ins.fixed(row) for row in range(len(dataset))]
        return dataset.select(rows, keep_in_memory=True)
    plain, generators = private_copy(dataset)
    if isinstance(plain, list | tuple):
        plain = UserList(plain)
    elif not hasattr(plain, "__dict__"):
        plain = data.Subset(plain, range(len(plain)))
    return _served(_Server(plain, generators, stand_ins, roles))


def is_hugging_face(dataset: Any) -> bool:
    return any(kind.__module__ == "datasets.arrow_dataset" for kind in type(dataset).__mro__)


class _Stage(enum.Enum):
    """How a removed row is hidden. A run only ever moves down this list."""

    FRESH = enum.auto()  # the script has read only items, so a loader may get a new stand-in each time
    FIXED = enum.auto()  # it has looked behind the items, so each read is redirected to the row's one stand-in
    REWRITTEN = enum.auto()  # the Dataset's attributes hold those stand-ins and decide its items: nothing to redirect


class _Server:
    """Answers for a served Dataset. `plain` is of the user's own class, and shares its attributes with it."""

    def __init__(self, plain: Any, generators: list[Any], stand_ins: StandIns, roles: Roles | None) -> None:
        self.plain, self._generators, self._stand_ins, self._roles = plain, generators, stand_ins, roles
        self._m = len(plain)
        self._stage = _Stage.FRESH
        self._batch: Any = None  # the loader's latest, in which a row keeps its stand-in
        self._in_batch: dict[int, int] = {}

    def item(self, key: Any, ours: Any) -> Any:
        if not is_one_row(key):
            return self._several(key)
        row = operator.index(key)
        is_in_range = -self._m <= row < self._m
        if self._stage is _Stage.REWRITTEN or not is_in_range:
            return item_of(self.plain, key)
        (row,) = self._noted([row])
        if row not in self._stand_ins.removed:
            return item_of(self.plain, key)
        read = current_read()
        batch = None if read.fetch is None else read.fetch.batch
        if batch is None or batch is not self._batch:
            self._batch, self._in_batch = batch, {}
        if row not in self._in_batch:  # a wrapper may read a row's inputs and its label apart
            self._in_batch[row] = self._stand_in(row, read, ours)
        item = self._read_without_a_trace(self._in_batch[row])
        item_of(self.plain, key)  # thrown away: it makes the draws that it makes in the run on all the rows
        return item

    def items(self, keys: list[Any], ours: Any) -> Any:
        """A loader's whole batch."""
        if not all(map(_is_a_number, keys)):
            return [self.item(key, ours) for key in keys]
        if self._stage is _Stage.REWRITTEN:
            return self._read(keys)
        rows = self._noted([operator.index(key) for key in keys])
        places = [place for place, row in enumerate(rows) if row in self._stand_ins.removed]
        if not places:
            return self._read(keys)
        read = current_read()
        stand_ins = {place: self._stand_in(rows[place], read, ours) for place in places}
        replacements = {place: self._read_without_a_trace(row) for place, row in stand_ins.items()}
        items = self._read(keys)  # with the removed rows, which make the draws that they make in the whole run
        if isinstance(items, list) and len(items) == len(keys):
            return [replacements.get(place, item) for place, item in enumerate(items)]
        with undoing_all_draws(self._generators):  # the Dataset collates its own batches
            return self._read([stand_ins.get(place, key) for place, key in enumerate(keys)])

    def before_reading(self, name: str) -> None:
        """The script is about to read this attribute."""
        attributes = vars(self.plain)
        if name == "__dict__":
            self._switch_to_fixed_stand_ins("reads vars(dataset)")
        elif name in attributes and self._stage is not _Stage.REWRITTEN and holds_rows(attributes[name], self._m):
            self._switch_to_fixed_stand_ins(f"reads dataset.{name}")
            if not self._has_nothing_to_hide and holds_a_data_set(attributes[name]):
                raise _refusal(f"reads dataset.{name}")

    def copy(self) -> "_Server":
        twin = copy.copy(self)
        twin.plain = copy.copy(self.plain)
        return twin

    def _several(self, key: Any) -> Any:
        """For a slice, a list of rows, or the name of a column."""
        self._switch_to_fixed_stand_ins(f"reads dataset[{key!r:.40}]")
        if self._has_nothing_to_hide:
            return self.plain[key]
        if isinstance(key, list | np.ndarray | Tensor | slice):
            return self.plain[self._order()[key].tolist()]
        raise _refusal(f"reads the column dataset[{key!r:.40}]")

    def _switch_to_fixed_stand_ins(self, deed: str) -> None:
        """Write the fixed stand-ins into all that has an entry for each row, and see what that does to the items.

        `deed` says what the script did, for the refusal if that spoils a kept row.
        """
        if self._stage is not _Stage.FRESH:
            return
        self._stage = _Stage.FIXED
        if self._roles is not None:
            self._roles.note_a_fixed_read()
        if not self._stand_ins.removed:
            return
        order = self._order()
        changed = rearranged(self.plain, order)

        def follows_the_order(row: int) -> bool:
            return read_alike(changed, row, self.plain, int(order[row]), self._generators)

        removed = sorted(self._stand_ins.removed)[:_ROWS_TRIED]
        if not all(follows_the_order(int(order[row])) for row in removed):  # a kept row has changed
            raise _refusal(deed)
        if all(follows_the_order(row) for row in removed):
            self._stage = _Stage.REWRITTEN
        vars(self.plain).update(vars(changed))

    @property
    def _has_nothing_to_hide(self) -> bool:
        return self._stage is _Stage.REWRITTEN or not self._stand_ins.removed

    def _order(self) -> np.ndarray:
        order = np.arange(self._m)
        for row in self._stand_ins.removed:
            order[row] = self._stand_ins.fixed(row)
        return order

    def _noted(self, keys: list[int]) -> list[int]:
        rows = [key + self._m if key < 0 else key for key in keys]
        if self._stand_ins.is_asking:
            raise RowFound(rows[0])
        if self._roles is not None:
            read = current_read()
            self._roles.note(rows, read.site)
            if read.may_be_half_a_row:
                self._roles.note_a_fixed_read()
        return rows

    def _stand_in(self, row: int, read: Read, ours: Any) -> int:
        if self._stage is _Stage.FRESH:
            return self._stand_ins.fresh(row, read, ours)
        return self._stand_ins.fixed(row)

    def _read(self, keys: list[Any]) -> Any:
        if getattr(self.plain, "__getitems__", None):
            return self.plain.__getitems__(keys)
        return [self.plain[key] for key in keys]

    def _read_without_a_trace(self, row: int) -> Any:
        with undoing_all_draws(self._generators):
            return item_of(self.plain, row)


def is_one_row(key: Any) -> bool:
    return getattr(key, "ndim", 0) == 0 and _is_a_number(key)


def _is_a_number(key: Any) -> bool:
    return hasattr(key, "__index__")  # isinstance with SupportsIndex takes longer than reading a row of tensors


def _served(server: _Server) -> Any:
    kind: type = type(server.plain)
    served: Any = object.__new__(_subclass_of(kind))
    object.__setattr__(served, "__dict__", vars(server.plain))
    object.__setattr__(served, "_lesutil_server", server)
    return served


def _server_of(served: Any) -> _Server:
    return object.__getattribute__(served, "_lesutil_server")


@functools.lru_cache(32)
def _subclass_of(kind: type) -> type:
    class Served(kind):
        __slots__ = ("_lesutil_server",)

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            return kind(*args, **kwargs)  # for a method that makes another Dataset of its own type

        def __len__(self) -> int:
            return len(_server_of(self).plain)

        def __getitem__(self, key: Any) -> Any:
            return _server_of(self).item(key, self)

        def __getitems__(self, keys: list[Any]) -> Any:
            return _server_of(self).items(keys, self)

        def __getattribute__(self, name: str) -> Any:
            _server_of(self).before_reading(name)
            return super().__getattribute__(name)

        def __copy__(self) -> Any:
            return _served(_server_of(self).copy())

        def __deepcopy__(self, copies: dict[int, Any]) -> Any:
            return _served(copy.deepcopy(_server_of(self), copies))

        def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
            return _served, (_server_of(self),)

    Served.__name__ = Served.__qualname__ = kind.__name__
    return Served


def _refusal(deed: str) -> Refusal:
    return Refusal(
        f"The script {deed}, which would show it a removed row, and lesutil cannot take the row out of that. "
        "Read the rows as dataset[i], or do that step before the Dataset is given to rerun."
    )
