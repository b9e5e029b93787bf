"""From labels as read to records: open each image, turn its shapes upright, clip them, and merge the groups."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from crayfish_mm.common.images import ImageError
from crayfish_mm.data import geometry
from crayfish_mm.data.formats.image_labels import IGNORED, FolderLabels, ImageLabels, Shape
from crayfish_mm.data.formats.options import ReadOptions
from crayfish_mm.data.formats.whole_set import judge_losses, judge_placement
from crayfish_mm.data.records import SPLITS, Instance, Record
from crayfish_mm.data.thumbnails import Thumbnail, in_threads, thumbnail_of
from crayfish_mm.detection.shapes import Piece, Ring

_VERIFY = "check the overlays"
_WHOLE = 0.6
"""A piece may be a whole part if it has this share of the area of the other piece, and of a usual part."""


def assemble(labels: FolderLabels, options: ReadOptions) -> list[Record]:
    images = _one_for_each_image(labels)
    placed = []
    extents, sizes = [], []
    for labelled, thumbnail in zip(images, in_threads(_opened, images), strict=True):
        if isinstance(thumbnail, ImageError):
            file, what = (labelled.file, "its embedded image: ") if labelled.embedded else (labelled.image, "")
            labels.report("error", "bad-image", file, what + thumbnail.reason)
        elif move := _to_upright(labels, labelled, thumbnail, options):
            labelled.size = (thumbnail.width, thumbnail.height)
            drawn = [replace(shape, pieces=geometry.moved(shape.pieces, move)) for shape in labelled.shapes]
            extents += (here := [geometry.bounds(shape.pieces) for shape in drawn if _has_points(shape)])
            sizes += [labelled.size] * len(here)
            labelled.shapes = list(_inside(labels, labelled, drawn, *labelled.size))
            placed.append((labelled, labelled.size))
    judge_placement(labels, options, extents, sizes)
    judge_losses(labels)
    usual = _usual_areas(placed)
    return [
        Record(
            labels.folder.name(labelled.image),
            labelled.embedded or labelled.image,
            *size,
            list(
                _instances(labels, labelled, options, {name: area * size[0] * size[1] for name, area in usual.items()})
            ),
            labelled.split,
            labelled.image_id,
            labelled.category_ids,
            labels.folder.name(labelled.file),
            labelled.model_made,
            bool(labelled.mark.get("prompted")),
        )
        for labelled, size in placed
    ]


def _opened(labelled: ImageLabels) -> Thumbnail | ImageError:
    if not (source := labelled.embedded or labelled.image).is_file():
        return ImageError(str(source), "a link to a file that is not there")
    try:
        return thumbnail_of(source)
    except ImageError as error:
        return ImageError(str(error), error.reason)  # Without the traceback, which holds the pixels.


def _one_for_each_image(labels: FolderLabels) -> list[ImageLabels]:
    """A second copy of the same labels is harmless. With two that differ, nobody can say which is right.

    A model's labels give way to a person's.
    """
    kept: dict[Path, ImageLabels] = {}
    checked = {labelled.image for labelled in labels.images if not labelled.model_made}
    images = [labelled for labelled in labels.images if not (labelled.model_made and labelled.image in checked)]
    for labelled in sorted(images, key=lambda s: ((*SPLITS, None).index(s.split), s.file.stem != s.image.stem)):
        first = kept.setdefault(labelled.image, labelled)
        if first is labelled:
            continue
        again = f"{labels.folder.name(labelled.image)} is also labelled in {labels.folder.name(first.file)}"
        if sorted(map(_identity, labelled.shapes)) != sorted(map(_identity, first.shapes)):
            labels.report("error", "labelled-twice", labelled, f"{again}, differently; remove one")
        elif labelled.split and labelled.split != first.split:
            labels.report(
                "warning", "listed-twice", labelled, f"is in {first.split} and {labelled.split}; kept in the first"
            )
        else:
            labels.report("note", "labelled-twice", labelled, f"{again}, in the same way")
    return sorted(kept.values(), key=lambda labelled: labels.folder.name(labelled.image))


def _identity(shape: Shape) -> tuple[str, bool, bytes]:
    return shape.label, shape.crowd, b"".join(ring.tobytes() for piece in shape.pieces for ring in piece)


def _to_upright(
    labels: FolderLabels, labelled: ImageLabels, image: Thumbnail, options: ReadOptions
) -> Callable[[Ring], Ring] | None:
    """How to move the labels' points into the upright image, or None after reporting why that cannot be known."""
    upright = (image.width, image.height)
    stored = upright[::-1] if image.orientation > 4 else upright
    declared = labelled.size or upright
    shown = "its embedded image (imageData)" if labelled.embedded else labelled.image.name
    sizes = f"declares {declared[0]}x{declared[1]}, but {shown} is {image.width}x{image.height}"
    turn = f"EXIF orientation {image.orientation}"
    size_tells = labelled.size is not None and stored != upright
    raw = False
    if declared != upright and options.frame == "scaled":
        labels.report("note", "scaled", labelled, f"{sizes}; its points were scaled")
        return lambda ring: ring * np.divide(upright, declared)
    if declared not in (upright, stored):
        remedy = f"Set imageData to null to use {labelled.image.name}" if labelled.embedded else "Restore the image"
        message = f"{sizes}. {remedy} or, if it was only resized, set data.read.frame=scaled"
        labels.report("error", "size-mismatch", labelled, message)
        return None
    if declared != upright:
        if options.frame == "auto" and labelled.frame == "upright":
            message = f"{sizes} once upright ({turn}). Set data.read.frame=raw, upright or scaled; {_VERIFY}"
            labels.report("error", "size-mismatch", labelled, message)
            return None
        raw = options.frame != "upright"
        outcome = "turned with it" if raw else "taken as upright"
        labels.report("warning", "raw-frame", labelled, f"{sizes} once upright ({turn}); its points were {outcome}")
    elif image.orientation > 1 and not size_tells and labelled.shapes:
        if options.frame == "auto" and labelled.frame == "either":
            message = f"X-AnyLabeling may not have applied {turn}. Set data.read.frame=raw or upright; {_VERIFY}"
            labels.report("error", "unknown-frame", labelled, message)
            return None
        if raw := options.frame == "raw" or (options.frame == "auto" and labelled.frame == "raw"):
            labels.report("note", "raw-frame", labelled, f"drawn before {turn} was applied; its points were turned")
    scale = np.array(stored if raw else upright) if labelled.relative else None

    def move(ring: Ring) -> Ring:
        ring = ring if scale is None else ring * scale
        return geometry.turned_upright(ring, image.orientation, *upright) if raw else ring

    return move


def _has_points(shape: Shape) -> bool:
    return any(len(piece[0]) for piece in shape.pieces)


def _inside(
    labels: FolderLabels, labelled: ImageLabels, shapes: Sequence[Shape], width: int, height: int
) -> Iterator[Shape]:
    """What lies in the image of the upright `shapes`, without what has no area there or was drawn twice."""
    seen: dict[tuple[str, bool, bytes], str] = {}
    for shape in shapes:
        name = repr(shape.label)
        if (first := seen.setdefault(_identity(shape), shape.where)) is not shape.where:
            labels.report("warning", "drawn-twice", labelled, f"{name} repeats {first} exactly; left out", shape.where)
            continue
        pieces = [piece for piece in shape.pieces if geometry.has_area(piece)]
        if len(pieces) < max(len(shape.pieces), 1):
            few = any(len(piece[0]) < 3 for piece in shape.pieces)
            message = f"{'a piece of ' if pieces else ''}{name} has {'fewer than 3 points' if few else 'no area'}"
            labels.report("warning", "no-area", labelled, f"{message}; left out", shape.where)
        if not pieces:
            continue
        x1, y1, x2, y2 = geometry.bounds(pieces)
        beyond = max(-x1, -y1, x2 - width, y2 - height)
        if beyond > 0.01:
            pieces = geometry.clipped(pieces, width, height)
        elif beyond > 0:
            pieces = geometry.moved(pieces, lambda ring: ring.clip(0, (width, height)))
        if not pieces:
            labels.report("warning", "outside", labelled, f"{name} lies outside the image; left out", shape.where)
            continue
        if beyond > 2:
            labels.report("note", "clipped", labelled, f"{name} went {beyond:.0f} px beyond the image", shape.where)
        yield replace(shape, pieces=pieces)


def _groups(labelled: ImageLabels) -> list[list[Shape]]:
    groups = defaultdict(list)
    for index, shape in enumerate(labelled.shapes):
        groups[index if shape.group is None else (shape.label, shape.group)].append(shape)
    return list(groups.values())


def _usual_areas(placed: Sequence[tuple[ImageLabels, tuple[int, int]]]) -> dict[str, float]:
    """For each class that is merged anywhere, the median share of its image that an unmerged shape covers."""
    grouped = [(group, width * height) for labelled, (width, height) in placed for group in _groups(labelled)]
    merged = {group[0].label for group, _ in grouped if group[1:]}
    shares = defaultdict(list)
    for (first, *others), pixels in grouped:
        if first.label in merged and not others:
            shares[first.label].append(geometry.area(first.pieces) / pixels)
    return {label: median(values) for label, values in shares.items()}


def _instances(
    labels: FolderLabels, labelled: ImageLabels, options: ReadOptions, usual: dict[str, float]
) -> Iterator[Instance]:
    by_animal = options.group_id == "animal"
    for group in [[shape] for shape in labelled.shapes] if by_animal else _groups(labelled):
        first = group[0]
        where = first.where
        if group[1:]:
            where = "shapes " + ", ".join(shape.where.split()[-1] for shape in group)
            _report_merge(labels, labelled, group, where, usual.get(first.label, 0))
        pieces = _pieces_of(group)
        yield Instance(
            None if first.label == IGNORED else first.label,
            geometry.bounds(pieces),
            pieces,
            outlined=any(shape.outlined for shape in group),
            crowd=first.label == IGNORED or all(shape.crowd for shape in group),
            group=first.group,
            animal=first.group if by_animal and first.animal is None else first.animal,
            bitmap=any(shape.bitmap for shape in group),
            score=first.score,
            where=where,
        )


def _pieces_of(group: Sequence[Shape]) -> list[Piece]:
    """A box grouped with an outline that it surrounds is the same object's box, and adds nothing to the mask."""
    outlines = [piece for shape in group if shape.outlined for piece in shape.pieces]
    boxes = [piece for shape in group if not shape.outlined for piece in shape.pieces]
    return outlines + [box for box in boxes if not any(geometry.surrounds(box, piece) for piece in outlines)]


def _report_merge(
    labels: FolderLabels, labelled: ImageLabels, group: Sequence[Shape], where: str, usual_area: float
) -> None:
    first = group[0]
    message = f"{len(group)} {first.label!r} shapes with group_id {first.group} were merged into one instance"
    second, largest = sorted(geometry.area(shape.pieces) for shape in group)[-2:]
    # Where the id is also on other classes, it very likely numbers animals.
    shared = any(shape.group == first.group and shape.label != first.label for shape in labelled.shapes)
    # Where other classes have ids and none of them is this one, it numbers parts.
    by_part = not shared and any(shape.group is not None and shape.label != first.label for shape in labelled.shapes)
    if not by_part and second >= _WHOLE * largest and second >= (_WHOLE / 2 if shared else _WHOLE) * usual_area:
        message += ", but two look whole. If group_id numbers animals, set data.read.group_id=animal"
        labels.report("warning", "merged-whole-parts", labelled, message, where)
    else:
        labels.report("note", "merged", labelled, message, where)
