import shutil

import numpy as np
import onnx
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from crayfish_mm import CrayfishError, Predictor
from crayfish_mm.cli import main
from crayfish_mm.config import shipped_configs
from crayfish_mm.export.parity import check_parity
from crayfish_mm.runtime.backends.onnx import onnxruntime
from crayfish_mm.runtime.backends.openvino import openvino
from crayfish_mm.workflows import export as exporting
from tests.export.models import write_checkpoint
from tests.toys import DHBC

SCM_DETR = "configs/scm_detr/scm_detr_r18.py"
CONFIGS = sorted(path for path in shipped_configs().glob("[!_]*/*.py") if path.parent.name not in ("sweeps", "mmdet"))


@pytest.fixture(scope="module")
def reference(exports):
    return Predictor(exports / "model.ckpt", max_det=5, device="cpu", precision="float32")


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_an_export_finds_what_its_checkpoint_finds(exports, reference, toys, name):
    predictor = Predictor(exports / name, max_det=5, precision="float32")
    paths = sorted(toys.glob("00[0-2].jpg"))  # wide, tall and square
    for found, expected in zip(predictor.batch(paths), map(reference, paths), strict=True):
        assert found.labels == expected.labels and len(found) == 5
        assert found.boxes == pytest.approx(expected.boxes, abs=0.02)
        assert found.scores == pytest.approx(expected.scores, abs=1e-4)
        assert (coco_mask.decode(found.rles) != coco_mask.decode(expected.rles)).sum() <= 3
    assert predictor.card.classes == ["disc", "螯"]


def test_the_graphs_are_right_for_a_batch_of_two(exports, reference, toys):
    images = np.stack([np.asarray(Image.open(toys / name).resize((96, 64))) for name in ("000.jpg", "001.jpg")])
    alone = np.stack([reference.network(image)["prototypes"] for image in images])
    assert np.abs(alone[0] - alone[1]).max() > 0.1
    session = onnxruntime.InferenceSession(exports / "model.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(["prototypes"], {"images": images})[0], alone, atol=1e-3)
    model = openvino.Core().read_model(exports / "model.xml")
    model.reshape(list(images.shape))
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_allclose(compiled(images)["prototypes"], alone, atol=1e-3)


def test_openvino_takes_more_shapes_than_it_compiles_for(exports, reference, monkeypatch):
    monkeypatch.setattr("crayfish_mm.runtime.backends.openvino._MOST_SHAPES", 0)
    network = Predictor(exports / "model.xml", precision="float32").network
    for shape in ((32, 96, 3), (96, 64, 3)):
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        np.testing.assert_allclose(network(pixels)["boxes"], reference.network(pixels)["boxes"], atol=0.02)


@pytest.mark.parametrize(
    ("name", "change"),
    [("boxes", lambda x: x + 1), ("scores", lambda x: x + 0.01), ("prototypes", lambda x: -x), ("boxes", np.log)],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_parity_check_sees_each_kind_of_difference(exports, reference, toys, name, change):
    wrong, pictures = Predictor(exports / "model.onnx"), [np.asarray(Image.open(toys / "000.jpg"))]
    check_parity(reference, wrong, pictures)
    right = wrong.network
    wrong.network = lambda pixels: {**right(pixels), name: change(right(pixels)[name])}
    with pytest.raises(CrayfishError, match="nothing was written"):
        check_parity(reference, wrong, pictures)


def test_a_mismatch_leaves_an_earlier_model_untouched(exports, tmp_path, monkeypatch, capsys):
    other = write_checkpoint(tmp_path / "other.ckpt", DHBC, live=False)
    monkeypatch.setattr(exporting, "trace", lambda *_: onnx.load(exports / "model.onnx"))
    earlier = (exports / "model.onnx").read_bytes()
    (tmp_path / "model.onnx").write_bytes(earlier)
    assert main(["export", str(other), "--out", str(tmp_path / "model.onnx")]) == 2
    assert "disagrees with the checkpoint" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "other.ckpt"]
    assert (tmp_path / "model.onnx").read_bytes() == earlier


def test_a_letterboxed_detr_at_another_size(tmp_path, command):
    thin = {"model.resize": "letterbox", "model.neck.width": 32, "model.decoder.width": 32}
    thin |= {"model.decoder.queries": 300, "model.decoder.layers": 1}
    checkpoint = write_checkpoint(tmp_path / "model.ckpt", SCM_DETR, thin)
    report = command("export", checkpoint, "--img-size", 128, "--out", tmp_path / "model.onnx")
    assert report["parity"]["images"] == "synthetic"
    network = Predictor(tmp_path / "model.onnx").network
    assert network.card.img_size == 128 and network.card.decoder == "boxes"
    # 300 queries where there are that many cells, and otherwise one for each: 4x16 + 2x8 + 1x4.
    assert [len(network(np.zeros((side, 128, 3), np.uint8))["boxes"]) for side in (128, 32)] == [300, 84]


@pytest.mark.parametrize("name", ["model.xml", pytest.param("model.onnx", marks=pytest.mark.slow)])
def test_int8_reports_what_test_then_measures(toy_run, tmp_path, command, name):
    report = command("export", toy_run / "best.ckpt", "--int8", "--out", tmp_path / name)
    change = report["int8"]["scores"]["segm_mAP"]
    assert report["parity"]["images"] == "real" and report["int8"]["calibration_images"] == 28
    assert command("test", tmp_path / name, "--split", "val")["segm_mAP"] == pytest.approx(change["int8"])
    assert change["int8"] > 0.9 * change["float"] > 0.2
    facts = command("info", tmp_path / name)
    assert facts["int8"] and facts["size_mb"] < 0.6 * command("info", toy_run / "best.ckpt")["size_mb"]


def test_int8_that_loses_too_much_is_not_written(toy_run, exports, tmp_path, monkeypatch):
    def ruin(*_):
        return onnx.load(exports / "model.onnx")

    monkeypatch.setattr("crayfish_mm.export.quantise.quantise", ruin)
    with pytest.raises(CrayfishError, match="INT8 takes bbox_mAP on val from"):
        exporting.export_model(toy_run / "best.ckpt", tmp_path / "model.onnx", int8=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export model.ckpt --out new.pt", "ends in .onnx"),
        ("export model.ckpt --format openvino --out new.onnx", "must end in .xml"),
        ("export model.onnx --out new.xml", "an export already"),
        ("export model.ckpt --img-size 100 --out new.xml", "multiple of 32"),
        ("export model.ckpt --int8 --out new.xml", "name them with --data"),
        ("export model.ckpt --data absent --out new.xml", "absent"),
        ("test model.onnx --cfg-options data.img_size=128", "export again"),
        ("info model.xml --img-size 128", "are fixed"),
        ("bench model.xml --device cuda", "runs on the CPU"),
        ("bench model.onnx --device cuda", "install onnxruntime-gpu"),
        ("bench model.onnx --precision bf16", "no bf16"),
        ("bench model.onnx --threads 0", "threads must be"),
        ("bench model.onnx --runs 0", "--runs must be"),
        ("bench absent.xml", "no such model file"),
    ],
)
def test_mistakes(exports, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(exports)
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(exports.glob("new.*"))


def test_mmdetection_is_refused(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "model.ckpt", "configs/mmdet/rtmdet_ins_tiny.py", live=False)
    with pytest.raises(CrayfishError, match="one of MMDetection's detectors"):
        exporting.export_model(checkpoint, tmp_path / "model.onnx")


def test_damaged_and_foreign_files_are_named(exports, tmp_path):
    def refused(name, message):
        with pytest.raises(CrayfishError, match=message):
            Predictor(tmp_path / name)

    shutil.copy(exports / "model.xml", tmp_path)
    refused("model.xml", "must be in the same folder")
    weights = (exports / "model.bin").read_bytes()
    (tmp_path / "model.bin").write_bytes(weights[:100])
    refused("model.xml", "is damaged")
    middle = len(weights) // 2
    (tmp_path / "model.bin").write_bytes(weights[:middle] + bytes([weights[middle] ^ 1]) + weights[middle + 1 :])
    refused("model.xml", "not the one that was exported")
    (tmp_path / "model.onnx").write_text("text")
    refused("model.onnx", "not an ONNX model")
    graph = onnx.load(exports / "model.onnx")
    del graph.metadata_props[:]
    onnx.save(graph, tmp_path / "model.onnx")
    refused("model.onnx", "not written by `crayfish export`")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_config_exports(config, name, tmp_path):
    exporting.export_model(write_checkpoint(tmp_path / "model.ckpt", config), tmp_path / name)
    assert len(Predictor(tmp_path / name, conf=0, max_det=3)(np.zeros((50, 50, 3), np.uint8))) == 3
