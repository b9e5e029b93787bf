"""Any detector of MMDetection (Chen et al., 2019), which a config names as `mmdet.MaskRCNN`."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import numpy as np
import torch
from mmcv.cnn import ConvModule
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.postprocess import Outputs
from crayfish_mm.detection.resize import GREY, STRIDE, Resize
from crayfish_mm.models.backbones.mmdet import MMDetBackbone
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.detectors.mmdet_fit import check_fit
from crayfish_mm.models.mmdet_masks import cropped, pasted
from crayfish_mm.models.mmdet_parts import build_initialised, is_ours, prefixed, type_name, zero_of
from crayfish_mm.models.necks.mmdet import MMDetNeck
from crayfish_mm.models.trial import without_side_effects
from crayfish_mm.registry import MODELS, Spec, build


@MODELS.register_module()
class MMDetector(Detector):
    """Wraps a model as MMDetection's configs write it, with its own losses and post-processing.

    The backbone and neck are lifted out, so that any backbone serves and both run under autocast. `heads` is the rest
    of the detector. It runs in float32, because it does its box arithmetic in the dtype of its maps.

    Args:
        spec: Four keys are ours: `resize`; `neck_strides`, the backbone's maps that the neck reads (default: all);
            `size_divisor`, to a multiple of which the input is padded; and `scale`, the size of a backbone or
            neck of the YOLO family.
    """

    graphable = False
    _heads_known_finite = False  # Set by `deploy`, after which the weights no longer change.

    def __init__(self, num_classes: int, spec: Spec) -> None:
        parts = dict(spec)
        self.name, backbone = parts["type"], parts.pop("backbone", None)
        if not isinstance(backbone, Mapping):
            raise CrayfishError(f"{self.name} needs a backbone=dict(type=..., ...)")
        neck = {"spec": parts.pop("neck", None), "reads": parts.pop("neck_strides", None)}
        backbone = backbone if type_name(backbone) in MODELS.module_dict else prefixed(backbone)
        super().__init__(backbone, neck, parts.pop("scale", "n"))
        self.resize = parts.pop("resize", self.resize)
        if self.resize not in get_args(Resize):
            raise CrayfishError(f"model.resize must be one of {get_args(Resize)}, not {self.resize!r}")
        self.takes_bgr, self.size_divisor = False, math.lcm(STRIDE, parts.pop("size_divisor", 1))
        if preprocessor := parts.pop("data_preprocessor", None):
            self._normalise_as(preprocessor)

        parts = _with_classes(parts, num_classes)
        # A negative threshold makes an R-CNN give probabilities, which place an edge to a fraction of a pixel.
        rcnn = (parts.get("test_cfg") or {}).get("rcnn", {})
        self.mask_threshold = rcnn.get("mask_thr_binary", 0.5)
        rcnn["mask_thr_binary"] = -1
        self.heads = build_initialised(parts | {"backbone": {"type": nn.Identity}, "neck": {"type": nn.Identity}})
        if not getattr(self.heads, "with_bbox", False):
            raise CrayfishError(f"{self.name} is not a detector that finds boxes")
        if (head := getattr(self.heads, "bbox_head", None)) and not hasattr(head, "loss_cls"):
            head.loss_cls = None  # SSD's head lacks this, and the code that it inherits for predicting looks it up.
        self.num_classes = num_classes
        if any(name.endswith("mask_head") for name, _ in self.heads.named_modules()):
            self.decoder_kind = "crops"
        if hasattr(self.heads, "num_queries") and "max_per_img" in (limits := self.heads.bbox_head.test_cfg or {}):
            # A DETR fails if it is asked for more detections than it has.
            answers = self.heads.num_queries * (num_classes if self.heads.bbox_head.loss_cls.use_sigmoid else 1)
            limits["max_per_img"] = min(limits["max_per_img"], answers)
        # A two-stage DETR picks its queries among the cells of its maps, so there must be enough of them.
        queries = self.heads.num_queries if getattr(self.heads, "as_two_stage", False) else 0
        strides = getattr(self.neck, "strides", None) or [self.backbone.strides[level] for level in self.neck.levels]
        cells = sum((STRIDE / stride) ** 2 for stride in strides)
        self.min_side = STRIDE * math.ceil(math.sqrt(queries / cells))

    def build_neck(self, spec: Spec, **derived: Any) -> Any:
        """One of our necks picks its own maps from the backbone's, so `neck_strides` does not apply to it."""
        if is_ours(spec["spec"]):
            return super().build_neck(spec["spec"], **derived)
        self.part_names["neck"] = type_name(spec["spec"])
        with self.naming_pairs("neck"):
            return build(MODELS, {"type": "MMDetNeck", **spec}, **derived)

    def check_parts(self, losses: bool = True) -> None:
        with without_side_effects(self):
            check_fit(self)

    def _normalise_as(self, preprocessor: Spec) -> None:
        """MMDetection reads images as BGR, and gives `mean` and `std` in the order that the network sees."""
        if preprocessor.get("batch_augments"):
            raise CrayfishError("data_preprocessor.batch_augments are not run; remove them and use data.augment")
        self.takes_bgr = not (preprocessor.get("bgr_to_rgb") or preprocessor.get("rgb_to_bgr"))
        mean, std = (torch.tensor(preprocessor.get(key) or [usual]) for key, usual in (("mean", 0), ("std", 1)))
        self.pixel_gain[:, 0, 0], self.pixel_offset[:, 0, 0] = 1 / std, -mean / std

    def extract_feat(self, images: Tensor) -> list[Tensor]:
        height, width = self._padded(images.shape[2:])
        if (height, width) != images.shape[2:]:
            margins = (0, width - images.shape[3], 0, height - images.shape[2])
            images = nn.functional.pad(images, margins, value=GREY[0])
        return super().extract_feat(images.flip(1) if self.takes_bgr else images)

    def raw(self, images: Tensor) -> tuple[Tensor, ...]:
        # SciPy's matcher raises on NaN. The backbone's gradients still show it, so the trainer skips that step.
        return tuple(each.float().contiguous().nan_to_num(0, 0, 0) for each in self.extract_feat(images))

    def raw_loss(
        self, raw: Sequence[Tensor], input_shape: Sequence[int], samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        """Each kind of loss is summed over the levels, layers and stages that have it."""
        device, theirs = raw[0].device, [self._sample(input_shape) for _ in samples]
        for sample, given in zip(theirs, samples, strict=True):
            if tuple(shape := given.get("img_shape", input_shape)) != tuple(input_shape):
                # The rest is padding, which a DETR masks out. It must still keep a cell for each of its queries.
                sample.set_metainfo({"img_shape": tuple(max(side, self.min_side) for side in shape)})
            ours = given.gt_instances
            masks = {"masks": pasted(ours, sample.pad_shape)} if self.has_masks else {}
            sample.gt_instances = InstanceData(bboxes=ours.bboxes.to(device), labels=ours.labels.to(device), **masks)
        losses: dict[str, Any] = {}
        with torch.autocast(device.type, enabled=False):
            for key, value in self.heads.loss(tuple(raw), theirs).items():
                if "loss" in (kind := key.rpartition(".")[2]):  # The others are accuracies.
                    terms = [value] if isinstance(value, Tensor) else value
                    losses[kind] = losses.get(kind, 0) + sum(term.mean() for term in terms)
            losses[next(iter(losses))] += zero_of([*self.neck.parameters(), *self.heads.parameters()])
        return losses

    def decode(self, raw: Sequence[Tensor], input_shape: Sequence[int]) -> dict[str, Tensor]:
        raise CrayfishError(f"{self.name} does its own post-processing, so it has no outputs of a fixed shape")

    @torch.no_grad()
    def outputs(self, images: Tensor) -> list[Outputs]:
        maps = tuple(each.float().contiguous() for each in self.extract_feat(images))
        samples = [self._sample(images.shape[2:]) for _ in images]
        if not (_all_finite(maps) and (self._heads_known_finite or _all_finite(self.heads.parameters()))):
            # MMDetection's own thresholds would turn NaN into "nothing found".
            broken = {"boxes": np.zeros((1, 4), np.float32), "scores": np.full((1, self.num_classes), np.nan)}
            return [broken for _ in images]
        with torch.autocast(images.device.type, enabled=False):
            return [self._arrays(each.pred_instances) for each in self.heads.predict(maps, samples, rescale=False)]

    def _arrays(self, found: InstanceData) -> Outputs:
        own_class = found.labels[:, None] == torch.arange(self.num_classes, device=found.labels.device)
        scores = torch.where(own_class, found.scores[:, None], -1)
        masks = cropped(found.masks, self.mask_threshold) if self.has_masks else {}
        return {"boxes": found.bboxes.cpu().numpy(), "scores": scores.cpu().numpy(), **masks}

    def _padded(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(-(-max(side, self.min_side) // self.size_divisor) * self.size_divisor for side in input_shape)

    def _sample(self, input_shape: Sequence[int]) -> DetDataSample:
        """As if the input were the original: `postprocess` takes it from there."""
        shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), self._padded(input_shape))
        return DetDataSample(metainfo={"scale_factor": (1.0, 1.0), **shapes})

    def as_mmdet(self) -> nn.Module:
        """The same layers under the names that MMDetection gives them, in its checkpoints and in `paramwise_cfg`."""
        necks = self.neck.body if isinstance(self.neck, MMDetNeck) else [self.neck]
        model = copy.copy(self.heads)
        model._modules = self.heads._modules | {
            "backbone": self.backbone.body if isinstance(self.backbone, MMDetBackbone) else self.backbone,
            "neck": necks[0] if len(necks) == 1 else necks,
        }
        return model

    def autocast_parts(self) -> list[nn.Module]:
        return [self.backbone, self.neck]

    def deploy(self) -> Detector:
        for module in list(self.heads.modules()):
            # RTMDet's levels share a convolution, and each folds its own BN into it.
            if isinstance(module, ConvModule):
                module.conv = copy.deepcopy(module.conv)
        super().deploy()
        self._heads_known_finite = _all_finite(self.heads.parameters())
        return self

    def drop_score_threshold(self) -> None:
        """Keep as many detections as `test_cfg` allows, so that the work no longer depends on the weights."""
        for module in self.heads.modules():
            if "score_thr" in (settings := getattr(module, "test_cfg", None) or {}):
                settings["score_thr"] = 0.0


def _all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def _with_classes(node: Any, count: int, where: str = "") -> Any:
    """A copy with the class count in each head, in place of any that it has."""
    if isinstance(node, list | tuple):
        return [_with_classes(item, count, where) for item in node]
    if not isinstance(node, Mapping):
        return node
    filled = {key: _with_classes(value, count, f"{where}.{key}") for key, value in node.items()}
    if where.endswith((".bbox_head", ".roi_head.mask_head")) or ("num_classes" in node and where != ".rpn_head"):
        filled["num_classes"] = count
    return filled
