"""How to read a folder of labels: the config's `data.read`."""

from typing import Literal

from crayfish_mm.config import Section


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
        exclude: Patterns such as `blurred/*` or `*IMG_12.*`, for images and label files to leave out.
    """

    format: Literal["auto", "labelme", "coco", "voc", "visdrone", "yolo"] = "auto"
    group_id: Literal["part", "animal"] = "part"
    classes: tuple[str, ...] | None = None
    aliases: dict[str, str | None] = {}  # noqa: RUF012 - pydantic copies defaults.
    frame: Literal["auto", "upright", "raw", "scaled"] = "auto"
    unlabelled: Literal["skip", "empty"] = "skip"
    exclude: tuple[str, ...] = ()
