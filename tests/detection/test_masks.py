import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from crayfish_mm.detection.masks import MASK_LEVEL, BoxMask
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.detection.shapes import pieces_to_rle


def enlarged(prototypes, coefficients, plan):
    """The coverage at every pixel of the original, by torch's bilinear sampling."""
    rows, columns = plan.input_shape
    x = (torch.arange(plan.width) + 0.5) * plan.scale[0] / columns * 2 - 1
    y = (torch.arange(plan.height) + 0.5) * plan.scale[1] / rows * 2 - 1
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)[None]
    cells = torch.from_numpy(prototypes @ coefficients)[None, None].sigmoid()
    return torch.nn.functional.grid_sample(cells, grid, padding_mode="border", align_corners=False)[0, 0].numpy()


@given(st.integers(0, 10_000), st.integers(5, 400), st.integers(5, 400), st.booleans(), st.booleans())
def test_rle_equals_enlarging_the_whole_mask(seed, width, height, stretch, whole):
    rng = np.random.default_rng(seed)
    plan = ResizePlan.fit(width, height, 96, "stretch" if stretch else "letterbox")
    prototypes = rng.normal(size=(plan.input_shape[0] // 4, plan.input_shape[1] // 4, 3)).astype(np.float32)
    coefficients = rng.normal(size=3).astype(np.float32)
    box = [0, 0, width, height] if whole else np.sort(rng.uniform(0, (width, height), (2, 2)), 0).ravel().tolist()
    rle = BoxMask(prototypes, coefficients, box, plan).rle()

    excess = enlarged(prototypes, coefficients, plan) - MASK_LEVEL
    y, x = np.mgrid[:height, :width] + 0.5
    wanted = (excess > 0) & (x >= box[0]) & (y >= box[1]) & (x < box[2]) & (y < box[3])
    mask = coco_mask.decode(rle)
    assert (mask == wanted)[np.abs(excess) > 1e-4].all()
    assert rle["counts"] == coco_mask.encode(mask)["counts"].decode()


@pytest.mark.parametrize(("logit", "area"), [(1, 4032 * 3024), (-1, 0)])
def test_full_and_empty_masks(logit, area):
    plan = ResizePlan.fit(4032, 3024, 64, "letterbox")
    mask = BoxMask(np.ones((16, 16, 1), np.float32), np.float32([logit]), [0, 0, 4032, 3024], plan)
    assert coco_mask.area(mask.rle()) == area == coco_mask.area(pieces_to_rle(mask.pieces(), 3024, 4032))


def test_outlines_keep_holes_and_pieces_and_agree_with_the_rle():
    y, x = np.mgrid[:24, :32] + 0.5
    ring, dot = 2.5 - np.abs(np.hypot(x - 11, y - 12) - 6), 2.5 - np.hypot(x - 26, y - 6)
    field = np.maximum(ring, dot).astype(np.float32)[..., None]
    mask = BoxMask(field, np.float32([1]), [10.0, 10.0, 425.0, 370.0], ResizePlan.fit(512, 384, 128, "letterbox"))
    pieces = mask.pieces()
    assert sorted(map(len, pieces)) == [1, 2]
    assert max(piece[0][:, 0].max() for piece in pieces) == 425
    assert coco_mask.iou([pieces_to_rle(pieces, 384, 512)], [mask.rle()], [0])[0, 0] > 0.985
