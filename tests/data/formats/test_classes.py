import ast

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.names import name_key
from crayfish_mm.data.formats import read_dataset
from tests.data.labelled import coco, kinds, labelme, scan, shape, square


def labelled(tmp_path, labels):
    labelme(tmp_path / "a.jpg", [shape(label, square(i, 1, 5)) for i, label in enumerate(labels)])
    return tmp_path


def test_which_names_are_the_same():
    same = ["walking leg", " Walking_Leg", "walking-leg\u200b", "ｗａｌｋｉｎｇ\u3000ｌｅｇ"]
    assert set(map(name_key, same)) == {"walking leg"}
    assert len(set(map(name_key, ["rh", "rh-", "rh+", "leg1", "leg2"]))) == 5


def test_the_commonest_spelling_names_the_class(tmp_path):
    assert read_dataset(labelled(tmp_path, ["tail", "claw ", "Claw", "Claw"])).count() == {"Claw": 3, "tail": 1}


def test_aliases_rename_match_patterns_and_leave_out(tmp_path):
    folder = labelled(tmp_path, ["螯", "Claw-1", "claw-2", "ruler", "leg"])
    assert scan(folder, aliases={"螯": "claw", "claw-*": "claw", "Ruler": None}).count() == {"claw": 3, "leg": 1}


def test_a_models_list_sets_order_and_spelling_and_refuses_other_names(tmp_path):
    folder = labelled(tmp_path, ["female", "male", "male"])
    counts = read_dataset(folder, classes=["Male", "cray", "Female"]).count()
    assert list(counts.items()) == [("Male", 2), ("cray", 0), ("Female", 1)]
    with pytest.raises(CrayfishError, match=r"a\.json, shape 1: unknown class 'female'\. Did you mean 'females'"):
        read_dataset(folder, classes=["male", "females"])


@pytest.mark.parametrize("slip", ["clwa", "claws", "cla", "clow"])
def test_a_rare_slip_of_the_finger_does_not_become_a_class(tmp_path, slip):
    folder = labelled(tmp_path, ["claw"] * 9 + [slip])
    with pytest.raises(CrayfishError, match=r"shape 10: .* Did you mean 'claw'"):
        read_dataset(folder)
    assert not scan(folder, classes=["claw", slip]).problems


@pytest.mark.parametrize(
    "names", [("female", "male"), ("leg1", "leg2"), ("claw_l", "claw_r"), ("雌性性腺", "雄性性腺")]
)
def test_names_that_differ_on_purpose_are_left_alone(tmp_path, names):
    assert not read_dataset(labelled(tmp_path, [names[0]] * 9 + [names[1]])).problems


def test_gbk_names_that_are_also_utf_8_join_their_class(tmp_path):
    for stem, names in {"a": ["虾", "螯"], "b": ["虾"]}.items():
        path = labelme(tmp_path / f"{stem}.jpg", [shape(name) for name in names])
        path.write_bytes(path.read_text(encoding="utf-8").encode("gbk"))
    assert read_dataset(tmp_path).count() == {"虾": 2, "螯": 1}


def test_a_blank_label_is_an_error(tmp_path):
    assert kinds(scan(labelled(tmp_path, ["claw", " "]))) == [("error", "unknown-class")]


@pytest.mark.parametrize(
    ("names", "aliases"),
    [
        (["claw-1", "claw-2"], {"claw-*": "claw"}),
        (["claw0", "claw1", "claw2"], {"claw*": "claw"}),
        (["claw", "claw_2", "claw_3"], {"claw_*": "claw"}),
        (["claw 1", "claw 2", "claw tip"], {"claw 1": "claw", "claw 2": "claw"}),
    ],
)
def test_numbered_instances_stop_with_the_alias_that_joins_them(tmp_path, names, aliases):
    with pytest.raises(CrayfishError, match="numbered instances") as caught:
        read_dataset(labelled(tmp_path, names))
    assert ast.literal_eval(str(caught.value).split('"')[1]) == aliases
    assert scan(tmp_path, aliases=aliases).count()["claw"] == len(names) - ("claw tip" in names)
    assert not scan(tmp_path, classes=names).problems


def test_numbered_classes_are_left_alone(tmp_path):
    assert not scan(labelled(tmp_path / "repeated", ["stage 1", "stage 1", "stage 2", "stage 2", "stage 3"])).problems
    for number in range(1, 4):
        labelme(tmp_path / "alone" / f"{number}.jpg", [shape(f"grade_{number}")])
    assert not scan(tmp_path / "alone").problems


def test_a_background_is_no_class(tmp_path):
    for name in ("background", "__background__", "_BACKGROUND_"):
        assert read_dataset(coco(tmp_path / "a.json", [{}], [(0, name), (1, "claw")])).classes == ["claw"]
    assert kinds(scan(coco(tmp_path / "a.json", [{}], [(1, "background")]))) == [("warning", "background-class")]
