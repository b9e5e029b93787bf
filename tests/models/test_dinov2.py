import copy

import pytest
import timm
import torch

from crayfish_mm import CrayfishError
from crayfish_mm.models.backbones.dinov2 import DINOV2_SMALL, DINOv2Backbone


def test_its_features_are_those_of_timms_own_model(hub):
    """At 592 px the patches are the published 37 by 37, so no position is interpolated."""
    backbone = DINOv2Backbone(pretrained=True).eval()
    backbone.body.load_pretrained()
    images = torch.randn(1, 3, 592, 592, generator=torch.Generator().manual_seed(0))
    referee = timm.create_model(DINOV2_SMALL, pretrained=True, pretrained_cfg_overlay={"file": str(hub[0])}).eval()
    with torch.no_grad():
        resized = torch.nn.functional.interpolate(images, 518, mode="bilinear")
        wanted = referee.forward_intermediates(resized, indices=[8, 11], norm=True, intermediates_only=True)
        torch.testing.assert_close(backbone.body(images), torch.cat(wanted, 1), rtol=1e-3, atol=1e-3)


def test_a_repeated_training_image_passes_through_the_transformer_once_while_there_is_room():
    one = 768 * 4 * 4 * 4 / 2**30
    backbone, calls = DINOv2Backbone(dropout=0, cache_gb=2.5 * one), []
    backbone.body.register_forward_hook(lambda *_: calls.append(1))
    images = torch.randn(3, 3, 64, 64)
    first, again = backbone(images), backbone(images)
    assert len(calls) == 3 + 1
    torch.testing.assert_close(first, again)
    assert not copy.deepcopy(backbone).cache


@pytest.mark.parametrize("frozen", [True, False])
def test_the_transformer_learns_only_if_it_is_not_frozen(frozen):
    backbone = DINOv2Backbone(frozen=frozen, cache_gb=1)
    sum(each.square().sum() for each in backbone(torch.randn(2, 3, 64, 96))).backward()
    assert {each.grad is None for each in backbone.body.parameters()} == {frozen}


def test_another_kind_of_model_is_refused():
    with pytest.raises(CrayfishError, match="vit_base_patch14_dinov2"):
        DINOv2Backbone("resnet18")
