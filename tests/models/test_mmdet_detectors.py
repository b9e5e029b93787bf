"""The adapter and our configs, against MMDetection running its own configs."""

import copy
from dataclasses import replace
from pathlib import Path

import mmdet
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS as MMDET_MODELS
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import InstanceData
from pycocotools import mask as coco_mask
from torch.testing import assert_close

from crayfish_mm import Predictor
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config, override
from crayfish_mm.data.examples import PlainImages
from crayfish_mm.data.formats import ReadOptions, read_dataset
from crayfish_mm.data.transforms.labels import TrainingTargets
from crayfish_mm.detection.postprocess import check_finite, postprocess
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.detection.shapes import pieces_to_rle
from crayfish_mm.models.complexity import complexity
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.models.mmdet_masks import cropped, pasted
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.datamodule import Batch, CrayfishData
from crayfish_mm.training.fit import fit
from crayfish_mm.training.settings import Settings
from crayfish_mm.workflows.evaluate import score
from tests.toys import as_options, quick, write_toys

ORIGINALS = {
    "mask_rcnn_r50": "_base_/models/mask-rcnn_r50_fpn.py",
    "detr_r50": "detr/detr_r50_8xb2-150e_coco.py",
    "deformable_detr_r50": "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
    "dino_r50": "dino/dino-4scale_r50_8xb2-12e_coco.py",
    "rtmdet_ins_tiny": "rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py",
}
FEW_ROIS = {
    "train_cfg.rcnn.sampler.num": 16,
    "test_cfg.rpn.max_per_img": 30,
    "test_cfg.rcnn.max_per_img": 6,
}
SHALLOW = {"encoder.num_layers": 1, "decoder.num_layers": 2}
# For our config and for MMDetection's alike.
SMALLER = {
    "mask_rcnn_r50": FEW_ROIS,
    "detr_r50": SHALLOW,
    "deformable_detr_r50": SHALLOW,
    "dino_r50": SHALLOW | {"num_queries": 100},
    "rtmdet_ins_tiny": {"test_cfg.score_thr": 0.0},
}
THIN_RESNET = dict(type="ResNet", depth=18, base_channels=16, norm_eval=False)


def model(name, changes=()):
    spec = override(load_config(f"configs/mmdet/{name}.py")["model"], SMALLER[name])
    return override(spec if name == "rtmdet_ins_tiny" else spec | {"backbone": THIN_RESNET}, dict(changes))


def mmdetections_config(path):
    return Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / path).model.to_dict()


def original(name, spec, detector):
    """Built by MMDetection alone, with the backbone and weights of `detector`."""
    spec = override(spec, SMALLER[name] | {"backbone.init_cfg": None})
    if name != "rtmdet_ins_tiny":
        spec["backbone"] = THIN_RESNET | {"out_indices": spec["backbone"]["out_indices"]}
        spec["neck"]["in_channels"] = [16 << level for level in spec["backbone"]["out_indices"]]
    network = revert_sync_batchnorm(MMDET_MODELS.build(Config({"_scope_": "mmdet", **spec})._cfg_dict))
    parts = {"backbone.": detector.backbone.body, "neck.": detector.neck.body[0], "": detector.heads}
    network.load_state_dict({k: v for start, part in parts.items() for k, v in part.state_dict(prefix=start).items()})
    return network


def labelled(images):
    """A triangle in the first image and nothing in the second: our samples, and the triangle's mask."""
    triangle = np.tri(40, 50, dtype=np.uint8)
    one = TrainingTargets(np.float32([[20, 10, 60, 50]]), np.array([1]), np.array([[20, 10, 50, 40]]), [triangle * 255])
    none = TrainingTargets(np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros((0, 4), np.int64), [])
    return Batch(images, [one, none]).samples(), np.pad(triangle, ((10, 46), (20, 58)))


@pytest.mark.parametrize("name", ORIGINALS)
@torch.no_grad()
def test_losses_and_predictions_are_mmdetections(name):
    from mmdet.structures.mask import BitmapMasks

    torch.manual_seed(0)
    spec = mmdetections_config(ORIGINALS[name])
    detector = build_detector(model(name, {"data_preprocessor": spec["data_preprocessor"]}), 80)
    network = original(name, spec, detector)
    # With BN statistics from this batch the scores spread out. Left tied, rounding would choose which boxes are kept.
    for part in (*detector.modules(), *network.modules()):
        if isinstance(part, torch.nn.modules.batchnorm._BatchNorm):
            part.momentum = 1.0
    images = torch.randint(256, (2, 3, 96, 128), dtype=torch.uint8)
    samples, triangle = labelled(images)

    def theirs(mode):
        meta = {"img_shape": (96, 128), "ori_shape": (96, 128), "scale_factor": (1, 1)}
        given = [DetDataSample(metainfo=meta, gt_instances=InstanceData()) for _ in samples]
        for sample, ours, masks in zip(given, samples, ([triangle], []), strict=True):
            sample.gt_instances.update(ours.gt_instances)
            sample.gt_instances.masks = BitmapMasks(masks, 96, 128)
        batch = network.data_preprocessor({"inputs": list(images.flip(1)), "data_samples": given}, mode == "loss")
        torch.manual_seed(1)
        return network(**batch, mode=mode)

    wanted = network.parse_losses(theirs("loss"))[0]
    torch.manual_seed(1)
    assert_close(sum(detector.loss(images, samples).values()), wanted, rtol=1e-3, atol=1e-3)

    for each in (detector, network):
        for part in each.eval().modules():
            (getattr(part, "test_cfg", None) or {}).update(score_thr=0.0)
    wanted = theirs("predict")[0].pred_instances
    wanted = wanted[(wanted.bboxes[:, 2:] > wanted.bboxes[:, :2]).all(1)]
    found = postprocess(
        detector.outputs(images)[0], ResizePlan(128, 96, 128, 96), (), 0, 300, None, detector.decoder_kind
    )
    assert len(found) == len(wanted) > 0
    assert_close(torch.from_numpy(found.scores), wanted.scores, atol=1e-4, rtol=1e-3)
    # Near ties may change places, so each is looked for among all.
    rows = torch.from_numpy(np.column_stack([found.boxes, found.class_ids])).float()
    distance, nearest = torch.cdist(rows, torch.column_stack([wanted.bboxes, wanted.labels]), 1).min(1)
    assert (distance < 0.1).float().mean() > 0.9
    assert detector.has_masks == ("masks" in wanted)
    if detector.has_masks:
        ours, masks = coco_mask.decode(found.rles).transpose(2, 0, 1), wanted.masks[nearest].numpy()
        assert (ours != masks)[distance < 0.1].sum() < 0.02 * masks.sum()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ORIGINALS)
def test_bf16_a_bad_batch_and_deploying(name, device):
    torch.manual_seed(0)
    detector = build_detector(model(name), 2).to(device)
    images = torch.rand(2, 3, 96, 128, device=device) * 255
    with torch.autocast(device, torch.bfloat16):
        losses = detector.loss(images, labelled(images)[0])
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in detector.parameters())

    before, after = detector.eval().outputs(images)[0], copy.deepcopy(detector).deploy().outputs(images)[0]
    tolerance = 1e-4 if device == "cpu" else 1e-2
    assert_close(before["scores"].max(1), after["scores"].max(1), atol=tolerance, rtol=tolerance)

    sum(detector.train().loss(images * torch.nan, labelled(images)[0]).values()).backward()
    assert not all(parameter.grad.isfinite().all() for parameter in detector.parameters())


@pytest.mark.parametrize(
    "path",
    [
        "_base_/models/retinanet_r50_fpn.py",
        pytest.param("_base_/models/cascade-mask-rcnn_r50_fpn.py", marks=pytest.mark.slow),
        pytest.param("fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", marks=pytest.mark.slow),
    ],
)
def test_a_copied_config_needs_only_the_prefix(path):
    spec = mmdetections_config(path)
    detector = build_detector(spec | {"type": f"mmdet.{spec['type']}"}, 2)
    images = torch.rand(2, 3, 96, 128) * 255
    assert sum(detector.loss(images, labelled(images)[0]).values()).isfinite()
    assert not any(getattr(part, "num_classes", 2) == 80 for part in detector.modules())
    assert detector.eval().outputs(images[:1])[0]["scores"].shape[1] == 2


def test_targets_have_the_pixels_that_pycocotools_gives(tmp_path):
    dataset = read_dataset(write_toys(tmp_path / "toys", 3), ReadOptions())
    record, detector = dataset.records[2], build_detector(model("rtmdet_ins_tiny"), 2)  # 128 x 128
    settings = Settings.of(load_config("configs/mmdet/rtmdet_ins_tiny.py", {"data.img_size": 128, "data.augment": []}))
    data = CrayfishData(dataset, settings, detector).train
    data.images = PlainImages([record], 128, "letterbox")
    instances = Batch(torch.zeros(1, 3, 128, 128), [data[0, 0, 0][1]]).samples()[0].gt_instances
    outlines = [[each.pieces[0][0].ravel().tolist()] for each in record.instances]
    wanted = [coco_mask.decode(coco_mask.frPyObjects(outline, 128, 128))[..., 0] for outline in outlines]
    assert (pasted(instances, (128, 128)).masks == wanted).all()

    instances.bboxes[0], instances.mask_crops[0] = torch.tensor([3, 4, 13, 9]), np.zeros((0, 0), np.uint8)
    assert pasted(instances, (128, 128)).areas[0] == 50


@pytest.mark.parametrize("soft", [False, True])
def test_masks_reach_the_original_as_if_enlarged_whole(soft):
    plan = ResizePlan.fit(1000, 700, 64, "letterbox")  # 64 x 45, padded to 64 x 64
    y, x = np.mgrid[:64, :64] + 0.5
    rings = [3 - np.abs(np.hypot(x - cx, y - cy) - 8) for cx, cy in ((30, 20), (60, 40), (30, 90), (900, 0))]
    cover = torch.from_numpy(np.stack(rings)).float().sigmoid()
    masks = (cover * 255).to(torch.uint8) if soft else cover > 0.5
    outputs = {"boxes": np.tile(np.float32([0, 0, 9, 9]), (4, 1)), "scores": np.float32([[0.9, -1]] * 4)}
    found = postprocess(outputs | cropped(masks, 0.5), plan, (), 0, 9, None, "crops")

    centres = [(torch.arange(side) + 0.5) * scale / 32 - 1 for side, scale in zip((1000, 700), plan.scale, strict=True)]
    grid = torch.stack(torch.meshgrid(*centres, indexing="xy"), -1)[None]
    whole = torch.nn.functional.grid_sample(masks[None].float(), grid, padding_mode="border", align_corners=False)[0]
    excess = whole.numpy() - (127 if soft else 0.5)
    assert (coco_mask.decode(found.rles).transpose(2, 0, 1) == (excess > 0))[np.abs(excess) > 1e-3].all()
    assert [len(rings) for rings in found.polygons] == [2, 1, 0, 0]
    assert coco_mask.iou([pieces_to_rle(found.pieces[0], 700, 1000)], found.rles[:1], [0])[0, 0] > 0.97


@pytest.mark.parametrize(
    ("name", "key"), [("mask_rcnn_r50", "test_cfg.rcnn.score_thr"), ("rtmdet_ins_tiny", "test_cfg.score_thr")]
)
def test_finding_nothing(name, key):
    outputs = build_detector(model(name, {key: 1.0}), 2).eval().outputs(torch.zeros(1, 3, 64, 64))[0]
    assert postprocess(outputs, ResizePlan(64, 64, 64, 64), (), 0, 9, None, "crops").rles == []


def test_mask_rcnn_has_the_papers_size():
    detector = build_detector(load_config("configs/mmdet/mask_rcnn_r50.py")["model"], 4)
    # torchvision's has 43,991,661, with a box (4 x 1025) and a mask (257) for the background class too.
    assert sum(parameter.numel() for parameter in detector.parameters()) == 43_991_661 - 4 * 1025 - 257


def test_every_mask_is_counted_whatever_the_scores():
    def gflops(masks):
        changes = {"test_cfg.rcnn.max_per_img": masks, "test_cfg.rcnn.score_thr": 0.99}
        return complexity(build_detector(model("mask_rcnn_r50", changes), 2), 64)["gflops"]

    per_mask = 2 * 14**2 * 256 * (4 * 9 * 256 + 4 * 256 + 4 * 2)
    assert gflops(3) - gflops(1) == pytest.approx(2 * per_mask / 1e9, abs=0.002)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bbox_head.loss_cls.type": "os.getcwd"}, "loss_cls.type: unknown type 'os.getcwd'"),
        ({"bbox_head.loss_cls.type": "QualityFocalLos"}, "Did you mean 'QualityFocalLoss'"),
        ({"neck.type": "os.getcwd"}, "unknown model type"),
        ({"test_cfg.nms.type": "print('evaluated') or nms"}, "nms.type: unknown type"),
        ({"bbox_head.loss_cls": dict(type="ConvModule", padding_mode="os.getcwd")}, "plain word"),
        ({"train_cfg.assigner": dict(type="CameraMotionCompensation", warp_mode=b"1")}, "plain word"),
        ({"init_cfg": dict(type="Pretrained", checkpoint="weights")}, "only a backbone can be given weights"),
        ({"data_preprocessor.batch_augments": [dict(type="BatchResize")]}, "use data.augment"),
        ({"neck_strides": [4, 8, 16]}, r"the backbone gives \[8, 16, 32\]"),
        ({"resize": "crop"}, "model.resize must be one of"),
        ({"bbox_haed": {}}, "Did you mean 'bbox_head'"),
    ],
)
def test_mistakes_and_code_are_refused(changes, message):
    with pytest.raises(CrayfishError, match=message):
        build_detector(model("rtmdet_ins_tiny", changes), 2)


def test_from_the_command_line(command, tmp_path):
    toys, work_dir = write_toys(tmp_path / "toys", 8, empty=(1,)), tmp_path / "run"
    changes = quick(toys, work_dir, epochs=1) | {"model.test_cfg.score_thr": 0.0, "model.test_cfg.max_per_img": 5}
    trained = command("train", "configs/mmdet/rtmdet_ins_tiny.py", *as_options(changes))
    assert "segm_mAP" in trained
    result = Predictor(work_dir / "best.ckpt", conf=0, precision="bf16")(toys / "000.jpg")
    assert 0 < len(result) <= 5
    assert result.rles[0]["size"] == [120, 160]
    assert len(result.polygons) == len(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps", "lr"),
    [
        ("mask_rcnn_r50", 100, 1e-3),
        ("detr_r50", 300, 3e-4),
        ("deformable_detr_r50", 150, 5e-4),
        ("dino_r50", 100, 3e-4),
        ("rtmdet_ins_tiny", 150, 2e-3),
    ],
)
def test_overfits(name, steps, lr, tmp_path):
    dataset = read_dataset(write_toys(tmp_path / "toys", 2), ReadOptions())
    both = [replace(record, split=split) for record in dataset.records for split in ["train"] * 25 + ["val"]]
    thin = {"neck.out_channels": 32, "rpn_head.in_channels": 32, "rpn_head.feat_channels": 32}
    for kind in ("bbox", "mask"):
        thin |= {f"roi_head.{kind}_roi_extractor.out_channels": 32, f"roi_head.{kind}_head.in_channels": 32}
    thin |= {"roi_head.mask_head.conv_out_channels": 32, "roi_head.bbox_head.fc_out_channels": 128}
    few = {"num_queries": 10}
    fewer = {"mask_rcnn_r50": thin, "rtmdet_ins_tiny": {}, "dino_r50": few | {"dn_cfg.group_cfg.num_dn_queries": 8}}
    changes = quick(dataset.root, tmp_path, epochs=steps // 25) | {
        "model": model(name, fewer.get(name, few)),
        "data.img_size": 96,
        "data.batch_size": 2,
        "data.augment": [],
        "optimizer.lr": lr,
        "schedule.val_interval": steps,
        "accelerator": "auto",
    }
    fit(Settings.of(load_config(f"configs/mmdet/{name}.py", changes)), replace(dataset, records=both), tmp_path)
    predictor = Predictor(Checkpoint.read(tmp_path / "best.ckpt"))
    metrics = score(predictor, dataset.records, 100, None).metrics
    assert metrics["bbox_mAP_50"] > 0.9
    assert not predictor.network.detector.has_masks or metrics["segm_mAP_50"] > 0.9


@pytest.mark.parametrize("deployed", [False, True])
@pytest.mark.parametrize("part", ["backbone", "heads"])
def test_nan_weights_are_not_read_as_nothing_found(part, deployed):
    def outputs(detector):
        return (detector.deploy() if deployed else detector.eval()).outputs(torch.full((1, 3, 64, 64), 100.0))[0]

    detector = build_detector(model("mask_rcnn_r50"), 2)
    check_finite(outputs(copy.deepcopy(detector)))
    next(getattr(detector, part).parameters()).data.fill_(torch.nan)
    with pytest.raises(CrayfishError, match="not finite"):
        check_finite(outputs(detector))
