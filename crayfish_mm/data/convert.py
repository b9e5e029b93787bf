"""Writing a data set as COCO, YOLO or LabelMe, and saying what the target cannot hold."""

import io
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

import yaml
from PIL import Image

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.files import write_json
from crayfish_mm.common.images import from_pil, open_image, orientation_of
from crayfish_mm.common.staging import new_folder
from crayfish_mm.data.formats.coco_writer import coco_document
from crayfish_mm.data.formats.folder import split_named
from crayfish_mm.data.formats.labelme import write_labelme
from crayfish_mm.data.formats.yolo import yolo_rows
from crayfish_mm.data.records import SPLITS, Dataset, Instance, Record
from crayfish_mm.data.thumbnails import in_threads

_LAYOUT_FOLDERS = ("..", "images", "jpegimages")
_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg"),
    "MPO": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
}
_MODEL_MARKS = {
    "coco": "a `score`. Other tools may take them for a person's",
    "yolo": "a last column of confidences. They are in labels/prelabels, and not in data.yaml",
    "labelme": "their mark as pre-labels",
}
_REWRITTEN = "images were saved again, upright and as 8-bit JPEG or PNG, since tools disagree on their originals"


def convert_dataset(dataset: Dataset, to: str, out: Path) -> dict[str, int]:
    """Write labels and copies of the images into a new or empty folder, all or nothing.

    Returns:
        Each thing that was lost or changed, and how many times.
    """
    if to not in _WRITERS:
        raise CrayfishError(f"cannot convert to {to!r}. {suggest(to, _WRITERS)}")
    of_models = _changes_by_maker(dataset, to)
    dataset = replace(dataset, records=[_scored_if_model_made(r, to) for r in dataset.records if _can_be_written(r)])
    with new_folder(out) as root:
        stems = list(_unique_stems(dataset))
        folders = [root / _image_folder(to, record) for record in dataset.records]
        copied = in_threads(lambda job: _copy_image(*job), zip(dataset.records, folders, stems, strict=True))
        _WRITERS[to](replace(dataset, records=[record for record, _ in copied]), root)
    renamed = sum(PurePosixPath(s).name != Path(r.name).stem for s, r in zip(stems, dataset.records, strict=True))
    changes = {_REWRITTEN: sum(again for _, again in copied), "images were renamed, as names clashed": renamed}
    return {what: number for what, number in (_losses(dataset, to) | of_models | changes).items() if number}


def _can_be_written(record: Record) -> bool:
    """Whether the format can say who made this image's labels.

    Without an instance to carry a score, a model's labels would read as a person's word that nothing is there.
    """
    return not record.model_made or any(not each.crowd for each in record.instances)


def _scored_if_model_made(record: Record, to: str) -> Record:
    """The record with scores on a model's labels, and with none on a person's.

    In COCO and YOLO only a score says that a model made a label, so just the model's labels must have one.
    """
    if to == "labelme":
        return record
    # A 0 or a 1 would be read as a tool's default or a track's number.
    scores = [min(max(each.score or 0.5, 1e-6), 1 - 1e-6) if record.model_made else None for each in record.instances]
    instances = [replace(each, score=score) for each, score in zip(record.instances, scores, strict=True)]
    return replace(record, instances=instances)


def _changes_by_maker(dataset: Dataset, to: str) -> dict[str, int]:
    written = [_can_be_written(record) for record in dataset.records if record.model_made]
    checked = [each for record in dataset.records if not record.model_made for each in record.instances]
    scores = 0 if to == "labelme" else sum(each.score is not None for each in checked)
    return {
        f"images have a model's labels, which keep {_MODEL_MARKS[to]}": written.count(True),
        "images were left out, as a model labelled them and found nothing": written.count(False),
        "instances that a person has checked lost their score": scores,
    }


def _unique_stems(dataset: Dataset) -> Iterator[str]:
    """Each image's path without its suffix and the old layout's folders. The lab's own folders stay."""
    taken = set()
    for record in dataset.records:
        *folders, stem = PurePosixPath(record.name).with_suffix("").parts
        own = [folder for folder in folders if folder.lower() not in _LAYOUT_FOLDERS and not split_named([folder])]
        name = plain = "/".join([*own, stem])
        number = 1
        while name.casefold() in taken:
            name = f"{plain}-{(number := number + 1)}"
        taken.add(name.casefold())
        yield name


def _image_folder(to: str, record: Record) -> str:
    return {"coco": "images", "yolo": f"images/{_yolo_folder(record)}", "labelme": record.split or ""}[to]


def _yolo_folder(record: Record) -> str:
    """The name of the image's folder in a YOLO layout.

    Other tools cannot train on rows with a confidence, so a model's labels stay outside the splits.
    """
    return "prelabels" if record.model_made else record.split or "all"


def _copy_image(record: Record, folder: Path, stem: str) -> tuple[Record, bool]:
    """The record as it is in the new folder, and whether its image had to be encoded again."""
    suffix = PurePosixPath(record.name).suffix
    with open_image(record.source) as image:
        usual = _SUFFIXES.get(image.format or "", ())
        as_it_is = bool(usual) and orientation_of(image) == 1 and image.mode in ("RGB", "L")
        if not (as_it_is and suffix.lower() in usual):
            suffix = usual[0] if as_it_is else ".jpg" if image.format in ("JPEG", "MPO", "HEIF") else ".png"
        target = folder / (stem + suffix)
        target.parent.mkdir(parents=True, exist_ok=True)
        pixels = None if as_it_is else from_pil(image).pixels
    if pixels is not None:
        # Given a file, Pillow does not notice that a full disk has cut off the end of a JPEG.
        Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG" if suffix == ".jpg" else "PNG", quality=95)
        target.write_bytes(content.getvalue())
    elif isinstance(record.source, Path):
        shutil.copyfile(record.source, target)
    else:
        target.write_bytes(record.source)
    return replace(record, name=stem + suffix, source=target), not as_it_is


def _write_coco(dataset: Dataset, root: Path) -> None:
    splits = dataset.by_split()
    for split, records in splits.items():
        name = split or ("unsplit" if len(splits) > 1 else "all")
        write_json(root / "annotations" / f"{name}.json", coco_document(dataset, records), indent=None)


def _write_yolo(dataset: Dataset, root: Path) -> None:
    polygons = _has_outlines(dataset)
    for record in dataset.records:
        path = (root / "labels" / _yolo_folder(record) / record.name).with_suffix(".txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        ends = [f" {each.score:.6f}" if record.model_made else "" for each in record.instances if not each.crowd]
        rows = zip(yolo_rows(record, dataset.classes, polygons), ends, strict=True)
        path.write_text("".join(f"{row}{end}\n" for row, end in rows), encoding="utf-8")
    used = set(map(_yolo_folder, dataset.records))
    splits = {split: f"images/{split}" for split in SPLITS if split in used}
    description = {**splits, "names": dict(enumerate(dataset.classes))}
    (root / "data.yaml").write_text(yaml.safe_dump(description, allow_unicode=True, sort_keys=False), encoding="utf-8")


def _write_labelme(dataset: Dataset, root: Path) -> None:
    for record in dataset.records:
        write_labelme(record, (root / (record.split or "") / record.name).with_suffix(".json"))


_WRITERS = {"coco": _write_coco, "yolo": _write_yolo, "labelme": _write_labelme}


def _has_outlines(dataset: Dataset) -> bool:
    return any(each.outlined and not each.crowd for record in dataset.records for each in record.instances)


def _losses(dataset: Dataset, to: str) -> dict[str, int]:
    def count(test: Callable[[Instance], object], crowd: bool = False) -> int:
        return sum(bool(test(each)) for record in dataset.records for each in record.instances if each.crowd == crowd)

    animals = {"instances lost the number of their animal": count(lambda each: each.animal is not None)}
    if to == "coco":
        ignored = "regions ignored for every class became crowds of a category __ignore__, which only this tool honours"
        return animals | {ignored: count(lambda each: each.label is None, crowd=True)}
    if to == "labelme":
        crowds = "crowd regions became shapes marked `difficult`, which LabelMe shows as ordinary ones"
        return {
            crowds: count(lambda each: each.label, crowd=True),
            "classes without instances were lost, as LabelMe has no class list": [*dataset.count().values()].count(0),
        }
    joined = "joined to the outline by a line without area, since a YOLO row is one polygon; other tools may"
    return animals | {
        "crowd and ignored regions were left out, so they now count as background": count(bool, crowd=True),
        f"instances in pieces were {joined} draw it": count(lambda each: each.pieces[1:]),
        f"instances had holes {joined} fill them": count(lambda each: any(piece[1:] for piece in each.pieces)),
        "boxes became four-cornered polygons, to match the other rows": _has_outlines(dataset)
        and count(lambda each: not each.outlined),
        "images are in no split, and so not in data.yaml; convert with a saved split to train on them": sum(
            _yolo_folder(record) == "all" for record in dataset.records
        ),
    }
