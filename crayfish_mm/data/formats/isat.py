"""ISAT's own files: one JSON file for each image, which is read as the LabelMe file that says the same."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from crayfish_mm.data.formats.image_labels import FolderLabels
from crayfish_mm.data.formats.name_lists import read_names

_CLASS_LIST = "isat.yaml"


class _Model(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Info(_Model):
    name: str | None = None
    width: int | None = None
    height: int | None = None


class _Object(_Model):
    category: str
    segmentation: list[Any]
    group: int | str | None = None
    layer: float | None = None
    iscrowd: bool | None = None


class _File(_Model):
    info: _Info
    objects: list[_Object] | None = None


def recognises(document: Any) -> bool:
    info = document.get("info") if isinstance(document, dict) and "annotations" not in document else None
    return isinstance(info, dict) and (info.get("description") == "ISAT" or ("name" in info and "objects" in document))


def as_labelme(document: dict[str, Any]) -> dict[str, Any]:
    """Each shape keeps its `layer`, which says what lies on what. Group 0 means no group."""
    file = _File.model_validate(document)
    shapes = [
        {
            "label": each.category,
            "points": each.segmentation,
            "group_id": None if each.group in ("", "0", 0) else each.group,
            "difficult": each.iscrowd,
            "layer": each.layer,
        }
        for each in file.objects or []
    ]
    info = file.info
    return {"shapes": shapes, "imagePath": info.name, "imageWidth": info.width, "imageHeight": info.height}


def declare_classes(labels: FolderLabels, folder: Path) -> None:
    """Take the order of the classes from the list that ISAT keeps beside its label files."""
    if (path := folder / _CLASS_LIST).is_file():
        with labels.reading(path):
            if (names := list(_class_names(path, path.stat().st_mtime_ns))) not in labels.declared:
                labels.declared.append(names)


@lru_cache(maxsize=1)
def _class_names(path: Path, changed: int) -> tuple[str, ...]:
    """`changed` keeps the cache from answering for an older version of the file."""
    return tuple(read_names(path).values())
