"""Markers, against the camera that drew them."""

from functools import cache

import cv2
import numpy as np
import pytest

from crayfish_mm.animals.marker_sheet import sheet_image
from crayfish_mm.animals.markers import DICTIONARY, marker_scale
from crayfish_mm.animals.midline import path_length
from crayfish_mm.animals.record import Animal, as_points
from crayfish_mm.animals.scale import Scale, in_millimetres
from crayfish_mm.animals.scale_sources import fixed_camera
from crayfish_mm.cli import main
from crayfish_mm.common.images import Photo, write_jpeg
from crayfish_mm.data.sample.pairs import MARKER_MM, draw_view

drawn = cache(lambda index, markers=1: draw_view(5, index, False, markers=markers))


def photo(pixels):
    return Photo(pixels, *pixels.shape[1::-1])


def spine_length(view, scale, shrunk=1):
    return path_length(scale.to_plane(Scale(view.camera).to_plane(view.animal.spine) / shrunk))


@pytest.mark.parametrize(("index", "markers"), [(0, 1), (1, 1), (2, 3)])
def test_a_tilted_camera_is_corrected(index, markers):
    view = drawn(index, markers)
    scale = marker_scale(photo(view.pixels), MARKER_MM)
    assert len(scale.markers) == markers
    assert spine_length(view, scale) == pytest.approx(view.length_mm, rel=0.005)


@pytest.mark.parametrize("fault", ["absent", "corner covered", "stripe", "blurred", "shaken"])
def test_a_spoilt_marker_gives_no_scale(fault):
    pixels = drawn(0).pixels.copy()
    (middle,) = (scale := marker_scale(photo(pixels), MARKER_MM)).markers
    x, y, side = int(middle.real), int(middle.imag), int(MARKER_MM / scale.area_factor(middle) ** 0.5)
    if fault == "blurred":
        pixels = cv2.GaussianBlur(pixels, (0, 0), side / 20)
    elif fault == "shaken":
        pixels = cv2.blur(pixels, (side // 5, 1))
    else:
        left, top, right, bottom = {"absent": (-1, -1, 1, 1), "corner covered": (0.2, 0.2, 1, 1)}.get(
            fault, (-1, 0, 1, 0.15)
        )
        pixels[y + int(top * side) : y + int(bottom * side), x + int(left * side) : x + int(right * side)] = (
            150,
            60,
            40,
        )
    assert marker_scale(photo(pixels), MARKER_MM).homography is None


def page(*markers):
    pixels = np.full((900, 1200, 3), 255, np.uint8)
    for number, (x, y, side) in enumerate(markers):
        pixels[y : y + side, x : x + side] = DICTIONARY.generateImageMarker(700 + number, side)[..., None]
    return photo(pixels)


def test_markers_of_two_sizes_give_no_scale():
    assert marker_scale(page((50, 50, 120), (800, 600, 180)), 40).doubt == "markers disagree"
    assert marker_scale(page((50, 50, 120), (800, 600, 120)), 40).area_factor(500) == pytest.approx(1 / 9, rel=0.005)


def test_an_animal_far_from_a_tiny_marker_is_doubted():
    scale = marker_scale(page((20, 20, 36)), 10)
    near, far = (in_millimetres(Animal(box=(x, x, x + 40, x + 40), score=1), scale) for x in (60, 800))
    assert (near.doubts, far.doubts) == ((), ("far from the marker",))


def test_lengths_widths_and_areas_are_those_in_the_plane():
    camera = np.array([[3, 0.8, 100], [0.1, 2, 50], [1e-3, 2e-3, 1]])
    to_pixels = Scale(camera).to_plane
    corners = to_pixels(np.array([10, 110, 110 + 10j, 10 + 10j]))
    area = cv2.contourArea(np.c_[corners.real, corners.imag].astype(np.float32))
    line = to_pixels(np.linspace(10, 110, 13) + 5j)
    length = path_length(line)
    strip = Animal(box=(0, 0, 1, 1), score=1, midline=as_points(line), length=length, area=area, width=area / length)
    found = in_millimetres(strip, Scale(np.linalg.inv(camera)))
    assert (found.length, found.width, found.area) == pytest.approx((100, 10, 1000), rel=0.01)


def test_one_photograph_serves_a_fixed_camera_at_any_resolution(tmp_path):
    write_jpeg(tmp_path / "sheet.jpg", (view := drawn(1)).pixels)
    scale_of = fixed_camera(tmp_path / "sheet.jpg", MARKER_MM)
    half = scale_of(photo(np.zeros((480, 640, 3), np.uint8)))
    assert spine_length(view, half, shrunk=2) == pytest.approx(view.length_mm, rel=0.005)
    assert scale_of(photo(np.zeros((720, 1280, 3), np.uint8))).homography is None


@pytest.mark.parametrize("side", [25, 100])
def test_the_printed_sheet_measures_its_own_width(side):
    pixels = np.asarray(sheet_image(side).convert("L").reduce(4).convert("RGB"))
    scale = marker_scale(photo(pixels), side)
    assert path_length(scale.to_plane(np.array([0, pixels.shape[1]]) + 800j)) == pytest.approx(210, rel=0.003)


def test_the_sheet_is_a4_and_replaces_only_its_like(tmp_path):
    command = ["marker", "--out", str(path := tmp_path / "marker.pdf")]
    assert (main(command), main(command)) == (0, 0)
    assert b"/MediaBox [ 0 0 595.27" in path.read_bytes()
    path.write_bytes(b"%PDF my thesis")
    assert (main(command), path.read_bytes()) == (2, b"%PDF my thesis")
