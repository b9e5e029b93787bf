"""Which images and labels a model has learnt from, so that they stay out of its scores under any name."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from scipy.cluster.hierarchy import DisjointSet

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.fingerprints import fingerprint, labels_digest, look_alikes, same_picture
from crayfish_mm.data.formats import scan_dataset
from crayfish_mm.data.records import SPLITS, Dataset, Record
from crayfish_mm.data.sample import locate
from crayfish_mm.data.split.copies import find_copies
from crayfish_mm.detection.card import LEARNT_BEFORE, Fingerprint, ModelCard, digest
from crayfish_mm.training.settings import Settings

_AS_NEAR = 0.05
"""Two look-alikes are equally near if their distances differ by less than this share of the most that is allowed."""


@dataclass(frozen=True)
class Match:
    """An image that a run knew. `extra` marks a further copy of it, or one that was cropped or turned."""

    split: str
    extra: bool = False


def fingerprints_by_split(dataset: Dataset) -> dict[str, list[Fingerprint]]:
    return {split: list(map(fingerprint, records)) for split, records in dataset.by_split().items() if split}


def learnt_by(card: ModelCard) -> list[Fingerprint]:
    return [*card.images.get("train", ()), *card.images.get(LEARNT_BEFORE, ())]


def own_images(dataset: Dataset, card: ModelCard) -> Dataset:
    """`dataset` split as in the card's run. Extra copies, new images, and held-out pre-labels are in no split."""
    matches = recognise(dataset, card, find_altered=False)

    def split_of(record: Record) -> str | None:
        match = matches.get(record.name)
        return match.split if match and not match.extra and (match.split == "train" or not record.model_made) else None

    return replace(dataset, records=[replace(record, split=split_of(record)) for record in dataset.records])


def recognise(dataset: Dataset, card: ModelCard, find_altered: bool = True) -> dict[str, Match]:
    """The images of `dataset` that the card's run knew, by name. All that the weights have learnt counts as train.

    Args:
        find_altered: Also find cropped, freely turned and re-lit copies of training images. This compares the pictures
            themselves, so it needs the originals, in `dataset` or where the run had them.
    """
    matches = _match(dataset.records, card)
    if len(matches) < len(dataset.records) and lacks_looks(card):
        card = with_looks(card)
        matches = _match(dataset.records, card)
    new = [record for record in dataset.records if record.name not in matches]
    if not (new and find_altered and Settings.of(card.config).data.split.find_copies):
        return matches
    learnt = [record for record in dataset.records if matches.get(record.name) == Match("train")]
    if len(learnt) < len(card.images.get("train", ())) and (originals := _data_of_run(card)):
        places = _match(originals, card)
        learnt = max(learnt, [each for each in originals if places.get(each.name) == Match("train")], key=len)
    if learnt:
        groups = DisjointSet(range(len(learnt) + len(new)))
        for pair in find_copies([*learnt, *new]):
            groups.merge(*pair)
        seen = {groups[index] for index in range(len(learnt))}
        copies = (record for index, record in enumerate(new, len(learnt)) if groups[index] in seen)
        matches |= {record.name: Match("train", extra=True) for record in copies}
    return matches


def _match(records: Sequence[Record], card: ModelCard) -> dict[str, Match]:
    """Find the images that the run knew.

    First by the very file, which settles an image that was in two splits, and then by its look.
    """
    splits = [split for split, images in card.images.items() for _ in images]
    splits = ["train" if split == LEARNT_BEFORE else split for split in splits]
    known = [image for images in card.images.values() for image in images]
    by_file = defaultdict(list)
    for index, image in enumerate(known):
        by_file[image.path, image.size].append(index)
        if not image.look and image.name != image.path:  # Without a look, a moved file is known by its name.
            by_file[image.name, image.size].append(index)

    matches: dict[str, Match] = {}
    taken: set[int] = set()

    def take(record: Record, candidates: Sequence[int]) -> None:
        """Of images that fit equally well, one that was learnt decides."""
        index = min(candidates, key=lambda index: (splits[index] != "train", index in taken))
        matches[record.name] = Match(splits[index], extra=index in taken)
        taken.add(index)

    others = {}
    for record in records:
        image = fingerprint(record)
        same_file = by_file.get((image.path, image.size)) or by_file.get((image.name, image.size), [])
        if same_file := [index for index in same_file if same_picture(image, known[index])]:
            take(record, [index for index in same_file if known[index].path == image.path] or same_file)
        else:
            others[record] = image
    alike = dict(zip(others, look_alikes(list(others.values()), known), strict=True))
    for record in sorted(filter(alike.get, alike), key=lambda record: alike[record][0]):
        nearest = alike[record][0][0]
        take(record, [index for distance, index in alike[record] if distance <= 2 * nearest + _AS_NEAR])
    return matches


def lacks_looks(card: ModelCard) -> bool:
    return any(not image.look for images in card.images.values() for image in images)


def with_looks(card: ModelCard) -> ModelCard:
    """A card of version 1 with the looks of those of its images that are still in the run's own folder.

    There, a file that has been renamed is known by its size, and one that has been saved again by its path.
    """
    if not lacks_looks(card):
        return card
    present = [fingerprint(record) for record in _data_of_run(card)]
    sizes = Counter(each.size for each in present)
    by_file = {(each.path, each.size): each.look for each in present}
    by_size = {each.size: each.look for each in present if sizes[each.size] == 1}
    known_sizes = {image.size for images in card.images.values() for image in images}
    by_path = {each.path: each.look for each in present if each.size not in known_sizes}

    def completed(image: Fingerprint) -> Fingerprint:
        look = by_file.get((image.path, image.size)) or by_path.get(image.path) or by_size.get(image.size, "")
        return image if image.look else image._replace(look=look)

    images = {split: list(map(completed, each)) for split, each in card.images.items() if split in SPLITS}
    return replace(card, images=card.images | images)


def _data_of_run(card: ModelCard) -> Sequence[Record]:
    """What is now in the folder that the run was trained on, if that is known and still there."""
    data = Settings.of(card.config).data
    with suppress(CrayfishError, OSError):
        if data.root:
            return scan_dataset(locate(data.root), data.read).records
    return []


def first_change(card: ModelCard, dataset: Dataset) -> str | None:
    """How `dataset` differs from the train and val images and labels that the card's run had, or None."""
    present = {digest(record.name): record for record in dataset.records}
    for then in _train_and_val(card):
        if then.path not in present:
            return "one of its images is no longer among the labelled ones"
        if not same_picture(then, fingerprint(present[then.path])):
            return f"the picture in {present[then.path].name} has changed"
    return first_edit(card, dataset)


def first_edit(card: ModelCard, dataset: Dataset) -> str | None:
    """Which of the run's train and val images has other labels in `dataset`, or None."""
    then = {image.path: image.labels for image in _train_and_val(card) if image.labels}
    for record in dataset.records:
        if (labels := then.get(digest(record.name))) and labels != labels_digest(record):
            return f"the labels of {record.name} have been edited"
    return None


def _train_and_val(card: ModelCard) -> list[Fingerprint]:
    """What the weights rest on. The test images play no part in them."""
    return [*card.images.get("train", ()), *card.images.get("val", ())]


def same_data(one: ModelCard, other: ModelCard) -> bool:
    """Whether, under the same paths, two runs had the same pictures, and the same labels in train and val."""
    theirs = {image.path: image for split in SPLITS for image in other.images.get(split, ())}
    for split in SPLITS:
        for image in one.images.get(split, ()):
            twin = theirs.get(image.path, image)
            edited = split != "test" and image.labels and twin.labels not in ("", image.labels)
            if edited or not same_picture(image, twin):
                return False
    return True
