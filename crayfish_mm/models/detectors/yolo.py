"""A one-stage detector: YOLO11-seg, YOLOv11-DHBC and every step between them differ only in their configs."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.scale import scale_named
from crayfish_mm.models.targets import Targets
from crayfish_mm.registry import MODELS, Spec, build


@MODELS.register_module()
class YOLODetector(Detector):
    """Finds boxes and, with a `mask_head`, masks. `scale` is n, s, m, l or x."""

    def __init__(
        self,
        num_classes: int,
        backbone: Spec,
        neck: Spec,
        box_head: Spec,
        mask_head: Spec | None = None,
        scale: str = "n",
        nms_iou: float = 0.7,
    ) -> None:
        size = scale_named(scale)
        super().__init__(backbone, neck, scale=size)
        derived = dict(num_classes=num_classes, in_channels=self.neck.out_channels, strides=self.neck.strides)
        self.box_head = build(MODELS, box_head, scale=size, **derived)
        self.nms_iou, self.has_masks = nms_iou, mask_head is not None
        if mask_head is not None:
            self.mask_head = build(MODELS, mask_head, scale=size, **derived)

    def raw(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.extract_feat(images)
        return *self.box_head(maps), *(self.mask_head(maps) if self.has_masks else ())

    def raw_loss(
        self, raw: Sequence[Tensor], input_shape: Sequence[int], samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        logits, sides, *masks = raw
        with torch.autocast(logits.device.type, enabled=False):
            losses, assigned = self.box_head.loss(logits, sides, input_shape, Targets.of(samples, logits.device))
            return losses | (self.mask_head.loss(*masks, assigned, samples) if masks else {})

    def decode(self, raw: Sequence[Tensor], input_shape: Sequence[int]) -> dict[str, Tensor]:
        logits, sides, *masks = raw
        outputs = {"boxes": self.box_head.boxes(sides, input_shape), "scores": logits.float().sigmoid()}
        return outputs | dict(zip(("coefficients", "prototypes"), masks, strict=False))
