"""RT-DETR (Zhao et al., 2024). SCM-DETR (Liu et al., 2026) and every step between them differ only in their necks."""

from collections.abc import Sequence
from typing import get_args

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.sets import SetTargets
from crayfish_mm.models.targets import Targets
from crayfish_mm.registry import MODELS, Spec, build
from crayfish_mm.runtime.preprocess import Resize


@MODELS.register_module()
class RTDETR(Detector):
    """Finds boxes, with no NMS. `raw` stops at the neck, because the decoder's shapes in training follow the labels.

    `aux_head` is a dense head on the neck's maps, such as `YOLOBoxHead`, that only adds a loss. It gives each object
    several positive cells where matching gives it one query (as in RT-DETRv3; Wang et al., 2025).
    """

    def __init__(
        self,
        num_classes: int,
        backbone: Spec,
        neck: Spec,
        decoder: Spec,
        loss: Spec,
        aux_head: Spec | None = None,
        resize: Resize = "stretch",
    ) -> None:
        if resize not in get_args(Resize):
            raise ValueError(f"resize must be one of {get_args(Resize)}")
        super().__init__(backbone, neck)
        derived = dict(num_classes=num_classes, in_channels=self.neck.out_channels, strides=self.neck.strides)
        self.decoder = build(MODELS, decoder, **derived)
        self.set_loss = build(MODELS, loss)
        self.aux_head = build(MODELS, aux_head, **derived) if aux_head else None
        self.resize = resize

    def raw(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.extract_feat(images))

    def raw_loss(
        self, raw: Sequence[Tensor], input_shape: Sequence[int], samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        device, targets = raw[0].device, SetTargets.of(samples, input_shape)
        sets, denoised = self.decoder.training_sets(raw, targets)
        dense = self.aux_head(raw) if self.aux_head else ()
        with torch.autocast(device.type, enabled=False):
            losses = self.set_loss(sets, denoised, targets)
            if self.aux_head:
                parts, _ = self.aux_head.loss(*dense, input_shape, Targets.of(samples, device))
                losses["loss_aux"] = torch.stack(list(parts.values())).sum()
        return losses

    def decode(self, raw: Sequence[Tensor], input_shape: Sequence[int]) -> dict[str, Tensor]:
        logits, boxes = self.decoder(raw)
        x, y = bbox_cxcywh_to_xyxy(boxes).unflatten(-1, (2, 2)).unbind(-1)
        pixels = torch.stack([x * input_shape[1], y * input_shape[0]], -1).flatten(-2)
        return {"boxes": pixels, "scores": logits.sigmoid()}

    def deploy(self) -> Detector:
        self.aux_head = None
        return super().deploy()
