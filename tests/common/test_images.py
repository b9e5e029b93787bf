import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import MAX_FILE_BYTES, find_images, read_image, write_jpeg
from tests.data.labelled import texture, write, write_image

# What a camera stores of an upright picture, by the EXIF standard's table of where row 0 and column 0 lie.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.transpose(1, 0, 2),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].transpose(1, 0, 2),
    8: lambda a: np.rot90(a, -1),
}


def close(first, second, tolerance=8):
    return first.shape == second.shape and np.abs(first.astype(int) - second).mean() < tolerance


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_applied_once(tmp_path, orientation, suffix):
    upright = texture(1, 80, 60)
    photo = read_image(write_image(tmp_path / f"a{suffix}", STORED[orientation](upright), orientation))
    assert (photo.width, photo.height) == (80, 60)
    assert close(photo.pixels, upright)


def test_real_photographs_of_each_orientation_look_alike(real_data):
    first, *others = (read_image(path, 200) for path in find_images(real_data / "formats/exif_orientation"))
    assert len(others) == 3
    assert all(close(first.pixels, other.pixels) for other in others)


def test_a_reduced_decode_keeps_the_original_size(tmp_path):
    photo = read_image(write_image(tmp_path / "a.jpg", texture(0, 800, 600), orientation=6), long_side=150)
    assert (photo.width, photo.height, photo.pixels.shape) == (600, 800, (200, 150, 3))


def test_mpo_gives_its_first_frame_and_trailing_bytes_are_harmless(tmp_path):
    first, second, path = texture(1), texture(2), tmp_path / "a.JPG"
    Image.fromarray(first).save(path, "MPO", save_all=True, append_images=[Image.fromarray(second)], quality=95)
    assert close(read_image(path).pixels, first)
    assert close(read_image(write_image(tmp_path / "b.jpg", first).read_bytes() + b"motion photo").pixels, first)


def test_heic_is_turned_upright_once():
    """The file stores 96x64 with a white top-left quarter, and a quarter turn clockwise."""
    photo = read_image(Path(__file__).with_name("turned.heic"))
    assert (photo.width, photo.height) == (64, 96)
    assert (photo.pixels[24::48, 16::32, 0] > 128).tolist() == [[False, True], [False, False]]


@pytest.mark.parametrize(
    ("mode", "value", "suffix", "expected"),
    [
        ("L", 100, ".png", [100] * 3),
        ("1", 1, ".png", [255] * 3),
        ("I;16", 100 * 257, ".png", [100] * 3),
        ("I;16", 100 * 257, ".tif", [100] * 3),
        ("F", 0.2, ".tif", [51] * 3),
        ("RGBA", (9, 8, 7, 255), ".png", [9, 8, 7]),
        ("RGBA", (9, 8, 7, 0), ".png", [255] * 3),
        ("LA", (0, 0), ".png", [255] * 3),
        ("CMYK", (0, 255, 255, 0), ".tif", [255, 0, 0]),
    ],
)
def test_every_pixel_type_becomes_rgb(tmp_path, mode, value, suffix, expected):
    Image.new(mode, (4, 3), value).save(path := tmp_path / f"a{suffix}")
    assert read_image(path).pixels.tolist() == [[expected] * 4] * 3


def test_non_ascii_paths_are_written_found_and_read(tmp_path):
    write_jpeg(path := tmp_path / "小龙虾" / "图 1.JPG", texture(0))
    for junk in ("小龙虾/._图 1.JPG", "__MACOSX/a.jpg", "x-anylabeling-exif-backup/a.jpg", "folder.jpg/notes.txt"):
        write(tmp_path / junk, "")
    (tmp_path / "小龙虾" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [path]
    assert close(read_image(path).pixels, texture(0))


@pytest.mark.parametrize("keep", [0, 0.1, 0.9])
def test_a_cut_off_file_is_an_error_with_its_path(tmp_path, keep):
    content = write_image(path := tmp_path / "图.jpg", texture(0, 200, 200)).read_bytes()
    path.write_bytes(content[: int(len(content) * keep)])
    with pytest.raises(CrayfishError, match=r"图\.jpg"):
        read_image(path)


@pytest.mark.parametrize("side", [16_000, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    content = write_image(tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(CrayfishError, match="limit of 250,000,000 pixels"):
        read_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def test_too_large_a_file_is_refused(tmp_path):
    with write_image(path := tmp_path / "a.jpg").open("ab") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(CrayfishError, match="limit of 512 MiB"):
        read_image(path)
