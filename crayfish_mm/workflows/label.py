"""`crayfish label`: pre-labels beside a folder's photographs, and what to check next."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crayfish_mm.animals.parts import part_roles, role_of
from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.files import PathLike, cache_folder
from crayfish_mm.common.images import IMAGE_SUFFIXES
from crayfish_mm.common.notices import progress_bar
from crayfish_mm.common.prefetch import prefetch
from crayfish_mm.common.processes import say
from crayfish_mm.data.check.page import default_page, spare_other_file
from crayfish_mm.data.formats import ReadOptions, read_dataset, require_no_errors, scan_dataset
from crayfish_mm.data.formats.prelabel_files import PrelabelFiles, read_document
from crayfish_mm.data.formats.prelabels import mark_of
from crayfish_mm.data.records import Dataset, Record
from crayfish_mm.data.thumbnails import cache_key, in_threads, thumbnail_of
from crayfish_mm.detection.card import digest
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.writers.labelme import named_instances, prelabel_content
from crayfish_mm.labelling.classes import matching_classes
from crayfish_mm.labelling.page import TITLE, write_review_page
from crayfish_mm.labelling.prompts import outline_prompts
from crayfish_mm.labelling.review import appearance, checking_order, doubt_notes
from crayfish_mm.labelling.sam import Sam
from crayfish_mm.labelling.shapes import sharpened, whole_animals
from crayfish_mm.labelling.unlabelled import unlabelled_images
from crayfish_mm.labelling.video_frames import USUAL_FRAMES, write_frames
from crayfish_mm.training.lock import owning
from crayfish_mm.training.starter import STARTER, STARTER_CLASSES
from crayfish_mm.workflows.teach import AUTO, labels_key, train_teacher

_ENOUGH_TO_IMPROVE_THE_STARTER = 3
# Points are about to become outlines.
_NO_OBSTACLE = ("many-without-area",)


@dataclass(frozen=True)
class _Labeller:
    """`names` renames the model's classes and leaves out the others. With a `whole`, parts merge under that name."""

    predictor: Predictor
    names: Mapping[str, str]
    whole: str | None
    sam: Sam | None

    @property
    def key(self) -> str:
        """Changes with anything that would change the pre-labels."""
        settings = [self.predictor.card.run_id, self.predictor.conf, dict(self.names), self.whole, bool(self.sam)]
        return digest(repr(settings))


def label(
    data: PathLike,
    model: PathLike | None = None,
    *,
    classes: Sequence[str] = (),
    conf: float | None = None,
    sam: bool = True,
    keep_boxes: bool = False,
    page: PathLike | None = None,
    frames: int = USUAL_FRAMES,
    cfg_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    """Write a pre-label for each photograph that no person has labelled. The arguments are those of `crayfish label`.

    Args:
        model: "starter", "auto" for one trained on the folder's own labels, or a model file. By default, the folder's
            labels are used if it has some.
        classes: Label only these, under these names. One name that is no body part asks for whole animals.
        sam: Sharpen edges, and outline the boxes and points that a person has drawn.
        keep_boxes: Leave a person's boxes as they are.
        frames: If `data` is a video, the most frames to take from it. They go into a folder beside it.
        cfg_options: How to read the folder's labels, such as `{"data.read.empty": "skip"}`.
    """
    root, reading = Path(data), ReadOptions.from_cfg_options(cfg_options or {})
    if root.is_file() and root.suffix.lower() not in IMAGE_SUFFIXES:
        root = write_frames(root, frames)
        say(f"The video's frames are in {root}")
    if not root.is_dir():
        raise CrayfishError(f"{root}: not a folder. Give the folder that holds the photographs, or a video")
    page = Path(page) if page else default_page(root, "labelling")
    spare_other_file(page, TITLE, "--page")
    outliner = Sam(device, precision) if sam else None
    dataset = scan_dataset(root, reading, labels_needed=False)
    require_no_errors(dataset, root, but=_NO_OBSTACLE)
    outlined = _outline_prompts(dataset, outliner, keep_boxes) if outliner else 0
    dataset = read_dataset(root, reading, labels_needed=False)
    summary: dict[str, Any] = {"model": None, "outlined": outlined, "unreadable": []}
    if images := unlabelled_images(dataset):
        own = _to_learn_from(dataset, images)
        summary["model"] = name = str(model) if model else _usual_model(own)
        predictor = Predictor(_teacher(own) if name == AUTO else name, conf, device=device, precision=precision)
        wanted = classes or (() if model else own.classes)
        summary |= _write_prelabels(_labeller(predictor, wanted, outliner), images, dataset.root)
    return summary | _review(scan_dataset(root, reading, labels_needed=False), page)


def _outline_prompts(dataset: Dataset, sam: Sam, keep_boxes: bool) -> int:
    """In how many files boxes or points became outlines. Sexing needs only boxes, so those of its classes stay."""
    rule = SexRule.for_classes(dataset.classes)
    sexing = [name for name in (rule.animal, rule.female, rule.male) if not role_of(name)] if rule else []
    stay = dataset.classes if keep_boxes else sexing
    turned = {problem.image for problem in dataset.problems if problem.kind == "raw-frame"}
    drawn = [each for each in dataset.records if not each.model_made and each.name not in turned]
    in_labelme = [record for record in drawn if record.label_file.lower().endswith(".json") and record.image_id is None]
    return sum(outline_prompts(each, dataset.root / each.label_file, sam, stay) for each in progress_bar(in_labelme))


def _to_learn_from(dataset: Dataset, unlabelled: Mapping[str, Path]) -> Dataset:
    """A person's labels, but for val and test, and the classes that occur in them."""
    own = (record for record in dataset.records if record.name not in unlabelled and record.split in (None, "train"))
    train = [replace(record, split="train") for record in own]
    return replace(dataset, records=train, classes=[name for name, count in dataset.count(train).items() if count])


def _usual_model(own: Dataset) -> str:
    starter_knows_them = len(matching_classes(STARTER_CLASSES, own.classes)) == len(own.classes)
    few = sum(bool(record.instances) for record in own.records) < _ENOUGH_TO_IMPROVE_THE_STARTER
    return STARTER if starter_knows_them and few else AUTO


def _teacher(own: Dataset) -> Path:
    """A model of these labels. It is kept in the cache until they change."""
    folder = cache_folder("teachers") / digest(str(own.root))
    work_dir = folder / labels_key(own.records)
    with owning(folder):
        for older in (each for each in folder.iterdir() if each.is_dir() and each != work_dir):
            shutil.rmtree(older, ignore_errors=True)
        if not (work_dir / "metrics.json").exists():
            train_teacher(None, own, work_dir)
    return work_dir / "best.ckpt"


def _labeller(predictor: Predictor, wanted: Sequence[str], sam: Sam | None) -> _Labeller:
    own = predictor.card.classes
    names = matching_classes(own, wanted or own)
    unknown = [name for name in wanted if name not in names.values()]
    if len(wanted) == 1 and unknown and predictor.card.has_masks and part_roles(own) and not role_of(unknown[0]):
        return _Labeller(predictor, {}, unknown[0], sam)
    if unknown:
        raise CrayfishError(
            f"the model has no class {unknown[0]!r}. {suggest(unknown[0], own)} For a new class, label it in a few "
            "photographs, with outlines, boxes or points, and run this again without --model"
        )
    return _Labeller(predictor, names, None, sam)


def _write_prelabels(labeller: _Labeller, images: Mapping[str, Path], root: Path) -> dict[str, Any]:
    """Each is written at once, and one that this very model made is passed over: so a stopped run can go on."""
    files, due, unreadable = PrelabelFiles(root), {}, []
    for name, image in images.items():
        path, key = files.claim(image, Path(name)), digest(f"{labeller.key} {cache_key(image.read_bytes())}")
        if mark_of(read_document(path)).get("made_by") != key:
            due[image] = path, key
    say(
        f"Labelling {len(due):,} photographs"
        + f"; {len(images) - len(due):,} are up to date" * (len(due) < len(images))
    )
    for image, photo in zip(progress_bar(due, unit="image"), prefetch(labeller.predictor.read, due), strict=True):
        try:
            decoded = photo.result()
        except CrayfishError as error:
            unreadable.append(str(error))
            continue
        result = labeller.predictor(decoded)
        found = whole_animals(result, labeller.whole) if labeller.whole else named_instances(result, labeller.names)
        found = sharpened(found, image, (result.width, result.height), labeller.sam) if labeller.sam else found
        path, key = due[image]
        files.place(path, prelabel_content(image, path, result, found, {"made_by": key, **doubt_notes(result)}))
    return {**files.counts, "up_to_date": len(images) - len(due), "unreadable": unreadable}


def _review(dataset: Dataset, page: Path) -> dict[str, Any]:
    """Write the page from the files as they now are."""
    known = {record.name: record for record in dataset.records}
    marks, waiting = {}, []
    for problem in dataset.problems:
        if problem.kind == "pre-label" and (name := problem.image) and name not in marks:
            marks[name] = mark_of(read_document(dataset.root / problem.file))
            if name not in known and (image := dataset.root / name).is_file():  # It has no shapes.
                size = thumbnail_of(image)
                known[name] = Record(name, image, size.width, size.height, [], model_made=True)
            waiting += [known[name]] if name in known else []
    checked = [record for record in dataset.records if not record.model_made]
    looks = in_threads(appearance, [record.source for record in (*waiting, *checked)])
    # What a person has boxed is nearly done, and teaches the next model, so it comes first.
    doubts = [10.0 if record.prompted else float(marks[record.name].get("doubt", 0.5)) for record in waiting]
    ordered = [waiting[index] for index in checking_order(doubts, looks[: len(waiting)], looks[len(waiting) :])]
    reasons = {
        record.name: ["outlined from your boxes or points"]
        if record.prompted
        else marks[record.name].get("reasons", [])
        for record in ordered
    }
    write_review_page(page, dataset.root, ordered, reasons, dataset.classes)
    return {"checked": len(checked), "to_check": [record.name for record in ordered], "page": str(page)}
