"""How to read a folder of labels: the config's `data.read`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeInt

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import Section, override, parse

_PREFIX = "data.read."


class AnnotationFile(Section):
    """A COCO file, and the folder that its `file_name`s start from. Both paths start from the data's folder."""

    split: Literal["train", "val", "test"]
    labels: str
    images: str = "."


class ReadOptions(Section):
    """Settings for `read_dataset`.

    Attributes:
        format: By default, the one that labels the most images in the folder.
        group_id: With "part", shapes of one label and `group_id` are the pieces of one instance, as in LabelMe.
            With "animal", each shape is an instance and `group_id` says whose it is.
        classes: The class names in order; any other label is an error. They also name the numbers in YOLO files
            that come without names.
        aliases: Label to class name, or to None to leave it out. A key may hold `*`, as in `claw-*`.
        frame: What the points were drawn on: the "upright" photograph, its "raw" pixels before the EXIF turn, or a
            copy "scaled" to the size in the label file. "auto" decides where the files tell, and stops where not.
        unlabelled: Images without a label file are skipped, or taken as "empty": showing nothing to find.
        empty: Images whose labels have no shapes are kept as showing nothing to find, or skipped as not labelled
            yet. "auto" keeps them, but stops where they are most of the set.
        boxes: The last two values of a COCO or YOLO box are its "sizes", or the second of its "corners". "auto" takes
            sizes, but stops where the whole set looks like corners.
        crowds: Shapes marked `iscrowd`, `ignore` or `difficult` are regions to "ignore", or ordinary "instances".
            "auto" follows the habit of the tool that wrote them, and stops where most shapes would be ignored.
        outside: Shapes are clipped to their image. "auto" stops where most of them need it, and "clip" goes on.
        keypoints: As `kpt_shape` in `data.yaml`: the number of keypoints after a YOLO box, and of values for each.
            (0, 0) says that there are none, and longer rows are polygons.
        exclude: Patterns such as `blurred/*` or `*IMG_12.*`, for images and label files to leave out.
        files: Read only these COCO files, each as the split that it names. A folder that has none of them is read as
            any other is, so that a model can be scored on other data.
    """

    format: Literal["auto", "labelme", "coco", "voc", "visdrone", "yolo"] = "auto"
    group_id: Literal["part", "animal"] = "part"
    classes: tuple[str, ...] | None = None
    aliases: dict[str, str | None] = {}  # noqa: RUF012 - pydantic copies defaults.
    frame: Literal["auto", "upright", "raw", "scaled"] = "auto"
    unlabelled: Literal["skip", "empty"] = "skip"
    empty: Literal["auto", "keep", "skip"] = "auto"
    boxes: Literal["auto", "sizes", "corners"] = "auto"
    crowds: Literal["auto", "ignore", "instances"] = "auto"
    outside: Literal["auto", "clip"] = "auto"
    keypoints: tuple[NonNegativeInt, NonNegativeInt] | None = None
    exclude: tuple[str, ...] = ()
    files: tuple[AnnotationFile, ...] = ()

    @classmethod
    def from_cfg_options(cls, cfg_options: Mapping[str, Any]) -> "ReadOptions":
        """From keys such as `data.read.empty`, for a command that reads labels but has no config."""
        if others := [key for key in cfg_options if not key.startswith(_PREFIX)]:
            raise CrayfishError(f"this command takes only the keys of data.read, not {others[0]}")
        return parse(cls, override({}, {key.removeprefix(_PREFIX): value for key, value in cfg_options.items()}))
