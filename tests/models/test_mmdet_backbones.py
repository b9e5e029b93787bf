import pytest
import torch
import torchvision
from torch.testing import assert_close

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.models.backbones.mmdet import MMDetBackbone
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.cuda_graph import capture_raw

YOLO, RTDETR = "configs/yolo/yolo11n_seg.py", "configs/rtdetr/rtdetr_r18.py"
RESNET = dict(type="mmdet.ResNet", depth=18)
SWIN = dict(type="mmdet.SwinTransformer", embed_dims=24, depths=(1, 2, 1, 1))


def swapped(config, backbone):
    return build_detector(load_config(config, {f"model.backbone.{k}": v for k, v in backbone.items()})["model"], 2)


@pytest.mark.parametrize(
    ("config", "backbone", "channels"),
    [
        (YOLO, RESNET, [64, 128, 256, 512]),
        (RTDETR, dict(type="mmdet.CSPNeXt", widen_factor=0.125, norm_cfg=dict(type="SyncBN")), [32, 64, 128]),
        (YOLO, SWIN, [24, 48, 96, 192]),
        (RTDETR, dict(type="mmdet.MobileNetV2"), [24, 32, 96, 1280]),
        ("configs/dhbc/dhbc_n.py", dict(type="mmdet.RegNet", arch="regnetx_1.6gf"), [72, 168, 408, 912]),
    ],
)
def test_under_our_detectors(config, backbone, channels):
    with torch.inference_mode():
        assert swapped(config, backbone).backbone.out_channels == channels
    detector = swapped(config, backbone)
    assert detector.backbone.strides == [4, 8, 16, 32][-len(channels) :]
    images = torch.rand(2, 3, 64, 96) * 255
    with torch.autocast("cpu", torch.bfloat16):
        sum(each.sum() for each in detector.raw(images)).backward()
    assert [name for name, p in detector.backbone.named_parameters() if p.grad is None] == []
    with torch.no_grad():
        assert_close(detector.eval().raw(images), detector.deploy().raw(images), rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("backbone", [RESNET, SWIN | dict(drop_path_rate=0.0)])
def test_in_a_cuda_graph(backbone):
    detector, images = swapped(YOLO, backbone).cuda(), torch.rand(2, 3, 64, 96, device="cuda") * 255
    graphed = capture_raw(detector, torch.zeros_like(images))
    assert_close(graphed(images), detector.raw(images), rtol=1e-2, atol=1e-2)


def test_statistics_are_frozen_only_if_loaded_or_asked():
    def learns(**arguments):
        return MMDetBackbone(RESNET | dict(base_channels=4, **arguments)).body.bn1.training

    assert (learns(), learns(norm_eval=True), learns(pretrained="later.pth")) == (True, False, False)


def test_weights_are_read_late_and_checked(tmp_path):
    referee, path = torchvision.models.resnet18().eval(), tmp_path / "weights.pth"
    backbone = MMDetBackbone(RESNET | dict(init_cfg=dict(type="Pretrained", checkpoint=str(path)))).eval()
    with pytest.raises(CrayfishError, match="no such weights file"):
        backbone.load_pretrained()
    state = referee.state_dict()
    torch.save({"state_dict": {f"backbone.{key}": value for key, value in state.items()}}, path)
    backbone.load_pretrained()
    x = torch.randn(1, 3, 64, 64)
    assert_close(referee.fc(backbone(x)[-1].mean((2, 3))), referee(x))

    for contents, message in [
        (state | {"layer1.2.conv1.weight": torch.ones(1)}, "does not fit mmdet.ResNet"),
        ({"fc.bias": torch.ones(1)}, "does not fit mmdet.ResNet"),
        (state | {"meta": tmp_path}, "tensors alone"),
    ]:
        torch.save(contents, path)
        with pytest.raises(CrayfishError, match=message):
            backbone.load_pretrained()


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (RESNET | dict(dept=18), "Did you mean 'depth'"),
        (RESNET | dict(depth=19), "invalid depth 19"),
        (dict(type="mmdet.Resnet"), "Did you mean 'ResNet'"),
        (dict(type="mmdet.EfficientNet"), r"needs maps of strides \[8, 16, 32\], but the backbone gives \[32\]"),
        (RESNET | dict(conv_cfg=dict(type="torch.nn.Conv2d")), "conv_cfg.type: unknown type"),
    ],
)
def test_mistakes_are_named(backbone, message):
    with pytest.raises(CrayfishError, match=message):
        swapped(YOLO, backbone)
