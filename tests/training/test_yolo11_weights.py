"""The referee is yolo11n_seg_peer.json, which tools/benchmarks/yolo11_parity.py wrote by running Ultralytics 8.4.190.

It holds the names and shapes of a YOLO11n-seg's tensors, and some of that network's outputs with random weights.
"""

import json
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from crayfish_mm.cli import main
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.yolo11_weights import YOLO11Weights
from tests.toys import as_options, quick, write_toys
from tools.benchmarks.yolo11_parity import FIXTURE_SHAPE, estimate_statistics, random_images, random_weights, sample

PEER = json.loads(Path(__file__).with_name("yolo11n_seg_peer.json").read_text())
WEIGHTS = random_weights(PEER["shapes"])
SEG, BOXES = "configs/yolo/yolo11n_seg.py", "configs/yolo/yolo11n.py"


def without(pattern):
    return {name: tensor for name, tensor in WEIGHTS.items() if not re.search(pattern, name)}


@pytest.fixture
def load(tmp_path):
    def run(config=SEG, classes=80, weights=WEIGHTS, changes=None):
        save_file(weights, tmp_path / "yolo.safetensors")
        start = YOLO11Weights.read(tmp_path / "yolo.safetensors")
        detector = build_detector(load_config(config, changes)["model"], classes)
        return detector, start.load_into(detector, [str(index) for index in range(classes)])

    return run


def as_the_peer(detector):
    with torch.no_grad():
        outputs = estimate_statistics(detector, 1)(random_images(FIXTURE_SHAPE))
    theirs = {name: torch.tensor(values) for name, values in PEER["outputs"].items()}
    # Boxes are in pixels, and their last digits depend on the number of threads.
    near = dict.fromkeys(outputs, 1e-3) | {"boxes": 0.03}
    return {name for name, each in outputs.items() if sample(each).allclose(theirs[name], 1e-3, near[name])}


def test_the_outputs_are_the_peers(load):
    detector, line = load()
    assert line.startswith("Loaded 100% ")
    # Every tensor of the file arrives, BN's statistics among them. Only the fixed numbers of the box bins are not kept.
    sums = sorted(
        tensor.double().sum().item() for name, tensor in detector.state_dict().items() if "pixel_" not in name
    )
    assert sums == pytest.approx(sorted(tensor.double().sum().item() for tensor in without("dfl").values()))
    assert as_the_peer(detector) == {"boxes", "scores", "coefficients", "prototypes"}


@pytest.mark.parametrize("pair", [("8.m.0.cv1", "8.m.0.cv2"), ("22.m.0.m.0.cv1", "22.m.0.m.1.cv1")])
def test_the_referee_notices_two_deep_layers_in_each_others_place(load, pair):
    first, second = (f"model.{name}.conv.weight" for name in pair)
    detector, _ = load(weights=WEIGHTS | {first: WEIGHTS[second], second: WEIGHTS[first]})
    assert "boxes" not in as_the_peer(detector)


def test_with_other_classes_only_the_class_layers_start_anew(load):
    detector, line = load(classes=4)
    assert line.endswith("it has 80 classes and the data has 4, so the class layers start anew")
    assert as_the_peer(detector) == {"boxes", "coefficients", "prototypes"}


def test_between_models_with_and_without_masks(load):
    detector, line = load(BOXES)
    assert line.startswith("Loaded 100% ")
    assert as_the_peer(detector) == {"boxes", "scores"}
    for missing in ("proto|cv4", "proto"):  # The second is laid out as a pose model is.
        detector, line = load(weights=without(missing))
        assert line.endswith("it has no weights for the mask_head")
        assert as_the_peer(detector) == {"boxes", "scores"}


def test_half_precision_and_a_doubled_prefix(load):
    detector, _ = load(weights={f"model.{name}": tensor.half() for name, tensor in WEIGHTS.items()})
    assert torch.equal(detector.neck.down3.conv.weight, WEIGHTS["model.17.conv.weight"].half().float())


def test_its_backbone_under_another_detector(load):
    changes = {"model.backbone.type": "YOLO11Backbone"}
    detector, line = load("configs/scm_detr/scm_detr_fast.py", changes=changes)
    assert line.endswith("it has no weights for the neck; it has no weights for the decoder")
    assert torch.equal(detector.backbone.stages[3][0].conv.weight, WEIGHTS["model.7.conv.weight"])


def test_another_backbone_still_gets_its_own_pretrained_weights(load):
    with pytest.raises(CrayfishError, match=r"gone.pth: no such weights file"):
        load("configs/dhbc/backbone_mobilenetv4.py", changes={"model.backbone.pretrained": "gone.pth"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(changes={"model.scale": "s"}), r"is a YOLO11n, but the config's model.scale is 's'; .* model.scale=n"),
        (dict(config="configs/dhbc/dhbc_n.py"), "fit neither the backbone DHGNetV2 nor the neck BiFPN"),
        (dict(weights=without("attn")), "does not hold the weights of a YOLO11"),
        (dict(weights={"conv1.weight": torch.ones(1)}), "go in model.backbone.pretrained"),
        (dict(weights=without(r"\.bn\.")), "the model was fused"),
        (dict(weights=without(r"^model\.9\.cv2")), "its layer 9.cv2 is not as in YOLO11n"),
    ],
)
def test_the_wrong_weights_are_explained(load, arguments, message):
    with pytest.raises(CrayfishError, match=message):
        load(**arguments)


def test_a_missing_or_damaged_file(tmp_path):
    with pytest.raises(CrayfishError, match="no such weights file"):
        YOLO11Weights.read(tmp_path / "yolo.safetensors")
    (tmp_path / "yolo.safetensors").write_text("hello")
    with pytest.raises(CrayfishError, match="not a safetensors file"):
        YOLO11Weights.read(tmp_path / "yolo.safetensors")


def test_from_the_command_line(tmp_path, capsys):
    save_file(WEIGHTS, path := tmp_path / "yolo11n-seg.safetensors")
    options = quick(write_toys(tmp_path / "toys", 8), tmp_path / "run", epochs=1) | {"optimizer.lr": 1e-6}
    assert main(["train", SEG, "--load-from", str(path), *as_options(options)]) == 0
    assert "so the class layers start anew" in capsys.readouterr().out
    trained = Checkpoint.read(tmp_path / "run" / "best.ckpt").weights["neck.down3.conv.weight"]
    torch.testing.assert_close(trained, WEIGHTS["model.17.conv.weight"], rtol=0, atol=1e-4)
