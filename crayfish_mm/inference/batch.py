"""`crayfish predict`: many images in, files out."""

import itertools
import json
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tqdm import tqdm

from crayfish_mm.data.records import Record
from crayfish_mm.errors import CrayfishError
from crayfish_mm.inference.animal_table import AnimalTable
from crayfish_mm.inference.body_table import BodyTable
from crayfish_mm.inference.label_files import CocoResults, write_prelabels
from crayfish_mm.inference.overlays import write_overlay
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.runtime.bodies import checked_scale
from crayfish_mm.runtime.files import csv_rows, replacing
from crayfish_mm.runtime.images import find_images
from crayfish_mm.runtime.parts import part_roles
from crayfish_mm.runtime.prefetch import prefetch

_COLUMNS = ("image", "label", "score", "x1", "y1", "x2", "y2", "mask_area")
_RESULTS = ("predictions.jsonl", "predictions.csv", "predictions.coco.json", "overlays")
_RESULTS_BY_ANIMAL = ("animals.jsonl", "animals.csv", "sex_ratio.json")


def list_images(sources: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each image, and a relative path of its own to name its outputs by. Earlier overlays in `out` are passed over."""
    names: dict[Path, Path] = {}
    overlays, earlier = ((out / name).resolve() for name in ("overlays", "earlier"))

    def drawn(image: Path) -> bool:
        return any(map(image.resolve().is_relative_to, (overlays, earlier)))

    for source in sources:
        if not source.exists():
            raise CrayfishError(f"{source}: no such file or folder")
        if source.resolve().is_relative_to(overlays):
            raise CrayfishError(f"{source} is where this command writes its overlays; give another --out")
        if source.is_file():
            names[source] = Path(source.name)
        elif images := [image for image in find_images(source) if not drawn(image)]:
            names |= {image: image.relative_to(source) for image in images}
        else:
            raise CrayfishError(f"{source}: no images in this folder")
    seen: set[str] = set()
    for image, name in names.items():
        number = 1
        while (key := str(names[image].with_suffix("")).casefold()) in seen:
            number += 1
            names[image] = name.with_stem(f"{name.stem}_{number}")
        seen.add(key)
    return names


def _set_aside(out: Path) -> Path | None:
    """Move the results in `out`, but no label file, to a new folder under `earlier`."""
    if not (found := [out / name for name in _RESULTS + _RESULTS_BY_ANIMAL if (out / name).exists()]):
        return None
    folder = next(each for number in itertools.count(1) if not (each := out / "earlier" / str(number)).exists())
    folder.mkdir(parents=True)
    for path in found:
        path.rename(folder / path.name)
    return folder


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
    `AnimalTable`, and `mm_per_pixel` as for `Body.to_dict`. Results in `out` are replaced, unless `keep_earlier`.
    """
    labelled: Sequence[Record] = ()
    if len(sources) == 1 and sources[0].suffix.lower() == ".json":
        from crayfish_mm.config import parse  # The readers are slow to import.
        from crayfish_mm.data.formats import ReadOptions, read_dataset

        options = parse(ReadOptions, predictor.card.config["data"]["read"])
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
    earlier = _set_aside(out) if keep_earlier else None
    bodies = None
    counts = Counter(dict.fromkeys(predictor.card.classes, 0))
    unreadable, labels_kept = [], 0
    with ExitStack() as files:
        if "jsonl" in formats:
            partial = files.enter_context(replacing(out / "predictions.jsonl"))
            lines = files.enter_context(partial.open("w", encoding="utf-8"))
        if "csv" in formats:
            write_rows = files.enter_context(csv_rows(out / "predictions.csv", _COLUMNS))
        photos = prefetch(predictor.read, images)
        for (image, name), photo in zip(
            tqdm(images.items(), unit="image", disable=None, leave=False), photos, strict=True
        ):
            try:
                result = predictor(photo.result())
            except CrayfishError as error:
                unreadable.append(str(error))
                continue
            counts.update(result.labels)
            if "jsonl" in formats:
                print(json.dumps({"image": str(image), **result.to_dict()}), file=lines)
            if "csv" in formats:
                write_rows([str(image), *row] for row in result.rows())
            if "overlay" in formats:
                write_overlay(out / "overlays" / name.with_suffix(".jpg"), image, result, mm_per_pixel)
            if "labelme" in formats:
                labels_kept += not write_prelabels(out / name.with_suffix(".json"), image, result)
            if coco:
                coco.add(image, result)
            if animals:
                animals.add(image, name, result.animals or ())
            if has_parts and {"csv", "jsonl"} & {*formats} and result.bodies is not None:
                bodies = bodies or BodyTable(files, out, formats, mm_per_pixel)
                bodies.add(image, name, result.bodies)
    if coco:
        coco.write(out / "predictions.coco.json")
    return {
        "images": len(images) - len(unreadable),
        "instances": dict(counts),
        "unreadable": unreadable,
        "labels_kept": labels_kept,
        **({"earlier": str(earlier)} if earlier else {}),
        **({"sex_ratio": animals.write(out, formats)} if animals else {}),
        **({"animals": dict(bodies.counts)} if bodies else {}),
    }
