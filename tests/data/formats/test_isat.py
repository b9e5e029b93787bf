from crayfish_mm.data import geometry
from tests.data.labelled import boxes, scan, square, texture, write, write_image


def isat(path, *objects, size=(40, 30)):
    info = {
        "description": "ISAT",
        "folder": "D:/photos",
        "name": f"{path.stem}.jpg",
        "width": size[0],
        "height": size[1],
    }
    rows = [{"category": name, "segmentation": points, "layer": 1.0, **keys} for name, points, keys in objects]
    return write(path, {"info": info, "objects": rows})


def test_groups_crowds_holes_and_the_class_list(tmp_path):
    for name in "ab":
        write_image(tmp_path / f"images/{name}.jpg")
    isat(tmp_path / "labels/b.json")
    isat(
        tmp_path / "labels/a.json",
        ("__background__", square(4, 4, 2), {"group": 0, "layer": 2.0}),
        ("leg", square(2, 2, 10), {"group": 1}),
        ("leg", square(14, 2, 2), {"group": "1"}),
        ("claw", square(20, 2, 5), {"group": 0}),
        ("claw", square(30, 2, 5), {"group": 0}),
        ("claw", square(20, 20, 5), {"group": "", "iscrowd": 1}),
    )
    write(tmp_path / "labels/isat.yaml", "label:\n- name: __background__\n- name: leg\n- name: claw\n")
    dataset = scan(tmp_path)
    assert (dataset.classes, {problem.level for problem in dataset.problems}) == (["leg", "claw"], {"note"})
    found, empty = (
        [(geometry.area(each.pieces), each.crowd) for each in record.instances] for record in dataset.records
    )
    assert (found, empty) == ([(100, False), (25, False), (25, False), (25, True)], [])


def test_points_are_on_the_stored_pixels_since_isat_does_not_turn_photographs(tmp_path):
    write_image(tmp_path / "a.jpg", texture(0), orientation=3)
    isat(tmp_path / "a.json", ("claw", square(0, 0, 10), {}))
    assert boxes(scan(tmp_path)) == [("claw", [30, 20, 40, 30])]


def test_a_broken_object_is_named(tmp_path):
    write_image(tmp_path / "a.jpg")
    isat(tmp_path / "a.json", ("claw", None, {}))
    assert "objects[0].segmentation" in str(scan(tmp_path).problems[0])
