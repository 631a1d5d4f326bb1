"""A 64-bit digest of each example, so that "the same rows" and "other rows" are set operations.

Numbers are read as float32, and a zero adds nothing. So a row has one digest whether it came in a tensor, an array, a
table, a sparse matrix or a Dataset, in single or double precision.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesutil.base.fingerprint import NoFingerprint, fingerprint
from lesutil.inputs.repeats import Halves, are_discrete, count_shared
from lesutil.inputs.rows import Rows

_NUMBERS_AT_ONCE = 2**17  # few enough to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Digests:
    """Those of the training rows, or of the test points."""

    inputs: np.ndarray  # uint64, one for each example
    labels: np.ndarray
    is_discrete: bool  # whether the inputs take so few values that examples repeat by chance
    may_vary: bool = False  # whether another reading may give other inputs, as augmentation does

    @staticmethod
    def of(inputs: Halves, labels: Tensor, names: Sequence[str] | None = None, may_vary: bool = False) -> "Digests":
        """`names` are those of the classes, if the labels were given as names."""
        if names is not None:  # in whatever order the classes were numbered
            labels = torch.from_numpy(np.argsort(np.argsort(names)))[labels]
        of_labels = digest_parts([labels]).whole
        return Digests(inputs.whole, of_labels, are_discrete(inputs, of_labels), may_vary)

    @property
    def examples(self) -> np.ndarray:
        """One digest for each example, of its inputs and its label together."""
        return _scrambled(self.inputs) + self.labels

    def only(self, rows: Tensor) -> "Digests":
        return replace(self, inputs=self.inputs[rows.numpy()], labels=self.labels[rows.numpy()])

    def places_in(self, other: "Digests") -> Tensor | None:
        """For each example, its place among the other's. None unless both hold the same examples."""
        mine, theirs = self.examples, other.examples
        my_order, their_order = mine.argsort(kind="stable"), theirs.argsort(kind="stable")
        if not np.array_equal(mine[my_order], theirs[their_order]):
            return None
        places = np.empty_like(my_order)
        places[my_order] = their_order
        return torch.from_numpy(places)

    def count_also_in(self, other: "Digests") -> int:
        """How many of these examples have the inputs of one of the other's. It is 0 if chance explains them."""
        # A small set may have no repeats to show that it is discrete.
        has_repeats = len(np.unique(other.inputs)) < len(other.inputs)
        by_chance = other.is_discrete or (self.is_discrete and not has_repeats)
        return count_shared(self.inputs, other.inputs, by_chance=by_chance)

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": _as_text(self.inputs),
            "labels": _as_text(self.labels),
            "is_discrete": self.is_discrete,
            "may_vary": self.may_vary,
        }

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Digests":
        inputs, labels = _from_text(stored["inputs"]), _from_text(stored["labels"])
        return Digests(inputs, labels, stored["is_discrete"], stored["may_vary"])


def digest_rows(rows: Rows) -> Halves:
    """The digests of examples that were read as tensors, in the order of their numbers."""
    found = Halves.zeros(len(rows))
    for numbers, inputs in rows.pieces():
        parts = [*inputs.args, *(inputs.kwargs[name] for name in sorted(inputs.kwargs))]
        if inputs.is_opaque:
            parts = [tensor.reshape(1, -1) for tensor in inputs.tensors]
        if parts:
            piece = digest_parts(parts)
            found.first[numbers.numpy()] = piece.first
            found.second[numbers.numpy()] = piece.second
            found = found._replace(width=max(found.width, piece.width))
    return found


def digest_parts(parts: Iterable[Any]) -> Halves:
    """The digests of examples whose inputs come in these parts, each with a row for every example."""
    each = [_digest_part(part, place) for place, part in enumerate(parts)]
    first = np.sum([part.first for part in each], axis=0)
    second = np.sum([part.second for part in each], axis=0)
    return Halves(first, second, sum(part.width for part in each))


def digest_exactly(numbers: Tensor) -> Halves:
    """The digests of a matrix's rows that tell apart what float32 would not, such as large times."""
    pieces = []
    keys = _Keys.of(numbers.shape[1], 0)
    for some in numbers.split(max(1, _NUMBERS_AT_ONCE // numbers.shape[1])):
        bits = (some.double().numpy(force=True) + 0.0).view(np.uint64)  # adding 0 makes both zeros one
        pieces.append(keys.apply(_scrambled(bits)))
    return Halves.join(pieces)


class _Keys(NamedTuple):
    """A fixed odd number for each column. A digest is the sum of each entry's bits times its column's key."""

    keys: np.ndarray
    middle: int  # the first column of the second half

    @staticmethod
    def of(width: int, place: int) -> "_Keys":
        columns = np.arange(1, width + 1, dtype=np.uint64) + np.uint64(place << 40)
        return _Keys(_scrambled(columns) | np.uint64(1), width // 2)

    def apply(self, words: Any) -> Halves:
        """`words` is a dense or sparse matrix of uint64, whose sums wrap around."""
        keys, middle = self
        return Halves(words[:, :middle] @ keys[:middle], words[:, middle:] @ keys[middle:], len(keys))


def _digest_part(part: Any, place: int) -> Halves:
    if hasattr(part, "tocsr"):
        return _digest_sparse(part, place)
    if hasattr(part, "columns"):
        return _digest_columns([np.asarray(column) for column in _columns_of(part)], place)
    if isinstance(part, Tensor):
        return _digest_numbers(part.detach().to_dense(), place)
    array = _as_array(part)
    if array.dtype.kind in "biufc":
        return _digest_numbers(array, place)
    return _digest_columns(list(array.reshape(len(array), -1).T), place)


def _columns_of(table: Any) -> list[Any]:
    if hasattr(table, "iloc"):  # whose names may repeat
        return [column for _, column in table.items()]
    return [table[name] for name in getattr(table, "column_names", table.columns)]


def _as_array(part: Any) -> np.ndarray:
    if isinstance(part, list | tuple) and isinstance(part[0], str | bytes):
        return np.array(part, dtype=object)  # NumPy would pad every text to the longest
    try:
        array = np.asarray(part)
    except (ValueError, TypeError, RuntimeError):  # rows of several lengths, or objects of the caller's own
        return np.fromiter(part, dtype=object)
    return array if array.ndim else np.zeros(part.shape[0])  # what cannot be read tells no rows apart


def _digest_numbers(values: Tensor | np.ndarray, place: int) -> Halves:
    keys = _Keys.of(int(np.prod(values.shape[1:])), place)
    step = max(1, _NUMBERS_AT_ONCE // max(1, len(keys.keys)))
    pieces = []
    for start in range(0, len(values), step):
        some = values[start : start + step]
        if isinstance(some, Tensor):
            some = some.real.float().numpy(force=True)
        pieces.append(keys.apply(_words(some).reshape(len(some), -1)))
    return Halves.join(pieces)


def _digest_sparse(matrix: Any, place: int) -> Halves:
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    rows.data = _words(rows.data)
    return _Keys.of(rows.shape[1], place).apply(rows)


def _digest_columns(columns: list[np.ndarray], place: int) -> Halves:
    """Columns that may each be of another type."""
    keys = _Keys.of(len(columns), place)
    found = Halves.zeros(len(columns[0]), len(columns))
    for number, column in enumerate(columns):
        half = found.first if number < keys.middle else found.second
        half += _column_words(column) * keys.keys[number]
    return found


def _column_words(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "biufc":
        return _words(column)
    if column.dtype.kind in "mM":
        return _scrambled(column.astype(f"{column.dtype.kind}8[us]").view(np.uint64))
    entries = column.tolist()
    is_number = np.array([isinstance(entry, int | float | np.number | np.bool_) for entry in entries])
    words = np.empty(len(entries), np.uint64)
    words[is_number] = _words(column[is_number].astype(float))
    words[~is_number] = [_object_word(entry) for entry in column[~is_number]]
    return words


def _object_word(entry: Any) -> int:
    if not isinstance(entry, str):
        try:
            entry = fingerprint(entry)
        except NoFingerprint:
            entry = repr(entry)
    return int.from_bytes(hashlib.blake2b(entry.encode(errors="replace"), digest_size=8).digest())


def _words(numbers: np.ndarray) -> np.ndarray:
    """The bits of each number in float32, as uint64. Both zeros give 0, and every NaN gives the same."""
    with np.errstate(over="ignore", invalid="ignore"):
        single = np.add(numbers.real, np.float32(0), dtype=np.float32, casting="unsafe")
    single[np.isnan(single)] = np.nan
    bits = single.view(np.uint32)
    bits ^= bits >> 16  # whole numbers differ only in their high bits, which a product would soon push out
    return bits.astype(np.uint64)


def _scrambled(words: np.ndarray) -> np.ndarray:
    """SplitMix64's last step: one to one, and like a random function."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def _as_text(digests: np.ndarray) -> str:
    return base64.b64encode(digests.astype("<u8").tobytes()).decode()


def _from_text(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<u8").astype(np.uint64)
