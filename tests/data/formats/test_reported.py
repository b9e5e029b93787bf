"""Small folders made after users' reports about labelling tools. Each has its right reading in `expected.json`."""

import json

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import scan_dataset
from tests.data.labelled import mask_of

CASES = """coco_xyxy cvat_coco_rotated cvat_ultralytics_subsets cvat_voc_masks isat_native isat_yolo_names
label_studio_unfinished labelme_background_hole labelme_numbered labelme_stale_imagedata macos_sidecars
supervision_iscrowd yolo_pose yolo_save_conf zip_as_downloaded""".split()  # noqa: SIM905


@pytest.mark.parametrize("case", CASES)
def test_it_is_read_rightly_or_refused_by_its_cause(real_data, case):
    folder = real_data / "formats" / "reported" / case
    if not folder.is_dir():
        pytest.skip(f"{folder} is not there")
    expected = json.loads((folder / "expected.json").read_text())
    if "refuse" in expected and "read" not in expected:
        try:
            errors = [each.message for each in scan_dataset(folder / "input").problems if each.level == "error"]
        except CrayfishError as error:
            errors = [str(error)]
        assert expected["refuse"] in " ".join(errors)
        return
    dataset = scan_dataset(folder / "input")
    assert dataset.count() == expected.get("instances", expected.get("read"))
    assert not [each for each in dataset.problems if each.level != "note" and each.kind != "pre-label"]
    instances = [(each, record) for record in dataset.records for each in record.instances]
    boxes = [[each.label, *each.box[:2], each.box[2] - each.box[0], each.box[3] - each.box[1]] for each, _ in instances]
    found = {
        "images": len(dataset.records),
        "boxes": [[label, *(round(value, 3) for value in box)] for label, *box in boxes],
        "areas": [mask_of(each.pieces, record.height, record.width).sum() for each, record in instances],
        "splits": {split: len(records) for split, records in dataset.by_split().items()},
    }
    for key in found.keys() & expected.keys():
        assert found[key] == expected[key]
