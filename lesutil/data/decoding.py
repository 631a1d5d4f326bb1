"""From an image file or an array to an upright RGB square."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lesutil.data.catalogue import Decoder
from lesutil.data.containers import READ_ERRORS
from lesutil.errors import InputError

JPEG_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif"}
_OTHER_SUFFIXES = {".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"}
# Pillow alone cannot read the last two. They are listed so that such a photograph is named, not passed over.
IMAGE_SUFFIXES = JPEG_SUFFIXES | _OTHER_SUFFIXES | {".heic", ".heif"}
_OVERSHOOT = 0.01  # resampling in floats leaves pixels just outside their range


@functools.cache
def _formats() -> tuple[str, ...]:
    """Only these are tried, whatever a file holds: for some others, Pillow starts another program."""
    known = Image.registered_extensions()
    return tuple({known[suffix]: None for suffix in known if suffix in IMAGE_SUFFIXES})


def decode_file(stream: IO[bytes], pixels: int) -> tuple[Image.Image, tuple[int, int]]:
    """The image as a square, and its size as stored."""
    image: Image.Image = Image.open(stream, formats=_formats())
    size = image.size
    image.draft(None, (4 * pixels, 4 * pixels))  # a large JPEG decodes much faster at a fraction of its size
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these at 255
        values = np.asarray(image)
        image = Image.fromarray(as_bytes(values, 65535 if image.mode.startswith("I;16") else white_level([values])))
    elif image.mode == "P":
        image = image.convert("RGBA")  # straight to RGB, a palette with transparency draws a warning
    return square(image, pixels), size


def decode_named(name: str, opener: Callable[[], IO[bytes]], pixels: int) -> tuple[Image.Image, tuple[int, int]]:
    try:
        with opener() as stream:
            return decode_file(stream, pixels)
    except (*READ_ERRORS, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "its format is not one that Pillow knows" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"the image {name!r} is broken ({reason}). Replace or remove it.") from None


def array_decoder(images: Sequence[np.ndarray], white: int = 255) -> Decoder:
    """For images of shape height x width, or height x width x channels."""

    def decode(rows: Sequence[int], pixels: int) -> Iterator[tuple[int, Image.Image, tuple[int, int]]]:
        for row in rows:
            image = Image.fromarray(as_bytes(images[row], white))
            yield row, square(image, pixels), image.size

    return decode


def square(image: Image.Image, pixels: int) -> Image.Image:
    """The largest central square, in RGB, at this size."""
    image = image.convert("RGB")
    return image if image.size == (pixels, pixels) else ImageOps.fit(image, (pixels, pixels), Image.Resampling.BICUBIC)


def white_level(arrays: Sequence[np.ndarray]) -> int:
    """The value that stands for white: the lowest of the usual three that covers these pixels."""
    low, high = np.min([array.min() for array in arrays]), np.max([array.max() for array in arrays])
    if not -_OVERSHOOT <= low <= high <= 65535:
        raise ValueError(f"pixels run from {low:g} to {high:g}, not within 0 to 1, 255 or 65,535")
    return next(level for level in (1, 255, 65535) if high <= level + _OVERSHOOT)


def as_bytes(values: np.ndarray, white: int) -> np.ndarray:
    if values.dtype == np.uint8 and white == 255:
        return values
    return (values.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
