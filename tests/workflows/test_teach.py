"""Training with few labels or none. The teacher is a model of the toys."""

import json
import shutil

import pytest
from PIL import Image

from crayfish_mm import CrayfishError, Predictor, evaluate, export_model, train
from crayfish_mm.cli import main
from crayfish_mm.detection.card import digest
from crayfish_mm.labelling.classes import matching_classes
from tests.toys import DHBC, as_options, quick, write_toys


def folder_of(path, images, labelled, **options):
    write_toys(path, images, seed=7, **options)
    for file in sorted(path.glob("*.json"))[labelled:]:
        file.unlink()
    return path


def learnt(run):
    return {image.path for image in Predictor(run.best).card.images["train"]}


def test_five_photographs_are_all_learnt_and_no_score_is_claimed(tmp_path, capsys):
    data, work_dir = folder_of(tmp_path / "five", 30, 5), tmp_path / "run"
    assert main(["train", DHBC, *as_options(quick(data, work_dir))]) == 0
    printed, metrics = capsys.readouterr().out, json.loads((work_dir / "metrics.json").read_text())
    assert "accuracy has not been measured" in printed
    assert "25 photographs have no labels. With --teacher auto" in printed
    assert "mAP" not in printed + json.dumps(list(metrics)) + (work_dir / "log.csv").read_text()
    assert len(json.loads((work_dir / "split.json").read_text())["train"]) == 5
    assert Predictor(work_dir / "best.ckpt").conf == metrics["threshold"] == 0.25
    with pytest.raises(CrayfishError, match="has learnt 5"):
        evaluate(work_dir / "best.ckpt")
    assert main(["report", str(work_dir), "--out", str(tmp_path / "report")]) == 2


def test_a_student_needs_no_labels_reports_agreement_and_exports_in_int8(toy_run, tmp_path):
    data = folder_of(tmp_path / "photos", 24, 0)
    (data / "broken.jpg").write_bytes(b"no image")
    before = sorted(data.iterdir())
    options = quick(data, tmp_path / "run", epochs=8) | {"data.img_size": 96, "data.augment": [], "optimizer.lr": 1e-3}
    run = train(DHBC, cfg_options=options, teacher=toy_run / "best.ckpt", load_from=toy_run / "best.ckpt")
    assert not [key for key in run.metrics if "mAP" in key]
    agreed = run.metrics["teacher_agreement"]
    assert agreed["f1"] > 0.7
    assert agreed["images"] + len(learnt(run)) == 24
    assert "agreement with the teacher is not accuracy" in run.metrics["warnings"][1]
    assert sorted(data.iterdir()) == before
    assert str(toy_run) not in str(Predictor(run.best).card.to_dict())
    again = train(run.work_dir / "config.py", resume=True)
    assert again.metrics["teacher_agreement"] == agreed
    scores = export_model(run.best, tmp_path / "student.onnx", int8=True, max_drop=0.5).report["int8"]["scores"]
    assert scores.keys() == {"bbox_f1", "segm_f1"}


def test_copies_of_val_and_test_images_never_teach(toy_run, tmp_path):
    data = tmp_path / "data"
    folder_of(data / "train", 12, 6)
    for split, seed in (("val", 8), ("test", 9)):
        write_toys(data / split, 3, seed=seed)
    Image.open(data / "val/000.jpg").rotate(90, expand=True).save(data / "train/turned.png")
    shutil.copy(data / "test/001.jpg", data / "copy.jpg")
    (data / "val/002.json").unlink()
    options = quick(data, tmp_path / "run", epochs=1) | {"data.split.find_copies": True}
    run = train(DHBC, cfg_options=options, teacher=toy_run / "best.ckpt")
    assert learnt(run) == {digest(f"train/{index:03}.jpg") for index in range(12)}
    assert (run.metrics["split"], run.metrics["images"]) == ("val", 2)
    assert len(json.loads((run.work_dir / "split.json").read_text())["train"]) == 6


def test_what_the_teacher_has_learnt_is_not_scored(toy_run, toys, tmp_path):
    data = shutil.copytree(toys, tmp_path / "data")
    taught = json.loads((toy_run / "split.json").read_text())["train"]
    (data / taught[0]).with_suffix(".json").unlink()
    options = quick(data, tmp_path / "run", epochs=1) | {"data.split.seed": 3}
    run = train(DHBC, cfg_options=options, teacher=toy_run / "best.ckpt")
    split = json.loads((run.work_dir / "split.json").read_text())
    assert not {*split["val"], *split["test"]} & set(taught)


@pytest.mark.parametrize(
    ("labelled", "names", "teacher", "message"),
    [
        (4, ("disc", "rod"), None, "no class 'rod'.*--teacher auto"),
        (8, ("disc", "bar"), None, "no unlabelled photographs"),
        (0, ("disc", "bar"), "auto", "no checked labels"),
    ],
)
def test_teaching_that_cannot_work_is_refused(toy_run, tmp_path, labelled, names, teacher, message):
    data = folder_of(tmp_path / "data", 8, labelled, names=names)
    with pytest.raises(CrayfishError, match=message):
        train(DHBC, cfg_options=quick(data, tmp_path / "run"), teacher=teacher or toy_run / "best.ckpt")


def test_a_users_own_teacher_folder_is_spared(tmp_path):
    data = folder_of(tmp_path / "data", 8, 4)
    (tmp_path / "run/teacher").mkdir(parents=True)
    with pytest.raises(CrayfishError, match="is not from a run"):
        train(DHBC, cfg_options=quick(data, tmp_path / "run"), teacher="auto")


def test_classes_match_by_name_or_by_body_part():
    own = ["cephalothorax", "abdomen", "claw", "walking_leg"]
    wanted = ["头胸部", "Walking Leg", "left claw", "right claw"]
    assert matching_classes(own, wanted) == {"cephalothorax": "头胸部", "walking_leg": "Walking Leg"}


@pytest.mark.slow
def test_the_auto_teacher_learns_from_three_photographs_and_helps_its_student(hub, tmp_path, monkeypatch):
    smaller = '_base_ = "crayfish_mm::dinov2/teacher.py"\ndata = dict(img_size=160)\nschedule = dict(min_steps=200)\n'
    (tmp_path / "teacher.py").write_text(smaller)
    monkeypatch.setattr("crayfish_mm.workflows.teach._TEACHER_CONFIG", tmp_path / "teacher.py")
    data = tmp_path / "data"
    folder_of(data / "train", 30, 3)
    write_toys(data / "val", 9, seed=8)
    options = quick(data, None, epochs=25) | {"data.img_size": 96}
    taught, alone = (
        train(DHBC, cfg_options=options, work_dir=tmp_path / str(teacher), teacher=teacher)
        for teacher in ("auto", None)
    )
    assert json.loads((taught.work_dir / "teacher/metrics.json").read_text())["segm_mAP_50"] > 0.9
    assert taught.metrics["segm_mAP"] > alone.metrics["segm_mAP"] + 0.1
