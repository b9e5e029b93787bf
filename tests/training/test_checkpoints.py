import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from crayfish_mm import Predictor
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.models.detectors.base import build_detector, build_network
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.settings import Settings
from tests.toys import DHBC, as_options, quick, write_toys


def test_other_classes_are_matched_by_name(toy_run):
    checkpoint = Checkpoint.read(toy_run / "best.ckpt")
    assert checkpoint.card.classes == ["bar", "disc"]
    for classes in (["disc", "new"], ["new", "other", "disc"]):
        detector = build_detector(load_config(DHBC)["model"], len(classes))
        name = "box_head.classes.0.4.weight"
        fresh = detector.state_dict()[name].clone()
        assert "100%" in checkpoint.load_into(detector, classes)
        loaded = detector.state_dict()
        assert torch.equal(loaded[name][classes.index("disc")], checkpoint.weights[name][1])
        assert torch.equal(loaded[name][classes.index("new")], fresh[classes.index("new")])
        assert torch.equal(loaded["neck.down3.conv.weight"], checkpoint.weights["neck.down3.conv.weight"])


def test_another_kind_of_model_is_refused(toy_run):
    detector = build_detector(load_config(DHBC, {"model.scale": "s"})["model"], 2)
    with pytest.raises(CrayfishError, match="another kind of model"):
        Checkpoint.read(toy_run / "best.ckpt").load_into(detector, ["bar", "disc"])


def test_fine_tuning_on_a_grown_folder_keeps_learnt_images_out_of_val(toys, toy_run, tmp_path, command):
    grown = shutil.copytree(toys, tmp_path / "grown")
    write_toys(grown / "later", 9, seed=5)
    changes = quick(grown, tmp_path / "run", epochs=1) | {"data.split.seed": 7}
    command("train", DHBC, "--load-from", toy_run / "best.ckpt", *as_options(changes))
    before, after = (json.loads((folder / "split.json").read_text()) for folder in (toy_run, tmp_path / "run"))
    assert all(set(before[split]) < set(after[split]) for split in ("train", "val"))


class Runs:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_foreign_and_damaged_files_are_named_and_never_run(toy_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"model": Runs()}, "pickled.pt")
    torch.save({"state_dict": {"w": torch.zeros(1)}}, "other.pt")
    Path("cut.ckpt").write_bytes((toy_run / "best.ckpt").read_bytes()[:100_000])
    Path("text.ckpt").write_text("hello")
    for name in ("pickled.pt", "other.pt", "cut.ckpt", "text.ckpt"):
        with pytest.raises(CrayfishError, match=f"{name}: .*not a crayfish_mm checkpoint"):
            Checkpoint.read(Path(name))
    assert not Path("ran").exists()
    torch.save({"state_dict": {}, "crayfish": {"format_version": 99}}, "future.ckpt")
    with pytest.raises(CrayfishError, match="version 99"):
        Checkpoint.read(Path("future.ckpt"))


def test_a_background_row_is_kept(toy_run, tmp_path):
    config = load_config("configs/rtdetr/rtdetr_r18.py", {"model.backbone": dict(type="mmdet.ResNet", depth=18)})
    card = replace(Checkpoint.read(toy_run / "best.ckpt").card, config=config, run_id="another")
    weights, name = build_detector(config["model"], 2).state_dict(), "decoder.denoising.embedding.weight"
    weights[name][:] = torch.tensor([[1.0], [2.0], [9.0]])
    detector = build_detector(config["model"], 1)
    Checkpoint(tmp_path, card, weights).load_into(detector, ["disc"])
    assert detector.state_dict()[name][:, 0].tolist() == [2, 9]


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("stored").glob("*.json")), ids=lambda path: path.stem)
def test_released_checkpoints_still_fit(path):
    """Each file has a real checkpoint's card, and a digest of its tensors' shapes by name. Never edit one."""
    stored = json.loads(path.read_text())
    card = ModelCard.from_dict(stored["crayfish"], path)
    weights = build_detector(Settings.of(card.config).model, len(card.classes)).state_dict()
    layout = sorted((name, list(tensor.shape)) for name, tensor in weights.items())
    assert hashlib.sha256(json.dumps(layout).encode()).hexdigest() == stored["layout"]


@pytest.mark.parametrize(
    ("config", "decoder"),
    [
        ("dhbc/dhbc_n", "prototypes"),
        ("dhbc/dhbc_fast", "filters"),
        ("yolo/yolo11n", "boxes"),
        ("scm_detr/scm_detr_fast", "boxes"),
        ("mmdet/rtmdet_ins_tiny", "crops"),
    ],
)
def test_a_card_of_version_1_gets_its_decoder(config, decoder):
    stored = json.loads(Path(__file__).with_name("stored").joinpath("v1_dhbc.json").read_text())["crayfish"]
    detector = build_network(load_config(f"configs/{config}.py")["model"], 2)
    assert ModelCard.from_dict(stored, Path(), detector.state_dict()).decoder == decoder == detector.decoder_kind
    if decoder != "crops":  # An export is known by its outputs.
        assert ModelCard.from_dict(stored, Path(), detector.eval()(torch.zeros(1, 3, 64, 64))).decoder == decoder


def test_a_checkpoint_from_a_later_release_predicts(toy_run, toys, tmp_path):
    stored = torch.load(toy_run / "best.ckpt", weights_only=True)
    stored["crayfish"]["teacher"] = stored["crayfish"]["config"]["teacher"] = "starter"
    torch.save(stored, tmp_path / "later.ckpt")
    now, later = (Predictor(path)(toys / "000.jpg") for path in (toy_run / "best.ckpt", tmp_path / "later.ckpt"))
    assert later.rles == now.rles != []
