import copy
import http.server
import threading

import huggingface_hub.constants as hub
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.models.backbones.probe import probe
from crayfish_mm.models.backbones.timm import TimmBackbone

NAME = "test_resnet.r160_in1k"


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    torch.manual_seed(0)
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path / "hub"))


def trained(model):
    """BN statistics, gains and shifts that are not neutral."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.running_mean, module.running_var, module.weight.data, module.bias.data):
                tensor.uniform_(0.2, 1)
    return model.eval()


def assert_same_features(backbone, classifier):
    x = torch.randn(1, 3, 64, 64)
    assert_close(backbone.eval()(x)[-1], classifier.forward_features(x))


# BN as plain modules, with the activation inside, before the convolution, and absent.
@pytest.mark.parametrize(
    ("name", "norms_left"), [("ghostnet_050", 0), ("test_efficientnet", 0), ("resnetv2_18", 8), ("test_convnext", 0)]
)
def test_shapes_gradients_and_folding(name, norms_left):
    with torch.inference_mode():
        backbone = TimmBackbone(name)
    x = torch.randn(2, 3, 64, 96)
    maps = backbone(x)
    assert backbone.strides == [4, 8, 16, 32]
    assert [y.shape[1:] for y in maps] == [(c, 16 >> i, 24 >> i) for i, c in enumerate(backbone.out_channels)]
    sum(y.sum() for y in maps).backward()
    assert all(parameter.grad is not None for parameter in backbone.parameters())

    deployed = copy.deepcopy(trained(backbone))
    deployed.merge_branches()
    assert_close(deployed(x), backbone(x), atol=1e-3, rtol=1e-3)
    assert sum(isinstance(module, nn.BatchNorm2d) for module in deployed.modules()) == norms_left


def test_the_probe_finds_unused_parameters_and_folds_nothing_that_a_shortcut_reads():
    net = nn.ModuleList([nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.BatchNorm2d(2), nn.Conv2d(2, 2, 1), nn.PReLU()])

    def run():
        x = net[0](torch.ones(1, 2, 2, 2))
        return [net[2](net[3](net[1](x) + x))]

    wiring = probe(net, run)
    assert wiring.folds == [("3", "2")]
    assert [id(parameter) for parameter in wiring.unused] == [id(net[4].weight)]


def test_normalisation_follows_the_weights():
    assert TimmBackbone("resnet10t").mean == (0.485, 0.456, 0.406)
    assert TimmBackbone(NAME).std == (0.5, 0.5, 0.5)


def test_frozen_norms_stay_frozen():
    backbone = TimmBackbone(NAME, freeze_norm=True).eval().train()
    norms = [module for module in backbone.modules() if isinstance(module, nn.BatchNorm2d)]
    assert {(norm.training, norm.weight.requires_grad) for norm in norms} == {(False, False)}


@pytest.mark.parametrize(("file", "classes"), [("a.safetensors", 1000), ("a.pth", 7), ("a.pth", 0)])
def test_a_local_file_loads_whatever_its_class_layer(tmp_path, file, classes):
    backbone = TimmBackbone(NAME, str(tmp_path / file))  # The file is not needed yet.
    classifier = trained(timm.create_model(NAME, num_classes=classes))
    (torch.save if file.endswith("pth") else save_file)(classifier.state_dict(), tmp_path / file)
    backbone.load_pretrained()
    assert_same_features(backbone, classifier)


def test_cached_weights_load_offline(tmp_path):
    repository, revision = tmp_path / f"hub/models--timm--{NAME}", "0" * 40
    for folder in ("refs", f"snapshots/{revision}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(revision)
    classifier = trained(timm.create_model(NAME))
    save_file(classifier.state_dict(), repository / f"snapshots/{revision}/model.safetensors")
    backbone = TimmBackbone(NAME, pretrained=True)
    backbone.load_pretrained()
    assert_same_features(backbone, classifier)


def test_offline_the_message_says_how_to_use_a_local_file():
    TimmBackbone(NAME).load_pretrained()
    backbone = TimmBackbone(NAME, pretrained=True)
    with pytest.raises(
        CrayfishError, match=rf"Fetch \S+{NAME}/resolve/main/model.safetensors .* path of a weights file"
    ):
        backbone.load_pretrained()


def test_a_hub_that_does_not_answer_is_asked_once(monkeypatch):
    asked = []

    class HangsUp(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), HangsUp) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(hub, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_: f"http://127.0.0.1:{server.server_port}/weights")
        with pytest.raises(CrayfishError, match="cannot download the weights"):
            TimmBackbone(NAME, pretrained=True).load_pretrained()
        server.shutdown()
    assert asked == ["/weights"]


class NotATensor:
    pass


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {k: v for k, v in state.items() if "layer4" not in k}, "does not fit .* Missing key"),
        (lambda state: state | {"layer4.9.conv1.weight": torch.ones(1)}, "does not fit .* Unexpected key"),
        (lambda state: state | {"bn1.weight": torch.ones(1)}, "does not fit .* size mismatch"),
        (lambda state: state | {"extra": NotATensor()}, "nor a PyTorch file of tensors alone"),
        (None, "no such weights file"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, change, message):
    if change:
        torch.save(change(dict(timm.create_model(NAME).state_dict())), tmp_path / "a.pth")
    with pytest.raises(CrayfishError, match=message):
        TimmBackbone(NAME, str(tmp_path / "a.pth")).load_pretrained()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet_18", "no model 'resnet_18'. Did you mean 'resnet18'"),
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("hf-hub:timm/resnet18.a1_in1k", "timm has no model"),  # Building that would need the network.
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(CrayfishError, match=message):
        TimmBackbone(name)


def test_a_model_of_one_input_size_says_so():
    with pytest.raises(CrayfishError, match=r"inputs of \(160, 160\) only, not \(64, 64\)"):
        TimmBackbone("test_vit")(torch.zeros(1, 3, 64, 64))
