import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lesutil.data.decoding import decode_file

COLOURS = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
GREYS = COLOURS[..., 0]


def decoded(image, format, pixels=32, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return np.asarray(decode_file(io.BytesIO(buffer.getvalue()), pixels)[0])


@pytest.mark.parametrize("mode, format", [("RGB", "BMP"), ("RGBA", "PNG"), ("CMYK", "TIFF"), ("RGB", "PPM")])
def test_colour_modes(mode, format):
    assert np.array_equal(decoded(Image.fromarray(COLOURS).convert(mode), format), COLOURS)


@pytest.mark.parametrize(
    "values, format",
    [
        (GREYS, "PNG"),
        (GREYS, "GIF"),
        (np.dstack([GREYS, np.full_like(GREYS, 255)]), "PNG"),
        (GREYS.astype(np.uint16) * 257, "PNG"),
        (GREYS.astype(np.uint16) * 257, "TIFF"),
        (GREYS.astype(np.int32) * 257, "PPM"),
        (GREYS.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_greys_of_any_depth(values, format, folder, load):
    Image.fromarray(values).save(buffer := io.BytesIO(), format)
    data = load(folder({f"{name}/{number}.{format}": buffer.getvalue() for name in "ab" for number in "12"}))
    assert np.array_equal(data.train.images[0], [GREYS] * 3)


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency():
    image = Image.fromarray(COLOURS).quantize(16)
    expected = np.where(np.asarray(image)[..., None] == 0, 255, image.convert("RGB"))
    assert np.array_equal(decoded(image, "PNG", transparency=bytes([0] + [255] * 15)), expected)


def test_a_cmyk_jpeg_is_not_inverted():
    image = Image.new("RGB", (32, 32), (200, 40, 90)).convert("CMYK")
    assert np.abs(decoded(image, "JPEG") - np.array([200, 40, 90])).max() <= 3


def test_exif_rotation():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    assert np.array_equal(decoded(Image.fromarray(np.rot90(COLOURS)), "PNG", exif=exif), COLOURS)


def test_a_wide_image_gives_its_centre():
    assert np.array_equal(decoded(Image.fromarray(np.pad(COLOURS, ((0, 0), (8, 8), (0, 0)))), "PNG"), COLOURS)


def test_a_large_jpeg_is_close_to_a_full_decoding():
    photo = Image.fromarray(COLOURS[:6, :8]).resize((1600, 1200), Image.Resampling.BICUBIC)
    assert np.abs(decoded(photo, "JPEG", quality=95).astype(int) - decoded(photo, "PNG")).max() <= 6


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 64))
def test_any_size_becomes_the_square(width, height, pixels):
    square = decoded(Image.new("RGB", (width, height), (7, 99, 250)), "PNG", pixels)
    assert np.array_equal(square, np.broadcast_to([7, 99, 250], (pixels, pixels, 3)))
