"""RT-DETR (Zhao et al., 2024). SCM-DETR (Liu et al., 2026) and every step between them differ only in their necks."""

from collections.abc import Sequence
from typing import Any, get_args

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from crayfish_mm.detection.resize import Resize
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.sets import SetTargets
from crayfish_mm.models.trial import blaming, check_shape
from crayfish_mm.registry import MODELS, Spec, build


@MODELS.register_module()
class RTDETR(Detector):
    """Finds boxes, with no NMS. `raw` stops at the neck, since the decoder's shapes in training follow the labels.

    Args:
        scale: The size of a backbone or neck of the YOLO family. Other parts ignore it.
    """

    def __init__(
        self,
        num_classes: int,
        backbone: Spec,
        neck: Spec,
        decoder: Spec,
        loss: Spec,
        resize: Resize = "stretch",
        scale: str | None = "n",
    ) -> None:
        if resize not in get_args(Resize):
            raise ValueError(f"resize must be one of {get_args(Resize)}")
        super().__init__(backbone, neck, scale)
        derived: dict[str, Any] = dict(
            num_classes=num_classes, in_channels=self.neck.out_channels, strides=self.neck.strides
        )
        self.decoder = self.build_part("decoder", decoder, **derived)
        self.set_loss = build(MODELS, loss)
        self.num_classes, self.resize = num_classes, resize

    def check_heads(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        with blaming(self.misfit("decoder", "neck")):
            logits, boxes = self.decoder(maps)
            check_shape("its logits", logits, (1, None, self.num_classes))
            check_shape("its boxes", boxes, (1, logits.shape[1], 4))
        return maps

    def raw(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.extract_feat(images))

    def raw_loss(
        self, raw: Sequence[Tensor], input_shape: Sequence[int], samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        device, targets = raw[0].device, SetTargets.of(samples, input_shape)
        sets, denoised = self.decoder.training_sets(raw, targets)
        with torch.autocast(device.type, enabled=False):
            return self.set_loss(sets, denoised, targets)

    def decode(self, raw: Sequence[Tensor], input_shape: Sequence[int]) -> dict[str, Tensor]:
        logits, boxes = self.decoder(raw)
        x, y = bbox_cxcywh_to_xyxy(boxes).unflatten(-1, (2, 2)).unbind(-1)
        pixels = torch.stack([x * input_shape[1], y * input_shape[0]], -1).flatten(-2)
        return {"boxes": pixels, "scores": logits.sigmoid()}
