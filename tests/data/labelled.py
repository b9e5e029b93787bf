"""Small labelled folders for tests to read."""

import base64
import io
import json

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from crayfish_mm.data.formats import ReadOptions, scan_dataset
from crayfish_mm.detection.shapes import pieces_to_rle

TRIANGLE = [[2, 2], [12, 2], [2, 12]]


def texture(seed, width=40, height=30):
    coarse = np.random.default_rng(seed).integers(30, 220, (height // 8 + 2, width // 8 + 2, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def write_image(path, pixels=None, orientation=1):
    """By default 40x30, with content that depends on the name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = texture(list(path.name.encode())) if pixels is None else pixels
    Image.fromarray(pixels).save(path, exif=exif, quality=95)
    return path


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        (content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)).encode(encoding)
    )
    return path


def shape(label="claw", points=TRIANGLE, kind="polygon", **keys):
    return {"label": label, "points": points, "shape_type": kind, **keys}


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]


def png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def mask_shape(mask, left=0, top=0, label="claw"):
    corners = [[left, top], [left + mask.shape[1] - 1, top + mask.shape[0] - 1]]
    return shape(label, corners, "mask", mask=png(mask.astype(np.uint8)))


def labelme(image, shapes=None, pixels=None, orientation=1, **keys):
    """An image and the LabelMe file beside it."""
    write_image(image, pixels, orientation)
    document = {"version": "5.4.1", "shapes": [shape()] if shapes is None else shapes, "imagePath": image.name}
    return write(image.with_suffix(".json"), {**document, "imageData": None, **keys})


def coco(path, annotations, categories=((1, "claw"),), name="a.jpg", size=(40, 30)):
    """A COCO file of one image, whose id is 0. Categories are (id, name) or (id, name, supercategory)."""
    if not (path.parent / name).exists():
        write_image(path.parent / name, texture(0, *size))
    document = {
        "images": [{"id": 0, "file_name": name, "width": size[0], "height": size[1]}],
        "categories": [dict(zip(("id", "name", "supercategory"), each, strict=False)) for each in categories],
        "annotations": [
            {"id": i, "image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5], **each}
            for i, each in enumerate(annotations)
        ],
    }
    return write(path, document)


def scan(path, **options):
    return scan_dataset(path, ReadOptions(**options))


def kinds(dataset):
    return sorted((problem.level, problem.kind) for problem in dataset.problems)


def boxes(dataset):
    return [(each.label, np.round(each.box, 3).tolist()) for record in dataset.records for each in record.instances]


def mask_of(pieces, height=30, width=40):
    return coco_mask.decode(dict(pieces_to_rle(pieces, height, width))).astype(bool)


def snapshot(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}
