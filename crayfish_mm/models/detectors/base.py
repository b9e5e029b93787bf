"""What every detector shares: MMDetection's `loss` and `predict`, around a `forward` that gives plain tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmcv.cnn import ConvAWS2d, ConvModule, ConvWS2d, fuse_conv_bn
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from crayfish_mm.detection.masks import MASK_STRIDE
from crayfish_mm.detection.postprocess import Outputs, check_finite, postprocess
from crayfish_mm.detection.resize import Resize, ResizePlan
from crayfish_mm.models.layers.depthwise import train_depthwise_in_float32
from crayfish_mm.models.mmdet_parts import adapted
from crayfish_mm.registry import MODELS, Spec, build


class Detector(nn.Module):
    """Takes images (batch, 3, height, width) of RGB values from 0 to 255, of any dtype.

    A subclass adds its heads and defines three methods. `raw(images)` is the network alone, with the same shapes at
    every step. `raw_loss` and `decode` turn those tensors into losses and into `runtime.postprocess.Outputs`.

    Attributes:
        mask_stride: Input pixels per cell of the masks that it learns from.
        graphable: Whether the trainer may capture `raw` in a CUDA graph.
    """

    resize: Resize = "letterbox"
    nms_iou: float | None = None
    has_masks = False
    mask_stride = MASK_STRIDE
    graphable = True
    pixel_gain: Tensor
    pixel_offset: Tensor

    def __init__(self, backbone: Spec, neck: Spec, **derived: Any) -> None:
        super().__init__()
        self.backbone = build(MODELS, adapted(backbone, "MMDetBackbone"), **derived)
        shapes = {"in_channels": self.backbone.out_channels, "in_strides": self.backbone.strides}
        self.neck = build(MODELS, neck, **shapes, **derived)
        mean = torch.tensor(getattr(self.backbone, "mean", (0.0, 0.0, 0.0))).view(3, 1, 1)
        std = torch.tensor(getattr(self.backbone, "std", (1.0, 1.0, 1.0))).view(3, 1, 1)
        self.register_buffer("pixel_gain", 1 / (255 * std))
        self.register_buffer("pixel_offset", -mean / std)

    def extract_feat(self, images: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(self._normalised(images)))

    def _normalised(self, images: Tensor) -> Tensor:
        if torch.jit.is_tracing() or not images.is_cpu:
            return images.float() * self.pixel_gain + self.pixel_offset
        # A row at a time. Over three interleaved channels the arithmetic would not vectorise.
        gain, offset = (x.flatten().repeat(images.shape[3]) for x in (self.pixel_gain, self.pixel_offset))
        rows = images.permute(0, 2, 3, 1).flatten(2).to(torch.float32, copy=True).mul_(gain).add_(offset)
        return rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)

    def raw(self, images: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def raw_loss(
        self, raw: Sequence[Tensor], input_shape: Sequence[int], samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        raise NotImplementedError

    def decode(self, raw: Sequence[Tensor], input_shape: Sequence[int]) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.decode(self.raw(images), images.shape[2:])

    def loss(self, batch_inputs: Tensor, batch_data_samples: Sequence[DetDataSample]) -> dict[str, Tensor]:
        return self.raw_loss(self.raw(batch_inputs), batch_inputs.shape[2:], batch_data_samples)

    @torch.no_grad()
    def outputs(self, images: Tensor) -> list[Outputs]:
        """`forward`, as arrays for each image."""
        return per_image(self(images))

    def predict(
        self,
        batch_inputs: Tensor,
        batch_data_samples: Sequence[DetDataSample],
        conf: float = 0.001,
        max_det: int | None = None,
    ) -> Sequence[DetDataSample]:
        """Fill in each sample's `pred_instances`, at its `ori_shape`. `masks` is a list of COCO RLEs."""
        for sample, outputs in zip(batch_data_samples, self.outputs(batch_inputs), strict=True):
            check_finite(outputs)
            plan = ResizePlan(*sample.ori_shape[::-1], *sample.img_shape[::-1])
            found = postprocess(outputs, plan, (), conf, max_det, self.nms_iou)
            bboxes, scores, labels = map(torch.from_numpy, (found.boxes, found.scores, found.class_ids))
            masks = {"masks": found.rles} if self.has_masks else {}
            sample.pred_instances = InstanceData(bboxes=bboxes, scores=scores, labels=labels, **masks)
        return batch_data_samples

    def autocast_parts(self) -> list[nn.Module]:
        """The modules whose convolutions run under autocast, and so may hold their weights in its dtype."""
        return [self]

    def deploy(self) -> "Detector":
        """Fold BN and merge the blocks that can `merge_branches`: quicker to predict with, and unfit to train."""
        for module in list(self.eval().modules()):
            # mmcv pairs layers by the order they were declared in, which only here is sure to be the order they run in.
            paired = isinstance(module, ConvModule) and module.order[:2] == ("conv", "norm")
            if paired and not isinstance(module.conv, ConvWS2d | ConvAWS2d):  # These would standardise the BN away.
                fuse_conv_bn(module)
        for module in list(self.modules()):
            if merge := getattr(module, "merge_branches", None):
                merge()
        return channels_last(self).requires_grad_(False)


def per_image(outputs: Mapping[str, Tensor]) -> list[Outputs]:
    arrays = {name: tensor.float().cpu().numpy() for name, tensor in outputs.items()}
    return [{name: array[index] for name, array in arrays.items()} for index in range(len(arrays["boxes"]))]


def channels_last(detector: Detector) -> Detector:
    for parameter in detector.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return detector


def build_detector(spec: Spec, num_classes: int) -> Detector:
    detector = build(MODELS, adapted(spec, "MMDetector"), num_classes=num_classes)
    train_depthwise_in_float32(detector)
    return channels_last(detector)
