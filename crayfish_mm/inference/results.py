"""What a model found in one image, and the ways to look at it."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from crayfish_mm.animals.draw import draw_animals
from crayfish_mm.animals.finding import Evidence, find_animals, with_sexes
from crayfish_mm.animals.measurer import Measurer
from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.scale import Scale
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import ImageSource, Photo, Pixels, read_image
from crayfish_mm.detection.instances import ROW_COLUMNS, Instances
from crayfish_mm.detection.resize import ResizePlan

if TYPE_CHECKING:
    import pandas as pd

_PLOT_SIDES = (640, 2048)


@dataclass(frozen=True, repr=False)
class Result(Instances):
    """An image's instances, and the animals that they come to. A notebook shows it as its `plot`.

    Attributes:
        scale: The picture's own. With it, the animals' lengths are in millimetres.
        sexed: The animals that a separate sexing model found.
        source: The image's file, which `plot` reads again, or else the picture itself.
        frame: The frame's number in its video, from 0, and `time` is its time in seconds. None for a photograph.
        zoom: How many times the model's `img_size` the picture was resized to.
    """

    evidence: Evidence | None = None
    measurer: Measurer | None = None
    scale: Scale | None = None
    sexed: Sequence[Animal] | None = None
    source: ImageSource | Photo | None = field(default=None, compare=False)
    frame: int | None = None
    time: float | None = None
    zoom: float = 1

    @property
    def image(self) -> str | None:
        """The path of the image's file, if it came from one."""
        source = self.source.source if isinstance(self.source, Photo) else self.source
        return str(source) if isinstance(source, Path) else None

    @cached_property
    def animals(self) -> list[Animal]:
        """A record for each animal, best score first, with whatever this model can tell of it."""
        measurer = self.measurer or Measurer(self.classes, self.masks is not None)
        animals = find_animals(self, self.evidence or Evidence(self), measurer.anatomy)
        if self.sexed is not None:
            unmeasured = replace(measurer.blank, unit="px", doubts=("not outlined",))
            animals = with_sexes(animals, [replace(each, parts=()) for each in self.sexed], unmeasured)
        real = (animal for animal in animals if not (self.scale and self.scale.is_marker(animal.box)))
        return [measurer.finished(animal, self.scale) for animal in real]

    def plot(self) -> Pixels:
        """The overlay, as a (height, width, 3) uint8 RGB array.

        Its long side is from 640 to 2,048 pixels: small images are enlarged so that the captions can be read.
        """
        if self.source is None:
            raise CrayfishError("this result has no picture to draw on")
        long_side = min(max(self.width, self.height, _PLOT_SIDES[0]), _PLOT_SIDES[1])
        photo = self.source if isinstance(self.source, Photo) else read_image(self.source, long_side * 3 // 4)
        if not _PLOT_SIDES[0] <= max(photo.pixels.shape) <= _PLOT_SIDES[1]:
            pixels = ResizePlan.fit(photo.width, photo.height, long_side, "letterbox").resize(photo.pixels)
            photo = Photo(pixels, photo.width, photo.height)
        return draw_animals(photo, self, self.animals, range(1, len(self.animals) + 1))

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each instance, with the columns of predictions.csv."""
        import pandas as pd

        return pd.DataFrame([(self.image, *row) for row in self.rows()], columns=["image", *ROW_COLUMNS])

    def to_dict(self) -> dict[str, Any]:
        """Its line of predictions.jsonl, without the image's path."""
        instances = [
            {"label": label, "score": score, "box": box, "mask": rle}
            for (label, score, *box, _), rle in zip(self.rows(), self.rles, strict=True)
        ]
        sexes = self.sexed is not None or (self.evidence and self.evidence.sex_rule)
        animals = {"animals": [animal.to_dict() for animal in self.animals]} if sexes else {}
        truncated = {"truncated": True} if self.truncated else {}
        return {"width": self.width, "height": self.height, "instances": instances, **animals, **truncated}

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {label}" for label, count in Counter(self.labels).items()) or "nothing found"
        return f"<Result of {self.image or 'a picture'}, {self.width} x {self.height}: {counts}>"

    def _repr_jpeg_(self) -> bytes:
        Image.fromarray(self.plot()).save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()
