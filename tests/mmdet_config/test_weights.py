"""MMDetection's checkpoints and backbone weights. Downloads come from a server that the test runs itself."""

import threading
from collections import defaultdict
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config, ConfigDict
from mmengine.logging import HistoryBuffer

from crayfish_mm import train
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.models.backbones import timm_weights
from crayfish_mm.models.detectors.base import build_network
from crayfish_mm.training import downloads
from crayfish_mm.training.fit import load_pretrained
from crayfish_mm.training.foreign_tensors import read_tensors
from crayfish_mm.training.starting_weights import read_starting_weights
from tests.mmdet_config.tutorial import DINO, MASK_RCNN, write_config
from tests.toys import DHBC


@pytest.fixture(autouse=True)
def _own_torch_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


@pytest.fixture
def offline(monkeypatch):
    def refuse(error, *args, **kwargs):
        raise error

    monkeypatch.setattr(downloads, "urlopen", partial(refuse, OSError("no network")))
    monkeypatch.setattr(timm_weights, "download", partial(refuse, CrayfishError("no network")))


def save_as_a_runner_does(model, path, **options):
    history = HistoryBuffer([0.5, 0.4], [1, 1])
    meta = dict(
        dataset_meta=dict(classes=("a", "b")), seed=np.int64(3), cfg=ConfigDict(a=dict(b=1)), n=defaultdict(list)
    )
    hub = dict(log_scalars={"train/loss": history}, runtime_info={"best": np.float64(0.3), "all": np.arange(3)})
    torch.save(dict(meta=meta, state_dict=model.state_dict(), message_hub=hub), path, **options)
    return path


@pytest.mark.parametrize(("base", "zipped"), [(MASK_RCNN, True), (DINO, False)])
def test_a_checkpoint_predicts_here_as_it_does_in_mmdetection(base, zipped, tmp_path):
    file = write_config(tmp_path, base)
    theirs = MODELS.build(Config.fromfile(file).model).eval()
    path = save_as_a_runner_does(theirs, tmp_path / "epoch_12.pth", _use_new_zipfile_serialization=zipped)
    ours = build_network(load_config(file)["model"], 2).eval()
    assert "100% of the weights" in read_starting_weights(str(path)).load_into(ours, ["a", "b"])

    rgb = torch.randint(256, (1, 3, 96, 128), dtype=torch.uint8)
    sample = DetDataSample(metainfo=dict(img_shape=(96, 128), ori_shape=(96, 128), scale_factor=(1.0, 1.0)))
    with torch.no_grad():
        expected = theirs.test_step(dict(inputs=list(rgb.flip(1)), data_samples=[sample]))[0].pred_instances
    (found,) = ours.outputs(rgb)
    assert len(expected) >= 10
    assert found["scores"].max(1) == pytest.approx(expected.scores.numpy(), abs=1e-4)
    assert np.sort(found["boxes"], 0) == pytest.approx(np.sort(expected.bboxes.numpy(), 0), abs=0.05)


def test_a_run_starts_from_a_checkpoint_of_other_classes_without_the_backbones_download(
    coco, tmp_path, capsys, offline
):
    config = Config.fromfile(file := write_config(tmp_path, data=coco))
    config.model.roi_head.bbox_head.num_classes = config.model.roi_head.mask_head.num_classes = 80
    path = save_as_a_runner_does(theirs := MODELS.build(config.model), tmp_path / "coco.pth")
    start = dict(type="Pretrained", checkpoint="torchvision://resnet18")
    changes = {"model.backbone.init_cfg": start, "optimizer.lr": 0, "data.workers": 0}
    run = train(file, epochs=1, img_size=64, load_from=path, work_dir=tmp_path / "run", cfg_options=changes)
    fresh = "roi_head.bbox_head.fc_cls, roi_head.bbox_head.fc_reg, roi_head.mask_head.conv_logits"
    assert f"new layers: {fresh}\n" in capsys.readouterr().out
    assert torch.load(run.best)["state_dict"]["heads.rpn_head.rpn_conv.weight"].equal(theirs.rpn_head.rpn_conv.weight)
    assert b"coco.pth" not in run.best.read_bytes()

    for other, message in ((DHBC, "train with the config that it belongs to"), (f"mmdet::{MASK_RCNN}", "another kind")):
        with pytest.raises(CrayfishError, match=message):
            read_starting_weights(str(path)).load_into(build_network(load_config(other)["model"], 2), ["a", "b"])


def test_nothing_that_a_checkpoint_names_is_called(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save(dict(meta=Touches(), state_dict={"module.w": torch.ones(2)}), tmp_path / "a.pth")
    assert read_tensors(tmp_path / "a.pth")["w"].tolist() == [1, 1]
    assert not (tmp_path / "touched").exists()
    (tmp_path / "a.pth").write_bytes((tmp_path / "a.pth").read_bytes()[:200])
    with pytest.raises(CrayfishError, match="damaged"):
        read_tensors(tmp_path / "a.pth")


def resnet18(source, **changes):
    backbone = dict(type="ResNet", depth=18, init_cfg=dict(type="Pretrained", checkpoint=source)) | changes
    config = load_config("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py", {"model.backbone": backbone})
    load_pretrained(detector := build_network(config["model"], 2))
    return detector.backbone.body


def test_offline_the_error_says_where_to_put_the_file_and_then_it_loads(offline):
    with pytest.raises(CrayfishError, match=r"Fetch https://download.pytorch.org/.*init_cfg=None") as error:
        resnet18("torchvision://resnet18")
    place = Path(str(error.value).partition("save it as ")[2].partition(", or")[0])
    place.parent.mkdir(parents=True)
    torch.save((referee := torchvision.models.resnet18()).state_dict(), place)
    assert resnet18("torchvision://resnet18").layer4[1].conv2.weight.equal(referee.layer4[1].conv2.weight)
    with pytest.raises(CrayfishError, match=r"does not fit this mmdet\.ResNet"):
        resnet18("torchvision://resnet18", depth=34)


@pytest.mark.slow
def test_torchvisions_resnet_comes_from_the_hub_and_computes_the_same_maps():
    try:
        timm_weights.download("resnet18.tv_in1k")
    except CrayfishError:
        pytest.skip("needs the Hugging Face hub")
    referee, image = timm.create_model("resnet18.tv_in1k", pretrained=True).eval(), torch.randn(1, 3, 64, 64)
    ours = resnet18("torchvision://resnet18")
    ours.eval()
    torch.testing.assert_close(ours(image)[-1], referee.forward_features(image), rtol=1e-3, atol=1e-3)


def test_an_address_is_downloaded_once(tmp_path, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    torch.save({"w": torch.ones(3)}, tmp_path / "weights.pth")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(CrayfishError, match="404"):
            read_starting_weights(f"{address}/missing.pth")
        first = read_starting_weights(f"{address}/weights.pth")
        server.shutdown()
    assert read_starting_weights(f"{address}/weights.pth").path == first.path
    assert first.path.read_bytes() == (tmp_path / "weights.pth").read_bytes()
