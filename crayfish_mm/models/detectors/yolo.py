"""A one-stage detector: YOLOv5 to YOLOv12, YOLOv11-DHBC and every step between them differ only in their configs."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.decoders import POINT_OUTPUTS
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.mmdet_parts import zero_of
from crayfish_mm.models.targets import Targets
from crayfish_mm.models.trial import TRIAL_SHAPE, blaming, check_shape, grid
from crayfish_mm.registry import MODELS, Spec


@MODELS.register_module()
class YOLODetector(Detector):
    """Finds boxes and, with a `mask_head`, masks.

    Args:
        scale: n, s, m, l or x; None takes nominal widths and repeats as they are written.
        one_to_one: YOLOv10's two heads (Wang et al., 2024), with which `nms_iou` can be None. The head that predicts
            learns one point per object, and passes no gradient to the neck. A copy of it, `many_head`, learns several
            points per object as usual, and runs only in training.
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
        super().__init__(backbone, neck, scale)
        self.num_classes, self.nms_iou = num_classes, nms_iou
        derived: dict[str, Any] = dict(
            num_classes=num_classes, in_channels=self.neck.out_channels, strides=self.neck.strides
        )
        self.box_head = self.build_part("box_head", box_head, **derived)
        if not set(self.box_head.strides) <= set(self.neck.strides):
            reason = f"its strides are {list(self.box_head.strides)}, but the neck gives {list(self.neck.strides)}"
            raise CrayfishError(f"{self.misfit('box_head', 'neck')}: {reason}")
        if mask_head is not None:
            derived |= dict(point_strides=self.box_head.strides, anchors_per_cell=self.box_head.anchors_per_cell)
            self.mask_head = self.build_part("mask_head", mask_head, **derived)
            self.decoder_kind = self.mask_head.decoder_kind
            if self.decoder_kind not in POINT_OUTPUTS:
                raise CrayfishError(f"{self.part_names['mask_head']}: decoder_kind must be one of {[*POINT_OUTPUTS]}")
        read = {*self.box_head.strides, *([self.neck.strides[0]] if self.has_masks else [])}
        self._has_unread_maps = read != set(self.neck.strides)
        self.many_head = None
        if one_to_one:
            if self.has_masks or not hasattr(self.box_head, "assigner"):
                given = " and ".join(name for role, name in self.part_names.items() if role.endswith("_head"))
                raise CrayfishError(
                    f"model.one_to_one needs a YOLOBoxHead or LeanBoxHead and no mask_head, not {given}"
                )
            self.many_head = copy.deepcopy(self.box_head)
            self.box_head.assigner.topk = 1

    def check_heads(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        cells = sum(math.prod(grid(stride)) for stride in self.box_head.strides)
        points = cells * (self.box_head.anchors_per_cell or 1)
        with blaming(self.misfit("box_head", "neck")):
            for_scores, for_boxes = self.box_head(maps)
            check_shape("its scores", self.box_head.scores(for_scores), (1, points, self.num_classes))
            check_shape("its boxes", self.box_head.boxes(for_boxes, TRIAL_SHAPE), (1, points, 4))
        if not self.has_masks:
            return for_scores, for_boxes
        with blaming(self.misfit("mask_head", "neck")):
            weights, prototypes = self.mask_head(maps)
            name = f"its prototypes, of stride {self.mask_stride},"
            check_shape(name, prototypes, (1, *grid(self.mask_stride), None))
        with blaming(self.misfit("mask_head", "box_head")):
            count = prototypes.shape[3] if self.decoder_kind == "prototypes" else None
            check_shape(f"its {POINT_OUTPUTS[self.decoder_kind]}, a row for each box,", weights, (1, points, count))
        return for_scores, for_boxes, weights, prototypes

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
            if self._has_unread_maps:  # The layers that make only those maps would get no gradient.
                losses[next(iter(losses))] += zero_of(self.neck.parameters())
        return losses

    def decode(self, raw: Sequence[Tensor], input_shape: Sequence[int]) -> dict[str, Tensor]:
        outputs = {"boxes": self.box_head.boxes(raw[1], input_shape), "scores": self.box_head.scores(raw[0])}
        if self.has_masks:
            outputs |= {POINT_OUTPUTS[self.decoder_kind]: raw[2], "prototypes": raw[3]}
        return outputs

    def deploy(self) -> Detector:
        self.many_head = None
        return super().deploy()
