"""What a COCO file holds. Labels and other tools' predictions are both read through this."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from crayfish_mm.common.images import MAX_PIXELS
from crayfish_mm.common.text import Coordinate, limit_points
from crayfish_mm.detection.shapes import Piece

EMPTY_IS_NONE = BeforeValidator(lambda value: value or None)
_POLYGONS = TypeAdapter(list[list[Coordinate]])


class CocoEntry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class CocoCategory(CocoEntry):
    id: Annotated[int | str, Field(union_mode="left_to_right")]
    name: str
    supercategory: str | None = None


class CocoImage(CocoEntry):
    id: int | str
    file_name: str | None = None
    width: int | None = None
    height: int | None = None
    model_made: bool | None = None
    """Only crayfish_mm writes this."""


class CocoFile(CocoEntry):
    """Annotations are checked one by one later, so that an error can say which it is about."""

    info: Any = None
    images: list[CocoImage] = []
    categories: list[CocoCategory] = []
    annotations: list[Any] | None = None

    @model_validator(mode="after")
    def _ids_are_distinct(self) -> "CocoFile":
        if len({(each.id, each.name) for each in self.categories}) > len({each.id for each in self.categories}):
            raise ValueError("two categories have the same id")
        if len({str(each.id) for each in self.images}) < len(self.images):
            raise ValueError("two images have the same id, so their annotations cannot be told apart")
        return self


class CocoRle(CocoEntry):
    size: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]]
    counts: str | list[Annotated[int, Field(ge=0, le=MAX_PIXELS)]]


def polygon_pieces(segmentation: list[Any]) -> list[Piece]:
    nested = segmentation if isinstance(segmentation[0], list) else [segmentation]
    if len(nested) > 2 and all(isinstance(polygon, list) and len(polygon) == 2 for polygon in nested):
        nested = [[value for point in nested for value in point]]  # One polygon, written point by point.
    limit_points(sum(len(polygon) for polygon in nested if isinstance(polygon, list)) // 2)
    polygons = _POLYGONS.validate_python(nested)
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("a polygon has an odd number of coordinates")
    return [[np.array(polygon).reshape(-1, 2)] for polygon in polygons]
