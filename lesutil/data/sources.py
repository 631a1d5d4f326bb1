"""From the name of a source to its images, decoded once and cached by content."""

import bisect
import difflib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lesutil.base.cache import Cache
from lesutil.base.device import require_memory
from lesutil.base.errors import InputError, first_few
from lesutil.base.fingerprint import fingerprint
from lesutil.base.progress import track
from lesutil.data.arrays import digits_catalogue, npz_catalogue
from lesutil.data.catalogue import Catalogue, complete
from lesutil.data.cifar10 import find_cifar10
from lesutil.data.cifar_files import CLASS_NAMES, batch_catalogue, batch_name
from lesutil.data.containers import READ_ERRORS, File, content_digest, open_files
from lesutil.data.decoding import IMAGE_SUFFIXES, as_bytes, white_level
from lesutil.data.download import DownloadError
from lesutil.data.folders import folder_catalogue
from lesutil.data.images import ImageData, Split
from lesutil.data.parquet import is_parquet_split, parquet_catalogue

DIGITS = "scikit-learn's digits"
_CIFAR10_SIZES = (50_000, 10_000)
_CIFAR10_PIXELS = 32


@dataclass(frozen=True)
class SourceImages(ImageData):
    """Images that remember where each image is in its source, so that a user can go and look."""

    train_files: tuple[str, ...] = ()
    test_files: tuple[str, ...] = ()
    train_available: int = 0  # how many training images the source has, before any draw
    notes: str = ""  # how the source was read, where a user might not expect it
    origin: str = ""  # which download this is and why, if it is one

    def draw(self, per_class: int, seed: int, test_per_class: int | None = None) -> "SourceImages":
        train, test = _drawn_rows(self.train.labels, self.test.labels, per_class, seed, test_per_class)
        return replace(
            self,
            train=Split(self.train.images[train], self.train.labels[train]),
            test=Split(self.test.images[test], self.test.labels[test]),
            train_files=tuple(self.train_files[row] for row in train.tolist()),
            test_files=tuple(self.test_files[row] for row in test.tolist()),
        )


@dataclass(frozen=True)
class _Request:
    pixels: int
    limit: int | None
    seed: int


def load_images(
    source: str | None, *, cache: Cache, pixels: int = 32, limit: int | None = None, seed: int = 0
) -> SourceImages:
    """The images of `source`, else of LESUTIL_DATA, else CIFAR-10, else the digits with a notice that says so.

    With a `limit`, each split is cut to that many images by a seeded draw that trims the largest classes first, and
    no other image is decoded.
    """
    if pixels < 1:
        raise InputError(f"pixels must be at least 1, not {pixels}.")
    request = _Request(pixels, limit, seed if limit else 0)
    if named := str(source or "").strip() or os.environ.get("LESUTIL_DATA", "").strip():
        return _load_named(named, request, cache)
    try:
        return _load_named("cifar10", request, cache)
    except DownloadError as error:
        notice = f"This run is a demonstration on {DIGITS}, and is not compared with the paper. {error}"
        return replace(_load_named("digits", request, cache), notice=notice)


def _load_named(source: str, request: _Request, cache: Cache) -> SourceImages:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    exists = os.path.exists(path)  # noqa: PTH110 (Path.exists raises for a name that is too long)
    keyword = source if exists else re.sub(r"[-_ ]", "", source.lower())
    if keyword == "digits":
        return _load(DIGITS, "digits", lambda: nullcontext(digits_catalogue()), request, cache)
    if keyword == "cifar10":
        found = find_cifar10(cache.folder)
        return replace(_load_path(found.path, request, cache), origin=found.why)
    if not exists:
        raise _not_found(source, path)
    return _load_path(path, request, cache)


def _not_found(source: str, path: Path) -> InputError:
    if "://" in source:
        return InputError(f"The data source {source!r} is an address. Download it, and give its path.")
    neighbours = [str(other) for other in path.parent.glob("*")]
    nearest = difflib.get_close_matches(str(path), ["cifar10", "digits", *neighbours], n=1, cutoff=0.8)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(
        f"The data source {str(path.absolute())!r} does not exist.{hint} "
        "Give cifar10, digits, or the path of a folder, an archive or an .npz."
    )


def _load_path(path: Path, request: _Request, cache: Cache) -> SourceImages:
    name = Path(os.path.normpath(path.absolute())).name.encode(errors="backslashreplace").decode()
    try:
        digest = content_digest(path, _is_read)
        return _load(name, digest, lambda: _open_catalogue(path), request, cache)
    except InputError as error:
        raise InputError(f"The data source {name!r} cannot be used: {error}") from None
    except READ_ERRORS as error:
        raise InputError(f"The data source {name!r} cannot be read: {error}.") from None


def _is_read(file: File) -> bool:
    return file.suffix in IMAGE_SUFFIXES or batch_name(file) is not None or is_parquet_split(file)


@contextmanager
def _open_catalogue(path: Path) -> Iterator[Catalogue]:
    with open_files(path) as files:
        if path.is_file() and files and all(file.suffix == ".npy" for file in files):
            yield npz_catalogue(path)
        elif any(map(batch_name, files)):
            yield batch_catalogue(files)
        elif any(map(is_parquet_split, files)) and not any(file.suffix in IMAGE_SUFFIXES for file in files):
            yield parquet_catalogue(files)
        else:
            yield folder_catalogue(files)


def _load(
    name: str, digest: str, opened: Callable[[], AbstractContextManager[Catalogue]], request: _Request, cache: Cache
) -> SourceImages:
    def decode() -> dict[str, Any]:
        with opened() as catalogue:
            return _decode(catalogue, request)

    stored = cache.get("images", (digest, request), decode)
    if stored["notes"]:
        print(f"{name}: {stored['notes']}", file=sys.stderr)  # not a notice: these are the data that were asked for
    return SourceImages(
        name=stored["cifar10_name"] or name,
        hash=stored["hash"],
        class_names=stored["class_names"],
        train=Split(*stored["train"]),
        test=Split(*stored["test"]),
        is_cifar10=bool(stored["cifar10_name"]) and request.pixels == _CIFAR10_PIXELS,
        notes=stored["notes"],
        train_files=tuple(stored["train_files"].split("\0")),
        test_files=tuple(stored["test_files"].split("\0")),
        train_available=stored["train_available"],
    )


def _decode(catalogue: Catalogue, request: _Request) -> dict[str, Any]:
    complete(catalogue)
    labels, class_names, pixels = catalogue.labels, tuple(catalogue.class_names), request.pixels
    train, test = (~catalogue.is_test).nonzero()[:, 0], catalogue.is_test.nonzero()[:, 0]
    like_cifar10 = class_names == CLASS_NAMES and (len(train), len(test)) == _CIFAR10_SIZES
    available = len(train)
    if request.limit is not None:
        caps = [_class_cap(labels[rows], request.limit) for rows in (train, test)]
        drawn = _drawn_rows(labels[train], labels[test], caps[0], request.seed, caps[1])
        train, test = train[drawn[0]], test[drawn[1]]
    rows = torch.cat([train, test])
    images, sizes = _decode_rows(catalogue, rows.tolist(), pixels)
    splits = list(zip(images.split([len(train), len(test)]), (labels[train], labels[test]), strict=True))
    is_cifar10 = like_cifar10 and sizes == {(_CIFAR10_PIXELS, _CIFAR10_PIXELS)}
    return {
        "cifar10_name": (f"CIFAR-10 ({catalogue.copy})" if catalogue.copy else "CIFAR-10") if is_cifar10 else "",
        "hash": fingerprint(class_names, splits),
        "class_names": class_names,
        "train": splits[0],
        "test": splits[1],
        "train_available": available,
        "notes": " ".join(catalogue.notes),
        "train_files": "\0".join(catalogue.names[row] for row in train.tolist()),  # one string loads much faster
        "test_files": "\0".join(catalogue.names[row] for row in test.tolist()),
    }


def _decode_rows(catalogue: Catalogue, rows: list[int], pixels: int) -> tuple[Tensor, set[tuple[int, int]]]:
    """The images of these rows, and the sizes at which they are stored."""
    work = f"holding {len(rows):,} images of {pixels} x {pixels} pixels"
    require_memory(len(rows) * 3 * pixels**2, torch.device("cpu"), work, "Use fewer images, or fewer pixels.")
    images = np.empty((len(rows), 3, pixels, pixels), np.uint8)
    places, sizes = {row: place for place, row in enumerate(rows)}, set()
    deep, peak, transparent = {}, 0, []
    for row, image, size in track(catalogue.decode(rows, pixels), "decoding images", len(rows)):
        sizes.add(size)
        if image.mode == "F":
            deep[row], peak = np.asarray(image).round().clip(0, 65535).astype(np.uint16), max(peak, image.info["peak"])
        else:
            images[places[row]] = np.asarray(image).transpose(2, 0, 1)
            transparent += [catalogue.names[row]] * bool(image.info["ground"])
    white = white_level([np.array(peak)])
    for row, values in deep.items():
        images[places[row]] = as_bytes(values, white)
    if deep and white < 65535:
        catalogue.notes.append(f"The 16-bit images reach {peak:,}, so {white:,} is taken as white.")
    if transparent:
        catalogue.notes.append(
            f"Laid on white, or on black if all white, for their transparency: {first_few(transparent, 1)}."
        )
    return torch.from_numpy(images), sizes


def _class_cap(labels: Tensor, limit: int) -> int:
    """The most images that each class may keep, for no more than `limit` in all."""
    counts = labels.unique(return_counts=True)[1]
    if limit < len(counts):
        raise InputError(f"it has {len(counts):,} classes, and the limit of {limit:,} images is not one for each.")
    caps = range(1, int(counts.max()) + 1)
    return bisect.bisect_right(caps, limit, key=lambda cap: int(counts.clamp(max=cap).sum()))


def _drawn_rows(
    train_labels: Tensor, test_labels: Tensor, per_class: int, seed: int, test_per_class: int | None = None
) -> tuple[Tensor, Tensor]:
    """The rows that `ImageData.draw` takes, found by drawing from row numbers in place of images."""
    train, test = (Split(torch.arange(len(labels)), labels) for labels in (train_labels, test_labels))
    drawn = ImageData("", "", (), train, test).draw(per_class, seed, test_per_class)
    return drawn.train.images, drawn.test.images
