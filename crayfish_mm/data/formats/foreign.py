"""Saying what a folder holds when none of it can be read, and which export to choose instead."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from crayfish_mm.common.images import IMAGE_SUFFIXES
from crayfish_mm.common.text import read_json, read_lines, read_xml
from crayfish_mm.data.formats.folder import Folder

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_TRIED_OF_A_KIND = 20
_ELSEWHERE = "Export the labels as COCO, YOLO or Pascal VOC"
_FROM_CVAT = 'In CVAT, export the data set as "COCO 1.0", with the images'
_FROM_VIA = 'In VIA, choose "Export Annotations (COCO format)"'
_FROM_LABEL_STUDIO = 'In Label Studio, export as "COCO with Images"'
DOTA_ROW = re.compile(r"(-?[\d.]+\s+){8}[^\W\d]\S+\s+\d")
_MOT_ROW = re.compile(r"\d+\s*,\s*-?\d+(\s*,\s*-?[\d.]+){4,8},?")


def what_was_found(folder: Folder) -> str:
    """One or two sentences: the label file or archive that is not read, or else the files there by kind."""
    if known := unread_labels(folder):
        return known
    if archives := folder.with_suffix(*_ARCHIVES):
        return f"{folder.name(archives[0])} is an archive: unpack it, and give the folder that comes out."
    for name in map(folder.name, folder.images):
        if re.search(r"(^|[/_.-])masks?[/_.-]", name.lower()):
            return f"{name} looks like a mask image, and these are read only within VOC. {_ELSEWHERE}."
    counts = Counter("image" if (s := path.suffix.lower()) in IMAGE_SUFFIXES else s or "other" for path in folder.files)
    listed = ", ".join(f"{count:,} {kind} file{'s' * (count > 1)}" for kind, count in counts.most_common(6))
    start = " With no labels yet, use `crayfish label`, or train with --teacher starter." if folder.images else ""
    return f"It holds {listed or 'no files'}. Give the folder that holds images and labels.{start}"


def unread_labels(folder: Folder) -> str | None:
    """What the first label file of a format that is not read is, and what to do about it."""
    readers = {".xml": _xml, ".json": _json, ".csv": _csv, ".txt": _text, ".tfrecord": _tfrecord}
    for suffix, recognise in readers.items():
        for path in folder.with_suffix(suffix)[:_TRIED_OF_A_KIND]:
            with suppress(ValueError, OSError):
                if found := recognise(path):
                    return f"{folder.name(path)} is {found[0]}, which is not read. {found[1]}."
    return None


def _xml(path: Path) -> tuple[str, str] | None:
    root = read_xml(path)
    from_cvat = root.tag == "annotations" and any(child.tag in ("meta", "image", "track") for child in root)
    return ("CVAT XML", _FROM_CVAT) if from_cvat else None


def _json(path: Path) -> tuple[str, str] | None:
    document = read_json(path)
    keys = _keys(document)
    entries = document.values() if isinstance(document, dict) else document if isinstance(document, list) else ()
    inner = _keys(next(iter(entries), None))
    if keys & {"_via_img_metadata", "_via_settings"} or keys >= {"project", "metadata"} or "regions" in inner:
        return "VIA (VGG Image Annotator) JSON", _FROM_VIA
    if keys >= {"task", "result"} or ("id" in inner and inner & {"data", "annotator", "annotation_id", "label"}):
        return "Label Studio JSON", _FROM_LABEL_STUDIO
    if keys >= {"items", "categories"}:
        return "Datumaro JSON", _FROM_CVAT
    if inner >= {"image_id", "category_id"}:
        return "a list of COCO predictions", "Give the labels that people drew as the data"
    if inner >= {"image", "annotations"}:
        return "Create ML JSON", _ELSEWHERE
    if keys >= {"size", "objects"}:
        return "Supervisely JSON", _ELSEWHERE
    return None


def _keys(value: Any) -> set[str]:
    return set(value) if isinstance(value, dict) else set()


def _first_line(path: Path) -> str:
    return next((line for _, line in read_lines(path)), "")


def _csv(path: Path) -> tuple[str, str] | None:
    header = _first_line(path).lower()
    if "region_shape_attributes" in header:
        return "VIA (VGG Image Annotator) CSV", _FROM_VIA
    if "annotation_id" in header and "annotator" in header:
        return "Label Studio CSV", _FROM_LABEL_STUDIO
    return ("a CSV table of boxes", _ELSEWHERE) if re.search(r"x_?min|bbox", header) else None


def _text(path: Path) -> tuple[str, str] | None:
    line = _first_line(path)
    if line.startswith("imagesource:") or DOTA_ROW.fullmatch(line):
        return "a DOTA file of rotated boxes", "Export the labels as YOLO OBB or COCO"
    return ("a MOT tracking file", _ELSEWHERE) if _MOT_ROW.fullmatch(line) else None


def _tfrecord(_: Path) -> tuple[str, str]:
    return "a TensorFlow record", _ELSEWHERE
