import numpy as np
import pytest
from PIL import Image

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import read_dataset
from tests.data.labelled import boxes, kinds, mask_of, scan, write, write_image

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
    assert kinds(dataset) == [("warning", "missing-label"), ("warning", "parts-left-out")]


def test_entities_are_not_expanded(tmp_path):
    write(add(tmp_path, "a"), '<!DOCTYPE annotation [<!ENTITY a "aaaa">]><annotation>&a;</annotation>')
    with pytest.raises(CrayfishError, match=r"a\.xml: EntitiesForbidden"):
        read_dataset(tmp_path)


def annotate(root, *objects, segmented=0):
    write_image(root / "JPEGImages" / "a.jpg")
    listed = "".join(f"<object><name>claw</name>{each}</object>" for each in objects)
    write(root / "Annotations" / "a.xml", f"<annotation><segmented>{segmented}</segmented>{listed}</annotation>")
    return root


def tags(**values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


BOX = tags(bndbox=tags(xmin=10, ymin=13, xmax=30, ymax=17))


@pytest.mark.parametrize(
    "outline",
    [
        tags(polygon=tags(x1=10, y1=13, x2=30, y2=13, x3=30, y3=17)),
        tags(polygon=tags(username="li") + "".join(tags(pt=tags(x=x, y=y)) for x, y in [(10, 13), (30, 13), (30, 17)])),
        tags(segmentation="10,13;30,13;30,17"),
    ],
)
def test_an_outline_inside_the_xml_outranks_the_box(tmp_path, outline):
    (instance,) = read_dataset(annotate(tmp_path, BOX + outline)).records[0].instances
    assert (instance.outlined, instance.pieces[0][0].tolist()) == (True, [[10, 13], [30, 13], [30, 17]])


@pytest.mark.parametrize(
    "rotated",
    [
        tags(robndbox=tags(cx=20, cy=15, w=20, h=4, angle=np.pi / 6)),
        BOX + tags(attributes=tags(attribute=tags(name="rotation", value=30.0))),
    ],
)
def test_rotated_boxes_turn_clockwise(tmp_path, rotated):
    mask = mask_of(read_dataset(annotate(tmp_path, rotated)).records[0].instances[0].pieces)
    assert (mask[19, 27], mask[10, 27], mask.sum()) == (True, False, pytest.approx(80, abs=4))


def test_parts_are_read_when_listed_as_classes(tmp_path):
    add(tmp_path, "a")
    dataset = scan(tmp_path, classes=["螯", "tip"])
    assert [(each.label, each.animal) for each in dataset.records[0].instances] == [("螯", 1), ("tip", 1)]


def test_objects_with_a_confidence_are_a_models(tmp_path):
    assert read_dataset(annotate(tmp_path, BOX + tags(confidence=0.7))).records[0].model_made


def paint(root, folder, first, second, void=0):
    """Two strips that touch. Colours give an RGB image, as CVAT writes, and numbers one with a palette."""
    pixels = np.zeros((30, 40, *np.shape(first)), np.uint8)
    pixels[12, 10:30], pixels[13:17, 10:30], pixels[17:20, 10:20] = void, first, second
    (root / folder).mkdir()
    Image.fromarray(pixels).convert("RGB" if np.ndim(first) else "P").save(root / folder / "a.png")


@pytest.mark.parametrize("with_xml", [True, False])
def test_masks_painted_in_cvat(tmp_path, with_xml):
    annotate(tmp_path, segmented=1)
    if not with_xml:
        (tmp_path / "Annotations" / "a.xml").unlink()
    paint(tmp_path, "SegmentationObject", (128, 0, 0), (0, 128, 0))
    paint(tmp_path, "SegmentationClass", (250, 50, 83), (250, 50, 83))
    write(tmp_path / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nclaw:250,50,83::")
    write(tmp_path / "ImageSets" / "Segmentation" / "Validation.txt", "a")
    dataset = read_dataset(tmp_path)
    assert sorted(boxes(dataset)) == [("claw", [10, 13, 30, 17]), ("claw", [10, 17, 20, 20])]
    assert (dataset.classes, dataset.records[0].split, kinds(dataset)) == (["claw"], "val", [])


def test_a_mask_takes_the_place_and_the_name_of_its_box(tmp_path):
    paint(annotate(tmp_path, BOX, segmented=1), "SegmentationObject", 1, 0, void=255)
    (instance,) = read_dataset(tmp_path).records[0].instances
    assert (instance.label, instance.outlined, mask_of(instance.pieces).sum()) == ("claw", True, 80)


def test_a_painted_image_is_never_an_example_of_nothing(tmp_path):
    with pytest.raises(CrayfishError, match="its mask is not in SegmentationObject"):
        read_dataset(annotate(tmp_path, segmented=1))
    paint(tmp_path, "SegmentationClass", 1, 1)
    with pytest.raises(CrayfishError, match="tells one instance from another"):
        read_dataset(tmp_path)
    paint(tmp_path, "SegmentationObject", 1, 2)
    with pytest.raises(CrayfishError, match="mask 1 has no class"):
        read_dataset(tmp_path)
    write(tmp_path / "class_names.txt", "_background_\nclaw")
    assert read_dataset(tmp_path).count() == {"claw": 2}


def test_accented_names_are_not_taken_for_gbk(tmp_path):
    path = add(tmp_path, "a")
    name = "claw Loë Nörô-Soçsômü"
    write(
        path,
        f'<?xml version="1.0" encoding="utf-8"?>\n<annotation><object>{tags(name=name)}{BOX}</object></annotation>',
    )
    assert read_dataset(tmp_path).classes == [name]
