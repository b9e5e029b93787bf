"""`crayfish predict`: many images in, files out."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from crayfish_mm.data.records import Record
from crayfish_mm.errors import CrayfishError
from crayfish_mm.inference.animal_table import AnimalTable
from crayfish_mm.inference.body_table import BodyTable
from crayfish_mm.inference.label_files import CocoResults
from crayfish_mm.inference.overlays import write_overlay
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.result_files import OVERLAYS, find_old_results, is_overlay
from crayfish_mm.runtime.bodies import checked_scale
from crayfish_mm.runtime.files import csv_rows
from crayfish_mm.runtime.images import find_images
from crayfish_mm.runtime.parts import part_roles
from crayfish_mm.runtime.prefetch import prefetch
from crayfish_mm.runtime.results_folder import replacing_results
from crayfish_mm.runtime.staging import staging

if TYPE_CHECKING:
    from crayfish_mm.inference.prelabel_files import PrelabelFiles

_COLUMNS = ("image", "label", "score", "x1", "y1", "x2", "y2", "mask_area")
_FILES = {"jsonl": "predictions.jsonl", "csv": "predictions.csv", "coco": "predictions.coco.json"}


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
    own, seen = set(map(_stem_key, names.values())), set[str]()
    for image, name in names.items():
        if _stem_key(name) in seen:
            numbered = (name.with_stem(f"{name.stem}_{number}") for number in count(2))
            names[image] = next(each for each in numbered if _stem_key(each) not in own and _stem_key(each) not in seen)
        seen.add(_stem_key(names[image]))
    return names


def _stem_key(name: Path) -> str:
    return str(name.with_suffix("")).casefold()


def _overlay_name(name: Path) -> Path:
    return OVERLAYS / name.with_suffix(".jpg")


def _planned(formats: Collection[str], names: Iterable[Path], sexes: bool, has_parts: bool) -> list[str | Path]:
    """The results that a run will write."""
    return [
        *(file for kind, file in _FILES.items() if kind in formats),
        *(f"animals.{kind}" for kind in ("csv", "jsonl") if kind in formats and (sexes or has_parts)),
        *(["sex_ratio.json"] if sexes else []),
        *(map(_overlay_name, names) if "overlay" in formats else ()),
    ]


def predict_sources(
    predictor: Predictor,
    sources: Sequence[Path],
    out: Path,
    formats: Collection[str],
    views: str | None = None,
    mm_per_pixel: float | None = None,
    keep_earlier: bool = False,
) -> dict[str, Any]:
    """Write results as they come, so memory stays flat. An unreadable image is listed and does not stop the rest.

    A COCO file as the one source stands for its images, and lends its ids to the `coco` output. `views` is as for
    `AnimalTable`, and `mm_per_pixel` as for `Body.to_dict`. The run replaces the last one in `out` as a whole,
    and only if it gets to the end; see `replacing_results`, also for `keep_earlier`.
    """
    labelled: Sequence[Record] = ()
    if len(sources) == 1 and sources[0].suffix.lower() == ".json":
        from crayfish_mm.config import parse  # The readers are slow to import.
        from crayfish_mm.data.formats import ReadOptions, read_dataset

        options = parse(ReadOptions, predictor.card.config["data"]["read"])
        # Only the images and their ids are needed, so the file may well have no shapes.
        options = options.model_copy(update={"empty": "keep", "crowds": "ignore", "outside": "clip", "boxes": "sizes"})
        labelled = read_dataset(sources[0], options, predictor.card.classes).records
        sources = [record.source for record in labelled if isinstance(record.source, Path)]
    images = list_images(sources, out)
    coco = CocoResults(predictor.card.classes, labelled) if "coco" in formats else None
    rule = predictor.card.sex_rule
    if views and not rule:
        raise CrayfishError(f"--views needs a model that sexes animals, but this one finds {predictor.card.classes}")
    animals = AnimalTable(rule, images.values(), views) if rule else None
    has_parts = not rule and bool(part_roles(predictor.card.classes))
    if checked_scale(mm_per_pixel) and not has_parts:
        raise CrayfishError(
            "--mm-per-pixel needs a model that outlines a cephalothorax and an abdomen, "
            f"but this one finds {predictor.card.classes}"
        )
    planned = _planned(formats, images.values(), bool(rule), has_parts)
    with staging(out) as scratch:
        prelabels = None
        if "labelme" in formats:
            from crayfish_mm.inference.prelabel_files import PrelabelFiles  # The formats are slow to import.

            prelabels = PrelabelFiles(out, scratch)
        with replacing_results(out, "predict", planned, find_old_results, keep_earlier) as run:
            summary = _predict(predictor, images, run.folder, formats, mm_per_pixel, prelabels, coco, animals)
        summary |= prelabels.finish() if prelabels else {"labels_kept": 0}
    return summary | ({"earlier": str(run.earlier)} if run.earlier else {})


def _predict(
    predictor: Predictor,
    images: dict[Path, Path],
    folder: Path,
    formats: Collection[str],
    mm_per_pixel: float | None,
    prelabels: "PrelabelFiles | None",
    coco: CocoResults | None,
    animals: AnimalTable | None,
) -> dict[str, Any]:
    bodies = None
    counts = Counter(dict.fromkeys(predictor.card.classes, 0))
    unreadable, truncated = [], {}
    with ExitStack() as files:
        if "jsonl" in formats:
            lines = files.enter_context((folder / _FILES["jsonl"]).open("w", encoding="utf-8"))
        if "csv" in formats:
            write_rows = files.enter_context(csv_rows(folder / _FILES["csv"], _COLUMNS))
        photos = prefetch(predictor.read, images)
        for (image, name), photo in zip(
            tqdm(images.items(), unit="image", disable=None, leave=False), photos, strict=True
        ):
            try:
                decoded = photo.result()
            except CrayfishError as error:
                unreadable.append(str(error))
                continue
            result = predictor(decoded)  # An error here is the model's, and ends the run.
            if result.truncation:
                truncated[str(image)] = result.truncation
            counts.update(result.labels)
            if "jsonl" in formats:
                print(json.dumps({"image": str(image), **result.to_dict()}), file=lines)
            if "csv" in formats:
                write_rows([str(image), *row] for row in result.rows())
            if "overlay" in formats:
                write_overlay(folder / _overlay_name(name), image, result, mm_per_pixel)
            if prelabels:
                prelabels.add(image, name, result)
            if coco:
                coco.add(image, result)
            if animals:
                animals.add(image, name, result.animals or ())
            if not animals and {"csv", "jsonl"} & {*formats} and result.bodies is not None:
                bodies = bodies or BodyTable(files, folder, formats, mm_per_pixel)
                bodies.add(image, name, result.bodies)
    if unreadable and len(unreadable) == len(images):
        raise CrayfishError("\n".join(["no image could be read, so nothing was written:", *unreadable[:10]]))
    if coco:
        coco.write(folder / _FILES["coco"])
    return {
        "images": len(images) - len(unreadable),
        "instances": dict(counts),
        "unreadable": unreadable,
        "truncated": truncated,
        **({"sex_ratio": animals.write(folder, formats)} if animals else {}),
        **({"animals": dict(bodies.counts)} if bodies else {}),
    }
