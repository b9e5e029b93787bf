from crayfish_mm.data.formats import read_dataset
from tests.data.labelled import kinds, scan, write, write_image


def add(root, split, rows):
    write_image(root / f"VisDrone2019-DET-{split}" / "images" / "1.jpg")
    write(root / f"VisDrone2019-DET-{split}" / "annotations" / "1.txt", "\r\n".join(rows))


def test_ignored_regions_trailing_commas_and_boxes_without_height(tmp_path):
    add(tmp_path, "train", ["1,2,10,5,1,4,0,0,", "0,0,20,20,0,0,0,0", "6,15,4,0,1,4,0,0", "3,3,4,4,0,11,0,0"])
    add(tmp_path, "val", ['1;2;10;5;1;"10";0;0', ";;;;;;;"])
    add(tmp_path, "test-dev", [])
    dataset = read_dataset(tmp_path)
    assert (dataset.format, len(dataset.classes), kinds(dataset)) == ("visdrone", 10, [("warning", "no-area")])
    assert {r.split: [(each.label, each.crowd, each.box) for each in r.instances] for r in dataset.records} == {
        "train": [("car", False, (1, 2, 11, 7)), (None, True, (0, 0, 20, 20))],
        "val": [("motor", False, (1, 2, 11, 7))],
        "test": [],
    }


def test_each_bad_row_is_named(tmp_path):
    add(tmp_path, "train", ["1,2,10,5,1,12,0,0", "1,2,10", "#DIV/0!,2,10,5,1,4,0,0"])
    assert [each.shape for each in scan(tmp_path).problems] == ["line 1", "line 2", "line 3"]
