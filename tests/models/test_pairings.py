"""Every pairing of the registered parts trains and predicts, or is refused with both parts' names."""

import copy
import inspect
import itertools

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from pycocotools import mask as coco_mask
from torch.nn import functional

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.data.transforms.labels import TrainingTargets
from crayfish_mm.detection.postprocess import postprocess
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.models.detectors.base import build_detector, build_network
from crayfish_mm.models.heads.filters import FilterMaskHead
from crayfish_mm.models.heads.mask import ProtoMaskHead
from crayfish_mm.registry import MODELS
from crayfish_mm.training.datamodule import Batch
from crayfish_mm.training.optimizers import build_optimizer
from crayfish_mm.workflows.export import export_model
from tests.export.models import enliven, write_checkpoint


def registered(chosen):
    """Our registry's names. Adapters take a `spec`; the parts of MMDetection's that they wrap stand in for them."""
    return [
        name
        for name, part in MODELS.module_dict.items()
        if part.__module__.startswith("crayfish_mm.")
        and "spec" not in (parameters := inspect.signature(part).parameters)
        and chosen(part, parameters)
    ]


def mmdetections_necks():
    """Those that need no argument but the ones that are filled in."""
    from mmdet.models import necks

    given = {"in_channels", "out_channels", "num_outs", "num_scales"}
    for name in necks.__all__:
        parameters = inspect.signature(getattr(necks, name)).parameters
        if {"out_channels"} <= {key for key, each in parameters.items() if each.default is each.empty} <= given:
            yield f"mmdet.{name}"


BACKBONES = [*registered(lambda part, _: ".backbones." in part.__module__), "mmdet.ResNet", "mmdet.CSPNeXt"]
OUR_NECKS = registered(lambda _, parameters: "in_strides" in parameters)
NECKS = [*OUR_NECKS, *mmdetections_necks()]
BOX_HEADS = registered(lambda part, _: hasattr(part, "boxes"))
MASK_HEADS = registered(lambda part, parameters: hasattr(part, "decoder_kind") and "backbone" not in parameters)
DECODERS = registered(lambda part, _: hasattr(part, "training_sets"))

# Only what a part cannot do without, or what makes it small. None of it depends on the part's partners.
ARGUMENTS = {
    "GraphBackbone": dict(layers=[dict(type="Conv", out_channels=64, kernel=3, stride=2)] * 5),
    "TimmBackbone": dict(model_name="test_resnet"),
    "mmdet.ResNet": dict(depth=18, base_channels=8, stem_channels=8),
    "mmdet.CSPNeXt": dict(deepen_factor=0.1, widen_factor=0.125),
    "GraphNeck": dict(layers=[dict(type="Conv", out_channels=64, inputs=[f"P{level}"]) for level in (3, 4, 5)]),
    "HybridEncoder": dict(width=32, hidden=32, heads=2),
    "DeformableDecoder": dict(width=32, hidden=32, heads=2, layers=1, queries=20),
}
NARROW_FPN = dict(type="mmdet.FPN", out_channels=32)
FIVE_LEVELS = dict(NARROW_FPN, num_outs=5)  # strides 4 to 64
NECKS_BY_STRIDES = {"8-32": "GraphNeck", "4-32": "LeanFPN", "4-64": FIVE_LEVELS}
REFUSED = {
    ("mmdet.CSPNeXt", "BiFPN"),  # These necks need a map of stride 4.
    ("mmdet.CSPNeXt", "LeanFPN"),
    ("YOLOBoxHead", "AnchorMaskHead"),
    ("LeanBoxHead", "AnchorMaskHead"),
}
# Whatever the backbone, these need mmcv's compiled operators, or other arguments than their defaults.
UNUSABLE_NECKS = {"mmdet.FPN_CARAFE", "mmdet.DyHead", "mmdet.NASFCOS_FPN"}
REFUSED |= set(itertools.product(BACKBONES, UNUSABLE_NECKS))
SET_LOSS = load_config("configs/rtdetr/rtdetr_r18.py")["model"]["loss"]
SHAPE = (64, 96)


def part(name):
    return {"type": name, **ARGUMENTS.get(name, {})} if isinstance(name, str) else name


def yolo(backbone="GraphBackbone", neck="GraphNeck", box_head="LeanBoxHead", mask_head=None):
    parts = dict(backbone=backbone, neck=neck, box_head=box_head, mask_head=mask_head)
    return {"type": "YOLODetector", **{role: part(name) for role, name in parts.items()}}


def rtdetr(backbone="GraphBackbone", neck="GraphNeck", decoder=DECODERS[0]):
    return dict(type="RTDETR", backbone=part(backbone), neck=part(neck), decoder=part(decoder), loss=SET_LOSS)


def fcos(backbone, neck, channels=32, strides=(8, 16, 32)):
    head = dict(type="FCOSHead", in_channels=channels, feat_channels=32, stacked_convs=1, strides=list(strides))
    head["regress_ranges"] = [(-1, 1e8)] * len(strides)
    test_cfg = dict(nms_pre=20, score_thr=0.0, nms=dict(type="nms", iou_threshold=0.5), max_per_img=5)
    return dict(type="mmdet.FCOS", backbone=part(backbone), neck=part(neck), bbox_head=head, test_cfg=test_cfg)


def discs(centres, mask_stride, radius=13):
    """A batch with a disc in each image, and the discs' masks."""
    y, x = np.mgrid[: SHAPE[0], : SHAPE[1]] + 0.5
    masks, labels = np.stack([np.hypot(x - cx, y - cy) < radius for cx, cy in centres]), []
    for mask, (cx, cy) in zip(masks, centres, strict=True):
        box = np.float32([[cx - radius, cy - radius, cx + radius, cy + radius]])
        left, top, right, bottom = box[0].astype(int) // mask_stride + (0, 0, 1, 1)
        cells = mask.reshape(-1, mask_stride, SHAPE[1] // mask_stride, mask_stride).mean((1, 3))
        crop = (255 * cells[top:bottom, left:right]).astype(np.uint8)
        labels.append(TrainingTargets(box, np.array([1]), np.array([[left, top, *crop.shape[::-1]]]), [crop]))
    images = torch.from_numpy(np.where(masks[..., None], (220, 30, 30), 110).astype(np.uint8)).permute(0, 3, 1, 2)
    return Batch(images, labels), masks


def predictions(detector, images, conf, max_det):
    samples = [DetDataSample(metainfo=dict.fromkeys(("ori_shape", "img_shape"), SHAPE)) for _ in images]
    return [each.pred_instances for each in detector.eval().predict(images, samples, conf, max_det)]


def works_or_is_refused(model, *names):
    """Returns the detector, or None if `REFUSED` lists two of these names."""
    torch.manual_seed(0)
    if refused := next((pair for pair in REFUSED if set(pair) <= set(names)), None):
        with pytest.raises(CrayfishError) as error:
            build_detector(model, 2)
        assert all(name in str(error.value) for name in refused)
        return None
    detector = build_detector(model, 2)
    batch, _ = discs([(30, 30), (70, 40)], detector.mask_stride)
    loss = sum(detector.loss(batch.images, batch.samples()).values())
    loss.backward()
    assert loss.isfinite()
    # Distributed training fails if a parameter gets no gradient.
    assert [name for name, each in detector.named_parameters() if each.requires_grad and each.grad is None] == []
    found = predictions(detector, batch.images[:1], conf=0, max_det=3)[0]
    assert len(found) > 0
    assert ("masks" in found) == bool(model.get("mask_head"))
    return detector


@torch.no_grad()
def masks_move_with_the_object(detector):
    """Whether the heads' boxes and masks move by 64 x 128 pixels when the image does.

    Pooled colours take the place of the neck's maps, since attention and padding let a real neck see the whole image.
    """
    torch.manual_seed(0)
    size, shift, corner, side = (256, 320), (64, 128), 64, 64
    mixes = [torch.randn(channels, 3, 1, 1) for channels in detector.neck.out_channels]
    detector.extract_feat = lambda images: [
        functional.conv2d(functional.avg_pool2d(images, stride), mix)
        for stride, mix in zip(detector.neck.strides, mixes, strict=True)
    ]
    image = 3 * functional.interpolate(torch.randn(1, 3, 32, 40), size=size)
    before, after = enliven(detector, image).outputs(torch.cat([image, image.roll(shift, (2, 3))]))

    def mask_at(outputs, point, offset):
        alone = {name: array if name == "prototypes" else array[[point]] for name, array in outputs.items()}
        alone["boxes"] = np.float32([[corner, corner, corner + side, corner + side]]) + offset
        plan = ResizePlan(*size[::-1], *size[::-1])
        return coco_mask.decode(postprocess(alone, plan, (), 0, 1, None, detector.decoder_kind).rles[0])

    offset, outlines = np.tile(shift[::-1], 2), 0
    centres = before["boxes"].reshape(-1, 2, 2).mean(1)
    for point in np.flatnonzero((np.abs(centres - corner - side / 2) < 12).all(1))[:12]:
        gaps = np.abs(after["boxes"] - offset - before["boxes"][point]).max(1)
        if gaps.min() > 0.01:
            return False
        first, second = mask_at(before, point, 0), mask_at(after, gaps.argmin(), offset)
        if np.count_nonzero(np.roll(first, shift, (0, 1)) != second) > 5:
            return False
        outlines += 0.02 < first.sum() / side**2 < 0.98
    assert outlines, "masks that are empty or full would agree wherever they were drawn from"
    return True


def test_every_role_has_been_found():
    assert {"DHGNetV2", "TimmBackbone"} < set(BACKBONES) and {"BiFPN", "mmdet.FPN", "mmdet.ChannelMapper"} < set(NECKS)
    assert len(BOX_HEADS) >= 3 and len(MASK_HEADS) >= 3 and DECODERS


def backbones_and_necks():
    """Each backbone and each neck is in a pair that runs by default. The remaining pairs are slow tests."""
    for (row, backbone), (column, neck) in itertools.product(enumerate(BACKBONES), enumerate(NECKS)):
        always = row == column % len(BACKBONES) or column == row % len(NECKS)
        yield pytest.param(backbone, neck, marks=() if always else pytest.mark.slow)


@pytest.mark.parametrize(("backbone", "neck"), list(backbones_and_necks()))
def test_a_backbone_under_a_neck(backbone, neck):
    if detector := works_or_is_refused(yolo(backbone, neck, mask_head="ProtoMaskHead"), backbone, neck):
        maps = detector.extract_feat(torch.zeros(1, 3, *SHAPE))
        declared = zip(detector.neck.out_channels, detector.neck.strides, strict=True)
        assert [each.shape[1:] for each in maps] == [(c, SHAPE[0] // s, SHAPE[1] // s) for c, s in declared]


@pytest.mark.parametrize("mask_head", [None, *MASK_HEADS])
@pytest.mark.parametrize("box_head", BOX_HEADS)
@pytest.mark.parametrize("strides", NECKS_BY_STRIDES)
def test_heads_on_a_neck(strides, box_head, mask_head):
    model = yolo(neck=NECKS_BY_STRIDES[strides], box_head=box_head, mask_head=mask_head)
    if (detector := works_or_is_refused(model, box_head, mask_head)) and mask_head:
        assert masks_move_with_the_object(detector)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("neck", [*(name for name in NECKS if name not in UNUSABLE_NECKS), FIVE_LEVELS], ids=str)
def test_a_decoder_on_a_neck(neck, decoder):
    assert works_or_is_refused(rtdetr(neck=neck, decoder=decoder))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_backbone_in_the_other_detectors(backbone):
    assert works_or_is_refused(rtdetr(backbone))
    assert works_or_is_refused(fcos(backbone, NARROW_FPN) | {"neck_strides": [8, 16, 32]})


@pytest.mark.parametrize("neck", OUR_NECKS)
def test_our_necks_under_mmdetections_heads(neck):
    """These heads share their layers among the levels, so the maps must all have one width."""
    ours = build_network(yolo(neck=neck), 2).neck
    model = fcos("GraphBackbone", neck, ours.out_channels[0], ours.strides)
    if len(set(ours.out_channels)) == 1:
        assert works_or_is_refused(model)
    else:
        with pytest.raises(CrayfishError, match=f"FCOSHead does not fit GraphBackbone with {neck}: .* channels"):
            build_detector(model, 2)


@pytest.mark.parametrize(
    "model",
    [
        yolo(neck=FIVE_LEVELS, box_head="YOLOBoxHead", mask_head="ProtoMaskHead"),
        yolo(neck="mmdet.ChannelMapper", box_head="AnchorBoxHead", mask_head="FilterMaskHead"),
        rtdetr(neck="BiFPN"),
    ],
    ids=["FPN", "ChannelMapper", "BiFPN"],
)
def test_a_sample_exports(model, tmp_path):
    changes = {"model": copy.deepcopy(model)}
    export = export_model(
        write_checkpoint(tmp_path / "a.ckpt", "configs/yolo/yolo11n.py", changes), tmp_path / "a.onnx"
    )
    assert export.report["parity"]["box_pixels"] < 0.01


@pytest.mark.parametrize("head", [ProtoMaskHead, FilterMaskHead])
@pytest.mark.parametrize("fault", ["stride", "points"])
def test_a_head_that_is_silently_wrong_is_caught_here_and_refused_at_build_time(head, fault, monkeypatch):
    right = head.forward

    def wrong(self, maps):
        weights, prototypes = right(self, maps)
        if fault == "stride":
            return weights, prototypes.repeat_interleave(2, 1).repeat_interleave(2, 2)
        return weights.repeat_interleave(4, 1), prototypes  # As if it read a finer map than the box head does.

    monkeypatch.setattr(head, "forward", wrong)
    model = yolo(neck="LeanFPN", mask_head=head.__name__)
    assert not masks_move_with_the_object(build_network(model, 2))
    partner = {"stride": "neck LeanFPN", "points": "box_head LeanBoxHead"}[fault]
    with pytest.raises(CrayfishError, match=f"{head.__name__} does not fit the {partner}"):
        build_detector(model, 2)


def pairs_of_heads():
    return [pair for pair in itertools.product(BOX_HEADS, MASK_HEADS) if pair not in REFUSED]


@pytest.mark.slow
@pytest.mark.parametrize(("box_head", "mask_head"), pairs_of_heads())
@pytest.mark.parametrize("neck", ["PAN", "LeanFPN", FIVE_LEVELS | {"norm_cfg": {"type": "BN"}}], ids=["8", "4", "64"])
def test_heads_learn_to_outline_a_disc_wherever_it_lies(neck, box_head, mask_head):
    torch.manual_seed(0)
    box = {"type": box_head} | ({} if box_head == "AnchorBoxHead" else {"box_prior": 2.0})
    detector, rng, steps = build_detector(yolo("GraphBackbone", neck, box, mask_head), 2), np.random.default_rng(0), 200
    optimizer = build_optimizer(detector, {"type": "AdamW", "lr": 0.01, "weight_decay": 0.0}, {})

    def batch():
        return discs(rng.integers(15, (SHAPE[1] - 15, SHAPE[0] - 15), (8, 2)), detector.mask_stride)

    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * min((step + 1) / 10, 1 - step / steps)
        optimizer.zero_grad()
        seen, _ = batch()
        sum(detector.loss(seen.images, seen.samples()).values()).backward()
        optimizer.step()
    unseen, masks = batch()
    drawn = [coco_mask.decode(each.masks[0]) for each in predictions(detector, unseen.images, conf=0, max_det=1)]
    assert np.mean([(a & b).sum() / (a | b).sum() for a, b in zip(drawn, masks, strict=True)]) > 0.75
