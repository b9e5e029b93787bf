"""What is compared when looking for copies: keypoints of a thumbnail and of its labelled part, and outlines."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.data.records import Record
from crayfish_mm.data.split.overlap import Floats, Grey, Picture, content_of
from crayfish_mm.data.thumbnails import LONG_SIDE, Thumbnail

_KEYPOINTS = 96
_SEARCHED_AREA = 144 * 120
_MOST_ENLARGED = 1.5
_COARSE = 16
_OUTLINES = 4
# Mirroring a picture reverses the rows of a SIFT descriptor's 4x4 grid, and the sense of its 8 directions.
_MIRRORED = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


@dataclass(frozen=True)
class Keypoints:
    """Places (n, 2) in the thumbnail and their SIFT descriptors (n, 128), the strongest first."""

    points: Floats
    descriptors: NDArray[np.uint8]

    def vectors(self, mirrored: bool = False) -> Floats:
        """RootSIFT, whose dot product compares histograms well."""
        return _unit(np.sqrt(self.descriptors[:, _MIRRORED] if mirrored else self.descriptors, dtype=np.float32))

    def mirror_blind(self) -> Floats:
        """(n, 128) descriptors that are equal for a patch and its mirror image."""
        plain, mirrored, half = self.vectors(), self.vectors(mirrored=True), np.arange(128) < _MIRRORED
        return np.hstack([(plain + mirrored)[:, half], np.abs(plain - mirrored)[:, half]])


@dataclass(frozen=True)
class Features:
    """What `find_copies` compares of one image.

    `on_labels` matters on a fixed rig, where the strongest keypoints are the same in every photograph.
    """

    record: Record
    packed_masks: NDArray[np.uint8]
    thumbnail: Thumbnail
    anywhere: Keypoints
    on_labels: Keypoints
    coarse: Floats

    def picture(self) -> Picture:
        """Read on demand, so that memory holds little for each image."""
        grey = self.thumbnail.grey()
        return Picture(grey, *np.unpackbits(self.packed_masks, axis=2, count=grey.shape[1]))


def describe(record: Record, thumbnail: Thumbnail) -> Features:
    grey = thumbnail.grey()
    region = _labelled_region(record, grey)
    anywhere = _detect(grey, (0, 0, *grey.shape[::-1]))
    on_labels = _within(anywhere, region)
    if region.any() and len(on_labels.points) < _KEYPOINTS / 2:
        on_labels = _within(_detect(grey, cv2.boundingRect(cv2.dilate(region, np.ones((9, 9))))), region)
    coarse = cv2.resize(grey.astype(np.float32), (_COARSE, _COARSE), interpolation=cv2.INTER_AREA).astype(np.float32)
    coarse = _unit((coarse - coarse.mean()).ravel()).reshape(coarse.shape).astype(np.float32)
    return Features(record, np.packbits([region, content_of(grey)], axis=2), thumbnail, anywhere, on_labels, coarse)


def _labelled_region(record: Record, grey: Grey) -> Grey:
    """1 on and just around the instances, in the frame of the thumbnail `grey`."""
    region, scale = np.zeros_like(grey), grey.shape[1] / record.width
    for piece in (piece for instance in record.instances if not instance.crowd for piece in instance.pieces):
        cv2.fillPoly(region, [(piece[0] * scale).astype(np.int32)], [1])
    return np.asarray(cv2.dilate(region, np.ones((5, 5))), dtype=np.uint8)


def longest_outlines(record: Record) -> list[Floats]:
    """The few polygons with the most vertices, in OpenCV's frame of the thumbnail."""
    rings = [piece[0] for instance in record.instances for piece in instance.pieces if len(piece[0]) > 4]
    scale = LONG_SIDE / max(record.width, record.height)
    return [ring * scale - 0.5 for ring in sorted(rings, key=len)[-_OUTLINES:]]


def outline_profile(ring: Floats) -> Floats:
    """The number of vertices, and how far some lie from the middle. Flips, turns and zooms leave it alone."""
    radii = np.hypot(*(ring - ring.mean(axis=0)).T)
    return np.append(radii[np.arange(8) * len(ring) // 8] / radii.mean(), len(ring))


def _detect(grey: Grey, window: cv2.typing.Rect) -> Keypoints:
    left, top, width, height = window
    zoom = min(np.sqrt(_SEARCHED_AREA / (width * height)), _MOST_ENLARGED)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    patch = cv2.resize(grey[top : top + height, left : left + width], size, interpolation=cv2.INTER_LINEAR)
    stretched = cv2.normalize(patch, patch, 0, 255, cv2.NORM_MINMAX)
    detector = cv2.SIFT.create(_KEYPOINTS, 3, 0.01, 10, 1.6, cv2.CV_8U, True)
    keypoints, descriptors = detector.detectAndCompute(stretched, np.ones_like(stretched))
    order = np.argsort([-each.response for each in keypoints], kind="stable")[:_KEYPOINTS]
    points = (np.reshape([keypoints[i].pt for i in order], (-1, 2)) + 0.5) * (width, height) / size + (left, top) - 0.5
    return Keypoints(points.astype(np.float32), np.array([descriptors[i] for i in order], np.uint8).reshape(-1, 128))


def _within(keypoints: Keypoints, region: Grey) -> Keypoints:
    x, y = keypoints.points.astype(int).T
    inside = region[y, x] > 0
    return Keypoints(keypoints.points[inside], keypoints.descriptors[inside])


def _unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-3)
