import pytest

from crayfish_mm.data.formats import read_dataset
from crayfish_mm.errors import CrayfishError
from tests.data.labelled import boxes, kinds, write, write_image

XML = """<?xml version="1.0" encoding="{encoding}"?>
<annotation><filename>old name</filename><size><width>40</width><height>30</height></size>
<object><name> 螯 </name><difficult>{difficult}</difficult>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>11.5</xmax><ymax>12</ymax></bndbox>
<part><name>tip</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox></part></object>
</annotation>"""


def add(root, stem, encoding="utf-8", difficult=0):
    write_image(root / "JPEGImages" / f"{stem}.jpg")
    return write(root / "Annotations" / f"{stem}.xml", XML.format(encoding=encoding, difficult=difficult), encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "GB18030", "utf-16"])
def test_boxes_in_any_encoding(tmp_path, encoding):
    add(tmp_path, "a", encoding)
    add(tmp_path, "b", encoding, difficult=1)
    dataset = read_dataset(tmp_path)
    assert boxes(dataset) == [("螯", [1, 2, 11.5, 12])] * 2
    assert dataset.count() == {"螯": 1}


def test_splits_come_from_the_lists(tmp_path):
    for stem in "abcd":
        add(tmp_path, stem)
    for name, text in {"trainval": "a\r\nb\r\n", "val": "b.jpg", "test": "c\ngone", "claw_test": "a -1"}.items():
        write(tmp_path / "ImageSets" / "Main" / f"{name}.txt", text)
    dataset = read_dataset(tmp_path)
    assert [record.split for record in dataset.records] == ["train", "val", "test", None]
    assert kinds(dataset) == [("warning", "missing-label")]


def test_entities_are_not_expanded(tmp_path):
    write(add(tmp_path, "a"), '<!DOCTYPE annotation [<!ENTITY a "aaaa">]><annotation>&a;</annotation>')
    with pytest.raises(CrayfishError, match=r"a\.xml: EntitiesForbidden"):
        read_dataset(tmp_path)
