"""`--teacher`: giving a run the folder's unlabelled photographs, with a model's labels on them."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.processes import say
from crayfish_mm.config import load_config
from crayfish_mm.data.fingerprints import labels_digest
from crayfish_mm.data.formats import ReadOptions, read_dataset
from crayfish_mm.data.formats.folder import split_named
from crayfish_mm.data.records import Dataset, Record
from crayfish_mm.data.sample import locate
from crayfish_mm.data.split.dealing import Group, deal
from crayfish_mm.data.split.groups import Groups
from crayfish_mm.data.thumbnails import cache_key
from crayfish_mm.detection.card import digest
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.labelling.classes import matching_classes
from crayfish_mm.labelling.pseudo_labels import pseudo_labels, read_pseudo_labels, save_pseudo_labels
from crayfish_mm.labelling.unlabelled import unlabelled_images
from crayfish_mm.training.checkpoints import holds_checkpoint
from crayfish_mm.training.settings import Settings
from crayfish_mm.training.starter import is_starter
from crayfish_mm.training.starting_weights import read_starting_weights
from crayfish_mm.workflows.training_run import Run, train_and_score

AUTO = "auto"
TEACHER_FILES = ("teacher", "teacher_labels.json")

_TEACHER_CONFIG = "crayfish_mm::dinov2/teacher.py"
_TEACHER_PICTURES = 500  # Different augmented pictures in all, each of which passes through the transformer once.
_UNSEEN_SHARE = 0.1


def with_teacher(settings: Settings, dataset: Dataset, work_dir: Path) -> tuple[Dataset, list[Record]]:
    """The split `dataset` with the teacher's labels in train, and those kept back to compare the student with.

    The labels are made once and kept in the work directory, for a resumed run and for the run's other processes.
    """
    file, images = work_dir / TEACHER_FILES[1], unlabelled_images(dataset)
    own = replace(dataset, records=[record for record in dataset.records if record.name not in images])
    teacher = str(settings.teacher)
    made_from = [cache_key(Path(teacher)) if Path(teacher).is_file() else teacher, labels_key(own.records)]
    key = digest(repr([made_from, list(map(cache_key, images.values()))]))
    if not holds_checkpoint(work_dir) and not (file.exists() and read_pseudo_labels(file, own.root)[2] == key):
        if "RANK" in os.environ or int(os.environ.get("SLURM_NTASKS", 1)) > 1:
            raise CrayfishError(
                "--teacher cannot label under srun or torchrun. Run `crayfish label` first, and train on its pre-labels"
            )
        save_pseudo_labels(file, *_taught(settings, own, images, work_dir), key)
    taught, classes, _ = read_pseudo_labels(file, own.root)
    records = [*own.records, *(record for record in taught if record.split)]
    if is_starter(teacher) and not own.records:
        records += _drawings()
    return replace(own, classes=classes, records=records), [record for record in taught if not record.split]


def labels_key(records: Sequence[Record]) -> str:
    """Changes when one of these images, its labels or its split does."""
    return digest(repr([(cache_key(each.source), each.split, labels_digest(each)) for each in records]))


def _taught(
    settings: Settings, own: Dataset, images: Mapping[str, Path], work_dir: Path
) -> tuple[list[Record], Sequence[str]]:
    """The records that the teacher labels, and the student's classes."""
    images = {name: path for name, path in images.items() if split_named(name.split("/")[:-1]) in (None, "train")}
    if not images:
        raise CrayfishError(f"{own.root} has no unlabelled photographs to learn from; leave out --teacher")
    model = Path(str(settings.teacher))
    if settings.teacher == AUTO:
        shutil.rmtree(work_dir / TEACHER_FILES[0], ignore_errors=True)
        model = train_teacher(settings, own, work_dir / TEACHER_FILES[0]).best
    teacher = Predictor(model, device=settings.accelerator, precision=settings.precision)
    classes = [name for name, count in own.count().items() if count] or teacher.card.classes
    names = matching_classes(teacher.card.classes, classes)
    if unknown := [name for name in classes if name not in names.values()]:
        raise CrayfishError(
            f"the teacher {settings.teacher} has no class {unknown[0]!r}, so it would teach that as background. "
            "Use --teacher auto, which learns your classes from your labels"
        )
    say(f"The teacher is labelling {len(images):,} photographs")
    taught = list(pseudo_labels(teacher, images, names))
    placed = _placed(taught, own, settings)
    if not placed:
        raise CrayfishError(f"the teacher found nothing that may be learnt in the {len(images):,} unlabelled images")
    kept_back = sum(not record.split for record in placed)
    say(
        f"{len(placed) - kept_back:,} of them teach. Left out: {len(images) - len(taught):,} where it found nothing, "
        f"{len(taught) - len(placed):,} copies of val or test images, and {kept_back:,} to compare the student on"
    )
    return placed, own.classes if own.records else classes


def _placed(taught: Sequence[Record], own: Dataset, settings: Settings) -> list[Record]:
    """In train, without copies of val or test images. If there is no val, a tenth stay in no split instead."""
    records = [*taught, *own.records]
    groups = [[records[index] for index in members] for members in Groups(records, settings.data.split).members()]
    groups = [group for group in groups if not any(record.split in ("val", "test") for record in group)]
    free = [group for group in groups if not any(record.label_file for record in group)]
    unseen: set[Record] = set()
    if not own.subset("val") and len(free) * _UNSEEN_SHARE >= 1:
        named = [Group(group[0].name, len(group), frozenset()) for group in free]
        parts = deal(named, [1 - _UNSEEN_SHARE, _UNSEEN_SHARE], settings.data.split.seed)
        unseen = {record for group, part in zip(free, parts, strict=True) if part for record in group}
    allowed = {record for group in groups for record in group}
    return [replace(each, split=None if each in unseen else "train") for each in taught if each in allowed]


def _drawings() -> list[Record]:
    """Some of what the starter itself learnt from. With them, a student also knows animals unlike the folder's."""
    drawn = read_dataset(locate("sample-varied"), ReadOptions(empty="keep")).records
    return [replace(each, name=f"(synthetic)/{each.name}", split="train", label_file="") for each in drawn]


def train_teacher(student: Settings | None, dataset: Dataset, work_dir: Path) -> Run:
    """Fine-tune the starter on the train split, or go on doing so. It takes the `student`'s view of the data."""
    train = dataset.subset("train")
    if not any(record.instances for record in train):
        raise CrayfishError(
            f"{dataset.root} has no checked labels to train a teacher on. Correct a few pre-labels from "
            "`crayfish label`, or use the starter"
        )
    changes: dict[str, object] = {"data.variants": math.ceil(_TEACHER_PICTURES / len(train)), "work_dir": str(work_dir)}
    if not any(each.outlined for record in train for each in record.instances):
        changes["model.mask_head"] = None
    usual = Settings.of(load_config(_TEACHER_CONFIG))
    if student:
        changes |= {key: getattr(student, key) for key in ("seed", "accelerator", "precision", "max_det")}
        changes["data.img_size"] = max(student.data.img_size, usual.data.img_size)
        changes["data.mirror_pairs"] = student.data.mirror_pairs
    settings = Settings.of(load_config(_TEACHER_CONFIG, changes))
    say(f"Training a teacher on {len(train):,} labelled images")
    work_dir.mkdir(parents=True, exist_ok=True)
    return train_and_score(settings, dataset, work_dir, start=read_starting_weights(settings.load_from))
