"""Files beside the labels that name the classes or list the splits."""

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import ReadOptions, read_dataset
from tests.data.labelled import kinds, labelme, scan, write, write_image

ROWS = "0 .2 .2 .1 .1\n1 .5 .5 .1 .1\n1 .8 .8 .1 .1"
MODEL = ["claw", "tail"]


def add(root, *stems, rows=ROWS):
    for stem in stems:
        write_image(root / f"{stem}.jpg")
        write(root / f"{stem.replace('images', 'labels')}.txt", rows)
    return root


def splits(dataset):
    return [record.split for record in dataset.records]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels/classification.txt", "tail\nclaw"),
        ("labels.txt", "tail\r\nclaw\r\n"),
        ("crayfish.names", "tail\nclaw"),
        ("labels/predefined_classes.txt", "tail\nclaw"),
        ("类别.txt", "0 tail\n1 claw"),
        ("label_list.txt", "id,name\n1,claw\n0,tail"),
        ("notes.json", {"categories": [{"id": 1, "name": "claw"}, {"id": 0, "name": "tail"}], "info": {}}),
        ("classes.json", {"claw": 1, "tail": 0}),
        ("isat.yaml", "label:\n- {name: tail, color: red}\n- {name: claw, color: blue}"),
    ],
)
def test_the_files_names_outrank_the_models_order(tmp_path, name, content):
    write(add(tmp_path, "images/a") / name, content)
    dataset = read_dataset(tmp_path, classes=MODEL)
    assert (dataset.count(), kinds(dataset)) == ({"claw": 2, "tail": 1}, [])


def test_a_splits_folder_finds_the_names_above_it(tmp_path):
    write(add(tmp_path, "test/images/a") / "data.yaml", "names: [tail, claw]")
    for start in ("test", "test/labels"):
        assert read_dataset(tmp_path / start, classes=MODEL).count() == {"claw": 2, "tail": 1}


def test_the_models_order_is_never_assumed(tmp_path):
    with pytest.raises(CrayfishError, match=r"order need not be the model's .* data\.read\.classes"):
        read_dataset(add(tmp_path, "images/a"), classes=MODEL)
    dataset = read_dataset(tmp_path, ReadOptions(classes=("tail", "claw")), MODEL)
    assert (dataset.count(), kinds(dataset)) == ({"claw": 2, "tail": 1}, [("warning", "unnamed-classes")])


def test_a_model_of_one_class_or_of_numbers_needs_no_names(tmp_path):
    assert read_dataset(add(tmp_path, "a", rows="0 .5 .5 .1 .1"), classes=["claw"]).count() == {"claw": 1}
    assert read_dataset(add(tmp_path, "a", rows="2 .5 .5 .1 .1"), classes=["0", "2"]).count() == {"0": 0, "2": 1}


def test_a_file_that_may_hold_the_names_is_pointed_out(tmp_path):
    write(add(tmp_path, "images/a", "images/b") / "README.txt", "Photographs\nfrom 2024")
    write(tmp_path / "filenames.txt", "a\nb")
    assert read_dataset(tmp_path).count() == {"0": 2, "1": 4}
    write(tmp_path / "parts.txt", "tail\nclaw")
    with pytest.raises(CrayfishError, match=r"parts\.txt: .* rename it to classes\.txt"):
        read_dataset(tmp_path)


def test_lists_may_translate_but_not_renumber(tmp_path):
    write(add(tmp_path, "images/a") / "data.yaml", "names: [tail, claw]")
    write(tmp_path / "other.yaml", "names: [claw]")
    write(tmp_path / "labels" / "classes.txt", "尾\n螯")
    assert read_dataset(tmp_path).count() == {"tail": 1, "claw": 2}
    write(tmp_path / "labels" / "classes.txt", "claw\ntail")
    with pytest.raises(CrayfishError, match=r"classes\.txt: numbers the classes .* but data\.yaml has"):
        read_dataset(tmp_path)


def test_a_background_in_the_list_that_the_rows_do_not_count(tmp_path):
    write(add(tmp_path, "images/a") / "classes.txt", "__background__\ntail\nclaw")
    with pytest.raises(CrayfishError, match="none has the last class, 'claw'"):
        read_dataset(tmp_path)
    assert read_dataset(add(tmp_path, "images/a", rows="2 .5 .5 .1 .1")).count() == {"tail": 0, "claw": 1}


def test_darknet_settings_name_both_kinds_of_list(tmp_path):
    add(tmp_path, "obj/a", "obj/b")
    write(tmp_path / "obj.data", "classes = 2\ntrain = data/one.txt\nvalid = data/test.txt\nnames = data/parts.txt")
    for name, text in {"one": "data/obj/a.jpg", "test": "C:\\data\\obj\\b.jpg", "parts": "tail\nclaw"}.items():
        write(tmp_path / f"{name}.txt", text)
    dataset = read_dataset(tmp_path)
    assert (splits(dataset), dataset.classes, kinds(dataset)) == (["train", "val"], ["tail", "claw"], [])


def test_cvats_subsets(tmp_path):
    add(tmp_path / "old", "obj_Train_data/a", "obj_Validation_data/a")
    assert splits(scan(tmp_path / "old")) == ["train", "val"]
    root = add(tmp_path / "new", "images/a", "images/b")
    write(root / "data.yaml", "Train: 1.txt\nValidation: 2.txt\nnames: [tail, claw]")
    write(root / "1.txt", "data/images/b.jpg")
    write(root / "2.txt", "data/images/a.jpg")
    assert splits(read_dataset(root)) == ["val", "train"]


@pytest.mark.parametrize("name", ["{}.txt", "{}_list.txt", "lists/2007_{}.txt", "images/autosplit_{}.txt"])
def test_split_lists_under_any_name_and_with_reused_image_names(tmp_path, name):
    write(add(tmp_path, "images/may/a", "images/june/a", "images/test_1") / "classes.txt", "tail\nclaw")
    write(tmp_path / name.format("train"), "./images/may/a.jpg labels/may/a.txt")
    write(tmp_path / name.format("val"), "/home/li/images/june/a.jpg")
    dataset = read_dataset(tmp_path)
    assert (splits(dataset), kinds(dataset)) == (["val", "train", None], [])


def test_lists_divide_labelme_files_too_but_not_those_in_split_folders(tmp_path):
    for folders, expected in ((("all", "all"), ["val", "train"]), (("train", "val"), ["train", "val"])):
        root = tmp_path / folders[0]
        for folder, stem, split in zip(folders, "ab", ("val", "train"), strict=True):
            labelme(root / folder / f"{stem}.jpg")
            write(root / f"{split}.txt", stem)
        assert splits(read_dataset(root)) == expected
