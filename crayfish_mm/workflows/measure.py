"""`crayfish measure`: the animals' table from a labelled folder, with no model."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm.animals.finding import Evidence
from crayfish_mm.animals.markers import DETAIL
from crayfish_mm.animals.measurer import Measurer
from crayfish_mm.animals.scale_sources import is_ruler
from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Photo, read_image
from crayfish_mm.data.formats import ReadOptions, read_dataset
from crayfish_mm.data.records import Dataset
from crayfish_mm.data.sample import locate
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.masks import OutlineMask
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers import DEFAULT_FORMATS
from crayfish_mm.workflows.predict import distinct_names, write_results


def measure(
    data: str | Path,
    out: Path,
    formats: Collection[str] = DEFAULT_FORMATS,
    views: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    sex_model: Path | None = None,
    keep_earlier: bool = False,
    **measuring: Any,
) -> dict[str, Any]:
    """`cfg_options` are keys under `data.read`, and `measuring` the options of `Predictor`."""
    dataset = read_dataset(locate(data), ReadOptions.from_cfg_options(cfg_options or {}))
    labels = _Labels(dataset, Predictor(sex_model) if sex_model else None, measuring)
    images = distinct_names({path: Path(record.name) for path, record in labels.records.items()})
    summary = write_results(labels, images, out, formats, views, keep_earlier)
    return summary | {"model_labelled": sum(record.model_made for record in dataset.records)}


class _Labels:
    """Answers for each image as a model would that agreed with its labels."""

    def __init__(self, dataset: Dataset, sexer: Predictor | None, measuring: Mapping[str, Any]) -> None:
        self.records, self._sexer = {dataset.root / record.name: record for record in dataset.records}, sexer
        classes = [name for name in dataset.classes if not is_ruler(name) and name.casefold() != "marker"]
        shapes = (each for record in dataset.records for each in record.instances if each.label in classes)
        outlined = any(each.outlined for each in shapes)
        self.card = ModelCard(classes, 0, "letterbox", None, 0, {}, {}, decoder="prototypes" if outlined else "boxes")
        self._own_rule = SexRule.for_classes(classes)
        if sexer and not (sexer.sex_rule and outlined):
            raise CrayfishError("--sex-model must find animals and gonads, and the labels must outline the animals")
        self.sex_rule = sexer.sex_rule if sexer else self._own_rule
        self.measurer = Measurer(classes, outlined, bool(self.sex_rule), **measuring)

    def load(self, image: Path, for_overlay: bool) -> Result:
        record, classes = self.records[image], self.card.classes
        shapes = [each for each in record.instances if each.label in classes and not each.crowd]
        if self.measurer.reads_pixels:
            photo = replace(read_image(record.source, DETAIL), source=record.source)
        else:  # Its path finds its ruler or its row in a sheet, also when the picture is only inside its label file.
            photo = Photo(np.zeros((1, 1, 3), np.uint8), record.width, record.height, image)
        # A box says nothing of an animal's size, so it gets no outline.
        masks = [OutlineMask(each.pieces if each.outlined else [], record.width, record.height) for each in shapes]
        result = Result(
            record.width,
            record.height,
            classes,
            np.array([each.box for each in shapes], np.float32).reshape(-1, 4),
            np.ones(len(shapes), np.float32),
            np.array([classes.index(str(each.label)) for each in shapes], np.int64),
            masks if self.card.has_masks else None,
            measurer=self.measurer,
            scale=self.measurer.scale_of(photo),
            source=photo if self.measurer.reads_pixels else record.source,
        )
        return replace(result, evidence=Evidence(result, self._own_rule))

    def __call__(self, image: Result) -> Result:
        return replace(image, sexed=self._sexer(image.source).animals) if self._sexer and image.source else image  # type: ignore[arg-type]
