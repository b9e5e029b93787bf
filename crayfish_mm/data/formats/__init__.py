"""Reading a folder of labels as it is. Each format gives `ImageLabels`, which `assemble` makes into records."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.names import name_key
from crayfish_mm.data.formats import coco, labelme, visdrone, voc, yolo
from crayfish_mm.data.formats.assemble import assemble
from crayfish_mm.data.formats.classes import name_classes
from crayfish_mm.data.formats.folder import Folder, normal
from crayfish_mm.data.formats.foreign import unread_labels, what_was_found
from crayfish_mm.data.formats.holes import cut_holes
from crayfish_mm.data.formats.image_labels import FolderLabels, ImageLabels
from crayfish_mm.data.formats.options import ReadOptions
from crayfish_mm.data.formats.split_lists import apply_split_lists
from crayfish_mm.data.formats.whole_set import judge_crowds, judge_empty_images
from crayfish_mm.data.records import Dataset
from crayfish_mm.data.thumbnails import require_cache

__all__ = ["ReadOptions", "read_dataset", "require_listed_files", "require_no_errors", "scan_dataset"]

_DEFAULTS = ReadOptions()


def read_dataset(
    path: Path, options: ReadOptions = _DEFAULTS, classes: Sequence[str] | None = None, labels_needed: bool = True
) -> Dataset:
    """Read a folder or label file, and refuse it if anything in it would make training or scoring wrong.

    Args:
        classes: A trained model's list. Labels map to it by name, and any other label is an error.
        labels_needed: False also takes a folder of photographs without any.
    """
    dataset = scan_dataset(path, options, classes, labels_needed)
    require_no_errors(dataset, path)
    return dataset


def require_no_errors(dataset: Dataset, path: Path, but: Sequence[str] = ()) -> None:
    """`but` are kinds of error to let pass."""
    if errors := [problem for problem in dataset.problems if problem.level == "error" and problem.kind not in but]:
        more = f" (the first of {len(errors):,} errors)" if errors[1:] else ""
        raise CrayfishError(f"{errors[0]}{more}; see `crayfish data check {path}`")


def scan_dataset(
    path: Path, options: ReadOptions = _DEFAULTS, classes: Sequence[str] | None = None, labels_needed: bool = True
) -> Dataset:
    """Like `read_dataset`, but errors are listed in `problems` and whatever can be read is returned."""
    if not path.exists():
        raise CrayfishError(f"{path}: no such file or folder")
    require_cache()
    fixed = options.classes if classes is None else classes
    if path.is_dir() and any((path / each.labels).is_file() for each in options.files):
        name, labels = "coco", _listed_files(path, options)
    else:
        name, labels = _best_format(Folder(path), options, classes, labels_needed)
        apply_split_lists(labels, voc=name == "voc")
    exported = name in ("coco", "yolo", "voc")
    _add_unlabelled(labels, options)
    _set_prelabels_apart(labels, exported)
    _exclude(labels, options.exclude)
    judge_empty_images(labels, options, saved_by_hand=not exported)
    judge_crowds(labels, options)
    if exported:
        cut_holes(labels)
    if classes is None:
        _require_chosen_classes(labels, options)
    names = name_classes(labels, options.aliases, fixed)
    records = assemble(labels, options)
    if labels_needed and not records and not any(problem.level == "error" for problem in labels.problems):
        labels.report("error", "no-images", labels.folder.path, "no labelled image is left to use")
    return Dataset(labels.folder.root, names, records, (), name).with_problems(labels.problems)


def require_listed_files(path: Path, options: ReadOptions) -> None:
    """A run must train on the files that its config lists, where `read_dataset` would take other labels as well."""
    for each in options.files:
        if not (path / each.labels).is_file():
            raise CrayfishError(
                f"{path / each.labels}: no such annotation file for {each.split}. Correct the config's ann_file "
                "(data.read.files), or set data.read.files=[] to read the labels that the folder has"
            )


def _listed_files(path: Path, options: ReadOptions) -> FolderLabels:
    require_listed_files(path, options)
    labels = FolderLabels(Folder(path, only=[normal(path / each.labels) for each in options.files]))
    for file, listed in zip(labels.folder.files, options.files, strict=True):
        with labels.reading(file):
            if not coco.recognises(document := labelme.load(file)):
                raise ValueError("it is not a COCO file")
            coco.add(labels, file, document, options, listed)
    return labels


def _require_chosen_classes(labels: FolderLabels, options: ReadOptions) -> None:
    """Where all other labels are left out, a misspelt class would lose its labels without a word."""
    if options.aliases.get("*", "") is not None:
        return
    present = {shape.label for each in labels.images for shape in each.shapes}.union(*labels.declared)
    for name in options.classes or ():
        sources = [alias for alias, target in options.aliases.items() if target == name]
        if not any(fnmatch(name_key(label), name_key(source)) for label in present for source in sources):
            message = f"the config names the class {name!r}, which the labels do not have. {suggest(name, present)}"
            labels.report("error", "unknown-class", labels.folder.path, message)


def _best_format(
    folder: Folder, options: ReadOptions, classes: Sequence[str] | None, labels_needed: bool
) -> tuple[str, FolderLabels]:
    """Converters leave their output beside its source, so try every format and take the one with the most images."""
    wanted = options.format
    found = _read_json_formats(folder, options) if wanted in ("auto", "labelme", "coco") else {}
    readers: dict[str, Callable[[Folder], FolderLabels]] = {
        "voc": partial(voc.read, classes=options.classes or classes),
        "visdrone": visdrone.read,
        "yolo": partial(yolo.read, options=options, model_classes=classes),
    }
    found |= {name: read(folder) for name, read in readers.items() if wanted in ("auto", name)}
    if wanted != "labelme":
        _join_prelabels(found, options)
    sizes = {name: _size(labels) for name, labels in found.items() if wanted in ("auto", name)}
    # A file of predictions covers every image, but must not hide the labels that people drew on some.
    best = max(sizes, key=lambda name: (_drawn_by_people(found[name]), sizes[name]))
    if not any(sizes[best]) or (best == "yolo" and not found[best].images and unread_labels(folder)):
        if not labels_needed and folder.images and not unread_labels(folder):
            return "", FolderLabels(folder)
        kinds = "LabelMe, COCO, YOLO, VOC or VisDrone" if wanted == "auto" else wanted
        raise CrayfishError(f"{folder.path}: found no {kinds} labels. {what_was_found(folder)}")
    for name in sizes:
        if name != best and sizes[name][0]:
            message = (
                f"read as {best}; it also has {name} labels for {sizes[name][0]:,} images (set data.read.format={name})"
            )
            found[best].report("warning", "other-format", folder.path, message)
    return best, found[best]


def _join_prelabels(found: dict[str, FolderLabels], options: ReadOptions) -> None:
    """Our pre-labels are LabelMe files whatever format the folder is in. They join its labels, corrected or not."""
    ours = found.get("labelme")
    main = max((labels for labels in found.values() if labels is not ours), key=_drawn_by_people, default=None)
    if not (ours and ours.images and main and _drawn_by_people(main) and all(each.mark for each in ours.images)):
        return
    if {each.image for each in main.images if each.shapes}.isdisjoint(each.image for each in ours.images):
        # That an image shows nothing may be a person's word, and then a model's does not replace it.
        newer = {each.image for each in ours.images if not each.model_made or options.empty == "skip"}
        main.images = [each for each in main.images if each.image not in newer]
        known = {each.image for each in main.images}
        main.images += [each for each in ours.images if each.image not in known]
        main.problems += ours.problems
        del found["labelme"]


def _drawn_by_people(labels: FolderLabels) -> int:
    images = [labelled for labelled in labels.images if not labelled.model_made]
    return len({labelled.image for labelled in images}) * any(labelled.shapes for labelled in images)


def _size(labels: FolderLabels) -> tuple[int, int]:
    """The images labelled and, to decide between formats that have none, the signs of trying."""
    readable = any(labelled.shapes for labelled in labels.images) or not labels.problems
    return len({labelled.image for labelled in labels.images}) * readable, len(labels.images) + len(labels.problems)


def _read_json_formats(folder: Folder, options: ReadOptions) -> dict[str, FolderLabels]:
    as_labelme, as_coco, unreadable = FolderLabels(folder), FolderLabels(folder), FolderLabels(folder)
    for path in folder.with_suffix(".json"):
        with unreadable.reading(path):
            document = labelme.load(path)
            if labelme.recognises(document):
                with as_labelme.reading(path):
                    labelme.add(as_labelme, path, document)
            elif coco.recognises(document):
                with as_coco.reading(path):
                    coco.add(as_coco, path, document, options)
    for labels in (as_labelme, as_coco):
        labels.problems += unreadable.problems
    return {"labelme": as_labelme, "coco": as_coco}


def _add_unlabelled(labels: FolderLabels, options: ReadOptions) -> None:
    """An image that nobody has labelled may well show animals, so it is not taken for an empty one unless asked."""
    folder = labels.folder
    known = {labelled.image for labelled in labels.images} | labels.unused
    errors = (problem for problem in labels.problems if problem.level == "error" and problem.file != ".")
    broken = {Path(problem.file).with_suffix("") for problem in errors}
    for image in folder.images if folder.whole else ():
        if image in known or Path(folder.name(image)).with_suffix("") in broken:
            continue
        if options.unlabelled == "empty":
            labels.images.append(ImageLabels(image, image, split=folder.split_of(image)))
        else:
            message = "has no labels and is left out. If it shows nothing to find, set data.read.unlabelled=empty"
            labels.report("warning", "unlabelled", image, message)


def _set_prelabels_apart(labels: FolderLabels, exported: bool) -> None:
    """That a model found nothing does not show that nothing is there, so such an image is left out."""
    until = "takes out its confidence scores" if exported else "changes it or marks it as checked"
    for labelled in labels.images:
        if labelled.model_made:
            use = "may teach, but is never in val or test" if labelled.shapes else "has no shapes, and is left out"
            message = f"was written by a model and {use}, until a person {until}"
            labels.report("warning", "pre-label", labelled, message)
    labels.images = [labelled for labelled in labels.images if labelled.shapes or not labelled.model_made]


def _exclude(labels: FolderLabels, patterns: Sequence[str]) -> None:
    def kept(*names: str | None) -> bool:
        return not any(fnmatch(name, pattern) for name in names if name for pattern in patterns)

    if patterns:
        name = labels.folder.name
        labels.images = [labelled for labelled in labels.images if kept(name(labelled.file), name(labelled.image))]
        labels.problems = [problem for problem in labels.problems if kept(problem.file, problem.image)]
