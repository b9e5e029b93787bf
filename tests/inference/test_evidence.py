"""Missing claws, limits and broken outputs, through a `Predictor` whose network is a stand-in that finds rectangles."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from crayfish_mm import CrayfishError, Predictor
from crayfish_mm.cli import main
from crayfish_mm.detection.card import ModelCard
from tests.streams import picture

CLASSES = ["cephalothorax", "abdomen", "claw", "walking_leg"]
SHELL, GROUND = (150, 50, 30), (190, 195, 200)


def crayfish(x=200, y=200, left=0.8, right=0.8):
    """Each part's class, score and box. The head is towards +x, and a claw that scores None is lost."""
    parts = [(0, 0.9, (0, -24, 100, 24)), (1, 0.7, (-90, -20, 0, 20))]
    parts += [(2, left, (62, -44, 182, -24)), (2, right, (62, 24, 182, 44))]
    parts += [(3, 0.6, (at, top, at + 4, top + 56)) for at in (4, 16, 28, 40) for top in (-80, 24)]
    return [(kind, score, np.add(box, (x, y, x, y))) for kind, score, box in parts if score is not None]


def painted(parts, size=(640, 480), ground=GROUND, shell=SHELL):
    pixels = np.full((size[1], size[0], 3), ground, np.uint8)
    for _, _, (x1, y1, x2, y2) in parts:
        pixels[y1:y2, x1:x2] = shell
    return pixels


def outputs_of(parts, classes=4):
    scores, crops = np.full((len(parts), classes), -1, np.float32), np.empty(len(parts), object)
    for index, (kind, score, (x1, y1, x2, y2)) in enumerate(parts):
        scores[index, kind], crops[index] = score, np.pad(np.ones((y2 - y1, x2 - x1), np.uint8), 1)
    boxes = np.float32([box for _, _, box in parts])
    return dict(boxes=boxes, scores=scores, crops=crops, corners=boxes[:, :2].astype(int) - 1, level=np.array(0.5))


@pytest.fixture
def predict(monkeypatch):
    def run(outputs, pixels, classes=CLASSES, model=None, nms_iou=None, decoder="crops", config=(), **options):
        def network(_):
            return outputs if isinstance(outputs, dict) else outputs_of(outputs)

        stored, size = {"model": model or {}, **dict(config)}, max(pixels.shape)
        network.card = ModelCard(classes, size, "letterbox", nms_iou, 0.5, stored, {}, decoder=decoder)
        monkeypatch.setattr("crayfish_mm.inference.predictor._open", lambda *_: network)
        return Predictor("stand-in", **options)(pixels)

    return run


def claws(result):
    (body,) = result.animals
    return body.left_claw.state, body.right_claw.state


@pytest.mark.parametrize(
    ("ground", "shell"), [(GROUND, SHELL), ((20, 20, 25), (60, 110, 170)), ((200,) * 3, (70,) * 3)]
)
def test_the_picture_tells_a_lost_claw_from_an_overlooked_one(predict, ground, shell):
    found = crayfish(left=None)
    assert claws(predict(found, painted(found, ground=ground, shell=shell))) == ("missing", "present")
    assert claws(predict(found, painted(crayfish(), ground=ground, shell=shell))) == ("unknown", "present")


def from_the_side(parts):
    """Without the legs on the left, where the back now is."""
    return [part for part in parts if part[0] != 3 or part[2][1] > 200]


def test_from_the_side_the_far_claw_is_not_called_missing(predict):
    found = from_the_side(crayfish(left=None))
    assert claws(predict(found, painted(found))) == ("unknown", "present")


def test_from_the_side_both_claws_may_lie_under_the_belly(predict):
    second = (2, 0.7, np.array([262, 246, 378, 268]))
    found = [*from_the_side(crayfish(left=None)), second]
    result = predict(found, painted(found))
    assert (claws(result), result.animals[0].doubts) == (("present", "present"), ())
    from_above = [*crayfish(left=None), second]
    assert predict(from_above, painted(from_above)).animals[0].doubts == ("too many claws",)


@pytest.mark.parametrize(("score", "legs", "doubts"), [(0.55, 9, ("too many legs",)), (0.3, 8, ())])
def test_a_ninth_leg_is_a_doubt_unless_it_is_faint(predict, score, legs, doubts):
    found = [*crayfish(), (3, score, np.array([250, 120, 254, 176]))]
    (animal,) = predict(found, painted(found), conf=0.2).animals
    assert (animal.legs, animal.doubts) == (legs, doubts)


def test_a_model_that_needs_claws_doubts_an_animal_without_any(predict):
    for found, doubts in ((crayfish(left=None, right=None), ("may be no crayfish",)), (crayfish(left=None), ())):
        assert predict(found, painted(found), config={"needs_claws": True}).animals[0].doubts == doubts


def test_something_that_lies_on_the_place_could_hide_a_claw(predict):
    found = crayfish(left=None)
    pixels = painted(found)
    pixels[110:170, 265:330] = (40, 90, 230)
    assert claws(predict(found, pixels)) == ("unknown", "present")


def test_a_faint_claw_is_neither_shown_nor_missing(predict):
    result = predict(crayfish(left=0.1), painted(crayfish(left=None)))
    assert (claws(result), result.labels.count("claw")) == (("unknown", "present"), 1)


def test_where_colours_cannot_tell_the_model_must_have_found_the_other_claw(predict):
    assert claws(predict(crayfish(left=None), painted([]))) == ("missing", "present")
    clawless = crayfish(left=None, right=None)
    assert claws(predict(clawless, painted([]))) == ("unknown", "unknown")
    assert claws(predict(clawless, painted(clawless))) == ("missing", "missing")


@pytest.mark.parametrize(
    "options", [{"conf": 0.65}, {"conf": 0.85}, {"conf": 0}, {"max_det": 2}, {"conf": 0, "max_det": 1}]
)
def test_hiding_instances_does_not_change_the_animal(predict, options):
    parts = crayfish(left=0.55)
    (usual,), result = predict(parts, painted(parts)).animals, predict(parts, painted(parts), **options)
    assert result.animals == [replace(usual, parts=tuple(range(len(result))))]
    assert result.truncated == ("max_det" in options)


def test_a_low_conf_adds_animals_but_takes_no_claws_from_them(predict):
    weak = [(kind, score / 3, box) for kind, score, box in crayfish(left=None)]
    assert predict(weak, painted(weak)).animals == predict(crayfish(), painted([]), conf=0.95).animals == []
    assert claws(predict(weak, painted(weak), conf=0.1)) == ("unknown", "present")


def tray(count):
    parts = [part for n in range(count) for part in crayfish(130 + 330 * (n % 10), 120 + 180 * (n // 10))]
    return parts, painted(parts, (3400, 3700))


@pytest.mark.parametrize("max_det", [None, 300, 2400])
def test_a_tray_of_200_loses_nothing(predict, max_det):
    result = predict(*tray(200), **({"max_det": max_det} if max_det else {}))
    assert (len(result), result.truncated) == (max_det or 2400, max_det == 300)
    assert result.to_dict().get("truncated", False) == result.truncated
    answers = [(round(b.length), b.left_claw.state, b.right_claw.state, b.legs, b.doubts) for b in result.animals]
    assert answers == [(190, "present", "present", 8, ())] * 200


@pytest.mark.parametrize(
    ("model", "named"),
    [
        ({"test_cfg": {"rcnn": {"max_per_img": 11}}}, "model.test_cfg.rcnn.max_per_img=11"),
        ({"decoder": {"queries": 20}}, "model.decoder.queries=20"),
        ({"test_cfg": {"nms_pre": 100, "max_per_img": 100}}, "model.test_cfg.nms_pre=100"),
        ({"num_queries": 100, "test_cfg": {"max_per_img": 12}, "train_cfg": {"max_per_img": 5}}, None),
    ],
)
def test_a_limit_inside_the_model_is_named(predict, model, named):
    parts = crayfish(left=None)
    result = predict(parts, painted(parts), model=model)
    assert (result.animals[0].doubts, claws(result)[0]) == (
        (("parts left out",), "unknown") if named else ((), "missing")
    )
    assert named in result.truncation if named else not result.truncated


def test_one_model_gives_lengths_and_sex_in_one_record(predict):
    classes = [*CLASSES, "cray", "female", "male"]
    female = [*crayfish(), (4, 0.9, (105, 115, 385, 285)), (5, 0.9, (235, 195, 245, 205))]
    unboxed, unparted = crayfish(200, 400), [(4, 0.6, (450, 20, 630, 120)), (6, 0.9, (535, 65, 545, 75))]
    outputs = outputs_of([*female, *unboxed, *unparted], len(classes))
    animals = predict(outputs, painted(female), classes, mm_per_pixel=0.5).animals
    assert sorted((a.sex, a.reason or "", a.length and round(a.length), a.doubts) for a in animals) == [
        ("female", "", 95, ()),
        ("male", "", None, ("no abdomen", "no cephalothorax")),
        ("undetermined", "no animal found", 95, ()),
    ]
    assert len({tuple(animal.to_dict()) for animal in animals}) == 1


def test_a_second_model_gives_the_sex(monkeypatch):
    def network(classes, decoder, outputs):
        def run(_):
            return outputs

        run.card = ModelCard(classes, 640, "letterbox", None, 0.5, {}, {}, decoder=decoder)
        return run

    boxes = np.float32([(105, 115, 385, 285), (235, 195, 245, 205), (450, 20, 630, 120)])
    scores = np.float32([(0.9, 0, 0), (0, 0.9, 0), (0.6, 0, 0)])
    models = {
        "parts": network(CLASSES, "crops", outputs_of(crayfish())),
        "gonads": network(["cray", "female", "male"], "boxes", {"boxes": boxes, "scores": scores}),
    }
    monkeypatch.setattr("crayfish_mm.inference.predictor._open", lambda path, *_: models[path.name])
    result = Predictor("parts", sex_model="gonads", mm_per_pixel=0.5)(painted(crayfish()))
    found = [(each.sex, each.length and round(each.length), each.doubts) for each in result.animals]
    assert found == [("female", 95, ()), ("undetermined", None, ("not outlined",))]
    assert result.plot().shape == (480, 640, 3)
    with pytest.raises(CrayfishError, match="must find animals and gonads"):
        Predictor("gonads", sex_model="parts")


def test_a_scale_is_refused_where_nothing_is_measured(predict):
    outputs = {"boxes": np.float32([[10, 10, 50, 50]]), "scores": np.float32([[0.9]])}
    (animal,) = predict(outputs, painted([]), ["shrimp"], decoder="boxes").animals
    assert (animal.label, animal.length, animal.sex) == ("shrimp", None, None)
    with pytest.raises(CrayfishError, match="finds boxes only"):
        predict(outputs, painted([]), ["shrimp"], decoder="boxes", mm_per_pixel=0.5)


def test_400_animals_all_get_a_sex(predict):
    corners = np.float32([(x, y, x, y) for x in range(0, 1000, 50) for y in range(0, 1000, 50)])
    boxes = np.concatenate([corners + np.float32([0, 0, 40, 40]), corners + np.float32([16, 16, 24, 24])])
    scores = np.float32([(0.95, 0, 0), (0, 0.9, 0)]).repeat(400, axis=0)
    result = predict(
        {"boxes": boxes, "scores": scores}, painted([], (1000, 1000)), ["cray", "female", "male"], decoder="boxes"
    )
    assert [animal.sex for animal in result.animals] == ["female"] * 400


@pytest.mark.parametrize(("score", "side", "most"), [(0.01, 8, 1000), (0.9, 8, 10_000), (0.9, 320, 400)])
def test_a_model_that_answers_everywhere_is_bounded_and_says_so(predict, score, side, most):
    corners = np.random.default_rng(0).integers(0, 640 - side, (12_000, 2))
    outputs = {
        "boxes": np.float32(np.c_[corners, corners + side]),
        "scores": np.full((12_000, 1), score, np.float32),
        "coefficients": np.ones((12_000, 1), np.float32),
        "prototypes": np.ones((160, 160, 1), np.float32),
    }
    result = predict(outputs, painted([], (640, 640)), ["shrimp"], conf=0, decoder="prototypes")
    assert (len(result), result.truncated) == (most, True)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["boxes", "scores"])
def test_outputs_that_are_not_finite_are_an_error(predict, name, value):
    outputs = outputs_of(crayfish())
    outputs[name][3, 0] = value
    with pytest.raises(CrayfishError, match=f"its {name} hold NaN or infinity"):
        predict(outputs, painted([]))


def test_a_checkpoint_with_nan_weights_is_an_error(toy_run, tmp_path):
    stored = torch.load(toy_run / "best.ckpt", weights_only=True)
    next(weight for weight in stored["state_dict"].values() if weight.ndim == 4).fill_(np.nan)
    torch.save(stored, tmp_path / "nan.ckpt")
    with pytest.raises(CrayfishError, match="NaN"):
        Predictor(tmp_path / "nan.ckpt").batch([picture()])


def test_bench_says_when_it_cuts(toy_run, capsys):
    assert main(["bench", str(toy_run / "best.ckpt"), "--runs", "1", "--conf", "0", "--max-det", "2"]) == 0
    assert "more instances than --max-det 2" in capsys.readouterr().err
