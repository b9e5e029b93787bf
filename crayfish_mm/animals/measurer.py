"""What a user asks of the animals beyond their outlines: millimetres, estimates and grades."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from crayfish_mm.animals import scale_sources
from crayfish_mm.animals.anatomy import Anatomy
from crayfish_mm.animals.estimates import Estimate
from crayfish_mm.animals.grades import Grades
from crayfish_mm.animals.markers import marker_scale
from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.scale import Scale, checked_size, in_millimetres
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import PathLike
from crayfish_mm.common.images import Photo

_TABLE_FIELDS = {"animal", "image", "views", "grade", "event", "frame", "time", "clock", "track"}


class Measurer:
    """The same for a model's predictions, a stream and a labelled folder. docs/measuring.md explains the arguments.

    Attributes:
        anatomy: None for a crayfish's parts.
        blank: An animal of which nothing is known, with every field that the others will have.
        reads_pixels: The scale is looked for in each picture.
    """

    def __init__(
        self,
        classes: Sequence[str],
        has_masks: bool = True,
        sexes: bool = False,
        *,
        mm_per_pixel: float | None = None,
        marker_mm: float | None = None,
        marker_photo: PathLike | None = None,
        ruler: bool | float | None = None,
        scale_sheet: PathLike | None = None,
        scale_column: str | None = None,
        anatomy: str | None = None,
        estimate: PathLike | Sequence[PathLike] | None = None,
        grades: PathLike | None = None,
    ) -> None:
        self._has_masks, self.reads_pixels = has_masks, bool(marker_mm) and not marker_photo
        self._source = _scale_source(mm_per_pixel, marker_mm, marker_photo, ruler, scale_sheet, scale_column)
        if self._source or anatomy:
            self._require_masks()
        usual = Anatomy.usual(classes) if has_masks else Anatomy()
        self.anatomy = Anatomy.described(anatomy, classes) if anatomy else usual
        self.blank = Animal(
            box=(0, 0, 0, 0),
            score=0.0,
            unit="mm" if self._source else "px",
            legs=None if self.anatomy else 0,
            sex="undetermined" if sexes else None,
            part_areas=dict.fromkeys(self.anatomy.trunk + self.anatomy.limbs if self.anatomy else ()),
        )
        self._estimates: list[Estimate] = []
        for path in estimate if isinstance(estimate, list | tuple) else [estimate] if estimate else []:
            self._add_estimate(Path(path))  # type: ignore[arg-type]
        self._grades = Grades.read(Path(grades), self.blank.to_dict(), {*self.blank.estimates}) if grades else None
        self.blank = self.graded(replace(self.blank, doubts=("no animal found",)))

    def _add_estimate(self, path: Path) -> None:
        estimate, record = Estimate.read(path), self.blank.to_dict()
        if estimate.unit != self.blank.unit:
            advice = "give a scale, such as --marker-mm" if estimate.unit == "mm" else "fit it again in millimetres"
            raise CrayfishError(
                f"{path}: was fitted in {estimate.unit}, but the animals are in {self.blank.unit}; {advice}"
            )
        for term in (term for term in estimate.terms if term.field not in record or not self._has_masks):
            raise CrayfishError(f"{path}: needs {term.field}, which these animals lack; fit it again with this model")
        for name in {*estimate.fields} & {*record, *_TABLE_FIELDS}:
            raise CrayfishError(f"{path}: the animals already have a field {name!r}; fit it again with --name")
        self._estimates.append(estimate)
        self.blank = replace(self.blank, estimates={**self.blank.estimates, **dict.fromkeys(estimate.fields)})

    def _require_masks(self) -> None:
        if not self._has_masks:
            raise CrayfishError("measuring needs a model that outlines animals; this one finds boxes only")

    @property
    def grade_names(self) -> list[str]:
        return self._grades.names if self._grades else []

    def uniform(self, mm_per_pixel: float | None) -> Scale | None:
        """A scale for one call, in place of the usual one."""
        if not checked_size(mm_per_pixel) or not mm_per_pixel:
            return None
        self._require_masks()
        if not self._source and (self._estimates or self._grades):
            raise CrayfishError("these estimates or grades are for pixels; give the scale to Predictor itself")
        return Scale.uniform(mm_per_pixel)

    def scale_of(self, photo: Photo) -> Scale | None:
        """None if the animals stay in pixels."""
        return self._source(photo) if self._source else None

    def finished(self, animal: Animal, scale: Scale | None) -> Animal:
        """An animal in pixels, with its millimetres, estimates and grade."""
        animal = in_millimetres(animal, scale) if scale else animal
        if self._estimates:
            record, values, doubts = animal.to_dict(), dict(self.blank.estimates), []
            for estimate in self._estimates:
                found = estimate(record)
                values |= dict(zip(estimate.fields, found or (None,) * 3, strict=True))
                doubts += [f"outside the range of {estimate.name}"] if found and not estimate.covers(record) else []
            animal = replace(animal, estimates=values, doubts=(*animal.doubts, *doubts))
        return self.graded(animal)

    def graded(self, animal: Animal) -> Animal:
        """Call this again after joining views, which may change the sex."""
        return replace(animal, grade=self._grades(animal.to_dict())) if self._grades else animal


def _scale_source(
    mm_per_pixel: float | None,
    marker_mm: float | None,
    marker_photo: PathLike | None,
    ruler: bool | float | None,
    sheet: PathLike | None,
    column: str | None,
) -> scale_sources.ScaleSource | None:
    checked_size(mm_per_pixel)
    checked_size(marker_mm, "--marker-mm")
    ruler_mm = None if isinstance(ruler, bool) else checked_size(ruler, "--ruler")
    if sum(map(bool, (mm_per_pixel, marker_mm, ruler, sheet))) > 1:
        raise CrayfishError("give only one of --mm-per-pixel, --marker-mm, --ruler and --scale-sheet")
    if (marker_photo and not marker_mm) or (column and not sheet):
        raise CrayfishError(
            "--marker-photo needs --marker-mm" if marker_photo else "--scale-column needs --scale-sheet"
        )
    if marker_mm:
        fixed = marker_photo and scale_sources.fixed_camera(Path(marker_photo), marker_mm)
        return fixed or partial(marker_scale, side_mm=marker_mm)
    if ruler:
        return partial(scale_sources.ruler_scale, usual_mm=ruler_mm)
    if sheet:
        return scale_sources.sheet_column(Path(sheet), column or "mm_per_pixel")
    return (lambda _: Scale.uniform(mm_per_pixel)) if mm_per_pixel else None
