"""Faults that no single label shows. One clipped shape or empty image is normal; most of them is a wrong export."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from crayfish_mm.data.formats.image_labels import IGNORED, FolderLabels, ImageLabels
from crayfish_mm.data.formats.options import ReadOptions
from crayfish_mm.data.records import Level

_FEWEST = 3
"""Fewer cases than this say nothing about a whole set."""
_MOST = 0.5
_MANY = 0.2
_SLACK = 0.02
"""The share of an image's side by which a box may cross the border through rounding."""

CORNERS = (
    "its boxes look like corners (x1, y1, x2, y2), but the format has a width and a height in the last two places. "
    "Set data.read.boxes=corners, or data.read.boxes=sizes if they are right"
)


def _judge(labels: FolderLabels, kind: str, count: int, total: int, message: str, warn: bool = True) -> None:
    """An error for most, and a warning for many."""
    if count >= _FEWEST and count > (_MANY if warn else _MOST) * total:
        level: Level = "error" if count > _MOST * total else "warning"
        labels.report(level, kind, labels.folder.path, f"{count:,} of {total:,} {message}")


def judge_empty_images(labels: FolderLabels, options: ReadOptions, saved_by_hand: bool) -> None:
    """An export lists the images that nobody has opened yet in the same way as those that show nothing.

    Args:
        saved_by_hand: A label file exists only once a person has saved it, so an empty one is probably meant.
    """
    # Where `file` is the image itself, it has no label file, and the user has said that such images are empty.
    empty = [labelled for labelled in labels.images if not labelled.shapes and labelled.file != labelled.image]
    unreadable = any(problem.kind in ("bad-shape", "bad-file") for problem in labels.problems)
    if options.empty == "skip":
        for labelled in empty:
            labels.report("note", "unlabelled", labelled, "has no shapes and is left out")
        labels.images = [labelled for labelled in labels.images if labelled.shapes or labelled.file == labelled.image]
    elif options.empty == "auto" and options.unlabelled == "skip" and empty and not unreadable:
        groups = {"images": labels.images}
        for split in {labelled.split for labelled in empty} - {
            labelled.split for labelled in labels.images if labelled.shapes
        }:
            groups[f"images in {split or 'no split'}"] = [labelled for labelled in empty if labelled.split == split]
        grave = [name for name in sorted(groups) if _mostly_empty(groups[name])]
        if grave or labels.lists_unopened:
            name = next(iter(grave), "images")
            message = (
                f"{sum(not each.shapes for each in groups[name]):,} of {len(groups[name]):,} {name} have no shapes, "
                "and would count as showing nothing to find. If they are still unlabelled, set data.read.empty=skip "
                "to leave them out. If they do show nothing, set data.read.empty=keep"
            )
            level: Level = "error" if grave and not saved_by_hand else "warning"
            labels.report(level, "many-empty", labels.folder.path, message)


def _mostly_empty(images: Sequence[ImageLabels]) -> bool:
    count = sum(not labelled.shapes for labelled in images)
    return count >= _FEWEST and count > _MOST * len(images)


def judge_crowds(labels: FolderLabels, options: ReadOptions) -> None:
    shapes = [shape for labelled in labels.images for shape in labelled.shapes if shape.label != IGNORED]
    if options.crowds == "instances":
        for shape in shapes:
            shape.crowd = False
    elif options.crowds == "auto":
        message = (
            "shapes are marked `iscrowd`, `ignore` or `difficult`, so they are neither trained on nor scored. Some "
            "tools mark every painted mask so. Set data.read.crowds=instances to use them, or data.read.crowds=ignore"
        )
        _judge(labels, "many-crowds", sum(shape.crowd for shape in shapes), len(shapes), message)


def judge_placement(labels: FolderLabels, options: ReadOptions, boxes: ArrayLike, sizes: ArrayLike) -> None:
    """`boxes` has the corners of every shape before clipping, and `sizes` the width and height of its image."""
    corners, sides = np.reshape(boxes, (-1, 2, 2)), np.reshape(sizes, (-1, 1, 2))
    if len(corners) and corners.max() <= 1.5 and np.min(sides) > 16:
        message = "every shape lies in its image's first pixel. The points look like fractions, but must be pixels"
        labels.report("error", "not-pixels", labels.folder.path, message)
    if options.outside == "auto" and not any(problem.kind == "box-corners" for problem in labels.problems):
        whole, inside = (np.diff(each, axis=1).prod(axis=(1, 2)) for each in (corners, corners.clip(0, sides)))
        beyond = np.maximum(-corners, corners - sides) / sides > _SLACK
        message = (
            "shapes lie partly or wholly outside their image. They may be drawn on images of another size, or "
            "written in another order; check the overlays. If they are right, set data.read.outside=clip"
        )
        cut = beyond.any(axis=(1, 2)) & (inside < 0.9 * whole)
        _judge(labels, "many-clipped", int(cut.sum()), len(corners), message)


def judge_losses(labels: FolderLabels) -> None:
    """Images labelled only with points or lines would otherwise all become examples of nothing."""
    lost = {problem.image for problem in labels.problems if problem.kind == "no-area"}
    bare = [
        labelled for labelled in labels.images if not labelled.shapes and labels.folder.name(labelled.image) in lost
    ]
    message = (
        "images have only points, lines or other shapes without area, and would count as showing nothing to find. "
        "Draw boxes or outlines on them, or leave them out with data.read.exclude"
    )
    _judge(labels, "many-without-area", len(bare), len(labels.images), message, warn=False)


def require_corners(x1: float, y1: float, x2: float, y2: float) -> None:
    """A model keeps the settings that it was trained with, so `boxes=corners` may meet data that has sizes."""
    if x2 < x1 or y2 < y1:
        raise ValueError("its second corner lies before its first. If these are sizes, set data.read.boxes=auto")


def look_like_corners(boxes: ArrayLike, centred: bool) -> bool:
    """Whether every box fits its image as `x1 y1 x2 y2`, while many cross the border as `x y width height`.

    Args:
        boxes: In fractions of the image's sides.
        centred: As sizes, `x y` is the box's centre and not its top left corner.
    """
    first, second = np.reshape(boxes, (-1, 2, 2)).transpose(1, 0, 2)
    fit = (first >= -_SLACK).all() and (second >= first).all() and (second <= 1 + _SLACK).all()
    start = first - second / 2 if centred else first
    crossing = int(((start < -_SLACK) | (start + second > 1 + _SLACK)).any(axis=1).sum())
    return bool(fit) and len(first) >= _FEWEST and crossing >= max(2, _MANY * len(first))
