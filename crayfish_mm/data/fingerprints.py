"""Recognising an image by its content, and noticing that its labels have changed.

An image's look is the coarsest waves of its grey picture (a discrete cosine transform). Saving, resizing and evenly
brightening it move them by a fraction of a grey level, and another animal on the same table moves them by more.
After the waves, a look holds how much noise to expect in them.
"""

import base64
import hashlib
import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from crayfish_mm.data.records import Instance, Record
from crayfish_mm.data.thumbnails import thumbnail_of
from crayfish_mm.detection.card import Fingerprint, digest

_SIDE = 64
_WAVES = 12
_LEAST_NOISE, _NOISE_OF_ONE_PIXEL = 0.25, 220.0
"""How many grey levels (root mean square) the looks of two files of one picture may differ by. The errors of a JPEG
of quality 20 come to the second figure, divided by the root of the number of pixels."""
_NOISE_OF_CONTRAST = 0.004
"""And this share of the picture's contrast more, since resizing shifts its edges a little."""
_WIDEST = 0.25
"""The most of its contrast that noise may explain, or a nearly blank picture would be like every other."""
_MOST_NEIGHBOURS = 16


def fingerprint(record: Record) -> Fingerprint:
    thumbnail = thumbnail_of(record.source).grey().astype(np.float32)
    grey = cv2.resize(thumbnail, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    waves = cv2.dct(grey)[:_WAVES, :_WAVES].ravel()[1:] / _SIDE  # The first is the mean brightness.
    size = len(record.source) if isinstance(record.source, bytes) else record.source.stat().st_size
    noise = max(_LEAST_NOISE, _NOISE_OF_ONE_PIXEL / math.sqrt(record.width * record.height))
    look = base64.b64encode(np.append(waves, noise).astype("<f2").tobytes()).decode()
    return Fingerprint.of_file(record.name, size)._replace(look=look, labels=labels_digest(record))


def labels_digest(record: Record) -> str:
    """A short hash of an image's labels. Saving them again or reordering them does not change it."""
    return digest(repr(sorted(map(_describe, record.instances))))


def _describe(instance: Instance) -> str:
    """All that training and scoring take from an instance, with its points to a hundredth of a pixel."""
    rings = [np.round(ring * 100).astype("<i8").tobytes() for piece in instance.pieces for ring in piece]
    points = hashlib.sha256(b"|".join(rings)).hexdigest()
    return f"{instance.label} {instance.outlined} {instance.crowd} {points}"


def same_picture(one: Fingerprint, other: Fingerprint) -> bool:
    """Whether two fingerprints are of one picture. Those from version 1 have no look, so their file sizes decide."""
    if not (one.look and other.look):
        return one.size == other.size
    if one.look == other.look:
        return True
    (first, second), tolerances = _directions([one, other])
    return bool(np.linalg.norm(first - second) <= tolerances.max())


def look_alikes(images: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> list[list[tuple[float, int]]]:
    """For each image, the `known` ones that look the same, also when mirrored or turned by quarter turns.

    Each is a distance, as a share of the most that is allowed, and an index into `known`. The nearest comes first.
    """
    indices = [index for index, each in enumerate(known) if each.look]
    if not indices or not images:
        return [[] for _ in images]
    tree = KDTree(_directions([known[index] for index in indices])[0])
    found = []
    for direction, tolerance in zip(*_directions(images), strict=True):
        distances, nearest = tree.query(_turned(direction), _MOST_NEIGHBOURS, distance_upper_bound=tolerance)
        pairs = zip((distances / tolerance).ravel().tolist(), nearest.ravel().tolist(), strict=True)
        found.append(sorted((distance, indices[at]) for distance, at in pairs if at < len(indices)))
    return found


def _directions(images: Sequence[Fingerprint]) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """The looks at one contrast, (n, waves), and how far from each another file of the same picture may lie, (n,)."""
    looks = np.array([np.frombuffer(base64.b64decode(each.look), "<f2") for each in images], np.float64)
    waves, noise = looks[:, :-1], looks[:, -1]
    contrast = np.maximum(np.linalg.norm(waves, axis=1), 1)
    return waves / contrast[:, None], np.minimum(noise / contrast + _NOISE_OF_CONTRAST, _WIDEST)


def _turned(look: NDArray[np.floating]) -> NDArray[np.floating]:
    """(8, waves) the look under each mirror and quarter turn. A mirror changes the sign of every second wave."""
    grid, signs = np.append(0, look).reshape(_WAVES, _WAVES), (np.ones(_WAVES), (-1.0) ** np.arange(_WAVES))
    return np.array([(each * np.outer(y, x)).ravel()[1:] for each in (grid, grid.T) for y in signs for x in signs])
