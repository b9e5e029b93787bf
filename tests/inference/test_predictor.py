import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from crayfish_mm import CrayfishError, Predictor
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.detection.shapes import pieces_to_rle


@pytest.fixture(scope="module")
def predictor(toy_run):
    return Predictor(str(toy_run / "best.ckpt"), device="cpu")


def test_a_path_an_image_and_an_array_agree(predictor, toys):
    image = Image.open(toys / "001.jpg")
    first, *others = (predictor(form) for form in (str(toys / "001.jpg"), toys / "001.jpg", image, np.asarray(image)))
    assert sorted(first.labels) == ["bar", "disc"]
    assert len(first.boxes) == len(first.scores) == len(first.polygons) == len(first.rles) == 2
    assert all(other.to_dict() == first.to_dict() for other in others)


def test_a_large_sideways_photograph_gives_upright_full_size_results(predictor, toys, tmp_path):
    record = read_dataset(toys).records[1]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(record.source).resize((1200, 1600)).rotate(90, expand=True).save(tmp_path / "phone.jpg", exif=exif)
    result = predictor(tmp_path / "phone.jpg")
    assert (result.width, result.height) == (1200, 1600)
    for instance in record.instances:
        index = result.labels.index(instance.label)
        truth = pieces_to_rle([[instance.pieces[0][0] * 10]], 1600, 1200)
        outlined = pieces_to_rle([[ring] for ring in result.polygons[index]], 1600, 1200)
        assert coco_mask.iou([result.rles[index], outlined], [truth], [0]).min() > 0.7


def test_conf_and_max_det(predictor, toy_run, toys):
    assert predictor.conf == predictor.card.threshold
    assert len(Predictor(toy_run / "last.ckpt", conf=0, max_det=17)(toys / "000.jpg")) == 17


@pytest.mark.parametrize(
    "image", [np.zeros((9, 9, 3)), np.zeros((9, 9), np.uint8), np.zeros((0, 9, 3), np.uint8), None]
)
def test_other_input_is_refused(predictor, image):
    with pytest.raises(CrayfishError, match="uint8 RGB array, not"):
        predictor(image)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2000), (2000, 3)])
def test_extreme_shapes(toy_run, shape):
    result = Predictor(toy_run / "best.ckpt", conf=0, max_det=5)(np.zeros((*shape, 3), np.uint8)[:, ::-1])
    assert [coco_mask.decode(rle).shape for rle in result.rles] == [shape] * len(result.polygons)


def test_a_batch_of_mixed_shapes_keeps_its_order(toy_run, toys):
    predictor = Predictor(toy_run / "best.ckpt", device="cpu", precision="float32")
    paths = sorted(toys.glob("00[0-4].jpg"))
    for together, alone in zip(predictor.batch(paths), map(predictor, paths), strict=True):
        assert together.boxes == pytest.approx(alone.boxes, abs=0.01)
