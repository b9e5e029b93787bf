"""The names of `crayfish predict`'s results, and how to know them in a folder that has no list of them."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from crayfish_mm.common.images import ImageError, find_images, open_image
from crayfish_mm.common.results_folder import EARLIER

OVERLAYS = "overlays"

_OLD_STARTS = {
    "predictions.jsonl": r'\{"image": ".*", "width": \d+, "height": \d+, "instances": \[|$',
    "predictions.csv": r"image,label,score,x1,y1,x2,y2,mask_area",
    "predictions.coco.json": r'\{"info": \{\}, "images": \[',
    "animals.jsonl": r'\{"animal": ".*", "(sex": ".*", "confidence|image": ".*", "score)": |$',
    "animals.csv": r"animal,(sex,confidence,reason,female,male,views,image,x1|image,.*,cut_x1,cut_y1,cut_x2,cut_y2)",
    "sex_ratio.json": r'\{\s+"female": \d+,\s+"male": \d+,\s+"undetermined": ',
}
"""How each file began in version 0.2.0."""


def is_overlay(image: Path, out: Path) -> bool:
    """Whether it lies where runs into `out` put their pictures."""
    image, out = image.resolve(), out.resolve()
    name = image.relative_to(out).as_posix() if image.is_relative_to(out) else ""
    return image.is_relative_to((out / OVERLAYS).resolve()) or bool(re.match(rf"{EARLIER}/\d+/{OVERLAYS}/", name))


def find_old_results(out: Path) -> Iterator[Path]:
    """The files in `out` that version 0.2.0 wrote, judging by their content."""
    for name, start in _OLD_STARTS.items():
        if (path := out / name).is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                if re.match(start, file.read(8192)):
                    yield path
    Image.new("RGB", (8, 8)).save(example := io.BytesIO(), "JPEG", quality=90)
    with open_image(example.getvalue()) as image:
        encoding = _encoding(image)
    for path in find_images(out / OVERLAYS):
        try:
            with open_image(path) as image:
                if path.suffix == ".jpg" and 640 <= max(image.size) <= 2048 and _encoding(image) == encoding:
                    yield path
        except ImageError:
            continue


def _encoding(image: Image.Image) -> object:
    """What tells a JPEG of ours from a camera's or an editor's: its compression tables and its lack of metadata."""
    return getattr(image, "quantization", None), image.info
