import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import read_dataset
from tests.data.labelled import boxes, kinds, scan, write, write_image

ROW = "0 0.5 0.5 0.5 0.2\n"


def add(root, stem, rows=ROW):
    write_image(root / f"{stem}.jpg")
    return write(root / f"{stem.replace('images', 'labels')}.txt", rows)


def splits(dataset):
    return {record.name: record.split for record in dataset.records}


@pytest.mark.parametrize(
    "description",
    [
        "train: ../train/images\nval: ../valid/images",
        "train: train/images\nval: [valid/images]\ntest:",
        "path: C:/Users/li/shrimp\ntrain: train/images\nval: valid",
        "train: C:\\Users\\li\\shrimp\\train\\images\nvalid: /home/li/shrimp/valid/images",
        "train: train.txt\nval: ./valid/images/",
        "nc: 1",
    ],
)
def test_paths_resolve_from_the_yaml_file_wherever_the_command_runs(tmp_path, monkeypatch, description):
    root = tmp_path / "set"
    for stem in ("set/train/images/a", "set/valid/images/b", "train/images/of_a_neighbour"):
        add(tmp_path, stem)
    write(root / "train.txt", "./train/images/a.jpg\r\n\r\n")
    write(root / "data.yaml", f"{description}\nnames: [no]")
    monkeypatch.chdir(tmp_path)
    for start in (root, root / "data.yaml"):
        dataset = read_dataset(start)
        assert splits(dataset) == {"train/images/a.jpg": "train", "valid/images/b.jpg": "val"}
        assert boxes(dataset) == [("no", [10, 12, 30, 18])] * 2


def test_a_missing_split_lists_the_paths_tried(tmp_path):
    add(tmp_path, "images/a")
    write(tmp_path / "data.yaml", "train: images\nval: ../valid/images\nnames: {0: claw}")
    with pytest.raises(CrayfishError, match=f"Tried {tmp_path}/valid/images, {tmp_path.parent}/valid/images"):
        read_dataset(tmp_path)


def test_a_name_lost_from_the_list_does_not_shift_the_others(tmp_path):
    add(tmp_path, "images/a")
    write(tmp_path / "data.yaml", "nc: 3\nnames: [female, male]")
    with pytest.raises(CrayfishError, match="nc is 3, but there are 2 names"):
        read_dataset(tmp_path)


def test_val_that_is_train_again_is_not_a_split(tmp_path):
    add(tmp_path, "images/a")
    write(tmp_path / "data.yaml", "train: images\nval: images\nnames: [claw]")
    dataset = read_dataset(tmp_path)
    assert (splits(dataset), kinds(dataset)) == ({"images/a.jpg": "train"}, [("warning", "listed-twice")])


def test_the_gonad_data_set_as_it_unpacks(tmp_path):
    root = tmp_path / "Procambarus-clarkii-Gonad-Dataset"
    for split, gonad in (("train", 1), ("val", 2), ("test", 2)):
        add(root, f"images/{split}/1", f"{ROW}{gonad} 0.5 0.5 0.1 0.1")
    for start in (tmp_path, root):
        dataset = read_dataset(start)
        assert list(dataset.count().items()) == [("cray", 3), ("female", 1), ("male", 2)]
        assert (list(dataset.by_split()), kinds(dataset)) == (["train", "val", "test"], [])


def test_names_come_from_a_list_or_the_user_or_are_numbers(tmp_path):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", "1 0.1 0.1 0.5 0.1 0.5 0.9")
    assert (scan(tmp_path).count(), kinds(scan(tmp_path))) == ({"1": 1}, [("warning", "unnamed-classes")])
    assert scan(tmp_path, classes=["leg", "claw"]).count() == {"leg": 0, "claw": 1}
    write(tmp_path / "classes.txt", "螯\r\n步足\r\n", "gbk")
    assert boxes(read_dataset(tmp_path)) == [("步足", [4, 3, 20, 27])]


def test_each_bad_row_is_named(tmp_path):
    rows = ["0 0.5 0.5", "0 .5 .5 .1 .1 .9", "1 .5 .5 .1 .1", "-1 .5 .5 .1 .1", "0 20 15 9 9", "0 nan .5 .1 .1"]
    add(tmp_path, "images/a", "\n".join([*rows, "", "0.0\t0,5 5e-1 .1 .1 "]))
    write(tmp_path / "data.yaml", "names: [claw]")
    dataset = scan(tmp_path)
    assert [each.shape for each in dataset.problems] == [f"line {number}" for number in range(1, 7)]
    assert boxes(dataset) == [("claw", [18, 13.5, 22, 16.5])]


def test_empty_unlabelled_and_orphaned_files_are_told_apart(tmp_path):
    add(tmp_path, "images/a")
    add(tmp_path, "images/empty", "")
    add(tmp_path, "images/unlabelled").unlink()
    write(tmp_path / "labels" / "orphan.txt", ROW)
    write(tmp_path / "data.yaml", "names: [claw]")
    dataset = read_dataset(tmp_path)
    assert list(splits(dataset)) == ["images/a.jpg", "images/empty.jpg"]
    assert kinds(dataset) == [("warning", "missing-image"), ("warning", "unlabelled")]
