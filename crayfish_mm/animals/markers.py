"""The plane of the table, from ArUco 4x4 markers that lie on it."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.parts import Points
from crayfish_mm.animals.scale import Scale
from crayfish_mm.common.images import Photo

DETAIL = 1536
"""A photograph is decoded at least this long to look for markers."""

DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_1000)  # It begins with the 50, 100 and 250.
CELLS = 6
"""Along a marker's side: four of pattern, and its black border."""

_QUICK_SIDE, _LARGEST_SIDE = 1024, 4096
_SMALLEST, _AMPLE = 20, 90  # A marker's side in pixels: to be used at all, and to need no finer picture.
_LEAST_LIKENESS = 0.93  # Correlation with the pattern, which blur or something lying on it lowers.
_CORNER_NOISE = 0.04  # Pixels.
_MOST_MISFIT = 0.02  # Of a marker's side.
_MOST_MARKERS = 24
_SQUARE = np.array([0, 1, 1 + 1j, 1j])


@dataclass(frozen=True)
class _Marker:
    """`corners` are in pixels of the original, and `side` in those of the picture that it was found in."""

    corners: Points
    side: float


def marker_scale(photo: Photo, side_mm: float) -> Scale:
    """The scale from every clear marker, each a black square of `side_mm`. They may lie anywhere on the table."""
    photo = photo.at_least(DETAIL)
    markers, seen = _find(photo, _QUICK_SIDE)
    if not markers or min(marker.side for marker in markers) < _AMPLE:
        finer = photo.at_least(_LARGEST_SIDE * 3 // 4)
        if finer is not photo or (not markers and max(photo.pixels.shape) > _QUICK_SIDE):
            closer, seen_closer = _find(finer, _QUICK_SIDE if markers else _LARGEST_SIDE)
            markers, seen = closer or markers, seen or seen_closer
    if not markers:
        return Scale(None, "marker unclear" if seen else "no marker")
    markers = sorted(markers, key=lambda marker: -marker.side)[:_MOST_MARKERS]
    corners = np.array([marker.corners for marker in markers])
    homography = cv2.getPerspectiveTransform(_pairs(corners[0]), _pairs(_SQUARE))
    if markers[1:]:
        homography, misfit = _joint_fit(corners, homography)
        if misfit > _MOST_MISFIT:
            return Scale(None, "markers disagree")
    # The tilt is read from how much the marker's far side is shorter, and an error in that grows with the distance.
    side, middles = float(np.abs(corners[0] - np.roll(corners[0], 1)).mean()), corners.mean(axis=1)
    drift = 4 * _CORNER_NOISE / (markers[0].side * side * len(markers))
    return Scale(np.diag([side_mm, side_mm, 1]) @ homography, markers=middles.tolist(), drift=drift, marker_mm=side_mm)


def _find(photo: Photo, search_side: int) -> tuple[list[_Marker], bool]:
    """The clear markers, and whether any was seen at all."""
    grey = cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2GRAY)
    step = -(-max(grey.shape) // search_side)
    if min(grey.shape) < _SMALLEST * step:
        return [], False
    small = cv2.resize(grey, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA) if step > 1 else grey
    options = cv2.aruco.DetectorParameters()
    options.errorCorrectionRate, options.minMarkerPerimeterRate = 0, 60 / max(small.shape)
    options.adaptiveThreshWinSizeMin, options.adaptiveThreshWinSizeMax, options.adaptiveThreshWinSizeStep = 7, 27, 20
    options.minMarkerDistanceRate = 0.03  # Or the edge of a narrow white margin is taken in the marker's place.
    outlines, numbers, _ = cv2.aruco.ArucoDetector(DICTIONARY, options).detectMarkers(small)
    markers = []
    for outline, number in zip(outlines, np.ravel(numbers) if outlines else (), strict=True):
        rough = (outline[0] @ np.array([1, 1j]) + (0.5 + 0.5j)) * step
        if (corners := _refined(grey, rough, int(number))) is not None:
            original = corners.real * photo.width / grey.shape[1] + 1j * corners.imag * photo.height / grey.shape[0]
            markers.append(_Marker(original, float(np.abs(corners - np.roll(corners, 1)).mean())))
    return markers, bool(outlines)


def _refined(grey: NDArray[np.generic], corners: Points, number: int) -> Points | None:
    """The corners to a small part of a pixel, by aligning the whole pattern. None if it does not match the picture."""
    sides = np.abs(corners - np.roll(corners, 1))
    if sides.min() < _SMALLEST:
        return None
    cell = int(np.clip(sides.mean() / CELLS, 6, 24))
    margin = cell // 3
    pattern = np.pad(DICTIONARY.generateImageMarker(number, CELLS * cell), margin, constant_values=255)
    in_pattern = _pairs(margin * (1 + 1j) + CELLS * cell * _SQUARE - (0.5 + 0.5j))
    low = np.maximum(_pairs(corners).min(axis=0) - sides.max() / 4, 0).astype(int)
    high = (_pairs(corners).max(axis=0) + sides.max() / 4).astype(int)
    around = grey[low[1] : high[1], low[0] : high[0]].astype(np.float32)
    window = cv2.GaussianBlur(around, (0, 0), max(0.6 * sides.mean() / (CELLS * cell), 0.3))
    warp = cv2.getPerspectiveTransform(in_pattern, (_pairs(corners) - low - 0.5).astype(np.float32))
    template = cv2.GaussianBlur(pattern.astype(np.float32), (0, 0), 0.9)
    until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-6)
    try:
        likeness, warp = cv2.findTransformECC(  # type: ignore[call-overload]
            template, window, warp.astype(np.float32), cv2.MOTION_HOMOGRAPHY, until, None, 1
        )
    except cv2.error:  # It found no alignment.
        return None
    refined = cv2.perspectiveTransform(in_pattern[None].astype(float), warp.astype(float))[0] + low + 0.5
    return refined @ np.array([1, 1j]) if likeness >= _LEAST_LIKENESS else None


def _joint_fit(corners: Points, start: NDArray[np.generic]) -> tuple[NDArray[np.floating], float]:
    """The homography under which all markers are most nearly unit squares, and the worst corner's error."""
    from scipy.optimize import least_squares  # Slow to import.

    square = _SQUARE - _SQUARE.mean()

    def homography(values: NDArray[np.floating]) -> NDArray[np.floating]:
        # Turning or moving the plane changes no length, which leaves five values to find.
        across, shear, down, tilt_x, tilt_y = values
        return np.array([[1 + across, shear, 0], [0, 1 + down, 0], [tilt_x, tilt_y, 1]]) @ np.asarray(start, float)

    def errors(values: NDArray[np.floating]) -> NDArray[np.floating]:
        placed = Scale(homography(values)).to_plane(corners)
        placed -= placed.mean(axis=1, keepdims=True)
        turns = np.exp(1j * np.angle((placed * square.conj()).sum(axis=1, keepdims=True)))
        return (placed - turns * square).ravel().view(float)

    fit = least_squares(errors, np.zeros(5), method="lm")
    return homography(fit.x), float(np.abs(fit.fun).max())


def _pairs(points: Points) -> NDArray[np.float32]:
    return np.stack([points.real, points.imag], axis=-1).astype(np.float32)
