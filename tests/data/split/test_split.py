from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import parse
from crayfish_mm.data.records import Dataset, Instance, Record
from crayfish_mm.data.split import SplitOptions, apply_split, save_split, split_dataset
from tests.data.labelled import write


def made(names, labels=None, splits=None):
    labels, splits = labels or ["claw"] * len(names), splits or [None] * len(names)
    records = [
        Record(name, b"", 9, 9, [Instance(label, (0, 0, 1, 1), [])], split)
        for name, label, split in zip(names, labels, splits, strict=True)
    ]
    return Dataset(Path("data"), sorted(set(labels)), records)


def numbered(count, **keys):
    return made([f"{number}.jpg" for number in range(count)], **keys)


def divide(dataset, **options):
    result = split_dataset(dataset, parse(SplitOptions, {"find_copies": False, **options}))
    return {record.name: record.split for record in result.records}


def sizes(places):
    return [list(places.values()).count(split) for split in ("train", "val", "test")]


@pytest.mark.parametrize(
    ("ratios", "expected"), [("7:2:1", [70, 20, 10]), ((0.8, 0.1, 0.1), [80, 10, 10]), ("3:1:0", [75, 25, 0])]
)
def test_ratios(ratios, expected):
    assert sizes(divide(numbered(100), ratios=ratios)) == expected


def test_the_seed_decides():
    assert divide(numbered(50), seed=1) == divide(numbered(50), seed=1) != divide(numbered(50), seed=2)


@pytest.mark.parametrize(("count", "expected"), [(2, [1, 1, 0]), (3, [1, 1, 1]), (4, [2, 1, 1])])
def test_a_tiny_folder_still_has_train_and_val(count, expected):
    assert sizes(divide(numbered(count))) == expected


def test_one_photograph_cannot_be_split():
    with pytest.raises(CrayfishError, match="at least 2 different photographs"):
        divide(made(["a_jpg.rf.01.jpg", "a_jpg.rf.02.jpg"]))


@given(st.integers(0, 999))
def test_rare_classes_are_shared_out_and_the_rarest_is_trained_on(seed):
    labels = ["common"] * 89 + ["rare"] * 10 + ["once"]
    found = Counter(zip(labels, divide(numbered(100, labels=labels), seed=seed).values(), strict=True))
    assert [found["rare", split] for split in ("train", "val", "test")] == [7, 2, 1]
    assert found["once", "train"] == 1


@given(st.lists(st.integers(1, 8), min_size=60, max_size=120), st.integers(0, 99))
def test_views_of_an_animal_stay_together_and_sizes_hold(views, seed):
    names = [f"day/{animal}_{view}.jpg" for animal, count in enumerate(views) for view in range(count)]
    labels = np.random.default_rng(seed).choice(["a", "b", "c"], len(names), p=[0.8, 0.15, 0.05]).tolist()
    places = divide(made(names, labels), pattern=r"^(\d+)_", seed=seed)
    assert len({(name.split("_")[0], split) for name, split in places.items()}) == len(views)
    # Each mix of classes is rounded to whole images on its own, which shows in a small set.
    assert np.array(sizes(places)) / len(names) == pytest.approx([0.7, 0.2, 0.1], abs=max(0.03, 5 / len(names)))


def showing(*images):
    """Each image is a name and the classes in it."""
    records = [Record(name, b"", 9, 9, [Instance(c, (0, 0, 1, 1), []) for c in shown]) for name, shown in images]
    return Dataset(Path("data"), sorted({each for _, shown in images for each in shown}), records)


@pytest.mark.parametrize("mixes", [["a"], ["cf", "cm", "cfm", "c", ""], ["ab"] * 8 + ["abc", "ad"]])
@pytest.mark.parametrize("count", [40, 100, 333])
def test_at_most_two_images_move_for_each_one_added(mixes, count):
    rng = np.random.default_rng(count)
    images = [(f"IMG_{number}.jpg", rng.choice(mixes)) for number in rng.permutation(count + 25)]
    before = divide(showing(*images[:count]))
    for end in range(count + 1, len(images)):
        after = divide(showing(*images[:end]))
        assert sum(after[name] != split for name, split in before.items()) <= 2
        before = after


def test_a_copy_or_another_suffix_moves_little():
    names = [f"{number}_a.jpg" for number in range(50)]
    before = divide(made(names), pattern=r"\d+")
    as_png = divide(made([name.replace("jpg", "png") for name in names]), pattern=r"\d+")
    assert list(as_png.values()) == list(before.values())
    after = divide(made([*names, "7_a_flipped.jpg"]), pattern=r"\d+")
    assert sum(after[name] != split for name, split in before.items()) <= 2


def with_prelabels(dataset, names):
    return replace(dataset, records=[replace(each, model_made=each.name in names) for each in dataset.records])


def test_prelabels_only_teach_and_move_no_checked_image(tmp_path):
    checked = divide(numbered(20), pattern=r"\d+")
    a_val, a_train = (next(name for name in checked if checked[name] == split) for split in ("val", "train"))
    extra = [f"{number}.jpg" for number in range(20, 60)] + [f"again/{a_val}", f"again/{a_train}"]
    places = divide(with_prelabels(made([*checked, *extra]), extra), pattern=r"\d+")
    assert places == checked | dict.fromkeys(extra, "train") | {f"again/{a_val}": None}

    given_splits = numbered(4, splits=["train", "val", "val", "test"])
    assert list(divide(with_prelabels(given_splits, ["2.jpg", "3.jpg"])).values()) == ["train", "val", None, None]
    save_split(given_splits, tmp_path / "split.json")
    saved = divide(with_prelabels(numbered(4), ["0.jpg", "2.jpg"]), file=tmp_path / "split.json")
    assert list(saved.values()) == ["train", "val", None, "test"]
    with pytest.raises(CrayfishError, match="9 label files are a model's pre-labels"):
        divide(with_prelabels(numbered(10), [f"{number}.jpg" for number in range(9)]))


@pytest.mark.parametrize("new", [2, 3, 10])
def test_fine_tuning_keeps_the_earlier_split_and_splits_the_new_images(new):
    earlier = divide(numbered(30), seed=3)
    grown = numbered(30 + new, labels=["claw"] * 30 + ["egg"] * new)
    records = split_dataset(grown, SplitOptions(find_copies=False), earlier).records
    assert {each.name: each.split for each in records[:30]} == earlier
    assert {each.split for each in records[30:]} >= {"train", "val", *["test"] * (new == 10)}


@pytest.mark.parametrize("options", [{}, {"resplit": True}, {"folds": 3}, {"file": "split.json"}])
def test_what_was_learnt_is_never_held_out(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = numbered(30, splits=["train", "val", "test"] * 10)
    save_split(dataset, Path("split.json"))
    learnt = {f"{number}.jpg": "train" for number in range(12)}
    result = split_dataset(dataset, SplitOptions(find_copies=False, **options), learnt)
    assert {each.split for each in result.records[:12]} == {"train"}
    assert result.subset("val")


def test_a_name_that_the_pattern_misses_is_an_error():
    with pytest.raises(CrayfishError, match=r"finds no animal in IMG\.jpg"):
        divide(made(["1_a.jpg", "IMG.jpg"]), pattern=r"(\d+)_")


def test_folds_share_one_test_set_and_each_other_image_is_val_once():
    folds = [divide(numbered(50), folds=5, fold=fold) for fold in range(5)]
    assert [sizes(each) for each in folds] == [[36, 9, 5]] * 5
    assert {tuple(sorted(each[name] for each in folds)) for name in folds[0]} == {
        ("test",) * 5,
        ("train",) * 4 + ("val",),
    }


def test_given_splits_are_kept_and_val_is_carved_only_when_missing():
    given_splits = ["train"] * 9 + ["val"] * 11
    assert list(divide(numbered(20, splits=given_splits)).values()) == given_splits
    places = divide(numbered(20, splits=["train"] * 18 + ["test"] * 2))
    assert (sizes(places), places["18.jpg"], places["19.jpg"]) == ([14, 4, 2], "test", "test")
    assert sizes(divide(numbered(20, splits=given_splits), resplit=True)) == [14, 4, 2]
    with pytest.raises(CrayfishError, match="none is left to train on"):
        divide(numbered(3, splits=["val"] * 3))


def test_a_loose_image_follows_its_held_out_sibling():
    dataset = made(["1_a", "2_a", "2_b", "3_a"], splits=["train", "val", None, None])
    assert list(divide(dataset, pattern=r"\d").values()) == ["train", "val", "val", "train"]


ROWS = [
    (f"{animal}_{view}.jpg", f"A{animal}", "成熟" if animal < 10 else "young") for animal in range(40) for view in "ab"
]


@pytest.mark.parametrize(
    ("start", "line", "encoding"),
    [
        ("image,animal,maturity\n", "{},{},{}\n", "utf-8"),
        ("Animal survey, 2026\r\n\r\n Image ;ANIMAL;Maturity \r\n", "{}; {} ;{}\r\n;;\r\n", "gbk"),
        ("maturity\tanimal\tfile\n", "{2}\t{1}\tD:\\photos\\{0}\n", "utf-16"),
        ('sep=,\n"","photo","animal","maturity"\n', '"1","{}","{}","{}"\n', "utf-8-sig"),
    ],
)
def test_a_table_groups_and_stratifies_however_it_was_saved(tmp_path, start, line, encoding):
    table = write(tmp_path / "animals.csv", start + "".join(line.format(*row) for row in ROWS), encoding)
    places = divide(made([f"day/{row[0]}" for row in ROWS]), table=table, stratify="maturity")
    assert len({(animal, places[f"day/{name}"]) for name, animal, _ in ROWS}) == 40
    assert sizes({name: places[f"day/{name}"] for name, _, _ in ROWS[:20]}) == [14, 4, 2]


def test_a_table_may_have_a_row_for_each_animal_of_the_pattern(tmp_path):
    table = write(tmp_path / "a.csv", "id,sex\n" + "".join(f"{n},{'f' if n < 10 else 'm'}\n" for n in range(40)))
    names = [f"{animal:03d}_{view}.jpg" for animal in range(40) for view in "ab"]
    places = divide(made(names), table=table, pattern=r"\d+", stratify="sex")
    assert sizes({name: places[name] for name in names[:20]}) == [14, 4, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,animal\n0.jpg,a", r"no row names the image 1\.jpg"),
        ("image,animal\n0.jpg,a\n1.jpg,", r"blank for 1\.jpg"),
        ("image,animal\n0.jpg,a\n1.jpg,b\n1,c", "rows 3 and 4"),
        ("image,animals\n0.jpg,a\n1.jpg,b", "Did you mean 'animals'"),
    ],
)
def test_a_table_that_leaves_an_animal_in_doubt_is_an_error(tmp_path, text, message):
    with pytest.raises(CrayfishError, match=message):
        divide(numbered(2), table=write(tmp_path / "a.csv", text))


@pytest.mark.parametrize(
    "options", [{"ratios": "8:2"}, {"ratios": "1:0:0"}, {"fold": 1}, {"pattern": "("}, {"stratify": "sex"}]
)
def test_settings_that_cannot_work_are_refused(options):
    with pytest.raises(CrayfishError):
        parse(SplitOptions, options)


def test_a_saved_split_is_reused_leaves_new_images_out_and_misses_lost_ones(tmp_path):
    dataset, path = numbered(10), tmp_path / "split.json"
    original = split_dataset(dataset, SplitOptions(find_copies=False, seed=5))
    save_split(original, path)
    grown = split_dataset(numbered(11), SplitOptions(file=path))
    assert [each.split for each in grown.records] == [*(each.split for each in original.records), None]
    assert [(each.kind, each.file) for each in grown.problems] == [("not-in-split", "10.jpg")]
    with pytest.raises(CrayfishError, match=r"1 of its 10 images .* such as 0\.jpg"):
        apply_split(replace(dataset, records=dataset.records[1:]), path)
    with pytest.raises(CrayfishError, match="version 2"):
        apply_split(dataset, write(path, {"version": 2, "train": [], "val": []}))
