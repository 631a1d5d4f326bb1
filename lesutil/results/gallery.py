"""How a reader can see a row: its picture, its file's name, or its cells. Only the rows that are shown are read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils import data

from lesutil.base.errors import InputError
from lesutil.base.seeds import keeping_randomness
from lesutil.inputs.batches import count_rows, split_batch
from lesutil.inputs.examples import is_data_set
from lesutil.inputs.loaders import item_of

_LARGEST = 128  # pixels along a picture's side
_SMALLEST = 4  # an array with a shorter side is taken for no picture
_MOST_NUMBERS = 40  # of a vector without names. A longer one says nothing to a reader
_LABELS = ("label", "labels")


class Look(NamedTuple):
    picture: Image.Image | None = None
    file: str | None = None
    cells: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Shelf:
    """The training or the test examples. They are the caller's own objects, and no copy."""

    inputs: Any = None  # a Dataset, or a table, array or list with an entry for each row, or a mapping of such
    files: Sequence[Any] | None = None

    @staticmethod
    def of(given: Any, count: int) -> "Shelf":
        """From one side of a call. It is empty if the rows cannot be found again by their numbers, as a stream's."""
        inputs = _inputs_of(given, count)
        return Shelf(inputs, _files_of(inputs)) if _length_of(inputs) == count else Shelf()

    def with_given(self, given: Any, files: Any, count: int, name: str) -> "Shelf":
        """With these examples and these files in place of its own, unless they are None."""
        shelf = self if given is None else Shelf.of(given, count)
        if given is not None and shelf.inputs is None:
            raise InputError(
                f"{name} must have an entry for each of the {count:,} rows that the result was made from, in their "
                "order: an array of images, a table, a list of texts, or a Dataset."
            )
        if files is None:
            return shelf
        if isinstance(files, str | os.PathLike) or len(files := list(files)) != count:
            raise InputError(f"{name}_files must be a list with a name for each of the {count:,} rows.")
        return replace(shelf, files=files)

    def look(self, row: int) -> Look:
        file = None if self.files is None else str(self.files[row])
        pictures, cells = [], {}
        for name, part in self._parts(row).items():
            picture = _picture_of(part)
            if picture is None:
                cells.update(_cells_of(name, part))
            else:
                pictures.append(picture)
        return Look(pictures[0] if pictures else None, file, cells)

    def _parts(self, row: int) -> Mapping[Any, Any]:
        """Of one row, by name. An only part has the name None."""
        inputs = self.inputs
        if inputs is None:
            return {}
        if hasattr(inputs, "columns") and hasattr(inputs, "iloc"):  # by column, since a row's integers would be floats
            return {name: inputs.iloc[row, place] for place, name in enumerate(inputs.columns)}
        if hasattr(inputs, "iter_rows"):  # polars
            return inputs.row(row, named=True)
        if isinstance(inputs, Mapping):
            return {name: _entry(part, row) for name, part in inputs.items()}
        if not is_data_set(inputs):
            return {None: _entry(inputs, row)}
        with keeping_randomness():
            item = item_of(inputs, row)
        if isinstance(item, tuple | list):
            item = item[0]
        if isinstance(item, Mapping):
            return {name: part for name, part in item.items() if name not in _LABELS}
        return {None: item}


@dataclass(frozen=True)
class Gallery:
    train: Shelf = Shelf()
    test: Shelf = Shelf()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A pickled result holds none of the examples, as a saved one does not."""
        return Gallery, ()


def _inputs_of(given: Any, count: int) -> Any:
    if isinstance(given, data.DataLoader):
        return None if given.batch_sampler is None else given.dataset  # without one, its items are whole batches
    if isinstance(given, Mapping):
        return {name: part for name, part in given.items() if name not in _LABELS}
    if isinstance(given, tuple | list) and len(given) > 1 and count_rows(given[-1]) == count:
        is_list_of_rows = isinstance(given, list) and len(given) == count
        if not is_list_of_rows:
            inputs, _ = split_batch(given, "train", is_whole=True)
            return inputs.kwargs or inputs.args[0]
    return given


def _length_of(inputs: Any) -> int | None:
    if isinstance(inputs, Mapping):
        return count_rows(next(iter(inputs.values()), None))
    if isinstance(inputs, data.IterableDataset):
        return None
    if is_data_set(inputs) and hasattr(inputs, "__len__"):
        return len(inputs)
    return count_rows(inputs)


def _files_of(dataset: Any) -> list[Any] | None:
    """Those of torchvision's ImageFolder, or of a Subset of one."""
    if isinstance(dataset, data.Subset):
        files = _files_of(dataset.dataset)
        return None if files is None else [files[row] for row in dataset.indices]
    samples = getattr(dataset, "samples", None) if isinstance(dataset, data.Dataset) else None
    if not isinstance(samples, list) or len(samples) != _length_of(dataset):
        return None
    if all(isinstance(sample, tuple) and isinstance(sample[0], str | os.PathLike) for sample in samples):
        return [file for file, *_ in samples]
    return None


def _entry(part: Any, row: int) -> Any:
    if hasattr(part, "tocsr"):
        return part.tocsr()[[row]].toarray()[0]
    return getattr(part, "iloc", part)[row]


def _as_array(part: Any) -> np.ndarray | None:
    if isinstance(part, Tensor):
        return part.detach().to_dense().cpu().double().numpy()
    return part if isinstance(part, np.ndarray) else None


def _picture_of(part: Any) -> Image.Image | None:
    """Its numbers are stretched to the full range, since they may have been normalised."""
    if isinstance(part, Image.Image):
        part = np.asarray(part if part.mode in ("L", "I", "I;16", "F") else part.convert("RGB"))
    pixels = _as_array(part)
    if pixels is None or pixels.dtype.kind not in "biuf":
        return None
    if pixels.ndim == 3 and len(pixels) in (1, 3):  # channels first
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or min(pixels.shape[:2]) < _SMALLEST:
        return None
    pixels = np.nan_to_num(pixels.astype(float))
    spread = np.ptp(pixels)
    stretched = (pixels - pixels.min()) / spread if spread else np.zeros_like(pixels)
    picture = Image.fromarray((255 * stretched).astype(np.uint8))
    picture.thumbnail((_LARGEST, _LARGEST))
    return picture


def _cells_of(name: Any, part: Any) -> dict[str, Any]:
    array = _as_array(part)
    if array is None:
        return {} if isinstance(part, list | tuple | Mapping) else {"input" if name is None else str(name): part}
    if array.ndim > 1 or array.size > _MOST_NUMBERS:
        return {}
    prefix = "x" if name is None else name
    if array.ndim == 0:
        return {str(prefix): array.item()}
    return {f"{prefix}[{place}]": value for place, value in enumerate(array.tolist())}
