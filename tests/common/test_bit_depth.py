"""Pictures with more than 8 bits a value."""

import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import from_pil, read_image
from crayfish_mm.data import thumbnails
from crayfish_mm.data.cache import resized_pixels
from crayfish_mm.data.records import Record
from crayfish_mm.detection.resize import ResizePlan
from tests.common.test_images import STORED

COLOUR = np.random.default_rng(0).integers(0, 240, (24, 32, 3), np.uint8)
GREY = COLOUR[..., 0]
LEVELS = {"grey": GREY, "colour": COLOUR}


def stored(levels, white, dtype="u2"):
    values = levels * (white / 255)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def tiff(values, planes=False, **changes):
    """An uncompressed TIFF file, written here because no library that we use writes every kind."""
    values, order = np.atleast_3d(values), ">" if values.dtype.byteorder == ">" else "<"
    height, width, channels = values.shape
    strips = channels if planes else 1
    size = values.nbytes // strips
    tags = {256: width, 257: height, 258: [8 * values.itemsize] * channels, 259: 1, 262: 2 if channels > 2 else 1}
    tags |= {273: [8 + size * strip for strip in range(strips)], 277: channels, 278: height, 279: [size] * strips}
    tags |= {284: 1 + planes, 339: ["?uif".index(values.dtype.kind)] * channels} | ({338: 2} if channels == 4 else {})
    tags |= {{"width": 256, "photometric": 262, "orientation": 274}[name]: value for name, value in changes.items()}
    body, entries = (values.transpose(2, 0, 1) if planes else values).tobytes(), b""
    for tag, value in sorted(tags.items()):
        packed = np.array(value, f"{order}u4").tobytes()
        entries += struct.pack(f"{order}HHI", tag, 4, len(packed) // 4)
        entries += packed if len(packed) == 4 else struct.pack(f"{order}I", 8 + len(body))
        body += packed
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def encoded(suffix):
    return lambda values: cv2.imencode(suffix, np.atleast_3d(values)[..., ::-1])[1].tobytes()


WRITERS = {
    "png": encoded(".png"),
    "lzw tiff": encoded(".tif"),
    "tiff": tiff,
    "big-endian tiff": lambda values: tiff(values.astype(">u2")),
    "planar tiff": lambda values: tiff(values, planes=values.ndim == 3),
}


def assert_shows(pixels, levels):
    assert pixels.shape == COLOUR.shape
    assert np.abs(pixels.astype(int) - np.atleast_3d(levels)).max() <= 1


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", LEVELS)
def test_a_16_bit_file_shows_the_same_picture_however_many_bits_it_uses(kind, writer, bits):
    assert_shows(read_image(WRITERS[writer](stored(LEVELS[kind], 2**bits - 1))).pixels, LEVELS[kind])


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("i2", 4095), ("i4", 4095), ("i4", 2**24 - 1), ("f4", 1), ("f4", 255), ("f4", 4095), ("f4", 65535), ("f8", 1)],
)
@pytest.mark.parametrize("kind", LEVELS)
def test_wider_integers_and_floats(kind, dtype, white):
    assert_shows(read_image(tiff(stored(LEVELS[kind], white, dtype))).pixels, LEVELS[kind])


def test_unsigned_32_bits_and_white_at_zero():
    assert_shows(read_image(tiff(stored(GREY, 2**32 - 1, "u4"))).pixels, GREY)
    assert_shows(read_image(tiff(stored(255 - GREY, 4095), photometric=0)).pixels, GREY)


@pytest.mark.parametrize("brightest", [0.003, 4095 / 65535, 1.1, 7.5, 270, 1e12])
def test_floats_in_no_usual_range_are_stretched(brightest):
    levels = GREY / GREY.max() * 255
    assert_shows(read_image(tiff(stored(levels, brightest, "f4"))).pixels, levels)


@pytest.mark.parametrize(("dtype", "odd", "shown"), [("u2", 65535, 255), ("f4", np.inf, 255), ("f4", np.nan, 0)])
def test_one_odd_pixel_does_not_darken_the_others(dtype, odd, shown):
    values, levels = stored(COLOUR, 4095, dtype), COLOUR.copy()
    values[3, 4], levels[3, 4] = odd, shown
    assert_shows(read_image(tiff(values)).pixels, levels)


def test_a_small_bright_animal_on_a_dark_ground_keeps_its_range():
    levels = GREY // 32
    levels[:3, :3] = 200
    assert_shows(read_image(tiff(stored(levels, 65535))).pixels, levels)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_black_picture_stays_black(dtype):
    assert not read_image(tiff(np.zeros(COLOUR.shape, dtype))).pixels.any()


@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("opaque", [4095, 65535])
def test_opacity_has_a_range_of_its_own(opaque, planes):
    values, levels = np.dstack([stored(COLOUR, 4095), np.full(GREY.shape, opaque, "u2")]), COLOUR.copy()
    values[:5, :, 3], levels[:5] = 0, 255
    assert_shows(read_image(tiff(values, planes)).pixels, levels)


@pytest.mark.parametrize(("dtype", "planes"), [("u2", False), ("u2", True), ("f4", False)])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_applied_once(orientation, dtype, planes):
    content = tiff(stored(STORED[orientation](COLOUR), 4095, dtype), planes, orientation=orientation)
    assert_shows(read_image(content).pixels, COLOUR)
    thumbnail = thumbnails.thumbnail_of(content)
    assert (thumbnail.width, thumbnail.height, thumbnail.orientation) == (32, 24, orientation)


@pytest.mark.parametrize("writer", ["png", "tiff"])
def test_training_thumbnails_and_a_callers_own_image_agree(tmp_path, writer):
    (path := tmp_path / f"a.{writer}").write_bytes(WRITERS[writer](stored(COLOUR, 4095)))
    assert_shows(resized_pixels(Record(path.name, path, 32, 24, []), ResizePlan.fit(32, 24, 32, "letterbox")), COLOUR)
    assert thumbnails.thumbnail_of(path).grey().mean() == pytest.approx(COLOUR.mean(), abs=3)
    with Image.open(path) as image:
        for _ in range(2):
            assert_shows(from_pil(image).pixels, COLOUR)


def test_the_caches_do_not_serve_what_an_older_decoder_made(tmp_path, monkeypatch):
    (path := tmp_path / "a.tif").write_bytes(tiff(stored(GREY, 4095)))
    record, frame = Record(path.name, path, 32, 24, []), ResizePlan.fit(32, 24, 32, "letterbox")
    with monkeypatch.context() as older:
        older.setattr(thumbnails, "DECODER_VERSION", 1)
        older.setattr("crayfish_mm.common.bit_depth.white_level", lambda values: 65535)
        assert max(resized_pixels(record, frame).max(), thumbnails.thumbnail_of(path).grey().max()) < 16
    assert min(resized_pixels(record, frame).max(), thumbnails.thumbnail_of(path).grey().max()) > 200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tiff(stored(COLOUR, 1, "f2")), "3 channels of 16-bit values"),
        (tiff(np.zeros((4, 4, 5), "u2"), photometric=1), "5 channels"),
        (tiff(stored(COLOUR, 1, "f4"), width=20_000_000), "limit of 250,000,000 pixels"),
        (WRITERS["png"](stored(COLOUR, 4095))[:-200], "truncated"),
        (tiff(stored(COLOUR, 1, "f4"), width=2_000_000), "damaged"),
        (b"II*", "not a readable image"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(CrayfishError, match=message):
        read_image(content)
