"""Holes in exported labels. ISAT and LabelMe draw one as a background shape, which their exports keep as a shape."""

from crayfish_mm.data import geometry
from crayfish_mm.data.formats.classes import is_no_class
from crayfish_mm.data.formats.image_labels import FolderLabels


def cut_holes(labels: FolderLabels) -> None:
    """An export does not say what lay on what, so only background that lies within an outline is cut out of it."""
    names = set(filter(is_no_class, {shape.label for labelled in labels.images for shape in labelled.shapes}))
    for labelled in labels.images if names else ():
        drawn = [(shape, list(filter(geometry.has_area, shape.pieces))) for shape in labelled.shapes]
        holes = [piece for shape, pieces in drawn if shape.label in names for piece in pieces]
        for shape, pieces in drawn:
            if shape.outlined and shape.label not in names:
                within = [hole for hole in holes if any(geometry.surrounds(piece, hole) for piece in pieces)]
                if within and (rest := geometry.erased([pieces, within], [False, True])[0]):
                    shape.pieces = rest
                    labels.report(
                        "note", "cut-out", labelled, f"background was cut out of {shape.label!r}", shape.where
                    )
