"""The Python interface, as a script or a notebook uses it."""

import io
import json
import sys
import types

import numpy as np
import pytest
from PIL import Image

from crayfish_mm import CrayfishError, Predictor, evaluate, export_model, train
from crayfish_mm.runtime.video import VideoWriter
from tests.toys import DHBC, write_toys


@pytest.fixture(scope="module")
def predictor(toy_run):
    return Predictor(toy_run / "best.ckpt", precision="float32")


def test_train_evaluate_and_export(tmp_path, command):
    data = write_toys(tmp_path / "toys", 12)
    options = {"data.split.find_copies": False, "accelerator": "cpu"}
    run = train(DHBC, data=data, epochs=1, img_size=64, batch_size=4, work_dir=tmp_path / "run", cfg_options=options)
    assert (run.best, run.last.is_file()) == (tmp_path / "run" / "best.ckpt", True)
    assert run.metrics == json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (run.metrics["epochs"], Predictor(run.best).card.img_size) == (1, 64)
    assert evaluate(run.best) == command("test", run.best)
    exported = export_model(str(run.best), out=str(tmp_path / "model.onnx"))
    assert (exported.path, exported.report["format"]) == (tmp_path / "model.onnx", "onnx")
    assert evaluate(exported, data, split="val")["images"] == run.metrics["images"]
    with pytest.raises(CrayfishError, match="'val' or 'test'"):
        evaluate(run.best, split="train")
    with pytest.raises(CrayfishError, match=r"must end in \.xml"):
        export_model(run.best, tmp_path / "other.onnx", format="openvino")


def test_predict_takes_folders_lists_and_generators(predictor, toys):
    paths = sorted(toys.glob("*.jpg"))
    results = list(predictor.predict(toys))
    assert [result.image for result in results] == list(map(str, paths))
    picture = Image.open(paths[1])
    mixed = [str(paths[1]), picture, np.asarray(picture)]
    for source in (mixed, iter(mixed), paths[1], mixed[2], np.stack([mixed[2]] * 2)):
        found = list(predictor.predict(source))
        assert len(found) in (1, 2, 3) and all(np.allclose(each.boxes, results[1].boxes, atol=1) for each in found)
    assert len(list(predictor.predict([toys, paths[0]]))) == len(paths) + 1


@pytest.mark.parametrize(("source", "message"), [("nowhere", "no such file"), (".", "no images"), (5, "not int")])
def test_predict_names_a_bad_source(predictor, tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CrayfishError, match=message):
        list(predictor.predict(source))


def test_predict_takes_a_video_and_loses_no_frame_before_the_damage(predictor, toys, tmp_path):
    picture = np.asarray(Image.open(toys / "000.jpg"))
    with VideoWriter(path := tmp_path / "belt.MP4") as video:
        for number in range(5):
            video.write(picture, number / 10)
    results = list(predictor.predict(path))
    assert [(each.frame, sorted(each.labels)) for each in results] == [(n, ["bar", "disc"]) for n in range(5)]
    assert [each.time for each in results] == pytest.approx(np.arange(5) / 10, abs=0.01)

    def failing():
        yield from [picture] * 3
        raise OSError("unplugged")

    found = []
    with pytest.raises(OSError, match="unplugged"):
        found.extend(predictor.predict(failing()))
    assert len(found) == 3


def test_settings_hold_for_one_call(predictor, toys):
    image = toys / "000.jpg"
    assert len(predictor(image, conf=1)) == len(next(predictor.predict(image, conf=1))) == 0
    plain, scaled = predictor(image).animals[0], predictor(image, mm_per_pixel=0.5).animals[0]
    assert (plain.unit, scaled.unit, scaled.box) == ("px", "mm", plain.box)
    assert (scaled.length, scaled.area) == pytest.approx((plain.length / 2, plain.area / 4))
    with pytest.raises(CrayfishError, match="conf must be from 0 to 1"):
        predictor.predict(image, conf=30)


def test_a_result_plots_tabulates_and_shows_itself(predictor, toys):
    result = predictor(toys / "000.jpg")
    table = result.to_dataframe()
    assert (table["label"].tolist(), set(table["image"])) == (result.labels, {str(toys / "000.jpg")})
    assert table[["x1", "y1", "x2", "y2"]].to_numpy() == pytest.approx(result.boxes, abs=0.01)
    assert list(predictor(toys / "000.jpg", conf=1).to_dataframe()) == list(table)
    plot, bare = result.plot(), predictor(np.asarray(Image.open(toys / "000.jpg")), conf=1).plot()
    assert (plot.shape, plot.dtype) == ((480, 640, 3), np.uint8)
    x1, y1, x2, y2 = (result.boxes[0] * 4).astype(int)
    assert np.abs(plot.astype(int) - bare)[y1:y2, x1:x2].mean() > 5
    assert Image.open(io.BytesIO(result._repr_jpeg_())).size == (640, 480)
    assert "1 disc" in repr(result)


def test_a_notebook_gets_a_progress_bar_and_a_file_gets_none(predictor, toys, capsys, monkeypatch):
    list(predictor.predict([toys / "000.jpg"] * 2))
    assert capsys.readouterr() == ("", "")
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    list(predictor.predict([toys / "000.jpg"] * 2))
    assert "0/2" in capsys.readouterr().out
