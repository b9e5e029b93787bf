"""What every detector shares: MMDetection's `loss` and `predict`, around a `forward` that gives plain tensors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from mmcv.cnn import ConvAWS2d, ConvModule, ConvWS2d, fuse_conv_bn
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.decoders import MASK_STRIDES, DecoderKind
from crayfish_mm.detection.masks import MASK_STRIDE
from crayfish_mm.detection.postprocess import Outputs, check_finite, postprocess
from crayfish_mm.detection.resize import STRIDE, Resize, ResizePlan
from crayfish_mm.models.contracts import PairingError, missing_members
from crayfish_mm.models.layers.cpu_training import adapt_to_cpu_training
from crayfish_mm.models.losses.deferred import build_deferred_losses
from crayfish_mm.models.mmdet_parts import adapted, type_name
from crayfish_mm.models.scale import scale_argument, scale_named
from crayfish_mm.models.trial import TRIAL_SHAPE, blaming, blank_maps, check_maps, one_object, without_side_effects
from crayfish_mm.registry import MMDET, MODELS, Spec, build

# These parts of MMCV and MMDetection call `Tensor.view`, which fails on channels-last tensors.
_USE_VIEWS = ("ConvWS2d", "ConvAWS2d", "GridHead")


class Detector(nn.Module):
    """Takes images (batch, 3, height, width) of RGB values from 0 to 255, of any dtype.

    A subclass adds its heads and defines three methods. `raw(images)` runs the network, and gives tensors whose
    shapes do not depend on the labels. `raw_loss` turns those into losses, and `decode` turns them into
    `detection.postprocess.Outputs`.

    Attributes:
        decoder_kind: How the outputs of `decode` are turned into instances. The model's card records it.
        part_names: The type of each part by its role, for messages.
        graphable: Whether the trainer may capture `raw` in a CUDA graph.
    """

    resize: Resize = "letterbox"
    nms_iou: float | None = None
    decoder_kind: DecoderKind = "boxes"
    graphable = True
    pixel_gain: Tensor
    pixel_offset: Tensor

    def __init__(self, backbone: Spec, neck: Spec, scale: str | None = "n") -> None:
        """`scale` is n, s, m, l or x, for the parts that come in those sizes. None takes their widths as written."""
        super().__init__()
        self.scale, self.part_names = scale_named(scale), {"model": type(self).__name__}
        self.backbone = self.build_part("backbone", backbone, adapter="MMDetBackbone")
        self.neck = self.build_neck(neck, in_channels=self.backbone.out_channels, in_strides=self.backbone.strides)
        mean = torch.tensor(getattr(self.backbone, "mean", (0.0, 0.0, 0.0))).view(3, 1, 1)
        std = torch.tensor(getattr(self.backbone, "std", (1.0, 1.0, 1.0))).view(3, 1, 1)
        self.register_buffer("pixel_gain", 1 / (255 * std))
        self.register_buffer("pixel_offset", -mean / std)

    @property
    def has_masks(self) -> bool:
        return self.decoder_kind != "boxes"

    @property
    def mask_stride(self) -> int:
        """Input pixels per cell of the masks that it learns from."""
        return MASK_STRIDES.get(self.decoder_kind, MASK_STRIDE)

    def build_part(self, role: str, spec: Spec, adapter: str | None = None, **derived: Any) -> Any:
        """Build a part, and check that it has all that `contracts.CONTRACTS[role]` lists.

        Args:
            adapter: The registered class that wraps the part if it is one of MMDetection's.
            derived: Values that follow from the other parts. The part is given those that its constructor names.
        """
        name = self.part_names[role] = type_name(spec)
        refusal = f"{name} cannot be the {role} of {self.part_names['model']}"
        if name.startswith(MMDET) and not adapter:
            raise CrayfishError(f"{refusal}: MMDetection's heads work only in its own detectors, such as mmdet.FCOS")
        spec = adapted(spec, adapter) if adapter else spec
        with self.naming_pairs(role):
            part = build(MODELS, spec, **derived, **scale_argument(spec, self.scale))
        if missing := missing_members(part, role):
            raise CrayfishError(f"{refusal}: it lacks {', '.join(missing)}. docs/extending.md lists what it needs")
        return part

    def build_neck(self, spec: Spec, **derived: Any) -> Any:
        neck = self.build_part("neck", spec, adapter="MeasuredMMDetNeck", **derived)
        if not neck.strides or list(neck.strides) != sorted(set(neck.strides)):
            raise CrayfishError(f"{self.misfit('neck', 'backbone')}: its strides must rise, but are {neck.strides}")
        return neck

    def misfit(self, role: str, other: str) -> str:
        """The start of a message which says that two parts do not work together."""
        return f"the {role} {self.part_names[role]} does not fit the {other} {self.part_names.get(other, '')}".strip()

    @contextmanager
    def naming_pairs(self, role: str) -> Iterator[None]:
        try:
            yield
        except PairingError as error:
            raise CrayfishError(f"{self.misfit(role, error.role)}: {error.reason}") from error

    def check_parts(self, losses: bool = True) -> None:
        """Run each part on a blank image, and raise if it fails or gives other shapes than it declares."""
        with without_side_effects(self):
            try:
                maps = self.backbone(torch.zeros(1, 3, *TRIAL_SHAPE))
            except Exception:  # Some backbones take only certain sizes. The other parts can still be checked.
                maps = blank_maps(self.backbone.out_channels, self.backbone.strides)
            with blaming(f"{self.part_names['backbone']} cannot be the backbone under {self.part_names['neck']}"):
                check_maps(maps, self.backbone.out_channels, self.backbone.strides, exact_up_to=STRIDE)
            with blaming(self.misfit("neck", "backbone")):
                maps = self.neck(maps)
                check_maps(maps, self.neck.out_channels, self.neck.strides)
            raw = self.check_heads(maps)
            if losses and raw:
                with blaming(f"the losses of this {self.part_names['model']} fail on a trial image"):
                    self.raw_loss(raw, TRIAL_SHAPE, [one_object(self.mask_stride)])

    def check_heads(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        """A subclass checks its heads on the neck's trial maps here, and returns what `raw` would."""
        return ()

    def extract_feat(self, images: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(self._normalised(images)))

    def _normalised(self, images: Tensor) -> Tensor:
        if torch.jit.is_tracing() or not images.is_cpu:
            return images.float() * self.pixel_gain + self.pixel_offset
        # The same arithmetic on whole rows of pixels. A CPU is slow when the innermost loop has only three channels.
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
            found = postprocess(outputs, plan, (), conf, max_det, self.nms_iou, self.decoder_kind)
            bboxes, scores, labels = map(torch.from_numpy, (found.boxes, found.scores, found.class_ids))
            masks = {"masks": found.rles} if self.has_masks else {}
            sample.pred_instances = InstanceData(bboxes=bboxes, scores=scores, labels=labels, **masks)
        return batch_data_samples

    def autocast_parts(self) -> list[nn.Module]:
        """The modules whose convolutions run under autocast, and so may hold their weights in its dtype."""
        return [self]

    def deploy(self) -> "Detector":
        """Fold each BN into its convolution, and call `merge_branches` on every block that has it.

        The detector then predicts faster, and can no longer be trained.
        """
        for module in list(self.eval().modules()):
            # mmcv pairs a BN with the convolution declared before it. That is only safe inside a ConvModule.
            paired = isinstance(module, ConvModule) and module.order[:2] == ("conv", "norm")
            if paired and not isinstance(module.conv, ConvWS2d | ConvAWS2d):  # These would undo the folding.
                fuse_conv_bn(module)
        for module in list(self.modules()):
            if merge := getattr(module, "merge_branches", None):
                merge()
        return channels_last(self).requires_grad_(False)


def per_image(outputs: Mapping[str, Tensor]) -> list[Outputs]:
    arrays = {name: tensor.float().cpu().numpy() for name, tensor in outputs.items()}
    return [{name: array[index] for name, array in arrays.items()} for index in range(len(arrays["boxes"]))]


def channels_last(detector: Detector) -> Detector:
    """Store the convolutions' weights in the layout in which they run fastest, where their code allows it."""
    left = {weight for part in detector.modules() if type(part).__name__ in _USE_VIEWS for weight in part.parameters()}
    for parameter in detector.parameters():
        if parameter.ndim == 4 and parameter not in left:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return detector


def build_network(spec: Spec, num_classes: int) -> Detector:
    """Only put the parts together. That is enough for a model that has been trained, and so has been checked."""
    detector = build(MODELS, adapted(spec, "MMDetector"), num_classes=num_classes)
    if not isinstance(detector, Detector):
        raise CrayfishError(f"model.type must name a detector, such as YOLODetector or RTDETR, not {type_name(spec)}")
    adapt_to_cpu_training(detector)
    return channels_last(detector)


def build_detector(spec: Spec, num_classes: int) -> Detector:
    """A detector that is ready to train: its losses are built, and its parts have passed a trial run."""
    detector = build_network(spec, num_classes)
    build_deferred_losses(detector)
    if not detector.pixel_gain.is_meta:  # Tensors on the meta device have no values to run on.
        detector.check_parts()
    return detector
