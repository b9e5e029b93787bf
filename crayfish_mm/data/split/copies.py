"""Finding copies of one photograph: flipped, rotated by any angle, cropped, resized, re-lit, blurred or noisy.

Keypoints of the thumbnails vote for a few candidates each, so the work grows with the number of images and not with
the number of pairs. A candidate is aligned, and is a copy only if the two then agree in every place. That last test
is what keeps apart different animals photographed on one table.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from crayfish_mm.common.files import cache_folder, write_json
from crayfish_mm.data.records import Record
from crayfish_mm.data.split.features import (
    Features,
    Keypoints,
    describe,
    longest_outlines,
    outline_profile,
)
from crayfish_mm.data.split.overlap import Floats, Picture, agree
from crayfish_mm.data.thumbnails import Thumbnail, cache_key, in_threads, thumbnail_of

type Pair = tuple[int, int]

_CACHE = "copies-4"
_VOTERS = 48
_INDEX_DIMENSIONS = 24
_NEIGHBOURS = 8
_CANDIDATES = 3
_OUTLINE_CANDIDATES = 2
_LEAST_INLIERS = 5


def find_copies(records: Sequence[Record]) -> list[Pair]:
    """Pairs of indices into `records`, enough to connect all copies of each photograph."""
    thumbnails = [thumbnail_of(record.source) for record in records]
    boxes = np.array([each.box for record in records for each in record.instances])
    file = cache_folder(_CACHE) / cache_key(" ".join(each.file.name for each in thumbnails).encode() + boxes.tobytes())
    if not file.is_file():
        # The matrices are small, and the linear algebra library's threads would only fight ours.
        with threadpool_limits(1):
            write_json(file, _search(records, thumbnails) if records[1:] else [], indent=None)
    return [(first, second) for first, second in json.loads(file.read_bytes())]


def _search(records: Sequence[Record], thumbnails: Sequence[Thumbnail]) -> list[Pair]:
    features = in_threads(lambda pair: describe(*pair), zip(records, thumbnails, strict=True))
    votes = [_most_voted([each.on_labels for each in features]), _most_voted([each.anywhere for each in features])]
    groups = DisjointSet(range(len(features)))
    links: list[Pair] = []

    def link(pairs: Sequence[Pair], same: Callable[[Pair], bool]) -> None:
        links.extend(pair for pair in compress(pairs, in_threads(same, pairs)) if groups.merge(*pair))

    # Everyone's best candidate, then everyone's next: by then most copies are connected, and need no comparing.
    tried: set[Pair] = set()
    for turn in np.hstack([_look_alikes(features), *votes]).T.tolist():
        pairs = {(min(i, j), max(i, j)) for i, j in enumerate(turn) if j >= 0 and not groups.connected(i, j)}
        link(sorted(pairs - tried), lambda pair: _same(features[pair[0]], features[pair[1]]))
        tried |= pairs

    moves: dict[Pair, Floats] = {}
    attempts: Counter[int] = Counter()
    for i, j, ours, theirs in _same_outlines(features):
        if attempts[i] < _OUTLINE_CANDIDATES and not (groups.connected(i, j) or (i, j) in moves or (j, i) in moves):
            attempts[i] += 1
            moves[i, j] = np.linalg.lstsq(np.column_stack([theirs, np.ones(len(theirs))]), ours)[0].T
    link(list(moves), lambda p: agree(features[p[0]].picture(), features[p[1]].picture(), moves[p], near_labels=True))
    return links


def _same_outlines(features: Sequence[Features]) -> Iterator[tuple[int, int, Floats, Floats]]:
    """Images that have a polygon of the same shape, vertex for vertex, and their two polygons.

    Augmenting tools carry the labels along, so this finds copies of things too thin or pale for keypoints.
    """
    outlines = [(index, ring) for index, each in enumerate(features) for ring in longest_outlines(each.record)]
    if not outlines:
        return
    profiles = [outline_profile(ring) for _, ring in outlines]
    nearest = KDTree(profiles).query(profiles, _NEIGHBOURS, eps=1, distance_upper_bound=0.05)[1]
    for (i, ours), found in zip(outlines, nearest, strict=True):
        for j, theirs in (outlines[k] for k in found if k < len(outlines) and outlines[k][0] != i):
            yield i, j, ours, theirs


def _look_alikes(features: Sequence[Features]) -> NDArray[np.integer]:
    """(n, 1) the nearest by a summary that flips and quarter turns leave alone. It needs no keypoints."""
    spectra = np.abs([cv2.dct(each.coarse)[:6, :6] for each in features])
    summaries = (spectra + spectra.transpose(0, 2, 1))[:, *np.triu_indices(6)]
    nearest = KDTree(summaries).query(summaries, 2, eps=1)[1]
    return np.where(nearest[:, :1] == np.arange(len(features))[:, None], nearest[:, 1:], nearest[:, :1])


def _most_voted(images: Sequence[Keypoints]) -> NDArray[np.integer]:
    """(n, _CANDIDATES) the images that hold the nearest matches of most of each one's keypoints; -1 for none."""
    best = np.full((len(images), _CANDIDATES), -1)
    counts = [min(len(each.points), _VOTERS) for each in images]
    voting = np.flatnonzero(counts).tolist()
    if sum(counts) <= _NEIGHBOURS:
        return best
    sample = np.concatenate([images[i].mirror_blind() for i in voting[:: len(voting) // 200 + 1]])
    axes = np.linalg.eigh(np.cov(sample.T))[1][:, -_INDEX_DIMENSIONS:].astype(np.float32)
    vectors = np.concatenate([each.mirror_blind()[:_VOTERS] @ axes for each in images])
    owners, ends = np.repeat(np.arange(len(images)), counts), np.cumsum(counts)
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(vectors, {"algorithm": 1, "trees": 2})

    def vote(image: int) -> None:
        own = vectors[ends[image] - counts[image] : ends[image]]
        found, distances = index.knnSearch(own, _NEIGHBOURS + 1, params={"checks": 48})
        # A match counts by how much nearer it is than the last one found, so common patterns count for little.
        weights = 1 - np.sqrt(distances / np.maximum(distances[:, -1:], 1e-9))
        others, places = np.unique(owners[np.asarray(found, dtype=int)], return_inverse=True)
        votes = np.bincount(places.ravel(), weights.ravel()) * (others != image)
        ranked = [others[i] for i in np.argsort(-votes, kind="stable")[:_CANDIDATES] if votes[i] > 0]
        best[image, : len(ranked)] = ranked

    in_threads(vote, voting)
    return best


def _same(first: Features, second: Features) -> bool:
    pictures: list[Picture] = []
    compared: list[Floats] = []
    for move, near_labels in _alignments(first, second):
        if not near_labels and any(np.allclose(move, other, atol=[0.005, 0.005, 0.5], rtol=0) for other in compared):
            continue
        compared += [] if near_labels else [move]
        pictures = pictures or [first.picture(), second.picture()]
        if agree(pictures[0], pictures[1], move, near_labels):
            return True
    return False


def _alignments(first: Features, second: Features) -> Iterator[tuple[Floats, bool]]:
    """(2, 3) matrices that may carry the second thumbnail onto the first, and whether each is good near labels only."""
    turns = [(swap, x, y) for swap in (False, True) for x in (1, -1) for y in (1, -1)]
    likeness = [np.vdot(first.coarse, (second.coarse.T if swap else second.coarse)[::y, ::x]) for swap, x, y in turns]
    if max(likeness) > 0.9:
        swap, *signs = turns[int(np.argmax(likeness))]
        to, source = (np.array(each.thumbnail.grey().shape[::-1]) for each in (first, second))
        linear = (to * signs)[:, None] * np.eye(2)[:: -1 if swap else 1] / source
        yield np.column_stack([linear, (to - 1) / 2 - linear @ (source - 1) / 2]), False
    yield from ((move, False) for move in _fitted(first.anywhere, second.anywhere))
    yield from ((move, True) for move in _fitted(first.on_labels, second.on_labels))


def _fitted(first: Keypoints, second: Keypoints) -> Iterator[Floats]:
    """The rotation, zoom and shift that most matched keypoints agree on, without a mirror and with one."""
    if min(len(first.points), len(second.points)) < _LEAST_INLIERS:
        return
    ours = first.vectors()
    for sign in (1, -1):
        similarity = ours @ second.vectors(mirrored=sign < 0).T
        partners = similarity.argmax(axis=1)
        mutual = (similarity.argmax(axis=0)[partners] == np.arange(len(ours))) & (similarity.max(axis=1) > 0.9)
        if mutual.sum() >= _LEAST_INLIERS:
            start, end = second.points[partners[mutual]] * np.array([sign, 1], np.float32), first.points[mutual]
            move, inliers = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=1.5, maxIters=200)
            if move is not None and len(set(end[inliers.ravel() > 0, 0].tolist())) >= _LEAST_INLIERS:
                yield move * np.array([sign, 1.0, 1.0])
