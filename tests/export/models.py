"""Checkpoints that have learnt nothing, but whose answers depend on the picture as a trained one's do."""

import torch
from torch import nn

from crayfish_mm.config import load_config
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.settings import Settings


def enliven(module, example):
    """Give BN the statistics of `example`, and move the parameters that start at 0 or 1."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.unique().numel() == 1:
                parameter += 0.05 * torch.randn_like(parameter)
        norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        module.train()(example)
        for norm in norms:
            norm.running_var += 0.3 * norm.running_var.mean()  # Otherwise rounding errors grow with every layer.
    return module.eval()


def write_checkpoint(path, config, changes=None, live=True):
    torch.manual_seed(0)
    settings = Settings.of(load_config(config, {"data.img_size": 96, "data.root": "/nowhere"} | (changes or {})))
    detector = build_detector(settings.model, 2)
    if live:
        enliven(detector, nn.functional.interpolate(torch.rand(4, 3, 12, 12) * 255, scale_factor=8, mode="bilinear"))
    card = ModelCard(
        ["disc", "螯"],
        96,
        detector.resize,
        detector.nms_iou,
        0.001,
        settings.plain(),
        {},
        decoder=detector.decoder_kind,
    )
    Checkpoint(path, card, detector.state_dict()).write()
    return path
