"""A one-stage detector: YOLOv5 to YOLOv12, YOLOv11-DHBC and every step between them differ only in their configs."""

import copy
import sys
from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.scale import Scale, scale_named
from crayfish_mm.models.targets import Targets
from crayfish_mm.registry import MODELS, Spec, build

_AS_WRITTEN = Scale(depth=1.0, width=1.0, cap=sys.maxsize, nested=False)


@MODELS.register_module()
class YOLODetector(Detector):
    """Finds boxes and, with a `mask_head`, masks.

    Args:
        scale: n, s, m, l or x; None takes nominal widths and repeats as they are written.
        one_to_one: YOLOv10's two heads (Wang et al., 2024), with which `nms_iou` can be None. The head that predicts
            learns one point per object, from detached maps. Its twin learns as usual, and runs only in training.
    """

    def __init__(
        self,
        num_classes: int,
        backbone: Spec,
        neck: Spec,
        box_head: Spec,
        mask_head: Spec | None = None,
        scale: str | None = "n",
        nms_iou: float | None = 0.7,
        one_to_one: bool = False,
    ) -> None:
        size = _AS_WRITTEN if scale is None else scale_named(scale)
        super().__init__(backbone, neck, scale=size)
        derived = dict(num_classes=num_classes, in_channels=self.neck.out_channels, strides=self.neck.strides)
        self.box_head = build(MODELS, box_head, scale=size, **derived)
        self.nms_iou, self.has_masks = nms_iou, mask_head is not None
        if mask_head is not None:
            anchors = getattr(self.box_head, "anchors_per_cell", 0)
            self.mask_head = build(MODELS, mask_head, scale=size, anchors_per_cell=anchors or 1, **derived)
            if getattr(self.mask_head, "anchors_per_cell", 0) != anchors:
                raise CrayfishError("AnchorBoxHead goes with AnchorMaskHead, and YOLOBoxHead with ProtoMaskHead")
            self.mask_stride = getattr(self.mask_head, "stride", self.mask_stride)
        self.many_head = None
        if one_to_one:
            if self.has_masks or not hasattr(self.box_head, "assigner"):
                raise CrayfishError("model.one_to_one needs a YOLOBoxHead and no mask_head")
            self.many_head = copy.deepcopy(self.box_head)
            self.box_head.assigner.topk = 1

    def raw(self, images: Tensor) -> tuple[Tensor, ...]:
        """The box head's two tensors, and then those of the mask head or the one-to-many head."""
        maps = self.extract_feat(images)
        if self.many_head is not None and self.training:
            return *self.box_head([x.detach() for x in maps]), *self.many_head(maps)
        return *self.box_head(maps), *(self.mask_head(maps) if self.has_masks else ())

    def raw_loss(
        self, raw: Sequence[Tensor], input_shape: Sequence[int], samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        logits, sides, *rest = raw
        targets = Targets.of(samples, logits.device)
        with torch.autocast(logits.device.type, enabled=False):
            losses, assigned = self.box_head.loss(logits, sides, input_shape, targets)
            if self.has_masks:
                losses |= self.mask_head.loss(*rest, assigned, samples)
            elif self.many_head is not None and rest:
                many, _ = self.many_head.loss(*rest, input_shape, targets)
                losses |= {f"{name}_many": loss for name, loss in many.items()}
        return losses

    def decode(self, raw: Sequence[Tensor], input_shape: Sequence[int]) -> dict[str, Tensor]:
        outputs = {"boxes": self.box_head.boxes(raw[1], input_shape), "scores": self.box_head.scores(raw[0])}
        if self.has_masks:
            outputs |= {getattr(self.mask_head, "point_output", "coefficients"): raw[2], "prototypes": raw[3]}
        return outputs

    def deploy(self) -> Detector:
        self.many_head = None
        return super().deploy()
