"""`crayfish predict`: many images in, files out."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from crayfish_mm.animals.measurer import Measurer
from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import find_images
from crayfish_mm.common.notices import progress_bar
from crayfish_mm.common.prefetch import prefetch
from crayfish_mm.common.results_folder import replacing_results
from crayfish_mm.common.staging import staging
from crayfish_mm.data.records import Record
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers import writer_for
from crayfish_mm.inference.writers.animals import AnimalWriter
from crayfish_mm.inference.writers.base import Job, Writer
from crayfish_mm.inference.writers.earlier import OVERLAYS, find_old_results, is_overlay


class Finder(Protocol):
    """What gives an image's result: a `Predictor`, or the labels that someone drew."""

    card: ModelCard
    measurer: Measurer
    sex_rule: SexRule | None

    def load(self, image: Path, for_overlay: bool) -> Any: ...

    def __call__(self, image: Any) -> Result: ...


def list_images(sources: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each image, and a relative path of its own to name its outputs by. Earlier overlays in `out` are passed over."""
    names: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise CrayfishError(f"{source}: no such file or folder")
        if source.resolve().is_relative_to((out / OVERLAYS).resolve()):
            raise CrayfishError(f"{source} is where this command writes its overlays; give another --out")
        if source.is_file():
            names[source] = Path(source.name)
        elif images := [image for image in find_images(source) if not is_overlay(image, out)]:
            names |= {image: image.relative_to(source) for image in images}
        else:
            raise CrayfishError(f"{source}: no images in this folder")
    return distinct_names(names)


def distinct_names(names: Mapping[Path, Path]) -> dict[Path, Path]:
    """Number the names that differ only in their ending or case, whose outputs would replace each other."""
    names, own, seen = dict(names), set(map(_stem_key, names.values())), set[str]()
    for image, name in names.items():
        if _stem_key(name) in seen:
            numbered = (name.with_stem(f"{name.stem}_{number}") for number in count(2))
            names[image] = next(each for each in numbered if _stem_key(each) not in own and _stem_key(each) not in seen)
        seen.add(_stem_key(names[image]))
    return names


def _stem_key(name: Path) -> str:
    return str(name.with_suffix("")).casefold()


def predict_sources(
    predictor: Predictor,
    sources: Sequence[Path],
    out: Path,
    formats: Collection[str],
    views: str | None = None,
    keep_earlier: bool = False,
) -> dict[str, Any]:
    """Write results as they come, so memory stays flat. An unreadable image is listed and does not stop the rest.

    A COCO file as the one source stands for its images, and lends its ids to the `coco` output. The run replaces the
    last one in `out` as a whole, and only if it gets to the end; see `replacing_results`, also for `keep_earlier`.
    """
    labelled: Sequence[Record] = ()
    if len(sources) == 1 and sources[0].suffix.lower() == ".json":
        labelled = _records_in(sources[0], predictor)
        sources = [record.source for record in labelled if isinstance(record.source, Path)]
    return write_results(predictor, list_images(sources, out), out, formats, views, keep_earlier, labelled)


def write_results(
    predictor: Finder,
    images: Mapping[Path, Path],
    out: Path,
    formats: Collection[str],
    views: str | None,
    keep_earlier: bool,
    labelled: Sequence[Record] = (),
) -> dict[str, Any]:
    with staging(out) as scratch:
        job = Job(
            predictor.card, predictor.measurer, predictor.sex_rule, images, formats, out, scratch, labelled, views
        )
        writers: list[Writer] = [*(writer_for(name)(job) for name in dict.fromkeys(formats)), AnimalWriter(job)]
        planned = [file for writer in writers for file in writer.planned()]
        with replacing_results(out, "predict", planned, find_old_results, keep_earlier) as run, ExitStack() as files:
            for writer in writers:
                writer.start(run.folder, files)
            summary = _predict(predictor, images, writers, "overlay" in formats)
            for writer in writers:
                summary |= writer.finish()
        for writer in writers:
            summary |= writer.place()
    return {"labels_kept": 0} | summary | ({"earlier": str(run.earlier)} if run.earlier else {})


def _records_in(coco_file: Path, predictor: Predictor) -> Sequence[Record]:
    """Only the images and their ids are needed, so nothing is asked of the shapes."""
    from crayfish_mm.config import parse  # The readers are slow to import.
    from crayfish_mm.data.formats import ReadOptions, read_dataset

    lenient = {"empty": "keep", "crowds": "ignore", "outside": "clip", "boxes": "sizes"}
    options = parse(ReadOptions, predictor.card.config["data"]["read"] | lenient)
    return read_dataset(coco_file, options, predictor.card.classes).records


def _predict(predictor: Finder, images: Mapping[Path, Path], writers: Sequence[Writer], draws: bool) -> dict[str, Any]:
    counts = Counter(dict.fromkeys(predictor.card.classes, 0))
    unreadable, truncated, unscaled = [], {}, {}
    photos = prefetch(lambda image: predictor.load(image, for_overlay=draws), images)
    for (image, name), photo in zip(progress_bar(images.items(), unit="image"), photos, strict=True):
        try:
            decoded = photo.result()
        except CrayfishError as error:
            unreadable.append(str(error))
            continue
        result = predictor(decoded)  # An error here is the model's, and ends the run.
        if result.scale and result.scale.homography is None:
            unscaled[str(image)] = result.scale.doubt
        if result.truncation:
            truncated[str(image)] = result.truncation
        counts.update(result.labels)
        for writer in writers:
            writer.add(image, name, result)
    if unreadable and len(unreadable) == len(images):
        raise CrayfishError("\n".join(["no image could be read, so nothing was written:", *unreadable[:10]]))
    done = len(images) - len(unreadable)
    summary = {"images": done, "instances": dict(counts), "unreadable": unreadable, "truncated": truncated}
    return summary | ({"without_scale": unscaled} if unscaled else {})
